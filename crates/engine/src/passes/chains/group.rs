//! Finding the elementwise steps whose results only one last step needs.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use halfwise_kernels::DType;
use halfwise_kernels::activation::Activation;
use halfwise_kernels::chain::Source;
use smallvec::SmallVec;

use crate::cpu::overflow::is_tame;
use crate::ir::{BufferId, Op, Operand, Step};
use crate::passes::flow::Flow;
use crate::passes::operands::Side;

/// A longer chain is cut, which keeps its registers in the cache and the search linear.
const MAX_STEPS: usize = 32;

/// A buffer as an elementwise step reads it.
#[derive(Clone, Copy)]
pub(super) enum Read<'a> {
    Whole(BufferId),
    Repeated(Side<'a>),
}

pub(super) struct Group<'a> {
    flow: Flow<'a>,
    /// By their places. Only the last one's output is read by other steps.
    members: BTreeMap<usize, &'a Step>,
    /// The inputs of the members whose results can jump when an input moves a little, and all that leads to those.
    delicate: HashSet<BufferId>,
}

impl<'a> Group<'a> {
    /// The largest group that ends with `last`, if that is elementwise.
    pub fn ending_with(flow: Flow<'a>, last: &Step) -> Option<Self> {
        (is_elementwise(flow, last) && flow.dtype(last.output()).is_vectorised()).then_some(())?;
        let mut group = Self { flow, members: BTreeMap::new(), delicate: HashSet::new() };
        // The latest comes up first, so all of a buffer's readers come up before its writer does.
        let mut pending = BTreeMap::new();
        pending.insert(flow.links.writers[last.output()]?, last.output());
        while let Some((place, output)) = pending.pop_last().filter(|_| group.members.len() < MAX_STEPS) {
            let step = &flow.steps.steps[place];
            if group.members.is_empty() || is_elementwise(flow, step) && group.may_keep_to_itself(output) {
                group.members.insert(place, step);
                if is_threshold(&step.op) || group.is_delicate(output) {
                    group.delicate.extend(step.reads());
                }
                pending.extend(step.reads().filter_map(|id| Some((flow.links.writers[id]?, id))));
            }
        }
        Some(group)
    }

    /// Whether only members read a buffer, all of them whole, and it need not be rounded to its type.
    fn may_keep_to_itself(&self, id: BufferId) -> bool {
        let Self { flow, ref members, .. } = *self;
        let is_rounded = flow.dtype(id).is_half();
        let is_cast = flow.writer(id).is_some_and(|step| matches!(step.op, Op::Cast { .. }));
        let suits = |reader: &&Step| {
            // A cast to half precision and back asks for its rounding.
            let keeps_rounding = is_rounded && is_cast && flow.dtype(reader.output()) != flow.dtype(id);
            !keeps_rounding
                && reads(reader).iter().all(|read| !matches!(read, Read::Repeated(side) if side.id == id))
        };
        !(is_rounded && self.is_delicate(id))
            && flow.links.readers[id].iter().all(|place| members.get(place).is_some_and(suits))
    }

    pub fn members(&self) -> impl ExactSizeIterator<Item = &'a Step> {
        self.members.values().copied()
    }

    /// The members that are not casts.
    pub fn computing(&self) -> impl Iterator<Item = &'a Step> {
        self.members().filter(|step| !matches!(step.op, Op::Cast { .. }))
    }

    pub fn has_only_vector_casts(&self) -> bool {
        self.members().all(|step| !matches!(step.op, Op::Cast { .. }) || self.flow.cast_input(step).is_some())
    }

    /// Whether a buffer's last bits may decide a threshold.
    pub fn is_delicate(&self, id: BufferId) -> bool {
        self.delicate.contains(&id)
    }

    pub fn output(&self) -> BufferId {
        self.members().last().expect("a group has a last step").output()
    }

    /// The first node that computes.
    pub fn name(&self) -> Arc<str> {
        self.computing().chain(self.members()).next().expect("a group has a last step").name.clone()
    }

    /// In order, without the casts before the last step.
    pub fn operations(&self) -> Vec<&'static str> {
        let is_shown = |step: &&Step| !matches!(step.op, Op::Cast { .. }) || step.output() == self.output();
        self.members().filter(is_shown).flat_map(|step| step.operations.iter().copied()).collect()
    }

    /// The buffers from outside that it reads whole.
    pub fn whole_inputs(&self) -> impl Iterator<Item = BufferId> {
        let is_outside = |id: &BufferId| {
            self.flow.links.writers[*id].is_none_or(|place| !self.members.contains_key(&place))
        };
        let whole = |read| if let Read::Whole(id) = read { Some(id) } else { None };
        self.members().flat_map(reads).filter_map(whole).filter(is_outside)
    }

    /// Those of the [whole inputs](Self::whole_inputs) that need not be stored, in the order in which they are written.
    pub fn private_inputs(&self) -> Vec<BufferId> {
        let mut inputs = Vec::from_iter(self.whole_inputs().filter(|&id| self.may_keep_to_itself(id)));
        inputs.sort_by_key(|&id| self.flow.links.writers[id]);
        inputs.dedup();
        inputs
    }
}

/// The operands of an elementwise step, in order.
pub(super) fn reads(step: &Step) -> SmallVec<[Read<'_>; 3]> {
    let (operands, shape): (&[&Operand], _) = match &step.op {
        Op::Arithmetic { left, right, shape, .. } | Op::Compare { left, right, shape, .. } => {
            (&[left, right], shape)
        }
        Op::Select { condition, yes, no, shape } => (&[condition, yes, no], shape),
        _ => return step.reads().map(Read::Whole).collect(),
    };
    let sides = operands.iter().map(|operand| Side::new(operand, shape));
    sides.map(|side| if side.is_whole() { Read::Whole(side.id) } else { Read::Repeated(side) }).collect()
}

fn is_elementwise(flow: Flow, step: &Step) -> bool {
    let is_float = |id| flow.dtype(id).is_vectorised();
    match &step.op {
        Op::Activation { .. } => true,
        Op::BatchNorm { inner, .. } => *inner == 1,
        Op::Cast { input } => Source::takes(flow.dtype(*input)) && is_float(step.output()),
        Op::Arithmetic { .. } | Op::Compare { .. } => step.reads().all(is_float),
        // By itself it only copies, so the guard need not ask at each run where a mask's infinities came from.
        Op::Select { yes, no, .. } => [yes.buffer, no.buffer].into_iter().all(|id| {
            is_float(id)
                && flow
                    .scalar(id)
                    .is_none_or(|value| flow.dtype(id) != DType::F16 || is_tame(DType::F16, value))
        }),
        _ => false,
    }
}

fn is_threshold(op: &Op) -> bool {
    use Activation::*;
    let jumps = |function| {
        matches!(
            function,
            Floor | Ceil | Round | Sign | ThresholdedRelu { .. } | HardShrink { .. } | Shrink { .. }
        )
    };
    matches!(op, Op::Compare { .. }) || matches!(*op, Op::Activation { function, .. } if jumps(function))
}
