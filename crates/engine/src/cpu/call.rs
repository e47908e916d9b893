//! A kernel with everything but its memory.

use std::sync::Arc;

use halfwise_graph::Tensor;
use halfwise_kernels::{Cpu, Slice, SliceMut};
use smallvec::SmallVec;

use crate::Result;
use crate::ir::BufferId;

pub(crate) type RunFn = dyn Fn(&mut Io) -> Result<()> + Send + Sync;

pub(crate) struct Call {
    /// In the order in which `run` numbers them.
    inputs: SmallVec<[Option<BufferId>; 4]>,
    outputs: SmallVec<[Option<BufferId>; 2]>,
    run: Arc<RunFn>,
}

impl Call {
    pub fn new<const N: usize>(inputs: [BufferId; N], run: impl Fn(&mut Io) + Send + Sync + 'static) -> Self {
        Self::fallible(inputs.map(Some), move |io| {
            run(io);
            Ok(())
        })
    }

    pub fn fallible(
        inputs: impl IntoIterator<Item = Option<BufferId>>,
        run: impl Fn(&mut Io) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::boxed(&mut inputs.into_iter(), Arc::new(run))
    }

    fn boxed(inputs: &mut dyn Iterator<Item = Option<BufferId>>, run: Arc<RunFn>) -> Self {
        Self { inputs: inputs.collect(), outputs: SmallVec::new(), run }
    }

    pub fn writing(self, outputs: impl IntoIterator<Item = Option<BufferId>>) -> Self {
        Self { outputs: outputs.into_iter().collect(), ..self }
    }

    /// The call of `other`'s kernel on this one's buffers.
    pub fn with_kernel_of(&self, other: &Self) -> Self {
        Self { inputs: self.inputs.clone(), outputs: self.outputs.clone(), run: other.run.clone() }
    }

    pub fn outputs(&self) -> &[Option<BufferId>] {
        &self.outputs
    }

    /// Takes the memory of each of its [outputs](Self::outputs). If all are empty, the kernel is not called.
    /// It returns whether the kernel [vouches](Io::is_finite) for them.
    pub fn run<'a, 'b: 'a>(
        &self,
        cpu: &'a Cpu,
        read: impl Fn(BufferId) -> Slice<'b>,
        outputs: SmallVec<[Option<SliceMut<'a>>; 4]>,
    ) -> Result<bool> {
        if !outputs.is_empty() && outputs.iter().flatten().all(SliceMut::is_empty) {
            return Ok(true);
        }
        let inputs = self.inputs.iter().map(|id| id.map(&read)).collect();
        let mut io = Io { cpu, inputs, outputs, is_finite: false };
        (self.run)(&mut io)?;
        Ok(io.is_finite)
    }

    /// Runs into new tensors, which `room` makes.
    pub fn evaluate<'a>(
        &self,
        cpu: &Cpu,
        read: impl Fn(BufferId) -> Slice<'a>,
        room: impl Fn(BufferId) -> Result<Tensor>,
    ) -> Result<Vec<(BufferId, Tensor)>> {
        let written = self.outputs.iter().flatten();
        let mut results: Vec<_> = written.map(|&id| Ok((id, room(id)?))).collect::<Result<_>>()?;
        let mut memory = results.iter_mut().map(|(_, tensor)| tensor.data_mut());
        self.run(cpu, read, self.outputs.iter().map(|id| id.and_then(|_| memory.next())).collect())?;
        Ok(results)
    }
}

/// The memory of one call of a kernel. All of it is aligned.
pub(crate) struct Io<'a> {
    pub cpu: &'a Cpu,
    pub inputs: SmallVec<[Option<Slice<'a>>; 8]>,
    pub outputs: SmallVec<[Option<SliceMut<'a>>; 4]>,
    /// A kernel may set this if it wrote no float16 infinity or NaN, which saves a search for them.
    pub is_finite: bool,
}

impl<'a> Io<'a> {
    pub fn optional_input(&self, index: usize) -> Option<Slice<'a>> {
        *self.inputs.get(index)?
    }

    pub fn input(&self, index: usize) -> Slice<'a> {
        self.optional_input(index).expect("the input was there when planning")
    }

    /// Takes an output, unless the node leaves it out.
    pub fn optional_output(&mut self, index: usize) -> Option<SliceMut<'a>> {
        self.outputs.get_mut(index)?.take()
    }

    /// Takes an output that the operator's schema requires.
    pub fn output(&mut self, index: usize) -> SliceMut<'a> {
        self.optional_output(index).expect("loading checked that required outputs are named")
    }
}
