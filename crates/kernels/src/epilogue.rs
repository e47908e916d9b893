//! What happens to float32 sums between a kernel's last addition and its one rounding.

use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use crate::activation::Activation;
use crate::aligned::CACHE_LINE;
use crate::disjoint::Disjoint;
use crate::simd::{Simd, Vector};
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

    /// Starts fetching the residual that [`finish`](Self::finish) will add, while the sums are made.
    pub fn prefetch(&self, region: &Region) {
        let Some(residual) = self.epilogue.residual else { return };
        for row in region.rows.clone() {
            for line in residual.range(self.span(row, &region.columns)).bytes().chunks(CACHE_LINE) {
                with_simd!(self.isa, simd => simd.prefetch(line.as_ptr()));
            }
        }
    }

    /// Applies the epilogue to `sums`, whose rows are `stride` apart, and stores them. `sums` is
    /// used as working space, and has room for whole vectors in every row.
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
        let extent = self.span(rows.start, columns).start..self.span(rows.end - 1, columns).end;
        let sums = &mut sums[..(rows.len() - 1) * stride + width.next_multiple_of(S::LANES)];
        let block = Block {
            simd,
            rows: rows.len(),
            scale: &scale[columns.clone()],
            bias: &bias[columns.clone()],
            sums: sums.as_mut_ptr(),
            stride,
            residual: residual.map(|residual| residual.typed::<T>()[extent.clone()].as_ptr()),
            channels: scale.len(),
        };
        let output = (self.output.pointer::<T>(extent), scale.len());
        let bounds = match activation {
            None => Some(UNBOUNDED),
            Some(Activation::Relu) => Some([0.0, f32::INFINITY]),
            Some(Activation::Clip { min, max }) => Some([min, max]),
            Some(_) => None,
        };
        // SAFETY: the slicings above cover every row, and the caller has the region to itself.
        unsafe {
            match bounds {
                Some(bounds) => block.store(bounds, output),
                None => block.store(UNBOUNDED, (block.sums, stride)),
            }
        }
        // A clamp was applied in registers. Any other activation takes a pass over the block.
        if let (None, Some(activation)) = (bounds, activation) {
            activation.apply(simd.isa(), sums);
            for (sums, row) in sums.chunks(stride).zip(rows.clone()) {
                // SAFETY: the span is inside the caller's region.
                convert::copy(simd, &sums[..width], unsafe {
                    self.output.claim::<T>(self.span(row, columns))
                });
            }
        }
    }
}

const UNBOUNDED: [f32; 2] = [f32::NEG_INFINITY, f32::INFINITY];

/// Rows of sums, as wide as `scale` and `bias`.
struct Block<'a, S, T> {
    simd: S,
    rows: usize,
    scale: &'a [f32],
    bias: &'a [f32],
    sums: *mut f32,
    stride: usize,
    /// Its rows are `channels` apart.
    residual: Option<*const T>,
    channels: usize,
}

impl<S: Simd, T: Float> Block<'_, S, T> {
    /// Scales, adds, clamps and stores into rows with the given start and stride, which may be the
    /// sums themselves. It goes down a few columns at a time, with their factors in registers.
    ///
    /// # Safety
    /// Every pointer is valid for its rows, and `sums` for whole vectors in each.
    #[inline(always)]
    unsafe fn store<O: Float>(&self, bounds: [f32; 2], output: (*mut O, usize)) {
        let (width, mut column) = (self.scale.len(), 0);
        // SAFETY: each call is for columns within the width, and the rest is the caller's promise.
        unsafe {
            while column + 4 * S::LANES <= width {
                self.store_columns::<O, 4>(column, S::LANES, bounds, output);
                column += 4 * S::LANES;
            }
            while column + S::LANES <= width {
                self.store_columns::<O, 1>(column, S::LANES, bounds, output);
                column += S::LANES;
            }
            if column < width {
                self.store_columns::<O, 1>(column, width - column, bounds, output);
            }
        }
    }

    /// Does `N` vectors from column `first`, of which only `lanes` lanes exist.
    #[inline(always)]
    unsafe fn store_columns<O: Float, const N: usize>(
        &self,
        first: usize,
        lanes: usize,
        [min, max]: [f32; 2],
        (output, output_stride): (*mut O, usize),
    ) {
        let simd = self.simd;
        let (min, max) = (simd.splat(min), simd.splat(max));
        let (mut scale, mut bias) = ([min; N], [min; N]);
        for (index, column) in (0..N).map(|index| (index, first + index * S::LANES)) {
            scale[index] = simd.load_or(&self.scale[column..][..lanes], 0.0);
            bias[index] = simd.load_or(&self.bias[column..][..lanes], 0.0);
        }
        for row in 0..self.rows {
            // All loads come first: one that follows a narrowing store may have to wait for it.
            let mut values = [min; N];
            for (index, column) in (0..N).map(|index| (index, first + index * S::LANES)) {
                // SAFETY: as for `store`.
                unsafe {
                    values[index] = simd
                        .read_f32(self.sums.add(row * self.stride + column))
                        .mul_add(scale[index], bias[index]);
                    if let Some(residual) = self.residual {
                        let residual = from_raw_parts(residual.add(row * self.channels + column), lanes);
                        values[index] = values[index] + simd.load_or(residual, 0.0);
                    }
                }
            }
            for (index, value) in values.into_iter().enumerate() {
                // SAFETY: as for `store`.
                let output = unsafe {
                    from_raw_parts_mut(output.add(row * output_stride + first + index * S::LANES), lanes)
                };
                simd.store_partial(value.at_least(min).at_most(max), output);
            }
        }
    }
}
