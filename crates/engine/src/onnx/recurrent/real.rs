//! The two types that a recurrent state can have, and the costly steps in each.

use std::ops::{Add, Mul, Range, Sub};

use halfwise_kernels::epilogue::Epilogue;
use halfwise_kernels::gemm::{self, Matrix, PackedMatrices, Right, Sizes};
use halfwise_kernels::{Cpu, Isa, Slice};

use super::function::Function;
use crate::cpu::numeric::Numeric;
use crate::onnx::matrix;
use crate::operator::Unpacked;

pub trait Real: Numeric + From<f32> + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> {
    type Matrix: Send + Sync;

    /// Takes `outputs` rows of `depth` weights.
    fn pack(cpu: &Cpu, weights: Unpacked, outputs: usize, depth: usize) -> Self::Matrix;
    fn multiply(cpu: &Cpu, layer: &Linear<Self>, input: Slice, output: &mut [Self]);
    fn activate(isa: Isa, function: &Function, values: &mut [Self]);
}

/// `input × weightsᵀ + bias`
pub struct Linear<T: Real> {
    weights: T::Matrix,
    depth: usize,
    ones: Vec<f32>,
    bias: Vec<T>,
}

impl<T: Real> Linear<T> {
    /// Takes some rows of `weights`, each `depth` long, and a bias for each.
    pub fn new(cpu: &Cpu, weights: Unpacked, rows: Range<usize>, depth: usize, bias: Vec<T>) -> Self {
        let weights = Unpacked { data: weights.data.range(rows.start * depth..rows.end * depth), ..weights };
        Self { weights: T::pack(cpu, weights, rows.len(), depth), depth, ones: vec![1.0; rows.len()], bias }
    }

    pub fn outputs(&self) -> usize {
        self.bias.len()
    }

    pub fn apply(&self, cpu: &Cpu, input: Slice, output: &mut [T]) {
        T::multiply(cpu, self, input, output);
    }
}

impl Real for f32 {
    type Matrix = PackedMatrices;

    fn pack(cpu: &Cpu, weights: Unpacked, outputs: usize, depth: usize) -> PackedMatrices {
        PackedMatrices::new(
            cpu,
            weights.dtype,
            Matrix::row_major(weights.data, depth).transposed(),
            depth,
            outputs,
        )
    }

    fn multiply(cpu: &Cpu, layer: &Linear<Self>, input: Slice, output: &mut [Self]) {
        let (depth, columns) = (layer.depth, layer.outputs());
        let sizes = Sizes { products: 1, rows: output.len() / columns, depth, columns };
        let epilogue = Epilogue::affine(&layer.ones, &layer.bias);
        let left = |_| Matrix::row_major(input, depth);
        gemm::matmul(cpu, sizes, &left, Right::Packed(&layer.weights), epilogue, output.into());
    }

    fn activate(isa: Isa, function: &Function, values: &mut [Self]) {
        match function.vector {
            Some(activation) => activation.apply(isa, values),
            None => values.iter_mut().for_each(|value| *value = function.exact(f64::from(*value)) as f32),
        }
    }
}

impl Real for f64 {
    type Matrix = Vec<f64>;

    fn pack(cpu: &Cpu, weights: Unpacked, _: usize, _: usize) -> Vec<f64> {
        weights.values(cpu)
    }

    fn multiply(cpu: &Cpu, layer: &Linear<Self>, input: Slice, output: &mut [Self]) {
        let (depth, columns, weights) = (layer.depth, layer.outputs(), Slice::from(&layer.weights[..]));
        let operands = [Matrix::row_major(input, depth), Matrix::row_major(weights, depth).transposed()];
        let sizes = [output.len() / columns, depth, columns];
        matrix::multiply(cpu, operands, sizes, Some(layer.bias[..].into()), output.into());
    }

    fn activate(_: Isa, function: &Function, values: &mut [Self]) {
        values.iter_mut().for_each(|value| *value = function.exact(*value));
    }
}
