//! A node as its operator meets it in a trace.

use std::sync::Arc;

use halfwise_graph::{DType, Tensor};
use halfwise_kernels::Cpu;

use super::{Author, Trace, Traced};
use crate::Result;
use crate::ir::{BufferId, Layout, Len, Op, Symbols, View};

/// Absent where the node leaves one out.
pub(crate) type Outputs = Vec<Option<Traced>>;

/// Adds an operator's steps to a trace.
pub(crate) type TraceFn = dyn Fn(&mut Tracer) -> Result<Outputs> + Send + Sync;

/// What a trace must know of a node besides its operator and its inputs.
#[derive(Clone)]
pub(crate) struct Signature {
    pub name: Arc<str>,
    pub op_type: &'static str,
    /// Of each output, unless it is left out.
    pub dtypes: Vec<Option<DType>>,
    /// The inputs whose contents decide what it computes.
    pub settings: Vec<usize>,
    pub only_copies: bool,
}

pub(crate) struct Tracer<'t, 'a> {
    pub cpu: &'a Cpu,
    pub symbols: &'a Symbols,
    /// Absent where the node leaves one out or the operator took it while loading.
    pub inputs: &'t [Option<Traced>],
    pub(super) trace: &'t mut Trace<'a>,
    pub(super) node: &'t Signature,
    folds_up_to: usize,
}

impl<'a> Trace<'a> {
    /// Adds a node. If its inputs are constant, outputs of up to `folds_up_to` bytes are computed now.
    pub fn add(
        &mut self,
        node: &Signature,
        operator: &TraceFn,
        inputs: &[Option<Traced>],
        folds_up_to: usize,
    ) -> Result<Outputs> {
        let is_constant =
            |input: &Traced| self.steps.buffers[input.buffer].constant().is_some() && input.has_fixed_shape();
        let folds_up_to = if inputs.iter().flatten().all(is_constant) { folds_up_to } else { 0 };
        let outputs = operator(&mut Tracer {
            cpu: self.cpu,
            symbols: self.symbols,
            inputs,
            trace: self,
            node,
            folds_up_to,
        })?;
        for (index, _) in node.dtypes.iter().enumerate().filter(|(_, dtype)| dtype.is_some()) {
            ensure_supported!(
                outputs.get(index).is_some_and(Option::is_some),
                "output {index} is not supported"
            );
        }
        Ok(outputs)
    }
}

