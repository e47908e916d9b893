//! What happens to float32 sums between a kernel's last addition and its one rounding.

use std::ops::Range;

use crate::activation::Activation;
use crate::disjoint::Disjoint;
use crate::simd::{Simd, Vector, for_each_vector};
use crate::{Float, Isa, Slice, SliceMut, vectorized, with_float};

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

    /// Applies the epilogue to `sums`, whose rows are `stride` apart, and stores them. `sums` is
    /// used as working space, and each of its rows has room for whole vectors.
    ///
    /// # Safety
    /// No other task stores to any part of `region`.
    pub unsafe fn finish(&self, sums: &mut [f32], stride: usize, region: &Region) {
        with_float!(self.output.dtype(), T => vectorized!(self.isa, simd => {
            let block = Block { simd, destination: self, stride, region };
            // SAFETY: the contract is the caller's.
            unsafe { block.finish::<T>(sums) }
        }));
    }
}

struct Block<'a, S> {
    simd: S,
    destination: &'a Destination<'a>,
    stride: usize,
    region: &'a Region,
}

impl<S: Simd> Block<'_, S> {
    /// # Safety
    /// As for [`Destination::finish`].
    #[inline(always)]
    unsafe fn finish<T: Float>(&self, sums: &mut [f32]) {
        let Self { simd, destination, stride, region } = *self;
        let Epilogue { scale, bias, residual, activation } = destination.epilogue;
        let (channels, width) = (scale.len(), region.columns.len());
        let (scale, bias) = (&scale[region.columns.clone()], &bias[region.columns.clone()]);
        let residual = residual.map(Slice::typed::<T>);
        let span = |row: usize| row * channels + region.columns.start..row * channels + region.columns.end;

        // A clamp is applied in registers. Any other activation takes a pass over the block.
        let (min, max) = match activation {
            None => (f32::NEG_INFINITY, f32::INFINITY),
            Some(Activation::Relu) => (0.0, f32::INFINITY),
            Some(Activation::Clip { min, max }) => (min, max),
            Some(activation) => {
                for (index, row) in region.rows.clone().enumerate() {
                    let residual = residual.map(|residual| &residual[span(row)]);
                    affine_in_place(simd, &mut sums[index * stride..], scale, bias, residual);
                }
                if 2 * width > stride {
                    activation.apply(simd.isa(), &mut sums[..(region.rows.len() - 1) * stride + width]);
                }
                for (index, row) in region.rows.clone().enumerate() {
                    let sums = &mut sums[index * stride..][..width];
                    if 2 * width <= stride {
                        activation.apply(simd.isa(), sums);
                    }
                    // SAFETY: the span is inside the caller's region.
                    crate::convert::copy(simd, sums, unsafe { destination.output.claim::<T>(span(row)) });
                }
                return;
            }
        };
        let bounds = [simd.splat(min), simd.splat(max)];
        for (index, row) in region.rows.clone().enumerate() {
            // SAFETY: the span is inside the caller's region.
            let output = unsafe { destination.output.claim::<T>(span(row)) };
            let sums = &sums[index * stride..];
            match residual {
                Some(residual) => {
                    clamp_row(simd, sums, scale, bias, Some(&residual[span(row)]), bounds, output)
                }
                None => clamp_row(simd, sums, scale, bias, None, bounds, output),
            }
        }
    }
}

#[inline(always)]
fn clamp_row<S: Simd, T: Float>(
    simd: S,
    sums: &[f32],
    scale: &[f32],
    bias: &[f32],
    residual: Option<&[T]>,
    [min, max]: [S::Vector; 2],
    output: &mut [T],
) {
    for_each_vector!(S, output.len(), lanes => {
        let value = affine(simd, sums, scale, bias, residual, lanes.clone());
        simd.store_partial(value.at_least(min).at_most(max), &mut output[lanes]);
    });
}

#[inline(always)]
fn affine_in_place<S: Simd, T: Float>(
    simd: S,
    sums: &mut [f32],
    scale: &[f32],
    bias: &[f32],
    residual: Option<&[T]>,
) {
    for_each_vector!(S, scale.len(), lanes => {
        simd.store(affine(simd, sums, scale, bias, residual, lanes.clone()), &mut sums[lanes.start..]);
    });
}

#[inline(always)]
fn affine<S: Simd, T: Float>(
    simd: S,
    sums: &[f32],
    scale: &[f32],
    bias: &[f32],
    residual: Option<&[T]>,
    lanes: Range<usize>,
) -> S::Vector {
    let (scale, bias) = (simd.load_or(&scale[lanes.clone()], 0.0), simd.load_or(&bias[lanes.clone()], 0.0));
    let value = simd.load(&sums[lanes.start..]).mul_add(scale, bias);
    match residual {
        Some(residual) => value + simd.load_or(&residual[lanes], 0.0),
        None => value,
    }
}
