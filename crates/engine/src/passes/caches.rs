//! State that grows, as a decoder's keys and values do.
//!
//! Where a [carried](Carried) output is its input with more tokens after it, the stage hands on only those, and the
//! stream appends them to its cache. Attention with few queries reads the old and the new tokens where they lie.
//! Nothing else needs the `Concat` then, so a token copies no earlier one. No step writes a cache, and so a run
//! that fails leaves it as it was.

use std::collections::HashMap;

use halfwise_graph::DType;
use halfwise_kernels::attention::FEW_QUERIES;

use super::flow::{Context, Flow};
use super::links::Links;
use crate::ir::{
    Attention, BufferId, Carried, Len, Matrices, Op, Origin, Past, Source, Step, Steps, Symbols, View, volume,
};

pub(super) fn hand_on_new_tokens(context: Context, steps: &mut Steps) {
    if steps.carried.is_empty() {
        return;
    }
    let links = Links::new(steps);
    let flow = Flow { context, steps, links: &links };
    let found = Vec::from_iter(steps.carried.iter().map(|carried| Growth::of(flow, carried)));

    let (mut before, mut grown) = (HashMap::<usize, Vec<Step>>::new(), HashMap::new());
    for (index, growth) in found.into_iter().enumerate() {
        let Some(mut growth) = growth else { continue };
        let place = links.writers[growth.joined].expect("it is a Concat's result");
        before.entry(place).or_default().extend(growth.make_tokens(steps, place));
        let mut shape = growth.added.clone();
        shape[..=growth.axis].rotate_right(1);
        steps.outputs[steps.carried[index].output] = (growth.new, shape);
        steps.carried[index].added = Some(growth.axis);
        grown.insert(growth.joined, growth);
    }
    for (place, mut step) in std::mem::take(&mut steps.steps).into_iter().enumerate() {
        if let Op::Attention(attention) = &step.op
            && let Some(attention) = with_past(attention, &grown, context.symbols)
        {
            step.op = Op::Attention(attention.into());
        }
        steps.steps.extend(before.remove(&place).into_iter().flatten().chain([step]));
    }
    steps.prune();
}

/// A `Concat` of a carried input and new tokens, whose result is the carried output.
struct Growth {
    joined: BufferId,
    axis: usize,
    /// The input as it is given, whether that is a cache, and its number of tokens.
    past: BufferId,
    is_cached: bool,
    past_len: Len,
    /// The length of the cache's runs, if it is compact.
    run: Option<Len>,
    /// The new tokens, and their shape as the model sees it.
    new: BufferId,
    added: Vec<Len>,
    /// The type for the cache.
    dtype: DType,
}

impl Growth {
    fn of(flow: Flow, carried: &Carried) -> Option<Self> {
        let (symbols, (output, shape)) = (flow.context.symbols, &flow.steps.outputs[carried.output]);
        let joined = before_casts(flow, *output);
        let Op::Concat { inputs, widths, rows } = &flow.writer(joined)?.op else { return None };
        let (&[old, new], true) = (&inputs[..], shape.len() == carried.shape.len()) else { return None };

        let is_empty = carried.shape.contains(&Len::ZERO);
        let differs = |&axis: &usize| match is_empty {
            true => carried.shape[axis] == 0,
            false => !symbols.equal(&shape[axis], &carried.shape[axis]),
        };
        let &[axis] = &Vec::from_iter((0..shape.len()).filter(differs))[..] else { return None };
        let (past_len, mut added) = (carried.shape[axis].clone(), shape.clone());
        added[axis] = symbols.length(&(&shape[axis] - &past_len));
        let is_along_axis = !added.contains(&Len::ZERO)
            && carried.cached.is_none_or(|cached| cached == axis)
            && symbols.equal(rows, &volume(&shape[..axis]))
            && symbols.equal(&widths[0], &(&past_len * volume(&shape[axis + 1..])));
        is_along_axis.then_some(())?;

        let (mut past, mut run) = (before_casts(flow, old), None);
        if let Some(Op::Expand { input, run: len }) = flow.writer(past).map(|step| &step.op) {
            (past, run) = (*input, Some(len.clone()));
        }
        let view = carried.cached.map(|axis| Carried::from_cache(&carried.shape, axis));
        if let Some(view) = view.filter(|view| !view.is_dense()) {
            let Op::Views { input, views } = &flow.writer(past)?.op else { return None };
            past = (views[..] == [view]).then_some(*input)?;
        }
        matches!(flow.steps.buffers[past].origin, Origin::Input(input) if input == carried.input)
            .then_some(())?;
        let (dtype, is_cached) = (wanted_dtype(flow, joined), carried.cached.is_some());
        let new = if flow.dtype(flow.unwidened(new)) == dtype { flow.unwidened(new) } else { new };
        Some(Self { joined, axis, past, is_cached, past_len, run, new, added, dtype })
    }

