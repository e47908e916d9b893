//! Float16 operands as they are, on ARM CPUs that compute in that type.

use super::operators::{Arithmetic, Comparison};
use crate::simd::fp16::{F16x8, Fp16};
use crate::{DType, Isa, Slice, SliceMut, f16};

const LANES: usize = Fp16::LANES;

/// Two blocks of one length, which is a vector or more.
pub(super) struct HalfOperands<'a> {
    fp16: Fp16,
    a: &'a [f16],
    b: &'a [f16],
}

impl<'a> HalfOperands<'a> {
    pub fn new(isa: Isa, a: Slice<'a>, b: Slice<'a>) -> Option<Self> {
        let fp16 = isa.fp16().filter(|_| a.len() >= LANES)?;
        let halves = |block: Slice<'a>| {
            bytemuck::try_cast_slice(block.bytes()).ok().filter(|_| block.dtype() == DType::F16)
        };
        Some(Self { fp16, a: halves(a)?, b: halves(b)? })
    }

    /// Computes `y = a op b`, for any operator but `Pow`.
    pub fn arithmetic(&self, op: Arithmetic, y: &mut [f16]) {
        macro_rules! zip {
            (|$a:ident, $b:ident| $formula:expr) => {
                self.zip(
                    y,
                    #[inline(always)]
                    |$a, $b| $formula.to_array(),
                )
            };
        }
        let zero = self.fp16.load(&[f16::ZERO; LANES]);
        match op {
            Arithmetic::Add => zip!(|a, b| a.add(b)),
            Arithmetic::Sub => zip!(|a, b| a.sub(b)),
            Arithmetic::Mul => zip!(|a, b| a.mul(b)),
            Arithmetic::Div => zip!(|a, b| a.div(b)),
            Arithmetic::Min => zip!(|a, b| a.minimum(b)),
            Arithmetic::Max => zip!(|a, b| a.maximum(b)),
            Arithmetic::PRelu => zip!(|a, b| a.lt(zero).select(a.mul(b), a)),
            Arithmetic::Pow => unreachable!("a power takes many roundings"),
        }
    }

    pub fn compare(&self, op: Comparison, y: SliceMut) {
        macro_rules! zip {
            (|$a:ident, $b:ident| $formula:expr) => {
                self.zip(
                    y.bytes(),
                    #[inline(always)]
                    |$a, $b| $formula,
                )
            };
        }
        match op {
            Comparison::Equal => zip!(|a, b| a.eq(b).is(true)),
            Comparison::NotEqual => zip!(|a, b| a.eq(b).is(false)),
            Comparison::Less => zip!(|a, b| a.lt(b).is(true)),
            Comparison::LessEqual => zip!(|a, b| a.le(b).is(true)),
            Comparison::Greater => zip!(|a, b| b.lt(a).is(true)),
            Comparison::GreaterEqual => zip!(|a, b| b.le(a).is(true)),
        }
    }

    fn zip<T>(&self, y: &mut [T], formula: impl Fn(F16x8, F16x8) -> [T; LANES]) {
        let Self { fp16, a, b } = *self;
        fp16.vectorize(
            #[inline(always)]
            || {
                for ((y, a), b) in y.as_chunks_mut().0.iter_mut().zip(a.as_chunks().0).zip(b.as_chunks().0) {
                    *y = formula(fp16.load(a), fp16.load(b));
                }
                // Overlapping the vector before is cheaper than a partial one.
                if let (Some(y), Some(a), Some(b)) = (y.last_chunk_mut(), a.last_chunk(), b.last_chunk()) {
                    *y = formula(fp16.load(a), fp16.load(b));
                }
            },
        );
    }
}
