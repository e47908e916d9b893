//! MatMulInteger, QLinearMatMul, and ONNX Runtime's forms of them that give floats.

use std::sync::Arc;

use halfwise_graph::{DType, Element};
use halfwise_kernels::binary::Broadcast;
use halfwise_kernels::epilogue::Epilogue;
use halfwise_kernels::gemm::Sizes;
use halfwise_kernels::quantized::{self, Left, Output, PackedBytes, Requantization};
use halfwise_kernels::{Scratch, Slice, SliceMut, halt};

use super::{BYTES, check_among, check_zero_point};
use crate::Result;
use crate::cpu::numeric::read;
use crate::ir::{ByteProduct, Op, fixed, volume};
use crate::onnx::matrix::{ProductShape, leading};
use crate::operator::{Io, Layout, Loader, Operator, Routine, RoutineFn, Site, Tracer};

pub fn matmul_integer(node: &mut Loader) -> Result<Operator> {
    let operands = Operands::load(node, [0, 1], [2, 3])?;
    let weights = operands.weights.clone();
    let general: Arc<RoutineFn> = Arc::new(move |site| {
        let product = operands.product(site)?;
        Ok(Routine::new([product.shape.clone()], move |io| {
            let output = io.output(0);
            product
                .run(io, product.left(io), output, &|it, _, sums| it.run(io.cpu, Output::Sums(sums.typed())));
            Ok(())
        }))
    });
    Operator::traced(move |tracer| {
        let Some((weights, column_zeros)) = weights.clone().and_then(|it| as_layer(tracer, it)) else {
            return tracer.opaque(&general);
        };
        let shapes = [tracer.shape(0), &fixed(&weights.shape())];
        let shape = ProductShape::new(tracer.symbols, shapes, [false; 2])?.shape;
        let (left, zero) = (tracer.buffer(0, Layout::Plain)?, tracer.optional_buffer(2)?);
        let rows = volume(&shape[..shape.len() - 1]);
        let product = ByteProduct { left, zero, rows, weights, column_zeros, scaled: None };
        tracer.step(Op::ByteProduct(product.into()), &[shape], Layout::Plain)
    })
}

/// The weights and their zero points, if those are constant and the rows share one, as in a network's layer.
fn as_layer(tracer: &Tracer, weights: Arc<PackedBytes>) -> Option<(Arc<PackedBytes>, Arc<[i32]>)> {
    let [depth, columns] = weights.shape();
    (depth > 0 && tracer.optional(2).is_none_or(|zero| zero.volume() == 1)).then_some(())?;
    if tracer.optional(3).is_none() {
        return Some((weights, [0].into()));
    }
    let zeros = tracer.constant(3).filter(|zeros| zeros.len() == 1 || zeros.shape() == [columns])?;
    Some((weights, read::<i32>(tracer.cpu, zeros.data()).into()))
}

pub fn qlinear_matmul(node: &mut Loader) -> Result<Operator> {
    check_among("the output", node.output_dtype(0)?, BYTES)?;
    let operands = Operands::load(node, [0, 3], [2, 5])?;
    Operator::opaque(move |site| {
        let product = operands.product(site)?;
        let scales = [product.parameter(site, 0, 1)?, product.parameter(site, 1, 4)?];
        let (scale, zero) = (site.input(6), site.input(7));
        ensure!(
            scale.len() == 1 && zero.len() == 1,
            "the output's scale {:?} and zero point {:?} must each be one value",
            scale.shape,
            zero.shape
        );
        Ok(Routine::new([product.shape.clone()], move |io| {
            let (output, scales) = (io.output(0), scales.each_ref().map(|it| it.values::<f32>(io)));
            let [scale, zero] = [6, 7].map(|index| read::<f32>(io.cpu, io.input(index))[0]);
            product.run(io, product.left(io), output, &|it, matrices, bytes| {
                let [row_scales, column_scales] =
                    [0, 1].map(|side| product.of_matrix(&scales[side], side, matrices));
                let requantization = Requantization { bias: &[0], row_scales, column_scales, scale, zero };
                it.run(io.cpu, Output::Bytes(requantization, bytes));
            });
            Ok(())
        }))
    })
}

pub fn matmul_integer_to_float(node: &mut Loader) -> Result<Operator> {
    let operands = Operands::load(node, [0, 1], [4, 5])?;
    Operator::opaque(move |site| {
        let product = ScaledProduct::new(site, operands.product(site)?, [3, 6])?;
        let scale = &site.input(2).shape;
        ensure_supported!(site.input(2).len() == 1, "a_scale is {scale:?}, but only one value is supported");
        Ok(Routine::new([product.integers.shape.clone()], move |io| {
            product.run(io, product.integers.left(io), read(io.cpu, io.input(2))[0]);
            Ok(())
        }))
    })
}

