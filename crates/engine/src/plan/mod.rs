//! A stage's steps for one set of input shapes.
//!
//! Tracing asks each operator for its shapes and kernel, fusion merges steps, and the memory plan
//! gives each buffer a place. All three take time linear in the number of nodes.

mod fuse;
mod memory;
mod offload;
mod step;
mod trace;
mod watch;

use std::time::{Duration, Instant};

use halfwise_graph::{Tensor, TensorView};
use halfwise_kernels::{AlignedVec, Cpu, Slice, SliceMut};
pub use memory::Place;
use memory::Slots;
use smallvec::SmallVec;
use step::Steps;
pub use step::{Buffer, BufferId, Step};
use trace::Rows;
pub(crate) use trace::Trace;
pub use watch::{Sighting, Watch};

use crate::backend::Executable;
use crate::operator::{Fact, Io};
use crate::program::{Instruction, Register};
use crate::{Options, Result};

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
    /// Whether a back end ran it, rather than the CPU.
    pub is_offloaded: bool,
}

impl StepProfile {
    pub(crate) fn new(name: &str, operation: &str, shape: &[usize], duration: Duration, flops: u64) -> Self {
        let (name, operation, shape) = (name.into(), operation.into(), shape.into());
        Self { name, operation, shape, duration, flops, is_offloaded: false }
    }
}

/// Memory for the values inside a stage, kept between runs. It grows to fit every plan that it meets.
#[derive(Default)]
pub(crate) struct Workspace(Vec<AlignedVec<u8>>);

pub struct Plan {
    inputs: Vec<Fact>,
    steps: Vec<Step>,
    buffers: Vec<Buffer>,
    slots: Slots,
    outputs: Vec<(BufferId, Vec<usize>)>,
    executable: Option<Box<dyn Executable>>,
}

impl Plan {
    pub(crate) fn new(
        options: &Options,
        instructions: &[Instruction],
        inputs: Vec<(Register, Fact)>,
        outputs: &[Register],
    ) -> Result<Self> {
        let mut trace = Trace::new(&options.cpu);
        inputs.iter().for_each(|(register, fact)| trace.feed(*register, fact.clone()));
        let mut rows = options.fuse.then(|| Rows::new(instructions, outputs));
        for (place, instruction) in instructions.iter().enumerate() {
            trace.add(instruction).map_err(|error| instruction.blame(error))?;
            rows.iter_mut().try_for_each(|rows| rows.follow(&mut trace, place))?;
        }
        let (mut steps, shapes) = trace.finish(outputs)?;
        steps.prune();
        if options.fuse {
            fuse::fuse(options, &mut steps);
            steps.prune();
        }
        let slots = Slots::assign(&steps);
        let Steps { steps, buffers, outputs } = steps;
        let outputs = outputs.into_iter().zip(shapes).collect();
        let inputs = inputs.into_iter().map(|(_, fact)| fact).collect();
        let steps = steps.into_iter().flatten().collect();
        let plan = Self { inputs, steps, buffers, slots, outputs, executable: None };
        let executable = options.backend.as_ref().map(|backend| backend.prepare(&plan)).transpose()?;
        Ok(Self { executable, ..plan })
    }

    /// Whether the plan was made for inputs like these.
    pub(crate) fn serves(&self, inputs: &[TensorView]) -> bool {
        self.inputs.iter().zip(inputs).all(|(fact, input)| {
            fact.shape == input.shape()
                && fact.known.as_ref().is_none_or(|known| known.data().bytes() == input.data().bytes())
        })
    }

    /// Whether the plan was made for inputs of these shapes, if no input's contents matter.
    pub(crate) fn serves_shapes(&self, shapes: &[&[usize]]) -> bool {
        self.inputs.iter().zip(shapes).all(|(fact, shape)| fact.shape == *shape)
    }

