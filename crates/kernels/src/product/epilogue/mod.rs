//! What happens to float32 sums between a kernel's last addition and its one rounding.

mod sum_rows;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use sum_rows::{Clamp, Gelu, GeluTanh, HardSwish, Silu, SumRows};

use crate::access::matrix::extent;
use crate::access::staging;
use crate::elementwise::activation::Activation;
use crate::elementwise::chain::{Block, Formula, Source, Target};
use crate::runtime::aligned::CACHE_LINE;
use crate::runtime::disjoint::Disjoint;
use crate::simd::Simd;
use crate::{DType, Float, Isa, Scratch, Slice, SliceMut, vectorized, with_float, with_simd};

/// `tail(activation(sum * scale + bias + residual))`, with a scale and a bias for each output channel.
#[derive(Clone, Copy, Debug)]
pub struct Epilogue<'a> {
    pub scale: &'a [f32],
    pub bias: &'a [f32],
    /// Of the output's type and shape.
    pub residual: Option<Slice<'a>>,
    pub activation: Option<Activation>,
    pub tail: Option<Tail<'a>>,
    /// The elements between the end of one row and the start of the next, where the output or the residual
    /// is some columns of a wider tensor. They are not touched.
    pub output_gap: usize,
    pub residual_gap: usize,
    /// Is set if a float16 result may be an infinity or NaN. While it is not, nobody need look for one.
    pub doubt: Option<&'a AtomicBool>,
}

/// A chain that is given what the rest of an epilogue makes of the sums.
#[derive(Clone, Copy, Debug)]
pub struct Tail<'a> {
    formula: &'a Formula,
    sources: &'a [Source<'a>],
    /// The chain's column for the epilogue's first channel.
    first_column: usize,
}

impl<'a> Tail<'a> {
    /// The formula must [suit](Formula::suits_rows_of) the output's rows.
    pub fn new(formula: &'a Formula, sources: &'a [Source<'a>]) -> Self {
        Self { formula, sources, first_column: 0 }
    }
}

impl<'a> Epilogue<'a> {
    /// `sum * scale + bias`, into rows that lie together.
    pub fn affine(scale: &'a [f32], bias: &'a [f32]) -> Self {
        Self {
            scale,
            bias,
            residual: None,
            activation: None,
            tail: None,
            output_gap: 0,
            residual_gap: 0,
            doubt: None,
        }
    }

    /// The elements from the first of an output of `rows` rows to its last.
    pub fn output_len(&self, rows: usize) -> usize {
        extent(rows, self.scale.len(), self.output_gap)
    }

    /// The rows of an output of this [length](Self::output_len), which is not empty.
    pub fn output_rows(&self, len: usize) -> usize {
        (len + self.output_gap) / (self.scale.len() + self.output_gap)
    }