pub fn dynamic_quantize_matmul(node: &mut Loader) -> Result<Operator> {
    node.vector_dtype(0)?;
    let operands = Operands::load_right(node, [0, 1], [ABSENT, 3])?;
    Operator::opaque(move |site| {
        let product = ScaledProduct::new(site, operands.product(site)?, [2, 4])?;
        Ok(Routine::new([product.integers.shape.clone()], move |io| {
            Scratch::with(DType::U8, io.input(0).len(), |bytes| {
                let bytes = bytes.typed::<u8>();
                let [scale, zero] = quantized::quantize_to_fit(io.cpu, io.input(0), bytes);
                product.run(io, (bytes[..].into(), vec![zero as i32]), scale);
            });
            Ok(())
        }))
    })
}

/// A product whose sums are scaled and biased.
struct ScaledProduct {
    integers: Product,
    column_scales: Parameter,
    bias: usize,
}

impl ScaledProduct {
    fn new(site: &Site, integers: Product, [column_scales, bias]: [usize; 2]) -> Result<Self> {
        if let Some(shape) = site.optional(bias).map(|bias| &bias.shape) {
            let columns = integers.sizes[2];
            ensure!(*shape == [columns], "the bias is {shape:?}, but the product has {columns} columns");
        }
        Ok(Self { column_scales: integers.parameter(site, 1, column_scales)?, integers, bias })
    }

    fn run(&self, io: &mut Io, left: (Slice, Vec<i32>), left_scale: f32) {
        let (output, columns, mut factors) =
            (io.output(0), self.integers.sizes[2], self.column_scales.values::<f32>(io));
        factors.iter_mut().for_each(|factor| *factor *= left_scale);
        let bias = io
            .optional_input(self.bias)
            .map_or_else(|| halt::filled(0.0, columns).into(), |it| read(io.cpu, it));
        let ones = halt::filled(1.0, columns);
        self.integers.run(io, left, output, &|it, matrices, output| {
            let factors = self.integers.of_matrix(&factors, 1, matrices);
            it.run(io.cpu, Output::Floats { factors, epilogue: Epilogue::affine(&ones, &bias), output });
        });
    }
}

/// An input that the operator does not have.
const ABSENT: usize = usize::MAX;

#[derive(Clone)]
struct Operands {
    /// Which inputs the two operands are, and which their zero points.
    inputs: [usize; 2],
    zero_points: [usize; 2],
    /// A right operand that is a constant matrix.
    weights: Option<Arc<PackedBytes>>,
}

impl Operands {
    fn load(node: &mut Loader, inputs: [usize; 2], zero_points: [usize; 2]) -> Result<Self> {
        check_bytes(node, inputs[0], zero_points[0])?;
        Self::load_right(node, inputs, zero_points)
    }

    /// Leaves the left operand's type to the caller.
    fn load_right(node: &mut Loader, inputs: [usize; 2], zero_points: [usize; 2]) -> Result<Self> {
        check_bytes(node, inputs[1], zero_points[1])?;
        let size = node.constant(inputs[1]).and_then(|weights| <[usize; 2]>::try_from(weights.shape()).ok());
        let weights = size.and_then(|[depth, columns]| {
            let weights = node.take_constant(inputs[1])?;
            Some(
                weights.packed((), || PackedBytes::matrix(node.cpu(), weights.source.data(), depth, columns)),
            )
        });
        Ok(Self { inputs, zero_points, weights })
    }

    fn product(&self, site: &Site) -> Result<Product> {
        let (a, packed) = (site.shape(self.inputs[0]), self.weights.as_ref().map(|weights| weights.shape()));
        let b = match &packed {
            Some(shape) => shape,
            None => site.shape(self.inputs[1]),
        };
        let (shape, product) = ProductShape::fixed([a, b], [false; 2])?;
        let Sizes { rows, depth, columns, .. } = product.sizes;
        let batch = Broadcast::new(&[leading(a), leading(b)]).expect("the product's shape was checked");
        let lines = [[leading(a), &[rows, 1]].concat(), [leading(b), &[1, columns]].concat()];
        // With one right operand for the whole batch, the left ones are one tall matrix.
        let rows = if batch.operand_len(1) == 1 { rows * batch.len() } else { rows };
        let zeros = [0, 1].map(|side| Parameter::new(site, self.zero_points[side], &lines[side], side));
        let [left_zeros, right_zeros] = zeros;
        let (operands, sizes) = (self.clone(), [rows, depth, columns]);
        Ok(Product { operands, shape, batch, sizes, lines, zeros: [left_zeros?, right_zeros?] })
    }
}