    pub(crate) fn run(
        &self,
        cpu: &Cpu,
        inputs: &[TensorView],
        workspace: &mut Workspace,
        mut profile: Option<&mut Vec<StepProfile>>,
    ) -> Result<Vec<Tensor>> {
        if let Some(executable) = &self.executable {
            return executable.run(self, inputs, profile);
        }
        self.slots.reserve(&mut workspace.0)?;
        let results = self
            .slots
            .results
            .iter()
            .map(|&id| Tensor::zeros(self.buffers[id].dtype, &self.buffers[id].shape));
        let results = results.map(|tensor| Ok(Some(tensor?))).collect::<Result<_>>()?;
        let mut memory = Memory { plan: self, inputs, slots: &mut workspace.0, results };
        for step in &self.steps {
            let start = profile.is_some().then(Instant::now);
            memory.run(cpu, step).map_err(|error| step.blame(error))?;
            watch::inspect(cpu, step, |id| memory.read(id));
            if let Some((profile, start)) = profile.as_deref_mut().zip(start) {
                profile.push(self.profile(step, start.elapsed()));
            }
        }
        self.outputs.iter().map(|(id, shape)| Ok(memory.share(*id).reshaped(shape)?)).collect()
    }
}

/// Every buffer of one run.
struct Memory<'a> {
    plan: &'a Plan,
    inputs: &'a [TensorView<'a>],
    slots: &'a mut [AlignedVec<u8>],
    results: SmallVec<[Option<Tensor>; 4]>,
}

/// A buffer taken out of [`Memory`] to be written while the others are read.
enum Loan {
    Slot(usize, AlignedVec<u8>),
    Result(usize, Tensor),
}

impl Memory<'_> {
    fn read(&self, id: BufferId) -> Slice<'_> {
        let buffer = &self.plan.buffers[id];
        match &self.plan.slots.places[id] {
            Place::Input(index) => self.inputs[*index].data(),
            Place::Known(tensor) => tensor.data(),
            Place::Slot(slot) => Slice::from_bytes(buffer.dtype, &self.slots[*slot][..buffer.bytes()]),
            Place::Result(index) => {
                self.results[*index].as_ref().expect("no step reads its own output").data()
            }
            Place::Unused => unreachable!("every buffer that is read has a place"),
        }
    }

    fn share(&self, id: BufferId) -> Tensor {
        match &self.plan.slots.places[id] {
            Place::Input(index) => self.inputs[*index].to_tensor(),
            Place::Known(tensor) => tensor.clone(),
            Place::Result(index) => self.results[*index].clone().expect("every loan was returned"),
            Place::Slot(_) | Place::Unused => unreachable!("an output outlives the workspace"),
        }
    }

    fn lend(&mut self, id: BufferId) -> Loan {
        match self.plan.slots.places[id] {
            Place::Slot(slot) => Loan::Slot(slot, std::mem::take(&mut self.slots[slot])),
            Place::Result(index) => {
                Loan::Result(index, self.results[index].take().expect("a buffer has one writer"))
            }
            _ => unreachable!("steps write only slots and results"),
        }
    }

    fn run(&mut self, cpu: &Cpu, step: &Step) -> Result<()> {
        let mut loans: SmallVec<[Option<Loan>; 4]> =
            step.outputs.iter().map(|id| id.map(|id| self.lend(id))).collect();
        let outputs = loans.iter_mut().zip(&step.outputs).map(|(loan, id)| {
            let buffer = &self.plan.buffers[(*id)?];
            Some(match loan.as_mut()? {
                Loan::Slot(_, bytes) => SliceMut::from_bytes(buffer.dtype, &mut bytes[..buffer.bytes()]),
                Loan::Result(_, tensor) => tensor.data_mut(),
            })
        });
        let inputs = step.inputs.iter().map(|id| id.map(|id| self.read(id))).collect();
        let outcome = step.kernel.run(&mut Io { cpu, inputs, outputs: outputs.collect() });
        for loan in loans.into_iter().flatten() {
            match loan {
                Loan::Slot(slot, bytes) => self.slots[slot] = bytes,
                Loan::Result(index, tensor) => self.results[index] = Some(tensor),
            }
        }
        outcome
    }
}
