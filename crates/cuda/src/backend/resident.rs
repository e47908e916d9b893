//! Runs whose inputs and outputs stay on the GPU.

use halfwise_engine::Whole;
use halfwise_graph::Tensor;
use halfwise_kernels::DType;

use super::run::{Ending, Lowered, Run};
use super::{Cuda, Held, State};
use crate::{DeviceTensor, Result, Stream, lock};

/// The tensors of one run.
#[derive(Clone, Copy, Default)]
pub struct RunTensors<'a> {
    pub inputs: &'a [&'a DeviceTensor],
    /// Where the outputs go, if there is one for each, of its type and shape and apart from the inputs.
    pub targets: &'a [&'a DeviceTensor],
    /// What is to come back to the host with the run's one wait.
    pub samples: &'a [DeviceTensor],
}

/// The type and the shape of each output.
pub fn output_forms(whole: &Whole) -> Vec<(DType, Vec<usize>)> {
    let plan = &whole.prepared.plan;
    let computed = Vec::from_iter(plan.outputs().map(|(id, shape)| (plan.dtype(id), shape)));
    whole.outputs.iter().map(|&index| computed[index].clone()).collect()
}

impl Cuda {
    /// Runs a plan of this back end after what is queued on `stream`, and waits for it. Gives the outputs, unless
    /// they went to the targets, and the samples.
    pub fn run(
        &self,
        whole: &Whole,
        tensors: RunTensors,
        stream: Stream,
    ) -> Result<(Vec<Held>, Vec<Tensor>)> {
        let (gpu, _entered) = (self.0.gpu, self.0.gpu.context.enter()?);
        let (RunTensors { inputs, targets, samples }, plan) = (tensors, &whole.prepared.plan);
        let lowered = whole.prepared.executable::<Lowered>().expect("the program has this back end");
        let (ids, forms) = (Vec::from_iter(plan.outputs().map(|output| output.0)), output_forms(whole));
        // The inputs must outlast the run, for a check to read them.
        let fits = |(target, (dtype, shape)): (&&DeviceTensor, &(DType, Vec<usize>))| {
            (target.ordinal(), target.dtype(), target.shape()) == (gpu.ordinal(), *dtype, shape)
                && !inputs.iter().any(|input| target.overlaps(input))
        };
        let is_direct = targets.len() == forms.len() && targets.iter().zip(&forms).all(fits);

        let State { scratch, held, staging, .. } = &mut *lock(&self.0.state);
        let (mut recorder, mut outputs, mut ending) =
            (self.0.recorder(stream, scratch), Vec::new(), Ending::default());
        for (place, (dtype, shape)) in forms.iter().enumerate() {
            let target = match is_direct {
                true => targets[place].on(gpu)?,
                false => {
                    outputs.push(Held::new(gpu, held, *dtype, shape)?);
                    outputs[place].array()
                }
            };
            recorder.copy(lowered.array(ids[whole.outputs[place]]), &target)?;
        }
        for sample in samples {
            ending.arrays.push((recorder.dense(&sample.on(gpu)?, sample.dtype())?, sample.shape().to_vec()));
        }
        ending.launches = recorder.take();
        for (index, place) in lowered.inputs(plan) {
            recorder.copy(&inputs[whole.inputs[index]].on(gpu)?, place)?;
        }
        let samples = Run { lowered, plan, stream, staging }.complete(|_| recorder.flush(), &ending, None)?;
        Ok((outputs, samples))
    }
}