fn check_bytes(node: &Loader, input: usize, zero_point: usize) -> Result<()> {
    check_among(&format!("input {input}"), node.dtype(input)?, BYTES)?;
    check_zero_point(node, zero_point, node.dtype(input)?)
}

/// Runs one product of a batch, given which matrix of each operand it has, and its part of the output.
type Finish<'a> = dyn Fn(quantized::Product, [usize; 2], SliceMut) + 'a;

struct Product {
    operands: Operands,
    shape: Vec<usize>,
    batch: Broadcast,
    /// Rows, depth and columns.
    sizes: [usize; 3],
    /// The operands' shapes with a depth of 1: an element for each row and for each column.
    lines: [Vec<usize>; 2],
    zeros: [Parameter; 2],
}

impl Product {
    fn parameter(&self, site: &Site, side: usize, input: usize) -> Result<Parameter> {
        Parameter::new(site, input, &self.lines[side], side)
    }

    /// Which matrix of each operand goes into a product.
    fn matrices(&self, index: usize) -> [usize; 2] {
        let mut matrices = [0; 2];
        self.batch.for_each_run(index..index + 1, |run| matrices = run.offsets);
        matrices
    }

    /// The left operand and its zero points.
    fn left<'a>(&self, io: &Io<'a>) -> (Slice<'a>, Vec<i32>) {
        (io.input(self.operands.inputs[0]), self.zeros[0].values(io))
    }

    /// Those of an operand's [parameters](Parameter::values) that go into one product.
    fn of_matrix<'a, T>(&self, values: &'a [T], side: usize, matrices: [usize; 2]) -> &'a [T] {
        let len = self.sizes[2 * side];
        if values.len() == 1 { values } else { &values[matrices[side] * len..][..len] }
    }

    fn run(&self, io: &Io, (left, row_zeros): (Slice, Vec<i32>), mut output: SliceMut, finish: &Finish) {
        let ([rows, depth, columns], column_zeros) = (self.sizes, self.zeros[1].values::<i32>(io));
        let nth = |index: usize, len: usize| index * len..(index + 1) * len;
        for index in 0..output.len() / (rows * columns) {
            let matrices = self.matrices(index);
            let right = match &self.operands.weights {
                Some(packed) => &**packed,
                None => {
                    let right = io.input(self.operands.inputs[1]).range(nth(matrices[1], depth * columns));
                    &PackedBytes::matrix(io.cpu, right, depth, columns)
                }
            };
            let product = quantized::Product {
                left: Left::Matrix(left.range(nth(matrices[0], rows * depth)), rows),
                right,
                row_zeros: self.of_matrix(&row_zeros, 0, matrices),
                column_zeros: self.of_matrix(&column_zeros, 1, matrices),
            };
            finish(product, matrices, output.range(nth(index, rows * columns)));
        }
    }
}

/// A scale or zero point, to be spread over the rows of the left operand or the columns of the right.
struct Parameter {
    input: usize,
    spread: Broadcast,
}

impl Parameter {
    fn new(site: &Site, input: usize, lines: &[usize], side: usize) -> Result<Self> {
        let given =
            site.optional(input).filter(|given| given.len() != 1).map_or(&[][..], |given| &given.shape);
        let aligned = if side == 0 && given.len() == 1 { &[given[0], 1] } else { given };
        match Broadcast::new(&[lines, aligned]).filter(|spread| spread.shape() == lines) {
            Some(spread) => Ok(Self { input, spread }),
            None => bail!("input {input} is {given:?}, but must be one value or fit {lines:?}"),
        }
    }

    /// One for all, which is zero if the input is left out, or else one for each row or column of each matrix.
    fn values<T: Element>(&self, io: &Io) -> Vec<T> {
        let Some(given) = io.optional_input(self.input).map(|given| read::<T>(io.cpu, given)) else {
            return vec![T::default()];
        };
        if given.len() == 1 {
            return given.into_owned();
        }
        let mut values = halt::filled(T::default(), self.spread.len());
        self.spread.expand(1, Slice::from(&*given), 0, (&mut values[..]).into());
        values
    }
}
