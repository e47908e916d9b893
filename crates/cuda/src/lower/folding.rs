//! Folding a scale for each output channel into a convolution's weights.

use halfwise_kernels::batch_norm::{self, Affine, ChannelShape};
use halfwise_kernels::reduce::{Reducer, Reduction};
use halfwise_kernels::{Cpu, DType, Slice, SliceMut};

/// Whether the folded weights would lose no more than a rounding, and nothing to their type's range.
///
/// Training leaves some channels with next to no weights. Their lost bits do not count if they are
/// slight beside both the channel's bias and a typical channel, which shows how large the inputs are.
pub(super) fn stays_in_range(cpu: &Cpu, weights: Slice, scale: &[f32], bias: &[f32]) -> bool {
    let (depth, mut norms) = (weights.len() / scale.len(), vec![0f32; scale.len()]);
    let rows = Reduction::new(&[scale.len(), depth], &[false, true]).expect("the weights have this shape");
    rows.run(cpu, Reducer::L2, weights, (&mut norms[..]).into());
    let norms =
        Vec::from_iter(norms.iter().zip(scale).map(|(&norm, &by)| f64::from(norm) * f64::from(by.abs())));
    let mut sorted = norms.clone();
    let typical = *sorted.select_nth_unstable_by(scale.len() / 2, f64::total_cmp).1;

    let [least_normal, largest] = match weights.dtype() {
        DType::F16 => [2f64.powi(-14), 65504.0],
        _ => [2f64.powi(-126), 2f64.powi(127)],
    };
    let least = least_normal * (depth as f64).sqrt();
    norms.iter().zip(bias).all(|(&norm, &shift)| {
        norm <= largest && (norm == 0.0 || norm.max(typical.min(shift.abs().into())) >= least)
    })
}

/// Multiplies in float32, and rounds once. Each output channel's weights lie together.
pub(super) fn fold(cpu: &Cpu, weights: SliceMut, scale: &[f32]) {
    let [zeros, ones] = [0.0, 1.0].map(|value| vec![value; scale.len()]);
    let shape = ChannelShape { outer: 1, channels: scale.len(), inner: weights.len() / scale.len() };
    batch_norm::affine_in_place(cpu, shape, &Affine::new(scale, &zeros, &zeros, &ones, 0.0), weights);
}
