//! Steps with their lengths bound and their buffers placed: all that a new input shape costs.

mod blueprint;
mod calls;
mod memory;
mod prelude;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use blueprint::Blueprint;
pub(crate) use calls::Reuse;
use halfwise_graph::{DType, Tensor};
use halfwise_kernels::{Cpu, Slice};
pub use memory::Place;
use memory::Slots;
pub(crate) use prelude::{Action, Described, Evaluation, Measure, Prelude};

use crate::Result;
use crate::cpu::overflow::Ran;
use crate::cpu::padding::Padding;
use crate::cpu::{self, Binding, Call};
use crate::ir::{Buffer, BufferId, Carried, Description, Lengths, Op, Part, Step};

/// A plan keeps a value that follows from shapes up to this size, and computes a larger one at each run.
pub(crate) const MAX_FOLDED_BYTES: usize = 1 << 20;

/// The cost of one step of a run.
#[derive(Clone, Debug)]
pub struct StepProfile {
    /// The first of the nodes that the step computes.
    pub name: String,
    /// Their operators, joined by `+`.
    pub operation: String,
    /// The first output's shape, where planning knew it.
    pub shape: Vec<usize>,
    pub duration: Duration,
    /// Floating-point operations by the plain definition, whatever the algorithm. Zero if not counted.
    pub flops: u64,
    /// Whether another device ran it, rather than the CPU.
    pub is_offloaded: bool,
}

impl StepProfile {
    pub(crate) fn new(name: &str, operation: &str, shape: &[usize], duration: Duration, flops: u64) -> Self {
        let (name, operation, shape) = (name.into(), operation.into(), shape.into());
        Self { name, operation, shape, duration, flops, is_offloaded: false }
    }
}

pub struct Plan {
    blueprint: Arc<Blueprint>,
    binding: Binding,
    /// The elements and the bytes of each of the blueprint's forms of buffer.
    sizes: Vec<(usize, usize)>,
    /// What the steps gave that need not run again.
    folded: BTreeMap<BufferId, Tensor>,
    slots: Arc<Slots>,
    slot_sizes: Vec<usize>,
}

impl Plan {
    pub(crate) fn new(cpu: &Cpu, blueprint: Arc<Blueprint>, binding: Binding) -> Result<Self> {
        let (sizes, (folded, slots, slot_sizes)) = (blueprint.sizes(&binding.lengths)?, Default::default());
        let mut plan = Self { blueprint: blueprint.clone(), binding, sizes, folded, slots, slot_sizes };
        let mut done = Vec::new();
        for &place in &blueprint.derived {
            let step = &blueprint.steps.steps[place];
            done.extend(plan.fold(cpu, step).map_err(|error| step.blame(error))?.then_some(place));
        }
        (plan.slots, plan.slot_sizes) = blueprint.slots(done, &plan.sizes);
        plan.folded.retain(|&id, _| plan.slots.places[id] != Place::Unused);
        Ok(plan)
    }

    /// Runs a step that depends on shapes alone, as the making of a causal mask does, unless it is large.
    fn fold(&mut self, cpu: &Cpu, step: &Step) -> Result<bool> {
        let bytes = step.writes().map(|id| self.bytes(id)).fold(0, usize::saturating_add);
        if bytes > MAX_FOLDED_BYTES || step.reads().any(|id| self.known(id).is_none()) {
            return Ok(false);
        }
        let known = |id| self.known(id).expect("it is known").data();
        let Some(outputs) = cpu::fold(cpu, step, self.buffers(), &self.binding, &known)? else {
            return Ok(false);
        };
        self.folded.extend(outputs);
        Ok(true)
    }

    /// Those that each run must compute, in order.
    pub fn steps(&self) -> impl ExactSizeIterator<Item = &Step> {
        self.slots.running.iter().map(|&place| &self.blueprint.steps.steps[place])
    }

    pub fn lengths(&self) -> &Lengths {
        &self.binding.lengths
    }

    pub fn buffers(&self) -> &[Buffer] {
        &self.blueprint.steps.buffers
    }

    pub fn dtype(&self, id: BufferId) -> DType {
        self.buffers()[id].dtype
    }

    /// The shape under which a buffer is written.
    pub fn shape(&self, id: BufferId) -> Vec<usize> {
        self.lengths().of(&self.buffers()[id].shape)
    }

    pub fn len(&self, id: BufferId) -> usize {
        self.sizes[self.blueprint.form_of[id]].0
    }

