//! Running a model.

mod builder;
mod cuda;
mod device;
mod job;
mod stream;

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use builder::SessionBuilder;
pub use cuda::CudaSession;
pub use device::{Device, Hardware};
use halfwise_cuda::Cuda;
use halfwise_engine as engine;
use halfwise_session::{Answer, Guarded};
use job::HostJob;
pub use stream::Stream;

use crate::feeds::{self, check_feeds};
use crate::value::quoted_names;
use crate::{Error, Model, Report, Result, Value, ValueInfo, ValueRef};

/// A model that is ready to run. Threads may share it and run it at the same time.
///
/// ```
/// # std::env::set_current_dir("../..").unwrap();
/// use halfwise::{Model, Precision, Session, Tensor};
///
/// let model = Model::open("examples/digits.onnx")?;
/// let session = Session::builder().precision(Precision::F16).threads(2).build(&model)?;
/// let image = Tensor::new(&[1, 1, 8, 8], &[255f32; 64])?;
/// let outputs = session.run(&[("image", image.view().into())])?;
/// let logits: &[f32] = outputs[0].as_tensor()?.as_slice()?;
/// assert_eq!(logits.len(), 10);
/// # Ok::<(), halfwise::Error>(())
/// ```
pub struct Session {
    /// With its files held open.
    model: Model,
    cuda: Option<Cuda>,
    /// Its streams share it.
    guarded: Arc<Guarded>,
}

/// The cost of one step of a run. A step is a node, or several that were fused.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    /// The name of its node.
    pub name: String,
    /// What it computes.
    pub operation: String,
    /// The shape of its first output.
    pub shape: Vec<usize>,
    /// How long it took.
    pub duration: Duration,
    /// Its floating-point operations, counting a multiply-add as two, or 0 if they are not counted.
    pub flops: u64,
    /// Where it ran.
    pub device: Device,
}

impl Session {
    /// The model that it runs.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The inputs that must be fed.
    pub fn inputs(&self) -> &[ValueInfo] {
        self.model().inputs()
    }

    /// The outputs, in the order that [`run`](Self::run) returns them.
    pub fn outputs(&self) -> &[ValueInfo] {
        self.model().outputs()
    }

    /// What it runs on.
    pub fn hardware(&self) -> Hardware {
        Hardware::of(self.guarded.programs.cpu(), self.cuda.as_ref().map(Cuda::gpu))
    }

    /// The nodes that the [guard](crate::Guard) has moved to float32, after an overflow or a check.
    pub fn promoted(&self) -> Vec<String> {
        self.guarded.programs.promoted()
    }

    /// Computes every output from inputs given by name.
    ///
    /// Some runs are [checked](crate::Guard) against float32, the first among them, and take a few times as long.
    pub fn run(&self, feeds: &[(&str, ValueRef)]) -> Result<Vec<Value>> {
        Ok(self.execute(feeds, false)?.0)
    }

    /// Like [`run`](Self::run), returning the outputs named, in that order.
    pub fn run_outputs(&self, names: &[&str], feeds: &[(&str, ValueRef)]) -> Result<Vec<Value>> {
        let positions = self.positions(names)?;
        let outputs = self.run(feeds)?;
        Ok(positions.into_iter().map(|position| outputs[position].clone()).collect())
    }

    /// Like [`run`](Self::run), also timing each step. The first run with new shapes is slower than later ones.
    pub fn profile(&self, feeds: &[(&str, ValueRef)]) -> Result<(Vec<Value>, Vec<Step>)> {
        let (outputs, steps) = self.execute(feeds, true)?;
        Ok((outputs, self.public_steps(steps)))
    }

    /// Writes the model to the ONNX file `target` with the types that it has now, as [`convert`](crate::convert()) would.
    ///
    /// The file is verified on the inputs of a few runs that were checked, so a session that opens it starts
    /// where this one is. If none was checked, the report says that it is unverified. ONNX rounds some values that a
    /// session does not, so the file may keep more nodes in float32, but never fewer.
    ///
    /// If the tolerance cannot be met, nothing is written, and the error has a [`report`](Error::report).
    pub fn save(&self, target: impl AsRef<Path>) -> Result<Report> {
        self.model.within_limits(|| self.guarded.save(target.as_ref()))
    }

    fn public_steps(&self, steps: Vec<engine::StepProfile>) -> Vec<Step> {
        let step = |engine::StepProfile { name, operation, shape, duration, flops, is_offloaded }| Step {
            name,
            operation,
            shape,
            duration,
            flops,
            device: if is_offloaded { self.hardware().device } else { Device::Cpu },
        };
        steps.into_iter().map(step).collect()
    }

    /// Where the named outputs are among all.
    fn positions(&self, names: &[&str]) -> Result<Vec<usize>> {
        let position = |name: &&str| {
            self.outputs().iter().position(|output| output.name() == *name).ok_or_else(|| {
                let known = quoted_names(self.outputs());
                Error::wrong_value(format!("the model has no output {name:?}; its outputs are {known}"))
            })
        };
        names.iter().map(position).collect()
    }

    /// Checked feeds in the order that a program takes them, and the names of the optional ones.
    fn in_order<V: Copy>(&self, feeds: &[(&str, V)]) -> (Vec<(&ValueInfo, V)>, Vec<&str>) {
        let declared = self.inputs().iter().chain(self.model().optional_inputs());
        let fed: Vec<_> =
            declared.filter_map(|input| Some((input, feeds::find(feeds, input.name())?))).collect();
        let optional = fed[self.inputs().len()..].iter().map(|(input, _)| input.name()).collect();
        (fed, optional)
    }

    fn execute<'a>(
        &'a self,
        feeds: &[(&str, ValueRef<'a>)],
        is_profiled: bool,
    ) -> Result<(Vec<Value>, Vec<engine::StepProfile>)> {
        self.model().within_limits(|| {
            check_feeds(self.model(), feeds, |_| false)?;
            let (fed, optional) = self.in_order(feeds);
            let job = HostJob::new(self.model(), fed, optional, is_profiled)?;
            let (outputs, steps) = loop {
                match self.guarded.run(&job)? {
                    Answer::Own(answer) => break answer,
                    // After a repair, it is the new program that is worth timing.
                    Answer::Float32(_) if is_profiled => {}
                    Answer::Float32(outputs) => break (outputs, Vec::new()),
                }
            };
            let outputs =
                self.outputs().iter().zip(outputs).map(|(info, value)| job.public_value(info, value));
            Ok((outputs.collect::<Result<_>>()?, steps))
        })
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Session");
        fields
            .field("model", self.model())
            .field("precision", &self.guarded.programs.precision())
            .finish_non_exhaustive()
    }
}