impl<'t> Tracer<'t, '_> {
    pub fn optional(&self, index: usize) -> Option<&'t Traced> {
        self.inputs.get(index)?.as_ref()
    }

    /// An input that the operator's schema requires.
    pub fn input(&self, index: usize) -> &'t Traced {
        self.optional(index).expect("loading checked that required inputs are given")
    }

    pub fn shape(&self, index: usize) -> &'t [Len] {
        &self.input(index).shape
    }

    /// An input's elements in the order of its layout, if they are constant.
    pub fn constant(&self, index: usize) -> Option<Tensor> {
        self.trace.constant_of(self.optional(index)?)
    }

    /// The buffer that holds an input in `layout`.
    pub fn buffer(&mut self, index: usize, layout: Layout) -> Result<BufferId> {
        self.broadcast_buffer(self.input(index), layout, 0)
    }

    /// Like [`buffer`](Self::buffer) in the plain layout, unless the input is left out.
    pub fn optional_buffer(&mut self, index: usize) -> Result<Option<BufferId>> {
        self.optional(index).map(|_| self.buffer(index, Layout::Plain)).transpose()
    }

    /// The buffer that holds `value` in `layout`, were it broadcast to at least `rank` axes.
    pub fn broadcast_buffer(&mut self, value: &Traced, layout: Layout, rank: usize) -> Result<BufferId> {
        self.trace.in_layout(value, layout, rank, &self.node.name)
    }

    /// Adds the step that computes the node's outputs, in `layout`. There may be more shapes than outputs.
    pub fn step(&mut self, op: Op, shapes: &[impl AsRef<[Len]>], layout: Layout) -> Result<Outputs> {
        let output =
            |(dtype, shape): (&Option<DType>, &_)| Some(((*dtype)?, AsRef::<[Len]>::as_ref(shape).to_vec()));
        let outputs =
            self.trace.step(self.author(), op, self.node.dtypes.iter().zip(shapes).map(output).collect())?;
        Ok(outputs.into_iter().map(|output| Some(output?.laid_out(layout))).collect())
    }

    /// Adds a step whose plain result only the node's later steps read.
    pub fn intermediate(&mut self, op: Op, dtype: DType, shape: &[Len]) -> Result<Traced> {
        Ok(self
            .trace
            .step(self.author(), op, vec![Some((dtype, shape.to_vec()))])?
            .remove(0)
            .expect("it has a type"))
    }

    /// Adds the steps of a part of the node: what `operator` makes of these inputs, for outputs of these types.
    pub fn part(
        &mut self,
        inputs: &[Option<Traced>],
        dtypes: &[Option<DType>],
        operator: impl FnOnce(&mut Tracer) -> Result<Outputs>,
    ) -> Result<Outputs> {
        let settings = self.node.settings.iter().copied().filter(|&index| index < inputs.len()).collect();
        self.part_with_settings(inputs, settings, dtypes, operator)
    }

    /// Like [`part`](Self::part), where the `settings` among its inputs are not the node's.
    pub fn part_with_settings(
        &mut self,
        inputs: &[Option<Traced>],
        settings: Vec<usize>,
        dtypes: &[Option<DType>],
        operator: impl FnOnce(&mut Tracer) -> Result<Outputs>,
    ) -> Result<Outputs> {
        let Self { cpu, symbols, folds_up_to, .. } = *self;
        let node = &Signature { dtypes: dtypes.to_vec(), settings, ..self.node.clone() };
        operator(&mut Tracer { cpu, symbols, inputs, trace: self.trace, node, folds_up_to })
    }

    /// The type of each of the node's outputs, unless it is left out.
    pub fn dtypes(&self) -> &'t [Option<DType>] {
        &self.node.dtypes
    }

    /// The node's output is the first input's elements in `layout`, under another shape.
    pub fn alias(&mut self, shape: &[Len], layout: Layout) -> Result<Outputs> {
        let buffer = self.buffer(0, layout)?;
        self.renamed(buffer, shape, layout)
    }

    /// The node's output, in `layout`, is what `view` picks from the first input as it lies.
    pub fn view(&mut self, view: View, shape: &[Len], layout: Layout) -> Result<Outputs> {
        let input = self.input(0);
        match view.is_dense() && self.symbols.equal(&view.volume(), &input.volume()) {
            true => self.renamed(input.buffer, shape, layout),
            false => self.step(Op::Views { input: input.buffer, views: vec![view] }, &[shape], layout),
        }
    }

    pub fn literal(&mut self, tensor: Tensor) -> Traced {
        self.trace.constant(tensor)
    }

    fn renamed(&self, buffer: BufferId, shape: &[Len], layout: Layout) -> Result<Outputs> {
        let dtype = self.input(0).dtype;
        halfwise_graph::limits::tensor_bytes(dtype, &crate::ir::examples(shape))?;
        Ok(vec![Some(Traced { buffer, dtype, shape: self.symbols.shape(shape), layout }.laid_out(layout))])
    }

    fn author(&self) -> Author<'t> {
        Author { name: &self.node.name, operation: self.node.op_type, folds_up_to: self.folds_up_to }
    }
}

impl Traced {
    /// With two axes or fewer, all layouts are the plain one.
    fn laid_out(self, layout: Layout) -> Self {
        Self { layout: if self.shape.len() > 2 { layout } else { Layout::Plain }, ..self }
    }
}
