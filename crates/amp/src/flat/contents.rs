//! How large the elements of a constant are.

use halfwise_graph::{Constant, release_pages};
use halfwise_kernels::{Cpu, Magnitude};

/// Weights are scanned a piece at a time, so that a mapped file is never resident as a whole.
const PIECE_LEN: usize = 1 << 22;

/// A summary of a constant in float32 or half precision.
#[derive(Clone, Copy, Debug)]
pub struct Contents {
    pub len: usize,
    /// Whether at most one axis is longer than 1.
    pub is_vector: bool,
    pub largest: f32,
    /// The root mean square. Rounding errors are measured against it, so a few tiny elements among
    /// ordinary ones do no harm.
    pub typical: f32,
}

impl Contents {
    pub fn of(constant: &Constant, cpu: &Cpu) -> Option<Self> {
        let (tensor, shape) = match constant {
            Constant::Dense(tensor) => (tensor, tensor.shape()),
            Constant::Sparse(sparse) => (&sparse.values, &sparse.shape[..]),
            Constant::Opaque { .. } => return None,
        };
        if !tensor.dtype().is_vectorised() {
            return None;
        }
        let mut magnitude = Magnitude::default();
        for start in (0..tensor.len()).step_by(PIECE_LEN) {
            let piece = tensor.data().range(start..tensor.len().min(start + PIECE_LEN));
            magnitude = magnitude.merged(Magnitude::of(cpu, piece, 0.0));
            release_pages(piece.bytes());
        }
        Some(Self {
            len: tensor.len(),
            is_vector: shape.iter().filter(|&&len| len > 1).count() <= 1,
            largest: if magnitude.not_finite > 0 { f32::INFINITY } else { magnitude.largest },
            typical: magnitude.typical(),
        })
    }
}
