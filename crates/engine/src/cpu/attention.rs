//! Calls of attention.

use halfwise_kernels::attention::Inputs;

use super::call::Call;
use crate::ir::{Attention, Band, Lengths};

pub(super) fn call(op: &Attention, lengths: &Lengths) -> Call {
    let (attention, buffers) = op.bind(lengths);
    let (sequences, is_causal, window) = match &op.band {
        Some(Band { sequences, is_causal, window }) => {
            let bound = sequences.iter().map(|pair| pair.each_ref().map(|len| len.bind(lengths)));
            (bound.collect(), *is_causal, window.unwrap_or(usize::MAX))
        }
        None => (vec![[0, attention.sizes.keys]], false, usize::MAX),
    };
    Call::fallible(buffers.into_iter().map(Some), move |io| {
        let (output, heads) = (io.output(0), attention.sizes.heads / sequences.len());
        let visible = |head: usize, query: usize| {
            let [first, keys] = sequences[head / heads];
            let end = if is_causal { keys.min(first + query + 1) } else { keys };
            end.saturating_sub(window)..end
        };
        attention.run(io.cpu, Inputs { slices: &io.inputs, visible: &visible }, output);
        Ok(())
    })
}
