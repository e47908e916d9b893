//! Running a plan.
//!
//! Each stretch of steps between those of the CPU replays as one graph. Kernels do not say who
//! overflowed or met a bad index: they raise an alarm, and then the run is repeated step by step.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use halfwise_engine::backend::{Executable, Place, Plan};
use halfwise_engine::ir::{BufferId, Step};
use halfwise_engine::{StepProfile, awaits_overflow};
use halfwise_graph::{Tensor, TensorView};

use super::{Preparation, Shared, download};
use crate::launch::{Array, Launch, Recorder, queue};
use crate::lower::Lowering;
use crate::memory::{Memory, Pool};
use crate::nvidia::Stream;
use crate::nvidia::driver::{Graph, OwnStream};
use crate::{Result, lock};

/// The size of the kernels' `Alarms`.
pub const ALARM_BYTES: usize = 8;

struct Alarms {
    overflow: bool,
    bad_input: bool,
}

impl Shared {
    pub(super) fn recorder<'a>(&self, stream: Stream, scratch: &'a mut Pool) -> Recorder<'a> {
        Recorder::new(self.gpu, stream, self.alarms.address, scratch)
    }

    fn clear_alarms(&self, stream: Stream) -> Result<()> {
        self.gpu.context.fill(self.alarms.address, 0, ALARM_BYTES, stream)
    }

    /// Waits for the stream. An overflow counts only if one is being watched for.
    fn alarms(&self, stream: Stream) -> Result<Alarms> {
        let mut bytes = [0; ALARM_BYTES];
        self.gpu.context.download(self.alarms.address, &mut bytes, stream)?;
        Ok(Alarms { overflow: bytes[..4] != [0; 4] && awaits_overflow(), bad_input: bytes[4..] != [0; 4] })
    }
}

/// A plan as launches.
pub struct Lowered {
    /// By first step and by whether they scan. The first run leaves a gap, since a shape that never
    /// returns is not worth a graph.
    graphs: Mutex<HashMap<(usize, bool), Option<Graph>>>,
    /// For each step, unless it runs on the CPU.
    launches: Vec<Option<Vec<Launch>>>,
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
        let launches = plan.steps().map(lower).collect::<Result<_>>()?;
        let _memory = lowering.recorder.memory;
        Ok(Self { graphs: Mutex::default(), launches, arrays, _memory, shared: shared.clone() })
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

    /// Computes the outputs from the inputs, both in the plan's own memory. The session's lock must be held.
    pub(super) fn execute(
        &self,
        plan: &Plan,
        stream: Stream,
        mut profile: Option<&mut Vec<StepProfile>>,
    ) -> Result<()> {
        if profile.is_none() && self.in_stretches(plan, stream)? {
            return Ok(());
        }
        for (step, launches) in plan.steps().zip(&self.launches) {
            self.shared.clear_alarms(stream)?;
            let start = Instant::now();
            match launches {
                Some(launches) => {
                    let _turn = lock(&self.shared.gpu.queueing);
                    queue(launches, awaits_overflow(), stream)?;
                }
                None => self.on_cpu(plan, step, stream)?,
            }
            self.shared.gpu.context.wait(stream).map_err(|error| step.blame(error))?;
            if let Some(profile) = &mut profile {
                profile.push(StepProfile {
                    is_offloaded: launches.is_some(),
                    ..plan.profile(step, start.elapsed())
                });
            }
            let Alarms { overflow, bad_input } = self.shared.alarms(stream)?;
            if overflow {
                let inputs = self.on_host(plan, step.reads(), stream)?;
                plan.report_overflow(
                    &self.shared.cpu,
                    step,
                    &inputs,
                    &self.on_host(plan, step.writes(), stream)?,
                );
            }
            if bad_input {
                // The CPU's kernel says which index it is.
                self.on_cpu(plan, step, stream)?;
            }
        }
        Ok(())
    }

    /// Says whether it got to the end with no alarm.
    fn in_stretches(&self, plan: &Plan, stream: Stream) -> Result<bool> {
        self.shared.clear_alarms(stream)?;
        let (mut first, mut steps) = (0, plan.steps());
        for stretch in self.launches.chunk_by(|a, b| a.is_some() && b.is_some()) {
            let last = steps.nth(stretch.len() - 1).expect("each step has its launches");
            if stretch[0].is_none() {
                self.on_cpu(plan, last, stream)?;
            } else {
                self.replay(first..first + stretch.len(), stream)?;
                let Alarms { overflow: false, bad_input: false } = self.shared.alarms(stream)? else {
                    return Ok(false);
                };
            }
            first += stretch.len();
        }
        Ok(true)
    }

    fn replay(&self, steps: Range<usize>, stream: Stream) -> Result<()> {
        let (key, mut graphs) = ((steps.start, awaits_overflow()), lock(&self.graphs));
        if let Some(Some(graph)) = graphs.get_mut(&key) {
            return graph.launch(stream);
        }
        let (launches, _turn) = (&self.launches[steps], lock(&self.shared.gpu.queueing));
        let enqueue = |stream| queue(launches.iter().flatten().flatten(), key.1, stream);
        // A capture fails if any thread waits for the whole GPU meanwhile. The next run tries again.
        let graph = graphs.entry(key).and_modify(|gap| *gap = self.shared.stream.capture(enqueue).ok());
        match graph.or_default() {
            Some(graph) => graph.launch(stream),
            None => enqueue(stream),
        }
    }

    fn on_cpu(&self, plan: &Plan, step: &Step, stream: Stream) -> Result<()> {
        let outputs = plan.run_step(&self.shared.cpu, step, &self.on_host(plan, step.reads(), stream)?)?;
        let upload = |(id, tensor): (BufferId, Tensor)| {
            self.shared.gpu.context.upload(tensor.data().bytes(), self.array(id).start(), stream)
        };
        outputs.into_iter().try_for_each(upload)
    }

    fn on_host(
        &self,
        plan: &Plan,
        ids: impl Iterator<Item = BufferId>,
        stream: Stream,
    ) -> Result<Vec<(BufferId, Tensor)>> {
        let fetch = |id: BufferId| match plan.known(id) {
            Some(tensor) => Ok((id, tensor.clone())),
            None => Ok((id, download(self.shared.gpu, self.array(id), &plan.shape(id), stream)?)),
        };
        ids.map(fetch).collect()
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
        let (_entered, _turn) = (gpu.context.enter()?, lock(&self.shared.state));
        for (index, place) in self.inputs(plan) {
            gpu.context.upload(inputs[index].data().bytes(), place.start(), stream)?;
        }
        let outcome = self.execute(plan, stream, profile);
        gpu.context.wait(stream).and(outcome)?;
        plan.outputs().map(|(id, shape)| download(gpu, self.array(id), &shape, stream)).collect()
    }
}
