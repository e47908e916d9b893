//! Counting a step's work, for profiles.

use halfwise_kernels::gemm::Sizes;

use super::routine::Binding;
use crate::ir::{Op, Prologue};

/// Floating-point operations by the plain definition, whatever the algorithm. Zero if not counted.
pub(crate) fn flops(op: &Op, binding: &Binding) -> u64 {
    let count = |lens: &[usize]| lens.iter().fold(2, |flops: u64, &len| flops.saturating_mul(len as u64));
    match op {
        Op::Convolution(convolution) => {
            let (window, filter) = (convolution.window.bind(&binding.lengths), convolution.filter);
            let before = match &convolution.prologue {
                Some(Prologue::Expansion { filter, .. }) => {
                    count(&[window.input_pixels(), filter.outputs, filter.depth()])
                }
                _ => 0,
            };
            count(&[window.output_pixels(), filter.outputs, filter.depth()]).saturating_add(before)
        }
        Op::MatMul(product) => {
            let Sizes { products, rows, depth, columns } = product.sizes(&binding.lengths);
            count(&[products, rows, depth, columns])
        }
        Op::Attention(attention) => attention.bind(&binding.lengths).0.flops(),
        Op::ByteProduct(product) => {
            let [depth, columns] = product.weights.shape();
            count(&[product.rows.bind(&binding.lengths), depth, columns])
        }
        Op::Opaque { routine, .. } => binding.routines[*routine].flops,
        _ => 0,
    }
}
