//! The options of a session.

use std::sync::Arc;

use halfwise_cuda::{Cuda, Gpu};
use halfwise_kernels::Cpu;
use halfwise_session::{Guarded, Listener, Programs};

use crate::{Accumulate, Device, Error, Guard, Hardware, Model, Precision, Result, Session};

/// The options of a [`Session`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SessionBuilder {
    precision: Precision,
    device: Device,
    threads: Option<usize>,
    guard: Guard,
    tolerance: Option<f64>,
    accumulate: Accumulate,
    listener: Listener,
}

impl Session {
    /// Prepares `model` with the default options.
    pub fn new(model: &Model) -> Result<Self> {
        Self::builder().build(model)
    }

    /// Starts from the default options.
    pub fn builder() -> SessionBuilder {
        SessionBuilder::default()
    }
}

impl SessionBuilder {
    /// Sets the types to compute in. The default is [`Precision::F16`].
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Sets where to compute. The default is [`Device::Cpu`].
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// Sets the number of threads. The default, `None`, is one for each physical core that the process may use.
    pub fn threads(self, threads: impl Into<Option<usize>>) -> Self {
        Self { threads: threads.into(), ..self }
    }

    /// Sets what an overflow or a miss of the tolerance does. The default is [`Guard::Repair`].
    pub fn guard(self, guard: Guard) -> Self {
        Self { guard, ..self }
    }

    /// Sets the largest relative L2 error that a check allows in any row of an output. The default, `None`, is
    /// that of the model's conversion, or else 5e-3 for float16 and 4e-2 for bfloat16.
    pub fn tolerance(self, tolerance: impl Into<Option<f64>>) -> Self {
        Self { tolerance: tolerance.into(), ..self }
    }

    /// Sets the type that products may be summed in. The default is [`Accumulate::F32`].
    pub fn accumulate(self, accumulate: Accumulate) -> Self {
        Self { accumulate, ..self }
    }

    /// Sends the guard's warnings to `listener`, on the thread that runs, rather than to standard error.
    pub fn on_warning(self, listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.on_finding(move |finding| listener(&finding.to_string()))
    }

    /// Like [`on_warning`](Self::on_warning), for Python, which has a class for each kind.
    #[doc(hidden)]
    pub fn on_finding(self, listener: impl Fn(&Error) + Send + Sync + 'static) -> Self {
        Self { listener: Listener(Arc::new(listener)), ..self }
    }

    /// What a session with these options would run on.
    pub fn hardware(&self) -> Result<Hardware> {
        Ok(Hardware::of(&self.cpu()?, self.gpu()?))
    }

    /// Fails if the options are wrong for any model.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        halfwise_convert::tolerance(self.tolerance, crate::DType::F16)?;
        self.hardware().map(drop)
    }

    /// Reads the model's weights and prepares them.
    pub fn build(&self, model: &Model) -> Result<Session> {
        let cpu = self.cpu()?;
        let cuda =
            self.gpu()?.map(|gpu| Cuda::new(gpu, cpu.clone())).transpose().map_err(Error::on_device)?;
        let backend = cuda.clone().map(|cuda| Arc::new(cuda) as _);
        let model = model.held()?;
        let programs =
            model.within_limits(|| Programs::new(Box::new(model.clone()), self.precision, cpu, backend))?;
        let guarded = Guarded::new(programs, self.guard, self.tolerance, self.listener.clone())?;
        Ok(Session { model, cuda, guarded: guarded.into() })
    }

    fn cpu(&self) -> Result<Cpu> {
        let cpu = Cpu::new(self.threads)?;
        let half_sums = self.accumulate == Accumulate::F16 && self.precision == Precision::F16;
        Ok(if half_sums && self.device == Device::Cpu { cpu.with_half_sums() } else { cpu })
    }

    fn gpu(&self) -> Result<Option<&'static Gpu>> {
        match self.device {
            Device::Cpu => Ok(None),
            Device::Cuda(ordinal) => Gpu::open(ordinal).map(Some).map_err(Error::on_device),
        }
    }
}
