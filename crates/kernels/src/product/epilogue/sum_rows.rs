//! The part of an epilogue that is done in registers, in one pass.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use crate::simd::math::{coarse, hard_swish};
use crate::simd::{Mask, Simd, Vector};
use crate::{DType, Float, f16};

/// An activation that is applied in registers.
pub trait Inlined: Copy {
    fn apply<V: Vector>(self, value: V) -> V;
}

#[derive(Clone, Copy)]
pub struct Clamp {
    pub min: f32,
    pub max: f32,
}

impl Clamp {
    pub const NONE: Self = Self { min: f32::NEG_INFINITY, max: f32::INFINITY };
}

impl Inlined for Clamp {
    #[inline(always)]
    fn apply<V: Vector>(self, value: V) -> V {
        value.at_least(value.splat(self.min)).at_most(value.splat(self.max))
    }
}

macro_rules! inlined_activations {
    ($($name:ident => $function:path),*) => {$(
        #[derive(Clone, Copy)]
        pub struct $name;

        impl Inlined for $name {
            #[inline(always)]
            fn apply<V: Vector>(self, value: V) -> V {
                $function(value)
            }
        }
    )*};
}
inlined_activations!(HardSwish => hard_swish, Silu => coarse::silu, Gelu => coarse::gelu, GeluTanh => coarse::gelu_tanh);

/// Rows of sums, as wide as `scale` and `bias`.
pub struct SumRows<'a, S, T> {
    pub simd: S,
    pub rows: usize,
    pub scale: &'a [f32],
    pub bias: &'a [f32],
    pub sums: *mut f32,
    pub stride: usize,
    pub residual: Option<*const T>,
    pub residual_stride: usize,
}

impl<S: Simd, T: Float> SumRows<'_, S, T> {
    /// Scales, adds, activates and stores into rows with the given start and stride, which may be the
    /// sums themselves. It goes down a few columns at a time, with their factors in registers.
    /// It returns true only if all that it stored as float16 is finite.
    ///
    /// # Safety
    /// Every pointer is valid for its rows, and `sums` for whole vectors in each.
    #[inline(always)]
    pub unsafe fn store<O: Float>(&self, activation: impl Inlined, output: (*mut O, usize)) -> bool {
        let (width, mut column, mut squares) = (self.scale.len(), 0, self.simd.splat(0.0));
        // SAFETY: each call is for columns within the width, and the rest is the caller's promise.
        unsafe {
            while const { S::HAS_VARIANTS } && column + 4 * S::LANES <= width {
                squares = squares + self.store_columns::<O, 4>(column, S::LANES, activation, output);
                column += 4 * S::LANES;
            }
            while column + S::LANES <= width {
                squares = squares + self.store_columns::<O, 1>(column, S::LANES, activation, output);
                column += S::LANES;
            }
            if column < width {
                squares = squares + self.store_columns::<O, 1>(column, width - column, activation, output);
            }
        }
        !(!squares.lt(self.simd.splat(f16::MAX.to_f32_const().powi(2)))).any()
    }

    /// Does `N` vectors from column `first`, of which only `lanes` lanes exist. For float16 it returns sums of the
    /// results' squares, which bound them all at one instruction each.
    #[inline(always)]
    unsafe fn store_columns<O: Float, const N: usize>(
        &self,
        first: usize,
        lanes: usize,
        activation: impl Inlined,
        (output, output_stride): (*mut O, usize),
    ) -> S::Vector {
        let simd = self.simd;
        let zeros = [simd.splat(0.0); N];
        let (mut scale, mut bias, mut squares) = (zeros, zeros, [simd.splat(0.0); 2]);
        for index in 0..N {
            let column = first + index * S::LANES;
            scale[index] = simd.load_or(&self.scale[column..][..lanes], 0.0);
            bias[index] = simd.load_or(&self.bias[column..][..lanes], 0.0);
        }
        for row in 0..self.rows {
            // All loads come first: one that follows a narrowing store may have to wait for it.
            let mut values = zeros;
            for index in 0..N {
                let column = first + index * S::LANES;
                // SAFETY: as for `store`.
                unsafe {
                    values[index] = simd
                        .read(self.sums.add(row * self.stride + column))
                        .mul_add(scale[index], bias[index]);
                    if let Some(residual) = self.residual {
                        let residual =
                            from_raw_parts(residual.add(row * self.residual_stride + column), lanes);
                        values[index] = values[index] + simd.load_or(residual, 0.0);
                    }
                }
                values[index] = activation.apply(values[index]);
            }
            for (index, &value) in values.iter().enumerate() {
                // SAFETY: as for `store`.
                let output = unsafe {
                    from_raw_parts_mut(output.add(row * output_stride + first + index * S::LANES), lanes)
                };
                simd.store_partial(value, output);
                if const { matches!(O::DTYPE, DType::F16) } {
                    squares[index % 2] = value.mul_add(value, squares[index % 2]);
                }
            }
        }
        squares[0] + squares[1]
    }
}
