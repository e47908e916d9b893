//! From a stage's inputs to the value of every symbol.
//!
//! Most symbols are the inputs' own lengths. The others come from rare operators, which are asked for their
//! shapes, and from shape arithmetic that no polynomial can follow, which is run.

use std::collections::HashMap;
use std::sync::Arc;

use halfwise_graph::{DType, Tensor, limits};
use halfwise_kernels::Cpu;

use crate::Result;
use crate::cpu::{self, Binding, Fact, Routine, RoutineFn, Site, numeric};
use crate::ir::{Buffer, BufferId, Clause, Layout, Len, Origin, Step};

/// What a trace did and assumed, in order, so that it can be done again for other shapes.
pub(crate) struct Prelude {
    /// Of each input. The first symbols are the lengths of all their axes.
    pub ranks: Vec<usize>,
    /// Those that the actions name. They are apart from the stage's own, which passes change.
    pub buffers: Vec<Buffer>,
    pub actions: Vec<Action>,
}

pub(crate) enum Action {
    Follow(Clause),
    Compute(Box<Step>),
    /// The buffer's elements are the next symbols.
    Read(BufferId),
    /// Assumes that the buffer holds this.
    Expect(BufferId, Box<Tensor>),
    /// The next routine, which never varies.
    Routine(Arc<Routine>),
    /// The next routine, which is assumed to be [like](Routine::is_like) this one. The lengths in all its
    /// shapes are the next symbols.
    Measure(Box<Measure>, Arc<Routine>),
}

/// A rare operator, and what it is given.
pub(crate) struct Measure {
    pub routine: Arc<RoutineFn>,
    pub inputs: Vec<Option<Described>>,
}

/// A [`Fact`] whose lengths may vary.
pub(crate) struct Described {
    pub dtype: DType,
    pub shape: Vec<Len>,
    pub layout: Layout,
    pub contents: Option<BufferId>,
}

impl Prelude {
    /// The binding for these inputs, if the steps that were traced with this prelude serve them.
    pub fn bind(&self, cpu: &Cpu, inputs: &[Fact]) -> Option<Binding> {
        self.ranks.iter().copied().eq(inputs.iter().map(|input| input.shape.len())).then_some(())?;
        let mut evaluation = Evaluation::new(cpu, inputs);
        // If an action fails, tracing afresh will say why.
        let holds = |action| evaluation.perform(action, &self.buffers).unwrap_or(false);
        self.actions.iter().all(holds).then_some(evaluation.binding)
    }
}

/// A prelude under way.
pub(crate) struct Evaluation<'a> {
    cpu: &'a Cpu,
    inputs: &'a [Fact],
    computed: HashMap<BufferId, Tensor>,
    pub binding: Binding,
}

impl<'a> Evaluation<'a> {
    pub fn new(cpu: &'a Cpu, inputs: &'a [Fact]) -> Self {
        let mut binding = Binding::default();
        binding.lengths.values.extend(inputs.iter().flat_map(|input| &input.shape).map(|&len| len as i64));
        Self { cpu, inputs, computed: HashMap::new(), binding }
    }

    /// Says whether the run is still like the example.
    pub fn perform(&mut self, action: &Action, buffers: &[Buffer]) -> Result<bool> {
        match action {
            Action::Follow(clause) => return Ok(clause.follow(&mut self.binding.lengths)),
            Action::Compute(step) => {
                let read = |id| self.tensor(id, buffers).data();
                let outputs = cpu::evaluate(self.cpu, step, buffers, &self.binding, &read)?;
                self.computed.extend(outputs);
            }
            Action::Read(id) => {
                let elements = numeric::copy::<i64>(self.cpu, self.tensor(*id, buffers).data());
                self.binding.lengths.values.extend(elements);
            }
            Action::Expect(id, expected) => {
                return Ok(self.tensor(*id, buffers).data().bytes() == expected.data().bytes());
            }
            Action::Routine(routine) => self.binding.routines.push(routine.clone()),
            Action::Measure(measure, example) => {
                let routine = self.measure(measure, buffers)?;
                return Ok(self.adopt(routine.into()).is_like(example));
            }
        }
        Ok(true)
    }

    pub fn measure(&self, Measure { routine, inputs }: &Measure, buffers: &[Buffer]) -> Result<Routine> {
        let fact = |&Described { dtype, ref shape, layout, contents }: &Described| {
            let shape = self.binding.lengths.of(shape);
            limits::tensor_bytes(dtype, &shape)?;
            let contents =
                contents.map(|id| self.tensor(id, buffers).clone().reshaped(&shape)).transpose()?;
            Ok(Fact { dtype, shape, layout, contents })
        };
        let facts: Vec<_> =
            inputs.iter().map(|input| input.as_ref().map(fact).transpose()).collect::<Result<_>>()?;
        routine(&Site { cpu: self.cpu, inputs: &facts })
    }

    /// Takes a routine that was measured, and its lengths.
    pub fn adopt(&mut self, routine: Arc<Routine>) -> &Routine {
        self.binding.lengths.values.extend(routine.shapes.iter().flatten().map(|&len| len as i64));
        self.binding.routines.push(routine);
        self.binding.routines.last().expect("it was just added")
    }

    pub fn tensor<'s>(&'s self, id: BufferId, buffers: &'s [Buffer]) -> &'s Tensor {
        match &buffers[id].origin {
            Origin::Input(index) => {
                self.inputs[*index].contents.as_ref().expect("the stage gives what settings need")
            }
            Origin::Constant(tensor) => tensor,
            Origin::Computed => &self.computed[&id],
        }
    }
}
