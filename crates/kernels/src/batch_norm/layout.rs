//! How a tensor's elements map to channels, and how per-channel values reach vector lanes.

use crate::Scratch;
use crate::simd::{MAX_LANES, Simd, Vector};

/// Shorter runs of one channel would leave too many lanes idle.
const MIN_RUN: usize = 32;
/// Narrower rows would spend more time between loops than in them.
const MIN_ROW: usize = 256;

/// A tensor seen as `[outer, channels, inner]`. Channels-last is `inner = 1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub outer: usize,
    pub channels: usize,
    pub inner: usize,
}

impl Layout {
    /// The number of values in each channel.
    pub fn count(self) -> usize {
        self.outer * self.inner
    }

    pub(super) fn len(self) -> usize {
        self.count() * self.channels
    }
}

/// `K` coefficients for each channel, arranged to be walked beside a tensor that is not empty.
pub(super) enum Coefficients<'a, const K: usize> {
    /// The tensor is long runs of one channel each, so a coefficient fills a whole vector.
    Runs([&'a [f32]; K]),
    /// The tensor is rows of `width` values, whose coefficients are spelled out column by column.
    /// A row holds every channel a whole number of times. The last row may be cut short.
    Rows { width: usize, columns: [Scratch; K] },
}

impl<'a, const K: usize> Coefficients<'a, K> {
    pub fn new(layout: Layout, per_channel: [&'a [f32]; K]) -> Self {
        assert!(per_channel.iter().all(|values| values.len() == layout.channels));
        if layout.inner >= MIN_RUN {
            return Self::Runs(per_channel);
        }
        let period = layout.channels * layout.inner;
        let width = MIN_ROW.next_multiple_of(period);
        let columns = per_channel.map(|values| {
            // The padding lets a row's last vector be loaded whole.
            let mut columns = Scratch::new(width + MAX_LANES);
            if layout.inner == 1 {
                columns[..period].copy_from_slice(values);
            } else {
                columns.chunks_mut(layout.inner).zip(values).for_each(|(run, &value)| run.fill(value));
            }
            for repeat in (period..width).step_by(period) {
                columns.copy_within(..period, repeat);
            }
            columns[width..].fill(0.0);
            columns
        });
        Self::Rows { width, columns }
    }
}

/// Arithmetic on a vector from each of `I` tensors and `K` coefficients, with `N` results.
pub(super) trait Formula<const I: usize, const K: usize, const N: usize>: Copy + Sync {
    fn eval<V: Vector>(self, inputs: [V; I], coefficients: [V; K]) -> [V; N];
}

/// The coefficients of one channel, each in every lane.
#[inline(always)]
pub(super) fn splat_each<S: Simd, const K: usize>(
    simd: S,
    per_channel: &[&[f32]; K],
    channel: usize,
) -> [S::Vector; K] {
    let mut vectors = [simd.splat(0.0); K];
    for (vector, values) in vectors.iter_mut().zip(per_channel) {
        *vector = simd.splat(values[channel]);
    }
    vectors
}

/// The vector at `index` of each slice.
#[inline(always)]
pub(super) fn load_each<S: Simd, T: crate::Float, const N: usize>(
    simd: S,
    slices: &[&[T]; N],
    index: usize,
) -> [S::Vector; N] {
    let mut vectors = [simd.splat(0.0); N];
    for (vector, slice) in vectors.iter_mut().zip(slices) {
        *vector = simd.load_or(&slice[index..], 0.0);
    }
    vectors
}
