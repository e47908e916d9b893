//! MatMulInteger and QLinearMatMul.

use std::sync::Arc;

use halfwise_graph::{DType, Element, Tensor};
use halfwise_kernels::binary::Broadcast;
use halfwise_kernels::gemm::Sizes;
use halfwise_kernels::quantized::{self, Grid, PackedBytes};
use halfwise_kernels::{Slice, halt};

use super::{BYTES, check_among, check_zero_point};
use crate::Result;
use crate::cpu::numeric::read;
use crate::onnx::matrix::{ProductShape, leading};
use crate::operator::{Io, Loader, Operator, Routine, Site};

pub fn matmul_integer(node: &mut Loader) -> Result<Operator> {
    let operands = Operands::load(node, [0, 1], [2, 3])?;
    Operator::opaque(move |site| {
        let product = operands.product(site)?;
        Ok(Routine::new([product.shape.clone()], move |io| {
            let output = io.output(0);
            product.run(io, output.typed());
            Ok(())
        }))
    })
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
        Ok(Routine::new([product.shape.clone()], move |io| requantize(io, &product, &scales)))
    })
}

fn requantize(io: &mut Io, product: &Product, scales: &[Parameter; 2]) -> Result<()> {
    let mut sums = Tensor::zeros(DType::I32, &product.shape)?;
    product.run(io, sums.data_mut().typed());
    let [row_scales, column_scales] = scales.each_ref().map(|scales| scales.values::<f32>(io));
    let ([rows, _, columns], divisor) = (product.sizes, read::<f32>(io.cpu, io.input(6))[0]);
    let mut steps: Vec<f32> = halt::room(sums.len());
    for (index, sums) in sums.data().typed::<i32>().chunks(rows * columns).enumerate() {
        let [left, right] = product.matrices(index);
        for (sums, row_scale) in sums.chunks(columns).zip(&row_scales[left * rows..]) {
            let scaled = |(&sum, column_scale)| sum as f32 * (row_scale * column_scale / divisor);
            steps.extend(sums.iter().zip(&column_scales[right * columns..]).map(scaled));
        }
    }
    let plan = Broadcast::new(&[&[steps.len()], &[]]).expect("a scalar fits any shape");
    let grid = Grid { plan: &plan, scales: &[1.0], zeros: &read(io.cpu, io.input(7)) };
    quantized::quantize(io.cpu, grid, steps[..].into(), io.output(0));
    Ok(())
}

#[derive(Clone)]
struct Operands {
    /// Which inputs the two operands are, and which their zero points.
    inputs: [usize; 2],
    zero_points: [usize; 2],
    /// The shape and packed form of a right operand that is a constant matrix.
    weights: Option<([usize; 2], Arc<PackedBytes>)>,
}

impl Operands {
    fn load(node: &mut Loader, inputs: [usize; 2], zero_points: [usize; 2]) -> Result<Self> {
        for (input, zero_point) in inputs.into_iter().zip(zero_points) {
            check_among(&format!("input {input}"), node.dtype(input)?, BYTES)?;
            check_zero_point(node, zero_point, node.dtype(input)?)?;
        }
        let size = node.constant(inputs[1]).and_then(|weights| <[usize; 2]>::try_from(weights.shape()).ok());
        let weights = size.and_then(|size| {
            let weights = node.take_constant(inputs[1])?;
            Some((size, weights.packed((), || PackedBytes::new(weights.source.data(), size[0], size[1]))))
        });
        Ok(Self { inputs, zero_points, weights })
    }

    fn product(&self, site: &Site) -> Result<Product> {
        let a = site.shape(self.inputs[0]);
        let b = self.weights.as_ref().map_or_else(|| site.shape(self.inputs[1]), |(shape, _)| shape);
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

    fn run(&self, io: &Io, output: &mut [i32]) {
        let ([rows, depth, columns], Operands { inputs, weights, .. }) = (self.sizes, &self.operands);
        let [row_zeros, column_zeros] = self.zeros.each_ref().map(|zeros| zeros.values::<i32>(io));
        let matrix = |side: usize, index: usize, len: usize| {
            io.input(inputs[side]).range(index * len..(index + 1) * len)
        };
        for (index, output) in output.chunks_mut(rows * columns).enumerate() {
            let [left, right] = self.matrices(index);
            let packed = match weights {
                Some((_, packed)) => &**packed,
                None => &PackedBytes::new(matrix(1, right, depth * columns), depth, columns),
            };
            let zeros = [&row_zeros[left * rows..][..rows], &column_zeros[right * columns..][..columns]];
            quantized::matmul(io.cpu, matrix(0, left, rows * depth), packed, zeros, output);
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

    /// Zeros if the input is left out.
    fn values<T: Element>(&self, io: &Io) -> Vec<T> {
        let mut values = halt::filled(T::default(), self.spread.len());
        if let Some(given) = io.optional_input(self.input) {
            self.spread.expand(1, Slice::from(&*read::<T>(io.cpu, given)), 0, (&mut values[..]).into());
        }
        values
    }
}
