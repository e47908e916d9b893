//! ONNX Runtime's GatherBlockQuantized: a lookup in a table whose values have a few bits each.

use halfwise_graph::DType;
use halfwise_kernels::{Float, Slice, with_float};

use super::{block_size, check_among, check_zero_point, code_at, code_bits};
use crate::Result;
use crate::cpu::numeric::{read, write_runs};
use crate::onnx::index::check_indices;
use crate::onnx::movement::spliced;
use crate::onnx::support::lanes::Lanes;
use crate::operator::{Loader, Operator, Routine, Site, axis_index};

pub fn gather_block_quantized(node: &mut Loader) -> Result<Operator> {
    check_among("the data", node.dtype(0)?, &[DType::U8])?;
    check_indices(node, 1)?;
    node.vector_dtype(2)?;
    check_zero_point(node, 3, DType::U8)?;
    let (bits, block) = (code_bits(node)?, block_size(node, Some(128))?);
    let (gather_axis, block_axis) =
        (node.int("gather_axis")?.unwrap_or(0), node.int("quantize_axis")?.unwrap_or(1));
    let in_file = node.take_streamed(0, |_| true).map(|codes| codes.source.clone());
    Operator::opaque(move |site| {
        let mut shape = in_file.as_ref().map_or_else(|| site.shape(0), |codes| codes.shape()).to_vec();
        let (gather_axis, block_axis) =
            (axis_index(gather_axis, shape.len())?, axis_index(block_axis, shape.len())?);
        shape.last_mut().into_iter().for_each(|len| *len = len.saturating_mul(8 / bits));
        let (table, in_file) = (Table::new(site, &shape, bits, [block_axis, block])?, in_file.clone());
        let Lanes { len, inner: run, .. } = Lanes::new(&shape, gather_axis);
        Ok(Routine::new([spliced(&shape, gather_axis, site.shape(1))], move |io| {
            let (output, indices) = (io.output(0), read::<i64>(io.cpu, io.input(1)));
            let codes = in_file.as_ref().map_or_else(|| io.input(0), |codes| codes.data()).bytes();
            let (scales, zeros) = (io.input(2), io.optional_input(3).map(Slice::bytes));
            write_runs(io.cpu, output, run, &|place, values| {
                let index = indices[place % indices.len()];
                let index = if index < 0 { index + len as i64 } else { index };
                // The operator gives zeros for an index that is out of range.
                if (0..len as i64).contains(&index) {
                    let first = (place / indices.len() * len + index as usize) * run;
                    table.decode(codes, scales, zeros, first, values);
                }
            });
            in_file.iter().for_each(|codes| codes.release_pages());
            Ok(())
        }))
    })
}

/// How a table's codes, scales and zero points belong together.
struct Table {
    bits: usize,
    /// Along the axis that is cut into blocks.
    lanes: Lanes,
    block: usize,
    /// The length of the scales' last axis. The zero points start a new byte after as many.
    last_len: usize,
}

impl Table {
    fn new(site: &Site, shape: &[usize], bits: usize, [axis, block]: [usize; 2]) -> Result<Self> {
        let (scales, mut needed) = (site.shape(2), spliced(shape, axis, &[shape[axis].div_ceil(block)]));
        ensure!(
            scales == needed,
            "the scales are {scales:?}, but {shape:?} values in blocks of {block} need {needed:?}"
        );
        let last_len = needed[shape.len() - 1];
        needed[shape.len() - 1] = last_len.div_ceil(8 / bits);
        if let Some(zeros) = site.optional(3).map(|zeros| &zeros.shape) {
            ensure!(
                *zeros == needed,
                "the zero points are {zeros:?}, but the scales {scales:?} need {needed:?}"
            );
        }
        Ok(Self { bits, lanes: Lanes::new(shape, axis), block, last_len })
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
        let &Self { bits, lanes: Lanes { len, inner, .. }, block, last_len } = self;
        while !values.is_empty() {
            let (outer, step) = (first / inner / len, first / inner % len);
            let place = (outer * len.div_ceil(block) + step / block) * inner + first % inner;
            let scale = f64::from(with_float!(scales.dtype(), T => scales.typed::<T>()[place].widen()));
            let zero = zeros.map_or(1 << (bits - 1), |zeros| {
                code_at(&zeros[place / last_len * last_len.div_ceil(8 / bits)..], bits, place % last_len)
            });
            let alike = if inner == 1 { (block - step % block).min(len - step).min(values.len()) } else { 1 };
            for (index, value) in (first..).zip(&mut values[..alike]) {
                *value = (f64::from(code_at(codes, bits, index)) - f64::from(zero)) * scale;
            }
            (first, values) = (first + alike, &mut values[alike..]);
        }
    }
}
