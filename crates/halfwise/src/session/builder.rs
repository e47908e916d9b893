//! The options of a session.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use halfwise_cuda::{Cuda, Gpu};
use halfwise_kernels::Cpu;

use super::guard::{Guard, Guarded, Listener};
use super::programs::Programs;
use crate::{Device, Error, Model, Result, Session};

/// The types in which a session computes. Inputs and outputs keep the types that the model declares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// A float32 model runs in float16 wherever that is safe. One with half-precision nodes keeps its types.
    #[default]
    F16,
    /// The same with bfloat16.
    BF16,
    /// Every half-precision value is widened to float32.
    F32,
    /// Every node yields exactly the type that the model declares, and nothing is fused.
    Exact,
}

impl Precision {
    const ALL: [Self; 4] = [Self::F16, Self::BF16, Self::F32, Self::Exact];

    fn name(self) -> &'static str {
        match self {
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::F32 => "f32",
            Self::Exact => "exact",
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Precision {
    type Err = Error;

    /// Reads `f16`, `bf16`, `f32` or `exact`.
    fn from_str(name: &str) -> Result<Self> {
        choose("precision", name, &Self::ALL, Self::name)
    }
}

/// The type in which matrix products and convolutions may be summed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Accumulate {
    /// Always float32.
    #[default]
    F32,
    /// Short runs in float16, which doubles the arithmetic rate and costs some accuracy. It has an effect
    /// only in [`Precision::F16`], on a CPU that computes in float16: see [`Hardware::accumulate`].
    F16,
}

impl Accumulate {
    const ALL: [Self; 2] = [Self::F32, Self::F16];

    fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
        }
    }
}

impl fmt::Display for Accumulate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Accumulate {
    type Err = Error;

    /// Reads `f32` or `f16`.
    fn from_str(name: &str) -> Result<Self> {
        choose("type to accumulate in", name, &Self::ALL, Self::name)
    }
}

/// The one of an `option`'s `choices` that is called `name`.
pub(super) fn choose<T: Copy>(
    option: &str,
    name: &str,
    choices: &[T],
    name_of: fn(T) -> &'static str,
) -> Result<T> {
    choices.iter().copied().find(|&choice| name_of(choice) == name).ok_or_else(|| {
        let names: Vec<_> = choices.iter().copied().map(name_of).collect();
        Error::wrong_value(format!("the {option} is {name:?}, but must be one of {}", names.join(", ")))
    })
}

/// What a session runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hardware {
    /// The instruction set, named as in the `HALFWISE_ISA` environment variable.
    pub isa: &'static str,
    /// The number of threads.
    pub threads: usize,
    /// [`Accumulate::F16`] if that was asked for and has an effect.
    pub accumulate: Accumulate,
    /// Where it computes. With a GPU, the fields above are about the nodes that run on the CPU.
    pub device: Device,
    /// The GPU's model, if there is one.
    pub gpu: Option<&'static str>,
}

impl Hardware {
    pub(super) fn of(cpu: &Cpu, gpu: Option<&'static Gpu>) -> Self {
        let accumulate = if cpu.isa().has_half_sums() { Accumulate::F16 } else { Accumulate::F32 };
        let device = gpu.map_or(Device::Cpu, |gpu| Device::Cuda(gpu.ordinal()));
        Self {
            isa: cpu.isa().name(),
            threads: cpu.allowed_threads(),
            accumulate,
            device,
            gpu: gpu.map(Gpu::name),
        }
    }
}

/// The options of a [`Session`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SessionBuilder {
    precision: Precision,
    device: Device,
    threads: Option<usize>,
    guard: Guard,
    accumulate: Accumulate,
    listener: Listener,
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

    /// Sets the number of threads. The default, `None`, is every core that the process may use.
    pub fn threads(self, threads: impl Into<Option<usize>>) -> Self {
        Self { threads: threads.into(), ..self }
    }

    /// Sets what a float16 overflow does. The default is [`Guard::Repair`].
    pub fn guard(self, guard: Guard) -> Self {
        Self { guard, ..self }
    }

    /// Sets the type that products may be summed in. The default is [`Accumulate::F32`].
    pub fn accumulate(self, accumulate: Accumulate) -> Self {
        Self { accumulate, ..self }
    }

    /// Sends the guard's warning to `listener`, on the thread that runs, rather than to standard error.
    pub fn on_warning(self, listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { listener: Listener(Arc::new(listener)), ..self }
    }

    /// What a session with these options would run on.
    pub fn hardware(&self) -> Result<Hardware> {
        Ok(Hardware::of(&self.cpu()?, self.gpu()?))
    }

    /// Reads the model's weights and prepares them.
    pub fn build(&self, model: &Model) -> Result<Session> {
        let cpu = self.cpu()?;
        let cuda =
            self.gpu()?.map(|gpu| Cuda::new(gpu, cpu.clone())).transpose().map_err(Error::on_device)?;
        let programs = model.within_limits(|| Programs::new(model.clone(), self.precision, cpu, cuda))?;
        Ok(Session { guarded: Guarded::new(programs, self.guard, self.listener.clone()) })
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
