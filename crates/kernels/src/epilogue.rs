//! What happens to float32 sums between a kernel's last addition and its one rounding.

use std::ops::Range;

use crate::activation::Activation;
use crate::aligned::CACHE_LINE;
use crate::disjoint::Disjoint;
use crate::simd::{Simd, Vector, for_each_vector};
use crate::{Float, Isa, Slice, SliceMut, convert, vectorized, with_float, with_simd};

/// `activation(sum * scale + bias + residual)`, with a scale and a bias for each output channel.
#[derive(Clone, Copy, Debug)]
pub struct Epilogue<'a> {
    pub scale: &'a [f32],
    pub bias: &'a [f32],
    /// Of the output's type and shape.
    pub residual: Option<Slice<'a>>,
    pub activation: Option<Activation>,
}

/// A row-major output with a column for each channel, which tasks finish block by block.
pub(crate) struct Destination<'a> {
    isa: Isa,
    epilogue: Epilogue<'a>,
    output: Disjoint<'a>,
}

/// Where a block of sums belongs.
#[derive(Clone)]
pub(crate) struct Region {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

impl<'a> Destination<'a> {
    pub fn new(isa: Isa, epilogue: Epilogue<'a>, output: SliceMut<'a>) -> Self {
        assert_eq!(epilogue.scale.len(), epilogue.bias.len());
        assert!(epilogue.residual.is_none_or(|residual| residual.len() == output.len()));
        Self { isa, epilogue, output: Disjoint::new(output) }
    }

    /// Starts fetching what [`finish`](Self::finish) will touch, while the sums are being made.
    pub fn prefetch(&self, region: &Region) {
        let size = self.output.dtype().size();
        with_simd!(self.isa, simd => for start in region.rows.clone().map(|row| self.span(row, &region.columns).start) {
            for offset in (0..region.columns.len() * size).step_by(CACHE_LINE) {
                simd.prefetch(self.output.address(start).wrapping_add(offset));
                if let Some(residual) = self.epilogue.residual {
                    simd.prefetch(residual.bytes().as_ptr().wrapping_add(start * size + offset));
                }
            }
        });
    }

    /// Applies the epilogue to `sums`, whose rows are `stride` apart, and stores them. `sums` is
    /// used as working space.
    ///
    /// # Safety
    /// No other task stores to any part of `region`.
    pub unsafe fn finish(&self, sums: &mut [f32], stride: usize, region: &Region) {
        // SAFETY: the contract is the caller's.
        with_float!(self.output.dtype(), T => vectorized!(self.isa, simd => unsafe {
            self.finish_as::<_, T>(simd, sums, stride, region);
        }));
    }

    #[inline(always)]
    fn span(&self, row: usize, columns: &Range<usize>) -> Range<usize> {
        let start = row * self.epilogue.scale.len() + columns.start;
        start..start + columns.len()
    }

    /// # Safety
    /// As for [`finish`](Self::finish).
    #[inline(always)]
    unsafe fn finish_as<S: Simd, T: Float>(&self, simd: S, sums: &mut [f32], stride: usize, region: &Region) {
        let Epilogue { scale, bias, residual, activation } = self.epilogue;
        let (Region { rows, columns }, width) = (region, region.columns.len());
        let (scale, bias) = (&scale[columns.clone()], &bias[columns.clone()]);
        let residual = residual.map(Slice::typed::<T>);
        let row_of =
            |row: usize| Row { scale, bias, residual: residual.map(|all| &all[self.span(row, columns)]) };
        // SAFETY: each row's span is inside the caller's region, and is claimed once.
        let output_of = |row: usize| unsafe { self.output.claim::<T>(self.span(row, columns)) };

        // A clamp is applied in registers. Any other activation takes a pass over the block.
        let bounds = match activation {
            None => [f32::NEG_INFINITY, f32::INFINITY],
            Some(Activation::Relu) => [0.0, f32::INFINITY],
            Some(Activation::Clip { min, max }) => [min, max],
            Some(activation) => {
                // Rows are packed together on the way, so that the pass has no gaps.
                for (index, row) in rows.clone().enumerate() {
                    row_of(row).pack(simd, &mut sums[index * width..], index * (stride - width));
                }
                activation.apply(simd.isa(), &mut sums[..rows.len() * width]);
                for (index, row) in rows.clone().enumerate() {
                    convert::copy(simd, &sums[index * width..][..width], output_of(row));
                }
                return;
            }
        };
        let bounds = [simd.splat(bounds[0]), simd.splat(bounds[1])];
        for (index, row) in rows.clone().enumerate() {
            row_of(row).clamp(simd, &sums[index * stride..], bounds, output_of(row));
        }
    }
}

/// What is applied to one row of sums. The three are equally long.
#[derive(Clone, Copy)]
struct Row<'a, T> {
    scale: &'a [f32],
    bias: &'a [f32],
    residual: Option<&'a [T]>,
}

impl<T: Float> Row<'_, T> {
    #[inline(always)]
    fn clamp<S: Simd>(self, simd: S, sums: &[f32], [min, max]: [S::Vector; 2], output: &mut [T]) {
        let (len, sums) = (self.scale.len(), &sums[..self.scale.len()]);
        assert!(
            output.len() == len && self.bias.len() == len && self.residual.is_none_or(|row| row.len() == len)
        );
        let Some(last) = len.checked_sub(S::LANES) else {
            return simd.store_partial(self.affine(simd, sums, 0..len).at_least(min).at_most(max), output);
        };
        macro_rules! each_vector {
            (|$value:ident, $at:ident| $summed:expr) => {
                // The last vector overlaps the one before, which is cheaper than a partial one.
                for $at in (0..len).step_by(S::LANES).map(|at| at.min(last)) {
                    // SAFETY: every slice is `len` long, and no vector starts after `last`.
                    unsafe {
                        let read = |values: &[f32]| values.as_ptr().add($at);
                        let (scale, bias) = (simd.read_f32(read(self.scale)), simd.read_f32(read(self.bias)));
                        let $value = simd.read_f32(read(sums)).mul_add(scale, bias);
                        T::write(simd, $summed.at_least(min).at_most(max), output.as_mut_ptr().add($at));
                    }
                }
            };
        }
        match self.residual {
            Some(residual) => each_vector!(|value, at| (value + T::read(simd, residual.as_ptr().add(at)))),
            None => each_vector!(|value, at| value),
        }
    }

    /// Moves the row from `sums[offset..]` to the start of `sums`, scaled and with the addends added.
    #[inline(always)]
    fn pack<S: Simd>(self, simd: S, sums: &mut [f32], offset: usize) {
        for_each_vector!(S, self.scale.len(), lanes => {
            let value = self.affine(simd, &sums[offset..], lanes.clone());
            simd.store_partial(value, &mut sums[lanes]);
        });
    }

    #[inline(always)]
    fn affine<S: Simd>(self, simd: S, sums: &[f32], lanes: Range<usize>) -> S::Vector {
        let (scale, bias) =
            (simd.load_or(&self.scale[lanes.clone()], 0.0), simd.load_or(&self.bias[lanes.clone()], 0.0));
        let value = simd.load_or(&sums[lanes.clone()], 0.0).mul_add(scale, bias);
        match self.residual {
            Some(residual) => value + simd.load_or(&residual[lanes], 0.0),
            None => value,
        }
    }
}
