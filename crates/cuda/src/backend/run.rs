//! Running a plan.
//!
//! Each stretch of steps between those of the CPU replays as one graph. Kernels do not say who
//! overflowed or met a bad input: they raise an alarm, and then the run is repeated step by step. The alarms
//! come back with whatever else the host needs, so a run without steps on the CPU waits once.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use halfwise_engine::backend::{Executable, Place, Plan};
use halfwise_engine::ir::{BufferId, Step};
use halfwise_engine::{StepProfile, awaits_overflow};
use halfwise_graph::{Tensor, TensorView};
use halfwise_kernels::DType;

use super::staging::{Shaped, Staging};
use super::{Preparation, Shared};
use crate::launch::{Array, Launch, Recorder, queue};
use crate::lower::Lowering;
use crate::memory::{Memory, Pool};
use crate::nvidia::Stream;
use crate::nvidia::driver::{Graph, OwnStream};
use crate::{Result, lock};

/// The size of the kernels' `Alarms`.
pub const ALARM_BYTES: usize = 8;

#[derive(Default, PartialEq)]
struct Alarms {
    /// It counts only if one is being watched for.
    overflow: bool,
    bad_input: bool,
}

impl Shared {
    pub(super) fn recorder<'a>(&self, stream: Stream, scratch: &'a mut Pool) -> Recorder<'a> {
        Recorder::new(self.gpu, stream, self.alarms.address, scratch)
    }
}

/// A plan as launches.
pub struct Lowered {
    /// By first step and by whether they scan. The first run leaves a gap, since a shape that never
    /// returns is not worth a graph.
    graphs: Mutex<HashMap<(usize, bool), Option<Graph>>>,
    /// For each step, unless it runs on the CPU.
    launches: Vec<Option<Vec<Launch>>>,
    /// For each step, the scans that follow it in a graph.
    audits: Vec<Vec<Launch>>,
    /// The outputs, and every other buffer but the constants.
    arrays: HashMap<BufferId, Array>,
    _memory: Vec<Arc<Memory>>,
    shared: Arc<Shared>,
}

impl Lowered {
    pub(super) fn new(shared: &Arc<Shared>, plan: &Plan) -> Result<Self> {
        let Preparation { constants, pools, scratch } = &mut *lock(&shared.preparation);
        constants.sweep();
        // The session's own stream may be running another plan, or capturing it.
        let stream = OwnStream::new(&shared.gpu.context)?;
        let recorder = shared.recorder(stream.1, scratch);
        let mut lowering = Lowering { plan, cpu: &shared.cpu, recorder, constants, pools };
        let is_variable = |&id: &BufferId| !matches!(plan.places()[id], Place::Known | Place::Unused);
        let ids = (0..plan.buffers().len()).filter(is_variable).chain(plan.outputs().map(|output| output.0));
        let arrays = ids.map(|id| Ok((id, lowering.array(id)?))).collect::<Result<_>>()?;
        let lower = |step: &Step| lowering.step(step).map_err(|error| step.blame(error));
        let launches = plan.steps().map(lower).collect::<Result<Vec<_>>>()?;
        let audits = lowering.audits(&launches)?;
        let _memory = lowering.recorder.memory;
        Ok(Self { graphs: Mutex::default(), launches, audits, arrays, _memory, shared: shared.clone() })
    }

    pub(super) fn array(&self, id: BufferId) -> &Array {
        &self.arrays[&id]
    }

    /// The number and the memory of each input that is used.
    pub(super) fn inputs<'a>(&'a self, plan: &'a Plan) -> impl Iterator<Item = (usize, &'a Array)> {
        plan.places().iter().enumerate().filter_map(|(id, place)| match place {
            Place::Input(index) => Some((*index, self.array(id))),
            _ => None,
        })
    }

    fn replay(&self, steps: Range<usize>, stream: Stream) -> Result<()> {
        let (key, mut graphs) = ((steps.start, awaits_overflow()), lock(&self.graphs));
        if let Some(Some(graph)) = graphs.get_mut(&key) {
            return graph.launch(stream);
        }
        let _turn = lock(&self.shared.gpu.queueing);
        let launches = |step: usize| {
            self.launches[step].iter().flatten().chain(self.audits[step].iter().filter(move |_| key.1))
        };
        let enqueue = |stream| queue(steps.clone().flat_map(launches), false, stream);
        // A capture fails if any thread waits for the whole GPU meanwhile. The next run tries again.
        let graph = graphs.entry(key).and_modify(|gap| *gap = self.shared.stream.capture(enqueue).ok());
        match graph.or_default() {
            Some(graph) => graph.launch(stream),
            None => enqueue(stream),
        }
    }
}

impl Drop for Lowered {
    fn drop(&mut self) {
        // They own descriptors of NVIDIA's libraries, which a forked child must not call.
        if crate::fork::check().is_err() {
            std::mem::forget(std::mem::take(&mut self.launches));
        }
    }
}

impl Executable for Lowered {
    fn run(
        &self,
        plan: &Plan,
        inputs: &[TensorView],
        profile: Option<&mut Vec<StepProfile>>,
    ) -> Result<Vec<Tensor>> {
        let (gpu, stream) = (self.shared.gpu, self.shared.stream.1);
        let (_entered, mut state) = (gpu.context.enter()?, lock(&self.shared.state));
        let copies = Vec::from_iter(
            self.inputs(plan).map(|(index, place)| (inputs[index].data().bytes(), place.start())),
        );
        let arrays = plan.outputs().map(|(id, shape)| (self.array(id).clone(), shape)).collect();
        Run { lowered: self, plan, stream, staging: &mut state.staging }.complete(
            |staging| staging.send(gpu, &copies, stream),
            &Ending { launches: Vec::new(), arrays },
            profile,
        )
    }
}

