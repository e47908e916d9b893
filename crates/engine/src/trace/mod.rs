//! From nodes to steps, by following shapes through them.
//!
//! A trace follows one example, but the lengths that may vary are symbols, so its steps serve every run
//! that is [like the example](Symbols). Two things are settled on the way, since later shapes and views
//! depend on them: what is constant is computed (`fold`, `integers`), and each value gets a `layout`.

mod carried;
mod example;
mod fold;
mod integers;
mod layout;
mod opaque;
mod settings;
mod tracer;

use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use example::Example;
use halfwise_graph::{DType, Tensor, limits};
use halfwise_kernels::Cpu;
pub(crate) use tracer::{Outputs, Signature, TraceFn, Tracer};

use crate::Result;
use crate::cpu::Fact;
use crate::ir::{BufferId, Layout, Len, Op, Origin, Step, Steps, Symbols, View, examples, fixed, volume};

/// A buffer, seen under a shape.
#[derive(Clone, Debug)]
pub(crate) struct Traced {
    pub buffer: BufferId,
    pub dtype: DType,
    pub shape: Vec<Len>,
    pub layout: Layout,
}

impl Traced {
    pub fn volume(&self) -> Len {
        volume(&self.shape)
    }

    fn has_fixed_shape(&self) -> bool {
        self.shape.iter().all(|len| len.fixed().is_some())
    }
}

/// Who is asking for a step.
#[derive(Clone, Copy)]
struct Author<'a> {
    name: &'a Arc<str>,
    operation: &'static str,
    /// Up to how many bytes its outputs are computed now, if its inputs are constant. It is zero if any
    /// of its lengths may vary.
    folds_up_to: usize,
}

pub(crate) struct Trace<'a> {
    cpu: &'a Cpu,
    symbols: &'a Symbols,
    example: Example<'a>,
    steps: Steps,
    /// For each buffer: the place of the step that writes it, and whether it follows from constants,
    /// shapes and the contents that the stage is given.
    writers: Vec<Option<usize>>,
    is_derived: Vec<bool>,
    /// The lengths of the inputs that vary, once each.
    free_lengths: Vec<Len>,
    /// The copy of a buffer in another layout.
    rearranged: HashMap<(BufferId, View), BufferId>,
    /// The elements of the buffers that were needed as lengths.
    elements: HashMap<BufferId, Vec<Len>>,
}

impl<'a> Trace<'a> {
    /// Starts with the example's `inputs`, and returns those too. An axis may vary unless it has the length
    /// that is `declared` for that input and axis.
    pub fn new(
        cpu: &'a Cpu,
        symbols: &'a Symbols,
        inputs: &'a [Fact],
        declared: impl Fn(usize, usize) -> Option<usize>,
    ) -> (Self, Vec<Traced>) {
        let (example, shapes) = Example::new(cpu, symbols, inputs);
        let (steps, writers, is_derived, free_lengths, rearranged, elements) = Default::default();
        let mut trace =
            Self { cpu, symbols, example, steps, writers, is_derived, free_lengths, rearranged, elements };
        let feed = |(index, (input, lens)): (usize, (&Fact, Vec<Len>))| {
            let lens = (0..).zip(lens).map(|(axis, len)| trace.input_length(len, declared(index, axis)));
            let shape = symbols.shape(&Vec::from_iter(lens));
            trace.value(input.dtype, shape, Origin::Input(index), input.contents.is_some())
        };
        let fed = inputs.iter().zip(shapes).enumerate().map(feed).collect();
        (trace, fed)
    }

    fn input_length(&mut self, len: Len, declared: Option<usize>) -> Len {
        let len = self.symbols.length(&self.symbols.recognise(len, &declared.map(Len::from)));
        if len.fixed().is_some() {
            return len;
        }
        let known = self.symbols.recognise(len.clone(), &self.free_lengths);
        self.free_lengths.extend((known == len).then_some(len));
        known
    }

    pub fn constant(&mut self, tensor: Tensor) -> Traced {
        self.value(tensor.dtype(), fixed(tensor.shape()), Origin::Constant(tensor), true)
    }

    /// A value's elements in the order of its layout, if it is constant.
    pub fn constant_of(&self, value: &Traced) -> Option<Tensor> {
        let tensor = self.steps.buffers[value.buffer].constant().filter(|_| value.has_fixed_shape())?;
        tensor.clone().reshaped(&examples(&value.shape)).ok()
    }

    /// The steps that yield `outputs` in the plain layout, and what binds their lengths.
    pub fn finish(mut self, outputs: &[Traced]) -> Result<(Steps, Example<'a>)> {
        let name = "output".into();
        for output in outputs {
            let buffer = self.in_layout(output, Layout::Plain, 0, &name)?;
            self.steps.outputs.push((buffer, output.shape.clone()));
        }
        self.steps.prune();
        Ok((self.steps, self.example))
    }

    fn value(&mut self, dtype: DType, shape: Vec<Len>, origin: Origin, is_derived: bool) -> Traced {
        self.writers.push(None);
        self.is_derived.push(is_derived);
        Traced {
            buffer: self.steps.add_buffer(dtype, shape.clone(), origin),
            dtype,
            shape,
            layout: Layout::Plain,
        }
    }

    /// Adds a step with outputs of these types and shapes, or else computes them.
    fn step(&mut self, author: Author, op: Op, outputs: Vec<Option<(DType, Vec<Len>)>>) -> Result<Outputs> {
        let is_derived = op.operands().all(|(_, id)| self.is_derived[id]);
        let mut bytes = 0usize;
        let mut output = |(dtype, lens): (DType, Vec<Len>)| {
            bytes = bytes.saturating_add(limits::tensor_bytes(dtype, &examples(&lens))?);
            Ok(self.value(dtype, self.symbols.shape(&lens), Origin::Computed, is_derived))
        };
        let values: Outputs =
            outputs.into_iter().map(|it| it.map(&mut output).transpose()).collect::<Result<_>>()?;
        let outputs = values.iter().map(|value| Some(value.as_ref()?.buffer)).collect();
        let step = Step { name: author.name.clone(), operations: vec![author.operation], op, outputs };
        let is_small = author.folds_up_to > 0 && bytes <= author.folds_up_to;
        if !(is_derived && (is_small && self.fold(&step)? || self.follow_integers(&step)?)) {
            self.push(step);
        }
        Ok(values)
    }

    fn push(&mut self, step: Step) {
        step.writes().for_each(|id| self.writers[id] = Some(self.steps.steps.len()));
        self.steps.steps.push(step);
    }

    /// The example's number for a buffer that is derived, whose contents it then has.
    fn adopt(&mut self, buffer: BufferId) -> Result<BufferId> {
        ensure!(self.is_derived[buffer], "its shapes depend on data");
        self.example.adopt(buffer, &self.steps, &self.writers)
    }
}
