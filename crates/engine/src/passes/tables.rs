//! Computing a function of positions once, for all short inputs.
//!
//! A relative position bias, say, takes twenty small steps, which a short input would pay for at each new length.
//! Its element at `[i, j]` depends on `i` and `j` alone, so its value for any length is a corner of its value for a
//! greater one. That is kept as a table.

use std::collections::{BTreeMap, BTreeSet};

use halfwise_graph::Tensor;

use super::flow::{Context, Flow};
use super::links::Links;
use super::{rewrite, views};
use crate::cpu::{self, Binding};
use crate::ir::{BufferId, Len, Lengths, Op, Origin, Step, Steps, View, dense_strides, fixed};

/// The length of a table along each axis that varies. Beside a longer input's run, the steps cost little.
const SIDE: i64 = 64;
const MOST_ELEMENTS: usize = 1 << 17;
/// Fewer steps are not worth optimising the model again when a longer input comes.
const LEAST_STEPS: usize = 8;

pub(super) fn crop_from_constants(context: Context, steps: &mut Steps) {
    let links = Links::new(steps);
    let flow = Flow { context, steps, links: &links };
    let mut positional = BTreeSet::new();
    for step in &steps.steps {
        let is_known = |id: BufferId| positional.contains(&id) || steps.buffers[id].constant().is_some();
        if step.reads().all(is_known) && keeps_positions(flow, step) {
            positional.insert(step.output());
        }
    }
    if positional.len() < LEAST_STEPS {
        return;
    }
    let mut tables = BTreeMap::new();
    for step in steps.steps.iter().filter(|step| step.writes().any(|id| positional.contains(&id))) {
        tables.extend(table(flow, step, &tables).into_iter().flatten());
    }
    for (id, table) in tables {
        let whole = fixed(table.shape());
        let corner = View::new(Len::ZERO, steps.buffers[id].shape.iter().cloned().zip(dense_strides(&whole)));
        let input = steps.add_buffer(table.dtype(), whole, Origin::Constant(table));
        steps.steps[links.writers[id].expect("a step made it")].op = Op::Views { input, views: vec![corner] };
    }
    steps.prune();
    rewrite(context, steps, views::absorb_previous);
}

/// Whether each element of a step's output depends on no length, but only on its indices and its inputs' elements there.
fn keeps_positions(flow: Flow, step: &Step) -> bool {
    let [Some(output)] = step.outputs[..] else { return false };
    // A reshape that merges or splits axes moves the elements as the lengths change.
    let has_shape = |id: BufferId, shape: &[Len]| {
        let own = &flow.steps.buffers[id];
        own.constant().is_some() && shape.iter().all(|len| len.fixed().is_some())
            || axes(&own.shape).eq(axes(shape))
    };
    let shape = &flow.steps.buffers[output].shape;
    let broadcasts = |target: &[Len], operands: &[(BufferId, &[Len])]| {
        let fills = |own: &[Len]| own.iter().rev().zip(target.iter().rev()).all(|(a, b)| *a == 1 || a == b);
        has_shape(output, target) && operands.iter().all(|&(id, own)| has_shape(id, own) && fills(own))
    };
    match &step.op {
        Op::Count(_) => true,
        Op::Cast { input } | Op::Activation { input, .. } => has_shape(*input, shape),
        Op::Arithmetic { left, right, shape, .. } | Op::Compare { left, right, shape, .. } => {
            broadcasts(shape, &[left, right].map(|it| (it.buffer, &it.shape[..])))
        }
        Op::Select { condition, yes, no, shape } => {
            broadcasts(shape, &[condition, yes, no].map(|it| (it.buffer, &it.shape[..])))
        }
        Op::Chain(chain) => chain.sources.iter().all(|source| match &source.broadcast {
            Some([own, whole]) => broadcasts(whole, &[(source.buffer, own)]),
            None => has_shape(source.buffer, shape),
        }),
        Op::Gather { table, indices, len, run } => {
            let rows = [&flow.steps.buffers[*indices].shape[..], std::slice::from_ref(run)].concat();
            let is_constant = |len: &Len| len.fixed().is_some();
            [len, run].into_iter().all(is_constant)
                && flow.len(*table) == len * run
                && has_shape(output, &rows)
        }
        // It repeats a number.
        Op::Views { input, views } => {
            flow.scalar(*input).is_some() && views[0] == View::new(Len::ZERO, [(flow.len(output), Len::ZERO)])
        }
        _ => false,
    }
}

fn axes(shape: &[Len]) -> impl Iterator<Item = &Len> {
    shape.iter().filter(|len| **len != 1)
}

/// The output of a step where each length that varies is `SIDE`, unless one is longer or an input has no table.
fn table(flow: Flow, step: &Step, tables: &BTreeMap<BufferId, Tensor>) -> Option<Vec<(BufferId, Tensor)>> {
    let (buffers, Context { cpu, symbols, .. }) = (&flow.steps.buffers, flow.context);
    let known = |id: BufferId| buffers[id].constant().or_else(|| tables.get(&id));
    step.reads().all(|id| known(id).is_some()).then_some(())?;
    let shape = &buffers[step.output()].shape;
    let binding = Binding { lengths: Lengths::uniform(SIDE, shape)?, ..Binding::default() };
    let elements = binding.lengths.of(shape).into_iter().fold(1, usize::saturating_mul);
    let is_short = |len: &Len| len.fixed().is_some() || !symbols.less(&SIDE.into(), len);
    (elements <= MOST_ELEMENTS && shape.iter().all(is_short)).then_some(())?;
    // It fails if a position that this input lacks is out of some range.
    cpu::fold(cpu, step, buffers, &binding, &|id| known(id).expect("it is known").data()).ok()?
}