    /// The steps that give the new tokens the form of a cache, in which they are from now on.
    fn make_tokens(&mut self, steps: &mut Steps, concat: usize) -> Vec<Step> {
        let view = Carried::to_cache(&self.added, self.axis);
        let (mut made, own_dtype) = (Vec::new(), steps.buffers[self.new].dtype);
        let mut add = |op, dtype| {
            let output = steps.add_buffer(dtype, self.added.clone(), Origin::Computed);
            let name = steps.steps[concat].name.clone();
            made.push(Step { name, operations: vec!["Append"], op, outputs: vec![Some(output)] });
            output
        };
        if own_dtype != self.dtype {
            self.new = add(Op::Cast { input: self.new }, self.dtype);
        }
        if !view.is_dense() {
            self.new = add(Op::Views { input: self.new, views: vec![view] }, self.dtype);
        }
        made
    }

    /// Where the past and the new tokens of each head lie, given a head's `[keys, depth]` in the joined tensor.
    fn parts(&self, joined: &Matrices, [keys, depth]: [&Len; 2], symbols: &Symbols) -> Option<[Source; 2]> {
        let (rows, inner) = (volume(&self.added[..self.axis]), volume(&self.added[self.axis + 1..]));
        let (row_len, mut reach) = (symbols.canonical(&(keys * &inner)), joined.origins.offset() + depth);
        // Each axis of the heads either goes from row to row of the joined tensor, or stays within a token.
        let mut axes = Vec::new();
        for (len, stride) in joined.origins.axes() {
            (stride.example() >= 0).then_some(())?;
            let in_rows = symbols.canonical(stride).divided_by(&row_len);
            reach = if in_rows.is_some() { reach } else { reach + (len - 1) * stride };
            axes.push((len, stride, in_rows));
        }
        let is_by_token = joined.column_stride == 1
            && symbols.equal(&joined.row_stride, &inner)
            && !symbols.less(&inner, &reach);
        let is_a_run = |run: &Len| {
            let mut starts = axes.iter().map(|(_, stride, _)| *stride).chain([joined.origins.offset()]);
            let run = symbols.canonical(run);
            symbols.equal(&run, depth) && starts.all(|it| symbols.canonical(it).divided_by(&run).is_some())
        };
        (is_by_token && self.run.as_ref().is_none_or(is_a_run)).then_some(())?;

        let source = |buffer, [between_rows, row_stride]: [Len; 2]| {
            let axes = axes.iter().map(|(len, stride, in_rows)| {
                ((*len).clone(), in_rows.as_ref().map_or((*stride).clone(), |count| count * &between_rows))
            });
            let origins = View::new(joined.origins.offset().clone(), axes);
            Source { buffer, matrices: Matrices { origins, row_stride, column_stride: Len::ONE } }
        };
        let in_cache = [inner.clone(), rows * &inner];
        let past = if self.is_cached { in_cache.clone() } else { [&self.past_len * &inner, inner] };
        Some([source(self.past, past), source(self.new, in_cache)])
    }
}

fn before_casts(flow: Flow, id: BufferId) -> BufferId {
    std::iter::successors(Some(id), |&id| flow.cast_input(flow.writer(id)?)).last().unwrap_or(id)
}

/// The half type to which all the readers of a joined tensor round it, or else its own.
fn wanted_dtype(flow: Flow, joined: BufferId) -> DType {
    let readers = flow.links.readers[joined].iter().filter_map(|&place| flow.steps.steps.get(place));
    let mut rounded = readers.map(|step| match &step.op {
        Op::Attention(it) if it.key.buffer == joined => it.rounded[0],
        Op::Attention(it) if it.value.buffer == joined => it.rounded[1],
        _ => None,
    });
    let first = rounded.next().flatten();
    first.filter(|_| rounded.all(|other| other == first)).unwrap_or(flow.dtype(joined))
}

/// The same attention, reading its past keys and values apart from the new ones.
fn with_past(
    attention: &Attention,
    grown: &HashMap<BufferId, Growth>,
    symbols: &Symbols,
) -> Option<Attention> {
    let [keys, values] = [grown.get(&attention.key.buffer)?, grown.get(&attention.value.buffer)?];
    let total = |growth: &Growth| &growth.past_len + &growth.added[growth.axis];
    let applies = keys.past_len != 0
        && !symbols.less(&FEW_QUERIES.into(), &attention.queries)
        && symbols.equal(&keys.past_len, &values.past_len)
        && [keys, values].iter().all(|growth| symbols.equal(&total(growth), &attention.keys));
    applies.then_some(())?;
    let by_token = attention.key.matrices.transposed();
    let [past_key, key] = keys.parts(&by_token, [&total(keys), &attention.depth], symbols)?;
    let [past_key, key] = [past_key, key].map(|it| Source { matrices: it.matrices.transposed(), ..it });
    let [past_value, value] =
        values.parts(&attention.value.matrices, [&total(values), &attention.value_depth], symbols)?;
    let past = Past { keys: keys.past_len.clone(), key: past_key, value: past_value };
    Some(Attention { key, value, past: Some(past), ..attention.clone() })
}
