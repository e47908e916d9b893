//! How a result is read to measure its error.

use halfwise_graph::Tensor;
use halfwise_kernels::Cpu;
use halfwise_kernels::cast::cast;

const PIECE_LEN: usize = 4096;

/// The elements, converted a piece at a time.
pub fn as_f64(cpu: &Cpu, tensor: &Tensor) -> impl Iterator<Item = f64> {
    (0..tensor.len()).step_by(PIECE_LEN).flat_map(|start| {
        let piece = tensor.data().range(start..tensor.len().min(start + PIECE_LEN));
        let mut wide = vec![0f64; piece.len()];
        cast(cpu, piece, wide.as_mut_slice().into(), false);
        wide
    })
}

/// A row is an entry of the first axis. A vector or a scalar is one row.
pub fn row_len(shape: &[usize]) -> usize {
    shape.iter().skip(usize::from(shape.len() > 1)).product()
}
