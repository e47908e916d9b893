//! The CPU as a back end.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use halfwise_graph::{Tensor, TensorView};
use halfwise_kernels::fork::Lock;
use halfwise_kernels::{AlignedVec, Cpu, Slice, SliceMut};
use smallvec::SmallVec;

use super::{Backend, Executable, Purpose};
use crate::Result;
use crate::constant::Constant;
use crate::cpu::{self, Call, weights};
use crate::ir::{Buffer, BufferId, Packed, Step};
use crate::plan::{Place, Plan, Reuse, StepProfile};

/// Runs plans on the CPU. Their runs may overlap.
#[derive(Clone)]
pub struct Host {
    cpu: Cpu,
    /// One for each run that has ever overlapped with others.
    workspaces: Arc<Lock<Vec<Workspace>>>,
}

/// Memory for each slot, kept between runs. It grows to fit every plan that it meets.
type Workspace = Vec<AlignedVec<u8>>;

impl Host {
    pub fn new(cpu: Cpu) -> Self {
        Self { cpu, workspaces: Arc::default() }
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("cpu")
    }
}

impl Backend for Host {
    fn pack(&self, weights: &Constant, purpose: Purpose) -> Option<Packed> {
        Some(match purpose {
            Purpose::Matrix { transposed } => weights::pack_matrix(&self.cpu, weights, transposed),
            Purpose::Filter(filter, algorithm) => weights::pack_filter(&self.cpu, weights, filter, algorithm),
            Purpose::TransposedFilter(filter, window) => {
                weights::pack_transposed(&self.cpu, weights, filter, window)
            }
        })
    }

    fn supports(&self, step: &Step, buffers: &[Buffer]) -> bool {
        cpu::supports(step, buffers)
    }

    fn prepare(&self, plan: &Plan) -> Result<Box<dyn Executable>> {
        let mut varying: Vec<(usize, Call)> = Vec::new();
        for (step, (place, reuse)) in plan.steps().zip(plan.calls()) {
            let shared = match reuse {
                Reuse::Whole(_) => continue,
                Reuse::Buffers(call, twin) => {
                    let found = varying.binary_search_by_key(twin, |it| it.0);
                    found.ok().map(|index| call.with_kernel_of(&varying[index].1))
                }
                Reuse::Nothing => None,
            };
            varying.push((
                place,
                shared.map_or_else(|| plan.prepare(step).map_err(|error| step.blame(error)), Ok)?,
            ));
        }
        Ok(Box::new(Calls { host: self.clone(), varying }))
    }

    fn release_memory(&self) {
        drop(self.workspaces.with(std::mem::take));
    }
}

struct Calls {
    host: Host,
    /// For each step whose call depends on lengths, with its place.
    varying: Vec<(usize, Call)>,
}

impl Executable for Calls {
    fn run(
        &self,
        plan: &Plan,
        inputs: &[TensorView],
        profile: Option<&mut Vec<StepProfile>>,
    ) -> Result<Vec<Tensor>> {
        let mut slots = self.host.workspaces.with(Vec::pop).unwrap_or_default();
        let outputs = Memory::new(plan, inputs, &mut slots).and_then(|memory| self.run_in(memory, profile));
        self.host.workspaces.with(|spare| spare.push(slots));
        outputs
    }
}

impl Calls {
    fn run_in(&self, mut memory: Memory, mut profile: Option<&mut Vec<StepProfile>>) -> Result<Vec<Tensor>> {
        let (cpu, plan) = (&self.host.cpu, memory.plan);
        let mut varying = self.varying.iter();
        for (step, (_, reuse)) in plan.steps().zip(plan.calls()) {
            let call = match reuse {
                Reuse::Whole(call) => call,
                _ => &varying.next().expect("it was prepared").1,
            };
            let start = profile.is_some().then(Instant::now);
            let is_finite = memory.run(cpu, call).map_err(|error| step.blame(error))?;
            if !is_finite {
                plan.ran(cpu, step, |id| memory.read(id)).inspect();
            }
            if let Some((profile, start)) = profile.as_deref_mut().zip(start) {
                profile.push(plan.profile(step, start.elapsed()));
            }
        }
        plan.outputs().map(|(id, shape)| Ok(memory.share(id).reshaped(&shape)?)).collect()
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

impl<'a> Memory<'a> {
    fn new(plan: &'a Plan, inputs: &'a [TensorView<'a>], slots: &'a mut Workspace) -> Result<Self> {
        slots.resize_with(slots.len().max(plan.slot_sizes().len()), AlignedVec::default);
        for (slot, &size) in
            slots.iter_mut().zip(plan.slot_sizes()).filter(|(slot, size)| slot.len() < **size)
        {
            // A slot that grows with each token is not made anew for each.
            let roomy = size.max(slot.len() + slot.len() / 4);
            let Some(larger) = AlignedVec::try_zeroed(roomy) else {
                bail!("an intermediate tensor of {size} bytes does not fit in memory")
            };
            *slot = larger;
        }
        let result = |&id: &BufferId| Ok(Some(Tensor::unwritten(plan.dtype(id), &plan.shape(id))?));
        Ok(Self { plan, inputs, slots, results: plan.results().iter().map(result).collect::<Result<_>>()? })
    }

    fn read(&self, id: BufferId) -> Slice<'_> {
        let (home, range) = self.plan.home(id);
        let bytes = match self.plan.places()[home] {
            Place::Input(index) => self.inputs[index].data().bytes(),
            Place::Slot(slot) => &self.slots[slot],
            _ => self.tensor(home).data().bytes(),
        };
        Slice::from_bytes(self.plan.dtype(id), &bytes[range])
    }

    fn share(&self, id: BufferId) -> Tensor {
        match self.plan.places()[id] {
            Place::Input(index) => self.inputs[index].to_tensor(),
            _ => self.tensor(id).clone(),
        }
    }

    fn tensor(&self, id: BufferId) -> &Tensor {
        match self.plan.places()[id] {
            Place::Result(index) => self.results[index].as_ref().expect("no step reads its own output"),
            _ => self.plan.known(id).expect("it is neither fed nor computed"),
        }
    }

    fn lend(&mut self, id: BufferId) -> Loan {
        match self.plan.places()[Buffer::home(self.plan.buffers(), id)] {
            Place::Slot(slot) => Loan::Slot(slot, std::mem::take(&mut self.slots[slot])),
            Place::Result(index) => {
                Loan::Result(index, self.results[index].take().expect("a buffer has one writer"))
            }
            _ => unreachable!("steps write only slots and results"),
        }
    }

    fn run(&mut self, cpu: &Cpu, call: &Call) -> Result<bool> {
        let mut loans: SmallVec<[Option<Loan>; 4]> =
            call.outputs().iter().map(|id| id.map(|id| self.lend(id))).collect();
        let outputs = loans.iter_mut().zip(call.outputs()).map(|(loan, &id)| {
            let bytes = match loan.as_mut()? {
                Loan::Slot(_, bytes) => &mut bytes[..],
                Loan::Result(_, tensor) => tensor.data_mut().bytes(),
            };
            Some(SliceMut::from_bytes(self.plan.dtype(id?), &mut bytes[self.plan.home(id?).1]))
        });
        let outcome = call.run(cpu, |id| self.read(id), outputs.collect());
        for loan in loans.into_iter().flatten() {
            match loan {
                Loan::Slot(slot, bytes) => self.slots[slot] = bytes,
                Loan::Result(index, tensor) => self.results[index] = Some(tensor),
            }
        }
        outcome
    }
}
