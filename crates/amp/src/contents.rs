//! How the constants of a graph compare with the range of a half-precision type.

use halfwise_graph::{Constant, DType, release_pages};
use halfwise_kernels::{Cpu, Magnitude, bf16, f16};

/// Weights are scanned a piece at a time, so that a mapped file is never resident as a whole.
const PIECE_LEN: usize = 1 << 22;

pub struct HalfRange {
    pub largest: f32,
    pub smallest_normal: f32,
    /// The root mean square of the relative error in rounding numbers of ordinary size.
    pub rounding: f64,
}

impl HalfRange {
    pub fn of(half: DType) -> Self {
        match half {
            DType::F16 => {
                Self { largest: f16::MAX.into(), smallest_normal: f16::MIN_POSITIVE.into(), rounding: 2.1e-4 }
            }
            _ => Self {
                largest: bf16::MAX.into(),
                smallest_normal: bf16::MIN_POSITIVE.into(),
                rounding: 1.7e-3,
            },
        }
    }

    /// Whether `magnitude` leaves no room for other values to be added to it.
    pub fn is_huge(&self, magnitude: f32) -> bool {
        magnitude > self.largest / 4.0
    }

    pub fn is_tiny(&self, magnitude: f32) -> bool {
        0.0 < magnitude && magnitude < self.smallest_normal
    }
}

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
