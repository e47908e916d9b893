//! What a half-precision type can hold.

use halfwise_graph::DType;
use halfwise_kernels::{bf16, f16};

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