    pub fn bytes(&self, id: BufferId) -> usize {
        self.sizes[self.blueprint.form_of[id]].1
    }

    /// The buffer in whose memory this one lies, and its bytes there from the first to the last.
    pub(crate) fn home(&self, id: BufferId) -> (BufferId, Range<usize>) {
        let Some(Part { whole, offset, rows }) = &self.buffers()[id].part else {
            return (id, 0..self.bytes(id));
        };
        let (first, size) = (offset.bind(self.lengths()), self.dtype(id).size());
        (*whole, first * size..(first + rows.map_or(self.len(id), |rows| rows.extent(self.len(id)))) * size)
    }

    /// The value of a buffer whose place is [`Place::Known`].
    pub fn known(&self, id: BufferId) -> Option<&Tensor> {
        self.buffers()[id].constant().or_else(|| self.folded.get(&id))
    }

    /// For each buffer. One that is [part](Buffer::part) of another has none.
    pub fn places(&self) -> &[Place] {
        &self.slots.places
    }

    /// The bytes of each [slot](Place::Slot).
    pub fn slot_sizes(&self) -> &[usize] {
        &self.slot_sizes
    }

    /// The buffer of each [result](Place::Result).
    pub(crate) fn results(&self) -> &[BufferId] {
        &self.slots.results
    }

    /// Each output's buffer and shape.
    pub fn outputs(&self) -> impl Iterator<Item = (BufferId, Vec<usize>)> {
        self.blueprint.steps.outputs.iter().map(|(id, shape)| (*id, self.lengths().of(shape)))
    }

    /// What a stream carries from one run to the next.
    pub(crate) fn carried(&self) -> &[Carried] {
        &self.blueprint.steps.carried
    }

    /// The entry in a profile for a step that ran on the CPU.
    pub fn profile(&self, step: &Step, duration: Duration) -> StepProfile {
        let shape = step.writes().next().map(|id| self.shape(id)).unwrap_or_default();
        let flops = cpu::flops(&step.op, &self.binding);
        StepProfile::new(&step.name, &step.operations.join("+"), &shape, duration, flops)
    }

    /// What a `Pad` or an opaque step computes, if that can be told to another device.
    pub fn description(&self, step: &Step) -> Result<Option<Description>> {
        Ok(match &step.op {
            Op::Pad { shape, borders, .. } => {
                Some(Padding::with_zeros(&self.lengths().of(shape), borders)?.describe(Some(0.0)))
            }
            Op::Opaque { routine, .. } => self.binding.routines[*routine].describe.as_ref().map(|it| it()),
            _ => None,
        })
    }

    /// Runs one step on the CPU, for a device that hands it back. Takes what it reads, and returns what it writes.
    pub fn run_step(
        &self,
        cpu: &Cpu,
        step: &Step,
        inputs: &[(BufferId, Tensor)],
    ) -> Result<Vec<(BufferId, Tensor)>> {
        let outputs = cpu::evaluate(cpu, step, self.buffers(), &self.binding, &|id| find(id, inputs, &[]))
            .map_err(|error| step.blame(error))?;
        self.ran(cpu, step, |id| find(id, inputs, &outputs)).inspect();
        Ok(outputs)
    }

    /// Tells the hooks that `step` made a float16 infinity on another device, if only on its way to `outputs`.
    pub fn report_overflow(
        &self,
        cpu: &Cpu,
        step: &Step,
        inputs: &[(BufferId, Tensor)],
        outputs: &[(BufferId, Tensor)],
    ) {
        self.ran(cpu, step, |id| find(id, inputs, outputs)).report();
    }

    /// The place of each step that runs, and what its call on the CPU can reuse.
    pub(crate) fn calls(&self) -> impl Iterator<Item = (usize, &Reuse)> {
        self.slots.running.iter().map(|&place| (place, &self.blueprint.calls[place]))
    }

    pub(crate) fn prepare(&self, step: &Step) -> Result<Call> {
        cpu::prepare(step, self.buffers(), &self.binding)
    }

    pub(crate) fn ran<'a, F>(&'a self, cpu: &'a Cpu, step: &'a Step, read: F) -> Ran<'a, F> {
        Ran { cpu, step, buffers: self.buffers(), binding: &self.binding, read }
    }
}

fn find<'a>(id: BufferId, inputs: &'a [(BufferId, Tensor)], outputs: &'a [(BufferId, Tensor)]) -> Slice<'a> {
    inputs.iter().chain(outputs).find(|(other, _)| *other == id).expect("the buffer is the step's").1.data()
}
