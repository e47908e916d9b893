//! The forms in which the CPU keeps constant weights.

use std::sync::Arc;

use halfwise_graph::{DType, Tensor};
use halfwise_kernels::Cpu;
use halfwise_kernels::conv::{Algorithm, Convolution, Filter};
use halfwise_kernels::conv_transpose::TransposedConvolution;
use halfwise_kernels::gemm::{Matrix, PackedMatrices};
use halfwise_kernels::quantized::PackedBlocks;
use halfwise_kernels::window::Window;

use crate::constant::Constant;
use crate::ir::Packed;

/// Weights that stay in their file are packed about this much at a time.
pub(super) const BAND_BYTES: usize = 1 << 24;

pub(crate) enum Form {
    Matrix(PackedMatrices),
    /// Weights of a few bits. Their operator packs them itself, since no other device takes them.
    Blocks(Arc<PackedBlocks>),
    Filter(Convolution),
    Transposed(TransposedConvolution),
    /// Read from the file at each run, and rounded to this type.
    InFile(Tensor, DType),
}

impl Form {
    pub fn of(packed: &Packed) -> &Self {
        packed.downcast_ref().expect("the CPU packed it")
    }

    pub fn matrix(packed: &Packed) -> &PackedMatrices {
        let Self::Matrix(matrix) = Self::of(packed) else {
            unreachable!("it was packed for a matrix product")
        };
        matrix
    }
}

/// The right operand of a matrix product, which has two axes.
pub fn pack_matrix(cpu: &Cpu, weights: &Constant, transposed: bool) -> Packed {
    let ([rows, columns], data) = ([0, 1].map(|axis| weights.shape()[axis]), weights.source.data());
    let stored = Matrix::row_major(data, columns);
    let (matrix, depth, columns) =
        if transposed { (stored.transposed(), columns, rows) } else { (stored, rows, columns) };
    weights
        .packed(transposed, || Form::Matrix(PackedMatrices::new(cpu, weights.dtype, matrix, depth, columns)))
}

pub fn pack_filter(cpu: &Cpu, weights: &Constant, filter: Filter, algorithm: Algorithm) -> Packed {
    weights.packed((algorithm, filter.groups), || {
        Form::Filter(Convolution::new(cpu, algorithm, filter, weights.source.data(), weights.dtype))
    })
}

pub fn pack_transposed(cpu: &Cpu, weights: &Constant, filter: Filter, window: &Window) -> Packed {
    weights.packed((window.axes, filter.groups), || {
        Form::Transposed(TransposedConvolution::new(
            cpu,
            filter,
            window,
            weights.source.data(),
            weights.dtype,
        ))
    })
}

pub fn leave_in_file(weights: &Constant) -> Packed {
    Arc::new(Form::InFile(weights.source.clone(), weights.dtype))
}

/// Whether one convolution can run inside the next.
pub fn can_expand(pointwise: &Packed, next: &Packed) -> bool {
    matches!((Form::of(pointwise), Form::of(next)), (Form::Filter(first), Form::Filter(next)) if first.can_expand_for(next))
}
