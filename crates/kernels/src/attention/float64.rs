//! Attention in float64, a query at a time.

use super::description::{Adjustment, Attention, HeadSizes, Inputs, Scores, Source};
use crate::runtime::halt;
use crate::{Bool, Element};

pub(super) fn attend(attention: &Attention, inputs: Inputs, output: &mut [f64]) {
    let HeadSizes { heads, queries, keys, value_depth, .. } = attention.sizes;
    let mut weights = halt::filled(0.0, keys);
    for (head, query) in (0..heads * queries).map(|row| (row / queries, row % queries)) {
        score_row(attention, inputs, [head, query], Scores::Normalised, &mut weights);
        let output = &mut output[attention.output.row_start(head, query)..][..value_depth];
        // Zero, unless the weights are NaN, which they can be with no key visible.
        output.fill(weights.first().map_or(0.0, |weight| weight * 0.0));
        for key in (inputs.visible)(head, query) {
            let value = row::<f64>(inputs, &attention.value, head, key);
            output.iter_mut().enumerate().for_each(|(index, sum)| *sum += weights[key] * value(index));
        }
    }
}

pub(super) fn scores(attention: &Attention, inputs: Inputs, stage: Scores, output: &mut [f64]) {
    let HeadSizes { queries, keys, .. } = attention.sizes;
    for (row, scores) in output.chunks_exact_mut(keys).enumerate() {
        score_row(attention, inputs, [row / queries, row % queries], stage, scores);
    }
}

fn row<'a, T: Element>(
    inputs: Inputs<'a>,
    source: &Source,
    head: usize,
    row: usize,
) -> impl Fn(usize) -> T + use<'a, T> {
    let (data, start) = (inputs.of(source).typed::<T>(), source.matrices.row_start(head, row));
    let stride = source.matrices.column_stride;
    move |column| data[start + column * stride]
}

fn score_row(
    attention: &Attention,
    inputs: Inputs,
    [head, query]: [usize; 2],
    stage: Scores,
    scores: &mut [f64],
) {
    halt::checkpoint();
    let visible = (inputs.visible)(head, query);
    scores.fill(f64::NEG_INFINITY);
    let mut update = |change: &dyn Fn(f64, usize) -> f64| {
        visible.clone().for_each(|key| scores[key] = change(scores[key], key));
    };
    let floats = |source, index| row::<f64>(inputs, source, head, index);
    update(&|_, _| 0.0);
    for index in 0..attention.sizes.depth {
        let (factor, keys) = (floats(&attention.query, query)(index), floats(&attention.key, index));
        update(&|score, key| score + factor * attention.scale * keys(key));
    }
    for adjustment in &attention.adjustments {
        match adjustment {
            Adjustment::Scale(factor) => update(&|score, _| score * factor),
            Adjustment::Tanh => update(&|score, _| score.tanh()),
            Adjustment::Add(source) => update(&|score, key| score + floats(source, query)(key)),
            Adjustment::Multiply(source) => update(&|score, key| score * floats(source, query)(key)),
            Adjustment::Replace { mask, when, fill } => {
                let mask = row::<Bool>(inputs, mask, head, query);
                update(&|score, key| if bool::from(mask(key)) == *when { f64::from(*fill) } else { score });
            }
        }
    }
    if stage == Scores::Normalised {
        let sink = attention.sinks.as_ref().map_or(f64::NEG_INFINITY, |sinks| floats(sinks, 0)(0));
        let greatest = scores.iter().copied().fold(sink.max(f64::MIN), f64::max);
        scores.iter_mut().for_each(|score| *score = (*score - greatest).exp());
        let total = scores.iter().sum::<f64>() + (sink - greatest).exp();
        let is_zeroed = attention.zeroed.covers(total);
        scores.iter_mut().for_each(|score| *score = if is_zeroed { 0.0 } else { *score / total });
    }
}