    /// The epilogue of some `channels` alone, into rows that are `stride` apart. Its tail must read no tensor.
    pub fn of_channels(self, channels: Range<usize>, stride: usize) -> Self {
        let tail = self.tail.map(|tail| Tail { first_column: channels.start, ..tail });
        let residual = self.residual.map(|it| it.range(channels.start..it.len()));
        let residual_gap = self.residual_gap + self.scale.len() - channels.len();
        let (scale, bias) = (&self.scale[channels.clone()], &self.bias[channels]);
        Self { scale, bias, residual, tail, output_gap: stride - scale.len(), residual_gap, ..self }
    }
}

/// A row-major output with a column for each channel, which tasks finish block by block.
pub(crate) struct Destination<'a> {
    isa: Isa,
    epilogue: Epilogue<'a>,
    output: Disjoint<'a>,
    /// The type whose precision the results must have.
    precision: DType,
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
        Self { isa, epilogue, precision: output.dtype(), output: Disjoint::new(output) }
    }

    /// For a float32 output that stands in for one of a narrower type.
    pub fn standing_in_for(self, precision: DType) -> Self {
        Self { precision, ..self }
    }

    /// Starts fetching the residual that [`finish`](Self::finish) will add, while the sums are made.
    pub fn prefetch(&self, Region { rows, columns }: &Region) {
        let Some(residual) = self.epilogue.residual else { return };
        let stride = self.epilogue.scale.len() + self.epilogue.residual_gap;
        let first = residual.range(span(rows.start..rows.start + 1, columns, stride)).bytes();
        let stride = stride * residual.dtype().size();
        with_simd!(self.isa, simd => for line in first.chunks(CACHE_LINE) {
            for row in 0..rows.len() {
                simd.prefetch(line.as_ptr().wrapping_add(row * stride));
            }
        });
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

    /// # Safety
    /// As for [`finish`](Self::finish).
    #[inline(always)]
    unsafe fn finish_as<S: Simd, T: Float>(&self, simd: S, sums: &mut [f32], stride: usize, region: &Region) {
        let Epilogue { scale, bias, residual, activation, tail, output_gap, residual_gap, doubt } =
            self.epilogue;
        let (Region { rows, columns }, width) = (region, region.columns.len());
        let (output_stride, residual_stride) = (scale.len() + output_gap, scale.len() + residual_gap);
        let sums = &mut sums[..(rows.len() - 1) * stride + width.next_multiple_of(S::LANES)];
        let block = SumRows {
            simd,
            rows: rows.len(),
            scale: &scale[columns.clone()],
            bias: &bias[columns.clone()],
            sums: sums.as_mut_ptr(),
            stride,
            residual: residual
                .map(|residual| residual.typed::<T>()[span(rows.clone(), columns, residual_stride)].as_ptr()),
            residual_stride,
        };
        let output = (self.output.pointer::<T>(span(rows.clone(), columns, output_stride)), output_stride);
        let clamp = match activation {
            None => Some(Clamp::NONE),
            Some(Activation::Relu) => Some(Clamp { min: 0.0, ..Clamp::NONE }),
            Some(Activation::Clip { min, max }) => Some(Clamp { min, max }),
            Some(_) => None,
        };
        let is_coarse = self.precision == DType::F16;
        // SAFETY: the slicings above cover every row, and the caller has the region to itself.
        let is_in_range = unsafe {
            match (clamp, activation, tail) {
                (Some(clamp), _, None) => block.store(clamp, output),
                (_, Some(Activation::HardSwish), None) if const { !matches!(T::DTYPE, DType::BF16) } => {
                    block.store(HardSwish, output)
                }
                (_, Some(Activation::Silu), None)
                    if const { !matches!(T::DTYPE, DType::BF16) } && is_coarse =>
                {
                    block.store(Silu, output)
                }
                (_, Some(Activation::Gelu), None) if const { matches!(T::DTYPE, DType::F16) } => {
                    block.store(Gelu, output)
                }
                (_, Some(Activation::GeluTanh), None) if const { matches!(T::DTYPE, DType::F16) } => {
                    block.store(GeluTanh, output)
                }
                // Anything else takes passes over the block.
                _ => {
                    // The passes go over what lies between the rows too, so narrow rows are moved together.
                    let narrow = width.next_multiple_of(S::LANES);
                    let mut room = (narrow < stride).then(|| Scratch::new(rows.len() * narrow));
                    let (start, stride) =
                        room.as_mut().map_or((block.sums, stride), |room| (room.as_mut_ptr(), narrow));
                    block.store(clamp.unwrap_or(Clamp::NONE), (start, stride));
                    let sums = room.as_deref_mut().unwrap_or(sums);
                    activation
                        .filter(|_| clamp.is_none())
                        .inspect(|activation| activation.apply(self.isa, sums));
                    if let Some(tail) = tail {
                        self.run_tail(tail, sums, stride, region);
                    } else {
                        for (sums, row) in sums.chunks(stride).zip(rows.clone()) {
                            let target = self.output.claim::<T>(span(row..row + 1, columns, output_stride));
                            staging::copy(simd, &sums[..width], target);
                        }
                    }
                    false
                }
            }
        };
        // Reading first leaves the flag's cache line shared.
        if let Some(doubt) = doubt.filter(|it| T::DTYPE == DType::F16 && !is_in_range && !it.load(Relaxed)) {
            doubt.store(true, Relaxed);
        }
    }

    /// # Safety
    /// As for [`finish`](Self::finish).
    #[inline(never)]
    unsafe fn run_tail(
        &self,
        tail: Tail,
        values: &mut [f32],
        stride: usize,
        Region { rows, columns }: &Region,
    ) {
        let (Tail { formula, sources, first_column }, width) = (tail, self.epilogue.scale.len());
        let output_stride = width + self.epilogue.output_gap;
        let target = Target {
            output: &self.output,
            first: rows.start * output_stride + columns.start,
            stride: output_stride,
        };
        let columns = first_column + columns.start..first_column + columns.end;
        // SAFETY: the contract is the caller's.
        unsafe {
            formula.finish(
                self.isa,
                &Block { rows: rows.clone(), columns, width, stride },
                values,
                sources,
                target,
            )
        };
    }
}

/// From the first to the last element of some rows and columns, in rows that are `stride` apart.
#[inline(always)]
fn span(rows: Range<usize>, columns: &Range<usize>, stride: usize) -> Range<usize> {
    rows.start * stride + columns.start..(rows.end - 1) * stride + columns.end
}
