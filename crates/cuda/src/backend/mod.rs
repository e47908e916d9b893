//! A session's place on a GPU.

mod resident;
mod run;
mod staging;

use std::fmt;
use std::sync::{Arc, Mutex};

use halfwise_engine::backend::{Backend, Constant, Executable, Plan, Purpose};
use halfwise_engine::ir::{Buffer, Packed, Step};
use halfwise_graph::{Tensor, TensorView};
use halfwise_kernels::{Cpu, DType};
pub use resident::{RunTensors, output_forms};
use run::Lowered;
use staging::Staging;

use crate::launch::Array;
use crate::lower::Constants;
use crate::memory::{Memory, Pool};
use crate::nvidia::Stream;
use crate::nvidia::driver::OwnStream;
use crate::{DeviceTensor, Gpu, Result, lock, ops};

/// The back end of one session. Its plans share weights and working memory, so their runs take turns.
#[derive(Clone)]
pub struct Cuda(Arc<Shared>);

struct Shared {
    gpu: &'static Gpu,
    /// For the steps that have no kernel here.
    cpu: Cpu,
    /// Captures graphs, and runs them unless the caller has a stream.
    stream: OwnStream,
    alarms: Arc<Memory>,
    /// Held for a whole run.
    state: Mutex<State>,
    /// Held while a plan is prepared, which may take seconds and holds up no run.
    preparation: Mutex<Preparation>,
}

#[derive(Default)]
struct State {
    /// For the copies in and out.
    scratch: Pool,
    held: Pool,
    staging: Staging,
}

/// What plans share. Preparing one gives out addresses in the pools, and never writes there.
#[derive(Default)]
struct Preparation {
    constants: Constants,
    pools: [Pool; 3],
    scratch: Pool,
}

/// An output that is still on the GPU.
pub struct Held {
    gpu: &'static Gpu,
    memory: Arc<Memory>,
    pub dtype: DType,
    pub shape: Vec<usize>,
}

impl Cuda {
    pub fn new(gpu: &'static Gpu, cpu: Cpu) -> Result<Self> {
        gpu.libraries()?;
        let _entered = gpu.context.enter()?;
        let (stream, alarms) = (OwnStream::new(&gpu.context)?, Memory::new(gpu, run::ALARM_BYTES)?);
        let (state, preparation) = Default::default();
        Ok(Self(Arc::new(Shared { gpu, cpu, stream, alarms, state, preparation })))
    }

    pub fn gpu(&self) -> &'static Gpu {
        self.0.gpu
    }

    /// Copies a tensor to the GPU.
    pub fn hold(&self, tensor: TensorView) -> Result<Held> {
        let (gpu, _entered) = (self.0.gpu, self.0.gpu.context.enter()?);
        let mut state = lock(&self.0.state);
        let held = Held::new(gpu, &mut state.held, tensor.dtype(), tensor.shape())?;
        gpu.context.upload(tensor.data().bytes(), held.memory.address, self.0.stream.1).map(|()| held)
    }

    /// Copies a tensor from the GPU, after what is queued on `stream`.
    pub fn download(&self, tensor: &DeviceTensor, stream: Stream) -> Result<Tensor> {
        ops::record(self.0.gpu, stream, |recorder| {
            let dense = recorder.dense(&tensor.on(self.0.gpu)?, tensor.dtype())?;
            recorder.flush()?;
            download(self.0.gpu, &dense, tensor.shape(), stream)
        })
    }
}

impl Backend for Cuda {
    /// Weights are uploaded when a plan first reads them, in the order that its kernel wants.
    fn pack(&self, _: &Constant, _: Purpose) -> Option<Packed> {
        None
    }

    fn supports(&self, step: &Step, buffers: &[Buffer]) -> bool {
        crate::lower::supports(step, buffers)
    }

    fn prepare(&self, plan: &Plan) -> Result<Box<dyn Executable>> {
        let _entered = self.0.gpu.context.enter()?;
        Ok(Box::new(Lowered::new(&self.0, plan)?))
    }
}

impl fmt::Debug for Cuda {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cuda:{}", self.0.gpu.ordinal())
    }
}

impl Held {
    fn new(gpu: &'static Gpu, pool: &mut Pool, dtype: DType, shape: &[usize]) -> Result<Self> {
        let memory = pool.unused_block(gpu, shape.iter().product::<usize>() * dtype.size())?;
        Ok(Self { gpu, memory, dtype, shape: shape.to_vec() })
    }

    /// Where its first element is. They are in row-major order.
    pub fn address(&self) -> u64 {
        self.memory.address
    }

    fn array(&self) -> Array {
        Array::dense(self.address(), self.dtype, self.shape.iter().product())
    }

    /// Fills a tensor of the same type and shape, after what is queued on `stream`, and waits for that.
    pub fn copy_to(&self, target: &DeviceTensor, stream: Stream) -> Result<()> {
        assert!(target.dtype() == self.dtype && target.shape() == self.shape);
        ops::record(self.gpu, stream, |recorder| {
            recorder.copy(&self.array(), &target.on(self.gpu)?)?;
            recorder.flush()?;
            self.gpu.context.wait(stream)
        })
    }

    pub fn download(&self, stream: Stream) -> Result<Tensor> {
        let _entered = self.gpu.context.enter()?;
        download(self.gpu, &self.array(), &self.shape, stream)
    }
}

fn download(gpu: &Gpu, array: &Array, shape: &[usize], stream: Stream) -> Result<Tensor> {
    let mut tensor = Tensor::zeros(array.dtype, shape)?;
    gpu.context.download(array.start(), tensor.data_mut().bytes(), stream).map(|()| tensor)
}
