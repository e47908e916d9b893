//! Operations on device memory, recorded as launches that can then be run any number of times.

mod attention;
mod batch_norm;
mod chain;
mod choices;
mod convolution;
mod flash;
mod integers;
mod kernel;
mod map;
mod movement;
mod patches;
mod product;
mod resample;
mod rotation;
mod rows;
mod trials;
mod window;

use std::sync::Arc;

pub(crate) use attention::{Band, MAX_ADJUSTMENTS};
pub(crate) use batch_norm::Norm;
pub(crate) use chain::fits_a_kernel;
pub(crate) use choices::Choices;
pub(crate) use convolution::Convolution;
use halfwise_kernels::activation::Activation;
use halfwise_kernels::strided::View;
use halfwise_kernels::{DType, Slice};
pub(crate) use kernel::MAX_RANK;
pub(crate) use map::{Formula, function_number};
pub(crate) use product::Factor;
pub(crate) use resample::Resampling;
pub(crate) use rows::Terms;

use crate::memory::{Memory, Pool};
use crate::nvidia::{Address, Stream};
use crate::{Gpu, Result};

/// Elements in a GPU's memory, in the order of a view.
#[derive(Clone, Debug)]
pub(crate) struct Array {
    pub address: Address,
    pub dtype: DType,
    pub view: View,
}

impl Array {
    pub fn dense(address: Address, dtype: DType, len: usize) -> Self {
        Self { address, dtype, view: View::new(0, [(len, 1)]) }
    }

    pub fn len(&self) -> usize {
        self.view.axes().map(|(len, _)| len).product()
    }

    pub fn bytes(&self) -> usize {
        self.len() * self.dtype.size()
    }

    /// Where the first element is.
    pub fn start(&self) -> Address {
        self.address + (self.view.offset() * self.dtype.size()) as Address
    }

    /// The same memory under another view.
    pub fn through(&self, view: View) -> Self {
        Self { view, ..*self }
    }

    /// Its values, which are dense, each repeated `inner` times and then all repeated until there are `total`.
    pub fn repeated(&self, total: usize, inner: usize) -> Self {
        let outer = total.checked_div(self.len() * inner).unwrap_or(0);
        self.through(View::new(0, [(outer, 0), (self.len(), 1), (inner, 0)]))
    }
}

/// An input of a kernel.
#[derive(Clone, Copy)]
pub(crate) enum Operand<'a> {
    Absent,
    Constant(f32),
    Array(&'a Array),
}

impl<'a> From<&'a Array> for Operand<'a> {
    fn from(array: &'a Array) -> Self {
        Self::Array(array)
    }
}

impl<'a> From<Option<&'a Array>> for Operand<'a> {
    fn from(array: Option<&'a Array>) -> Self {
        array.map_or(Self::Absent, Self::Array)
    }
}

/// What a product makes of its sums: `activation(sum × scale + bias + residual)`.
#[derive(Clone, Copy)]
pub(crate) struct Epilogue<'a> {
    /// One for each channel, which is the output's innermost axis.
    pub scale: &'a [f32],
    pub bias: &'a [f32],
    pub residual: Option<&'a Array>,
    pub activation: Option<Activation>,
}

/// One piece of work for a stream. Queueing it neither allocates nor waits, so it can be captured.
pub(crate) struct Launch {
    queue: Box<dyn Fn(Stream) -> Result<()> + Send + Sync>,
    is_scan: bool,
}

impl Launch {
    /// Whether it only looks for overflow in what its step wrote.
    pub fn is_scan(&self) -> bool {
        self.is_scan
    }
}

pub(crate) fn queue<'a>(
    launches: impl IntoIterator<Item = &'a Launch>,
    scans: bool,
    stream: Stream,
) -> Result<()> {
    launches
        .into_iter()
        .filter(|launch| scans || !launch.is_scan)
        .try_for_each(|launch| (launch.queue)(stream))
}

/// Collects launches. Outputs are dense unless a method says otherwise, and the context must be entered.
pub(crate) struct Recorder<'a> {
    pub gpu: &'static Gpu,
    /// For what is done while recording.
    pub stream: Stream,
    /// Where the kernels' `Alarms` are, or zero.
    alarms: Address,
    scratch: &'a mut Pool,
    scratch_taken: usize,
    launches: Vec<Launch>,
    /// What the launches point into.
    pub memory: Vec<Arc<Memory>>,
}

impl<'a> Recorder<'a> {
    pub fn new(gpu: &'static Gpu, stream: Stream, alarms: Address, scratch: &'a mut Pool) -> Self {
        Self { gpu, stream, alarms, scratch, scratch_taken: 0, launches: Vec::new(), memory: Vec::new() }
    }

    /// Takes the launches so far. Later ones may reuse their scratch memory.
    pub fn take(&mut self) -> Vec<Launch> {
        self.scratch_taken = 0;
        std::mem::take(&mut self.launches)
    }

    /// Queues the launches so far, and forgets them.
    pub fn flush(&mut self) -> Result<()> {
        queue(&self.take(), false, self.stream)
    }

    pub fn scratch(&mut self, dtype: DType, len: usize) -> Result<Array> {
        let (context, bytes) = (&self.gpu.context, len.saturating_mul(dtype.size()));
        // Nothing would keep the memory alive for a graph of the caller's.
        if context.is_capturing(self.stream)? {
            return Err(error!(
                "this operator needs working memory, so it cannot be captured in a CUDA graph"
            ));
        }
        // Queued work may still use the block that a larger one replaces.
        if self.scratch.is_too_small(self.scratch_taken, bytes) {
            context.wait(self.stream)?;
        }
        let block = self.scratch.block(self.gpu, self.scratch_taken, bytes)?;
        self.scratch_taken += 1;
        Ok(Array::dense(self.keep(block), dtype, len))
    }

    /// Copies values to memory of their own, now.
    pub fn upload(&mut self, values: Slice) -> Result<Array> {
        let memory = Memory::new(self.gpu, values.bytes().len())?;
        self.gpu.context.upload(values.bytes(), memory.address, self.stream)?;
        Ok(Array::dense(self.keep(memory), values.dtype(), values.len()))
    }

    pub fn keep(&mut self, memory: Arc<Memory>) -> Address {
        let address = memory.address;
        self.memory.push(memory);
        address
    }

    fn push(&mut self, queue: impl Fn(Stream) -> Result<()> + Send + Sync + 'static) {
        self.launches.push(Launch { queue: Box::new(queue), is_scan: false });
    }
}
