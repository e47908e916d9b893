//! The loop that a chain's instructions share: over the vectors of some rows, four at a time and unchecked.

use std::marker::PhantomData;

use crate::Float;
use crate::access::matrix::span;
use crate::simd::{Simd, Vector};

/// The rows of a sweep, and their length. Neither is zero.
pub(super) type Size = [usize; 2];

/// Rows in memory, checked once for a size.
#[derive(Clone, Copy)]
pub(super) struct Grid<'a, T> {
    start: *mut T,
    stride: usize,
    borrow: PhantomData<&'a [T]>,
}

/// One vector of a sweep, of which only `lanes` lanes exist.
#[derive(Clone, Copy)]
pub(super) struct Spot {
    row: usize,
    column: usize,
    lanes: usize,
}

impl<'a, T: Float> Grid<'a, T> {
    /// Only to be read. With a stride of zero, every row is the same.
    #[inline(always)]
    pub fn of(values: &'a [T], stride: usize, [rows, len]: Size) -> Self {
        Self::at(values[..span(rows, stride, len)].as_ptr().cast_mut(), stride)
    }

    #[inline(always)]
    pub fn of_mut(values: &'a mut [T], stride: usize, [rows, len]: Size) -> Self {
        Self::at(values[..span(rows, stride, len)].as_mut_ptr(), stride)
    }

    /// The caller has checked it.
    #[inline(always)]
    pub fn at(start: *mut T, stride: usize) -> Self {
        Self { start, stride, borrow: PhantomData }
    }

    #[inline(always)]
    fn address(self, Spot { row, column, .. }: Spot) -> *mut T {
        self.start.wrapping_add(row.wrapping_mul(self.stride)).wrapping_add(column)
    }

    /// # Safety
    /// The spot is from a sweep of the size that it was checked for.
    #[inline(always)]
    pub unsafe fn read<S: Simd>(self, simd: S, spot: Spot) -> S::Vector {
        // SAFETY: the contract is the caller's.
        unsafe {
            match spot.lanes == S::LANES {
                true => simd.read(self.address(spot)),
                false => simd.read_partial(self.address(spot), spot.lanes, 0.0),
            }
        }
    }

    /// Writes the `value` of each spot, which may read the same spot.
    ///
    /// # Safety
    /// It was checked for this size, and may be written.
    #[inline(always)]
    pub unsafe fn sweep<S: Simd>(self, simd: S, [rows, len]: Size, value: impl Fn(Spot) -> S::Vector) {
        for row in 0..rows {
            let (mut column, whole) = (0, |column: usize| Spot { row, column, lanes: S::LANES });
            // SAFETY: each spot is within the size, and the rest is the caller's promise.
            unsafe {
                while const { S::HAS_VARIANTS } && len - column >= 4 * S::LANES {
                    // All loads come first: one that follows a narrowing store may have to wait for it.
                    let spot = |index: usize| whole(column.wrapping_add(index * S::LANES));
                    let values = [value(spot(0)), value(spot(1)), value(spot(2)), value(spot(3))];
                    for (index, &value) in values.iter().enumerate() {
                        simd.write(value, self.address(spot(index)));
                    }
                    column += 4 * S::LANES;
                }
                while len - column >= S::LANES {
                    simd.write(value(whole(column)), self.address(whole(column)));
                    column += S::LANES;
                }
                if column < len {
                    let spot = Spot { row, column, lanes: len - column };
                    simd.write_partial(value(spot), self.address(spot), spot.lanes);
                }
            }
        }
    }
}

/// Sweeps `$target`, compiled for `$isa`, with a `$formula` of the vectors in the same spot of some grids.
///
/// It is to be used in an `unsafe` block: every grid was checked for `$size`, and the target may be written.
macro_rules! sweep {
    ($isa:expr, $size:expr, $target:expr, $formula:expr, [$($grid:ident),*]) => {
        $crate::vectorized!($isa, simd => {
            // Copies, which the compiler then knows that no store changes.
            let (target, size, formula, $($grid,)*) = ($target, $size, $formula, $($grid,)*);
            target.sweep(simd, size, #[inline(always)] move |spot| formula.of([$($grid.read(simd, spot)),*]))
        })
    };
}
pub(super) use sweep;

/// A function of `N` vectors.
pub(super) trait Lanewise<const N: usize>: Copy {
    fn of<V: Vector>(self, values: [V; N]) -> V;
}