/// What follows the last step: some more launches, and then copies to the host.
#[derive(Default)]
pub(super) struct Ending {
    pub launches: Vec<Launch>,
    pub arrays: Vec<Shaped>,
}

/// One run, for which the session's lock is held.
pub(super) struct Run<'a> {
    pub lowered: &'a Lowered,
    pub plan: &'a Plan,
    pub stream: Stream,
    pub staging: &'a mut Staging,
}

impl Run<'_> {
    /// Has `begin` queue the copies of the inputs to the plan's own memory, and gives the ending's arrays.
    pub fn complete(
        mut self,
        begin: impl FnOnce(&mut Staging) -> Result<()>,
        ending: &Ending,
        profile: Option<&mut Vec<StepProfile>>,
    ) -> Result<Vec<Tensor>> {
        let outcome = begin(self.staging).and_then(|()| {
            if profile.is_none()
                && let Some(results) = self.in_stretches(ending)?
            {
                return Ok(results);
            }
            self.step_by_step(profile)?;
            Ok(self.end(ending)?.1)
        });
        // Even after a failure, nothing may be left to run when the next call takes its turn.
        outcome.or_else(|error| self.fetch(&[]).and(Err(error)))
    }

    /// Gives nothing after an alarm.
    fn in_stretches(&mut self, ending: &Ending) -> Result<Option<Vec<Tensor>>> {
        self.clear_alarms()?;
        let (mut first, mut steps) = (0, self.plan.steps());
        for stretch in self.lowered.launches.chunk_by(|a, b| a.is_some() && b.is_some()) {
            let last = steps.nth(stretch.len() - 1).expect("each step has its launches");
            if stretch[0].is_some() {
                self.lowered.replay(first..first + stretch.len(), self.stream)?;
            } else if !self.on_cpu_unless_alarmed(last)? {
                return Ok(None);
            }
            first += stretch.len();
        }
        let (alarms, results) = self.end(ending)?;
        Ok((alarms == Alarms::default()).then_some(results))
    }

    fn step_by_step(&mut self, mut profile: Option<&mut Vec<StepProfile>>) -> Result<()> {
        let (plan, Lowered { launches, shared, .. }) = (self.plan, self.lowered);
        for (step, launches) in plan.steps().zip(launches) {
            self.clear_alarms()?;
            let start = Instant::now();
            match launches {
                Some(launches) => {
                    let _turn = lock(&shared.gpu.queueing);
                    queue(launches, awaits_overflow(), self.stream)?;
                }
                None => _ = self.on_cpu_unless_alarmed(step)?,
            }
            let Alarms { overflow, bad_input } = self.fetch(&[]).map_err(|error| step.blame(error))?.0;
            if let Some(profile) = &mut profile {
                profile.push(StepProfile {
                    is_offloaded: launches.is_some(),
                    ..plan.profile(step, start.elapsed())
                });
            }
            if overflow {
                let (inputs, outputs) = (self.on_host(step.reads())?.1, self.on_host(step.writes())?.1);
                plan.report_overflow(&shared.cpu, step, &inputs, &outputs);
            }
            if bad_input {
                // The CPU's kernel says what is wrong.
                self.clear_alarms()?;
                self.on_cpu_unless_alarmed(step)?;
            }
        }
        Ok(())
    }

    /// Says whether it ran.
    fn on_cpu_unless_alarmed(&mut self, step: &Step) -> Result<bool> {
        let ((alarms, inputs), shared) = (self.on_host(step.reads())?, &self.lowered.shared);
        if alarms != Alarms::default() {
            return Ok(false);
        }
        let outputs = self.plan.run_step(&shared.cpu, step, &inputs)?;
        let copies =
            outputs.iter().map(|(id, tensor)| (tensor.data().bytes(), self.lowered.array(*id).start()));
        self.staging.send(shared.gpu, &Vec::from_iter(copies), self.stream).map(|()| true)
    }

    fn on_host(&mut self, ids: impl Iterator<Item = BufferId>) -> Result<(Alarms, Vec<(BufferId, Tensor)>)> {
        let (plan, lowered) = (self.plan, self.lowered);
        let (known, computed): (Vec<_>, Vec<_>) = ids.partition(|&id| plan.known(id).is_some());
        let (alarms, fetched) = self
            .fetch(&Vec::from_iter(computed.iter().map(|&id| (lowered.array(id).clone(), plan.shape(id)))))?;
        let known = known.into_iter().filter_map(|id| Some((id, plan.known(id)?.clone())));
        Ok((alarms, computed.into_iter().zip(fetched).chain(known).collect()))
    }

    fn end(&mut self, ending: &Ending) -> Result<(Alarms, Vec<Tensor>)> {
        queue(&ending.launches, false, self.stream)?;
        self.fetch(&ending.arrays)
    }

    /// Waits for the stream.
    fn fetch(&mut self, arrays: &[Shaped]) -> Result<(Alarms, Vec<Tensor>)> {
        let Shared { gpu, alarms, .. } = &*self.lowered.shared;
        let arrays = [arrays, &[(Array::dense(alarms.address, DType::U32, 2), vec![2])]].concat();
        let mut tensors = self.staging.fetch(gpu, &arrays, self.stream)?;
        let flags = tensors.pop().expect("the alarms come last");
        let [overflow, bad_input] = [0, 1].map(|index| flags.data().typed::<u32>()[index] != 0);
        Ok((Alarms { overflow: overflow && awaits_overflow(), bad_input }, tensors))
    }

    fn clear_alarms(&self) -> Result<()> {
        let Shared { gpu, alarms, .. } = &*self.lowered.shared;
        gpu.context.fill(alarms.address, 0, ALARM_BYTES, self.stream)
    }
}
