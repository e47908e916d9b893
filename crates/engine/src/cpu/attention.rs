//! Calls of attention.

use halfwise_kernels::attention::{self, Adjustment, Inputs, compact};
use halfwise_kernels::{DType, all_finite};

use super::call::{Call, Io};
use crate::ir::{Attention, Band, BufferId, Lengths};

/// With fewer queries, the keys that a mask hides are not worth looking for.
const LEAST_MASKED_QUERIES: usize = 64;
/// Beside a key whose mask is above the first of these, one whose mask is below the second has no weight at all.
const KEPT: f32 = -1e30;
const HIDDEN: f32 = -1e38;

pub(super) fn call(op: &Attention, lengths: &Lengths) -> Call {
    let (attention, buffers) = op.bind(lengths);
    let (sequences, is_causal, window) = match &op.band {
        Some(Band { sequences, is_causal, window }) => {
            let bound = sequences.iter().map(|pair| pair.each_ref().map(|len| len.bind(lengths)));
            (bound.collect(), *is_causal, window.unwrap_or(usize::MAX))
        }
        None => (vec![[0, attention.sizes.keys]], false, usize::MAX),
    };
    let is_unbanded = op.band.is_none();
    Call::fallible(buffers.into_iter().map(Some), move |io| {
        let (output, heads) = (io.output(0), attention.sizes.heads / sequences.len());
        let unmasked = is_unbanded.then(|| Unmasked::find(&attention, io)).flatten();
        let visible = |head: usize, query: usize| {
            let [first, keys] = sequences[head / heads];
            let keys = unmasked.as_ref().map_or(keys, |it| it.ends[it.starts[head] + query]);
            let end = if is_causal { keys.min(first + query + 1) } else { keys };
            end.saturating_sub(window)..end
        };
        attention.run(io.cpu, Inputs { slices: &io.inputs, visible: &visible }, output);
        Ok(())
    })
}

pub(super) fn expand(cache: BufferId, run: usize) -> Call {
    Call::new([cache], move |io| compact::expand(io.cpu, io.input(0).typed(), run, io.output(0).typed()))
}

/// Where each query's keys end. Most exporters write causality as a mask, which hides half of a prompt's scores.
struct Unmasked {
    /// For each head, the place of its first query in `ends`.
    starts: Vec<usize>,
    ends: Vec<usize>,
}

impl Unmasked {
    fn find(attention: &attention::Attention, io: &Io) -> Option<Self> {
        let (sizes, [Adjustment::Add(mask)]) = (attention.sizes, &attention.adjustments[..]) else {
            return None;
        };
        let data = io.input(mask.input);
        (sizes.queries >= LEAST_MASKED_QUERIES
            && data.dtype() == DType::F32
            && mask.matrices.column_stride == 1)
            .then_some(())?;
        let (mut found, mut previous) = (Self { starts: Vec::new(), ends: Vec::new() }, None);
        for matrix in (0..sizes.heads).map(|head| mask.matrices.matrix(data, head)) {
            let values = matrix.data.typed::<f32>();
            if previous.replace(values.as_ptr()) != Some(values.as_ptr()) {
                found.ends.extend(
                    (0..sizes.queries)
                        .map(|query| end_of(&values[query * matrix.row_stride..][..sizes.keys])),
                );
            }
            found.starts.push(found.ends.len() - sizes.queries);
        }
        // An infinity or NaN spoils the result even where it is hidden.
        let are_finite =
            || [&attention.key, &attention.value].iter().all(|it| all_finite(io.cpu, io.input(it.input)));
        (found.ends.iter().any(|&end| end < sizes.keys) && are_finite()).then_some(found)
    }
}

/// The length of a mask's row without the hidden keys at its end.
fn end_of(row: &[f32]) -> usize {
    const RUN: usize = 16;
    let is_hidden = |value: &f32| *value < HIDDEN;
    let runs = row
        .rchunks_exact(RUN)
        .take_while(|run| run.iter().fold(true, |all, value| all & is_hidden(value)))
        .count();
    let last = row[..row.len() - runs * RUN].iter().rposition(|value| !is_hidden(value));
    last.filter(|&last| row[last] > KEPT).map_or(row.len(), |last| last + 1)
}
