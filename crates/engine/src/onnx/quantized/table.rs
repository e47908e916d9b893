//! ONNX Runtime's GatherBlockQuantized: a lookup in a table whose values have a few bits each.

use halfwise_graph::{DType, ElemType, Tensor, Type};
use halfwise_kernels::{Float, Slice, with_float};

use super::{block_size, code_at, code_bits};
use crate::Result;
use crate::cpu::numeric::{read, write_runs};
use crate::onnx::index::check_indices;
use crate::onnx::movement::spliced;
use crate::onnx::support::lanes::Lanes;
use crate::operator::{Io, Loader, Operator, Routine, Site, axis_index};

pub fn gather_block_quantized(node: &mut Loader) -> Result<Operator> {
    check_indices(node, 1)?;
    node.vector_dtype(2)?;
    let (coding, block) = (Coding::read(node)?, block_size(node, Some(128))?);
    let (gather_axis, block_axis) =
        (node.int("gather_axis")?.unwrap_or(0), node.int("quantize_axis")?.unwrap_or(1));
    let codes = Codes::load(node, 0, coding)?;
    let zeros = node.has_input(3).then(|| Codes::load(node, 3, coding)).transpose()?;
    Operator::opaque(move |site| {
        let mut shape = codes.shape(site).to_vec();
        let (gather_axis, block_axis) =
            (axis_index(gather_axis, shape.len())?, axis_index(block_axis, shape.len())?);
        shape.last_mut().into_iter().for_each(|len| *len = len.saturating_mul(coding.per_element));
        let shapes = [&shape, site.shape(2)];
        let table = Table::new(coding, shapes, zeros.as_ref().map(|it| it.shape(site)), [block_axis, block])?;
        let (Lanes { len, inner: run, .. }, codes, zeros) =
            (Lanes::new(&shape, gather_axis), codes.clone(), zeros.clone());
        Ok(Routine::new([spliced(&shape, gather_axis, site.shape(1))], move |io| {
            let (output, indices) = (io.output(0), read::<i64>(io.cpu, io.input(1)));
            let (bytes, scales, zeros) =
                (codes.bytes(io), io.input(2), zeros.as_ref().map(|it| it.bytes(io)));
            write_runs(io.cpu, output, run, &|place, values| {
                let index = indices[place % indices.len()];
                let index = if index < 0 { index + len as i64 } else { index };
                // The operator gives zeros for an index that is out of range.
                if (0..len as i64).contains(&index) {
                    let first = (place / indices.len() * len + index as usize) * run;
                    table.decode(bytes, scales, zeros, first, values);
                }
            });
            codes.held.iter().for_each(|(_, bytes)| bytes.release_pages());
            Ok(())
        }))
    })
}

/// What the type of the data and `bits` say of the codes.
#[derive(Clone, Copy)]
struct Coding {
    bits: usize,
    /// The codes in each element of the data's last axis.
    per_element: usize,
    /// Whether the data is int4 or uint4.
    is_nibbles: bool,
    /// The bit whose flipping makes signed codes unsigned, and leaves their differences as they are.
    sign: u8,
    default_zero: u8,
}

impl Coding {
    fn read(node: &mut Loader) -> Result<Self> {
        let type_of = |index| node.node.input(index).and_then(|name| node.scope.types.get(name));
        let Some(Type::Tensor(elem)) = type_of(0) else { bail!("the data must be a tensor of a known type") };
        if let Some(zeros) = type_of(3).filter(|&zeros| zeros != Type::Tensor(elem)) {
            bail!("the zero points are {zeros}, but the data is {elem}")
        }
        let bits = code_bits(node)?;
        if elem == ElemType::Plain(DType::U8) {
            let default_zero = 1 << (bits - 1);
            return Ok(Self { bits, per_element: 8 / bits, is_nibbles: false, sign: 0, default_zero });
        }
        ensure_supported!(
            matches!(elem, ElemType::INT4 | ElemType::UINT4),
            "the data is {elem}; it may be int4, uint4 or uint8"
        );
        ensure!(bits == 4, "bits is {bits}, but the data is {elem}");
        let sign = if elem == ElemType::INT4 { 8 } else { 0 };
        Ok(Self { bits, per_element: 1, is_nibbles: true, sign, default_zero: sign })
    }

