//! How a tensor's elements map to channels, and how per-channel values reach vector lanes.

use crate::Scratch;
use crate::simd::{MAX_LANES, Vector};

/// Shorter runs of one channel would leave too many lanes idle.
pub(super) const MIN_RUN: usize = 32;
/// Narrower rows would spend more time between loops than in them.
const MIN_ROW: usize = 256;

/// A tensor seen as `[outer, channels, inner]`. Channels-last is `inner = 1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChannelShape {
    pub outer: usize,
    pub channels: usize,
    pub inner: usize,
}

impl ChannelShape {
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
    pub fn new(shape: ChannelShape, per_channel: [&'a [f32]; K]) -> Self {
        assert!(per_channel.iter().all(|values| values.len() == shape.channels));
        if shape.inner >= MIN_RUN {
            return Self::Runs(per_channel);
        }
        let period = shape.channels * shape.inner;
        let width = MIN_ROW.next_multiple_of(period);
        let columns = per_channel.map(|values| {
            // The pattern goes on a little, for a vector that reaches into the next row.
            let mut columns = Scratch::new(width + MAX_LANES);
            if shape.inner == 1 {
                columns[..period].copy_from_slice(values);
            } else {
                columns.chunks_mut(shape.inner).zip(values).for_each(|(run, &value)| run.fill(value));
            }
            for repeat in (period..width + MAX_LANES).step_by(period) {
                columns.copy_within(..period.min(width + MAX_LANES - repeat), repeat);
            }
            columns
        });
        Self::Rows { width, columns }
    }
}

/// Arithmetic on a vector from each of `I` tensors and `K` coefficients, with `N` results.
pub(super) trait Formula<const I: usize, const K: usize, const N: usize>: Copy + Sync {
    fn eval<V: Vector>(self, inputs: [V; I], coefficients: [V; K]) -> [V; N];
}
