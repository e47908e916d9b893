//! What happens to float32 sums between a kernel's last addition and its one rounding.

use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use crate::access::matrix::extent;
use crate::access::staging;
use crate::elementwise::activation::Activation;
use crate::elementwise::chain::{Block, Formula, Source, Target};
use crate::runtime::aligned::CACHE_LINE;
use crate::runtime::disjoint::Disjoint;
use crate::simd::math::{coarse, hard_swish};
use crate::simd::{Simd, Vector};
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
        Self { scale, bias, residual: None, activation: None, tail: None, output_gap: 0, residual_gap: 0 }
    }

    /// The elements from the first of an output of `rows` rows to its last.
    pub fn output_len(&self, rows: usize) -> usize {
        extent(rows, self.scale.len(), self.output_gap)
    }

    /// The epilogue of some `channels` alone, into rows that are `stride` apart. It must read no tensor.
    pub(crate) fn of_channels(self, channels: Range<usize>, stride: usize) -> Self {
        let tail = self.tail.map(|tail| Tail { first_column: channels.start, ..tail });
        let (scale, bias) = (&self.scale[channels.clone()], &self.bias[channels]);
        Self { scale, bias, tail, output_gap: stride - scale.len(), ..self }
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
        let Epilogue { scale, bias, residual, activation, tail, output_gap, residual_gap } = self.epilogue;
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
        unsafe {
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
                        return self.run_tail(tail, sums, stride, region);
                    }
                    for (sums, row) in sums.chunks(stride).zip(rows.clone()) {
                        staging::copy(
                            simd,
                            &sums[..width],
                            self.output.claim::<T>(span(row..row + 1, columns, output_stride)),
                        );
                    }
                }
            }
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

/// An activation that is applied in registers.
trait Inlined: Copy {
    fn apply<V: Vector>(self, value: V) -> V;
}

#[derive(Clone, Copy)]
struct Clamp {
    min: f32,
    max: f32,
}

impl Clamp {
    const NONE: Self = Self { min: f32::NEG_INFINITY, max: f32::INFINITY };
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
        struct $name;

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
struct SumRows<'a, S, T> {
    simd: S,
    rows: usize,
    scale: &'a [f32],
    bias: &'a [f32],
    sums: *mut f32,
    stride: usize,
    residual: Option<*const T>,
    residual_stride: usize,
}

impl<S: Simd, T: Float> SumRows<'_, S, T> {
    /// Scales, adds, activates and stores into rows with the given start and stride, which may be the
    /// sums themselves. It goes down a few columns at a time, with their factors in registers.
    ///
    /// # Safety
    /// Every pointer is valid for its rows, and `sums` for whole vectors in each.
    #[inline(always)]
    unsafe fn store<O: Float>(&self, activation: impl Inlined, output: (*mut O, usize)) {
        let (width, mut column) = (self.scale.len(), 0);
        // SAFETY: each call is for columns within the width, and the rest is the caller's promise.
        unsafe {
            while const { S::HAS_VARIANTS } && column + 4 * S::LANES <= width {
                self.store_columns::<O, 4>(column, S::LANES, activation, output);
                column += 4 * S::LANES;
            }
            while column + S::LANES <= width {
                self.store_columns::<O, 1>(column, S::LANES, activation, output);
                column += S::LANES;
            }
            if column < width {
                self.store_columns::<O, 1>(column, width - column, activation, output);
            }
        }
    }

    /// Does `N` vectors from column `first`, of which only `lanes` lanes exist.
    #[inline(always)]
    unsafe fn store_columns<O: Float, const N: usize>(
        &self,
        first: usize,
        lanes: usize,
        activation: impl Inlined,
        (output, output_stride): (*mut O, usize),
    ) {
        let simd = self.simd;
        let zeros = [simd.splat(0.0); N];
        let (mut scale, mut bias) = (zeros, zeros);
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
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Array;

    #[test]
    fn coarse_activations_are_right_at_every_size() {
        let halves = (0..=u16::MAX).map(|bits| crate::f16::from_bits(bits).to_f32());
        let sums: Vec<f32> =
            halves.map(|value| if value.abs() < 1e4 { value * 1.0003 } else { value }).collect();
        for activation in [Activation::Silu, Activation::Gelu, Activation::GeluTanh] {
            for isa in Isa::available() {
                let mut precise = sums.clone();
                activation.apply(isa, &mut precise);
                let slack = |y: f64| (y.abs() * 2f64.powi(-11)).max(2f64.powi(-25)) / 50.0;
                let expected: Vec<_> = precise.into_iter().map(f64::from).map(|y| (y, slack(y))).collect();
                let epilogue =
                    Epilogue { activation: Some(activation), ..Epilogue::affine(&[1.0; 64], &[0.0; 64]) };
                let mut output = Array::unwritten(DType::F16, sums.len());
                let region = Region { rows: 0..sums.len() / 64, columns: 0..64 };
                let destination = Destination::new(isa, epilogue, output.slice_mut());
                // SAFETY: there is no other task.
                unsafe { destination.finish(&mut sums.clone(), 64, &region) };
                output.assert_close(&expected, &format!("{isa} {activation:?}"));
            }
        }
    }
}