    fn code(self, bytes: &[u8], index: usize) -> u8 {
        code_at(bytes, self.bits, index) ^ self.sign
    }
}

/// The data or the zero points.
#[derive(Clone)]
struct Codes {
    input: usize,
    /// The shape and the bytes, if they stay in their file or are of a type that no step can be handed.
    held: Option<(Vec<usize>, Tensor)>,
}

impl Codes {
    fn load(node: &mut Loader, input: usize, coding: Coding) -> Result<Self> {
        let in_file = node.take_streamed(input, |_| true).map(|it| (it, it.source.clone()));
        let held = match in_file {
            None if coding.is_nibbles => node.take_constant(input).map(|it| (it, it.source.detached())),
            in_file => in_file,
        };
        ensure_supported!(
            held.is_some() || !coding.is_nibbles,
            "input {input} has 4 bits, and so must be constant"
        );
        let held = held.map(|(it, bytes)| (it.nibbles.as_deref().unwrap_or(it.shape()).to_vec(), bytes));
        Ok(Self { input, held })
    }

    fn shape<'a>(&'a self, site: &Site<'a>) -> &'a [usize] {
        self.held.as_ref().map_or_else(|| site.shape(self.input), |(shape, _)| shape)
    }

    fn bytes<'a, 'b: 'a>(&'a self, io: &Io<'b>) -> &'a [u8] {
        self.held.as_ref().map_or_else(|| io.input(self.input), |(_, bytes)| bytes.data()).bytes()
    }
}

/// How a table's codes, scales and zero points belong together.
struct Table {
    coding: Coding,
    /// Along the axis that is cut into blocks.
    lanes: Lanes,
    block: usize,
    /// The length of the scales' last axis, and the codes that as many zero points have room for.
    rows: [usize; 2],
}

impl Table {
    fn new(
        coding: Coding,
        [shape, scales]: [&[usize]; 2],
        zeros: Option<&[usize]>,
        [axis, block]: [usize; 2],
    ) -> Result<Self> {
        let mut needed = spliced(shape, axis, &[shape[axis].div_ceil(block)]);
        ensure!(
            scales == needed,
            "the scales are {scales:?}, but {shape:?} values in blocks of {block} need {needed:?}"
        );
        let last = shape.len() - 1;
        needed[last] = scales[last].div_ceil(coding.per_element);
        if let Some(zeros) = zeros.filter(|&zeros| zeros != needed) {
            bail!("the zero points are {zeros:?}, but the scales {scales:?} need {needed:?}")
        }
        let rows = [scales[last], needed[last] * coding.per_element];
        Ok(Self { coding, lanes: Lanes::new(shape, axis), block, rows })
    }

    /// Writes the table's values from the `first` on.
    fn decode(
        &self,
        codes: &[u8],
        scales: Slice,
        zeros: Option<&[u8]>,
        mut first: usize,
        mut values: &mut [f64],
    ) {
        let &Self { coding, lanes: Lanes { len, inner, .. }, block, rows: [row, padded_row] } = self;
        while !values.is_empty() {
            let (outer, step) = (first / inner / len, first / inner % len);
            let place = (outer * len.div_ceil(block) + step / block) * inner + first % inner;
            let scale = f64::from(with_float!(scales.dtype(), T => scales.typed::<T>()[place].widen()));
            let zero = zeros.map_or(coding.default_zero, |zeros| {
                coding.code(zeros, place / row * padded_row + place % row)
            });
            let alike = if inner == 1 { (block - step % block).min(len - step).min(values.len()) } else { 1 };
            for (index, value) in (first..).zip(&mut values[..alike]) {
                *value = (f64::from(coding.code(codes, index)) - f64::from(zero)) * scale;
            }
            (first, values) = (first + alike, &mut values[alike..]);
        }
    }
}
