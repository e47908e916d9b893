//! Writing a prelude, while performing it on the example.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use halfwise_graph::Tensor;
use halfwise_kernels::Cpu;

use crate::Result;
use crate::cpu::{Binding, Fact, Routine};
use crate::ir::{BufferId, Len, Steps, Symbols, fixed};
use crate::plan::{Action, Evaluation, Measure, Prelude};

pub(crate) struct Example<'a> {
    symbols: &'a Symbols,
    prelude: Prelude,
    evaluation: Evaluation<'a>,
    /// The prelude's number for each of the trace's buffers that it has.
    adopted: HashMap<BufferId, BufferId>,
}

impl<'a> Example<'a> {
    /// Returns a symbol for each axis of each input too.
    pub(super) fn new(cpu: &'a Cpu, symbols: &'a Symbols, inputs: &'a [Fact]) -> (Self, Vec<Vec<Len>>) {
        let ranks = inputs.iter().map(|input| input.shape.len()).collect();
        let prelude = Prelude { ranks, buffers: Vec::new(), actions: Vec::new() };
        let example =
            Self { symbols, prelude, evaluation: Evaluation::new(cpu, inputs), adopted: HashMap::new() };
        let shapes = inputs.iter().map(|input| example.define(&input.shape)).collect();
        (example, shapes)
    }

    /// The prelude, with all that was assumed until now, and its result for the example.
    pub fn finish(mut self) -> (Prelude, Binding) {
        self.catch_up();
        (self.prelude, self.evaluation.binding)
    }

    pub(super) fn binding(&mut self) -> &Binding {
        self.catch_up();
        &self.evaluation.binding
    }

    /// Computes a buffer of the trace, by copies of the steps that lead to it. Returns the prelude's number for it.
    pub(super) fn adopt(
        &mut self,
        buffer: BufferId,
        steps: &Steps,
        writers: &[Option<usize>],
    ) -> Result<BufferId> {
        let (mut pending, mut places) = (vec![buffer], BTreeSet::new());
        while let Some(id) = pending.pop() {
            if let Some(place) =
                writers[id].filter(|&place| !self.adopted.contains_key(&id) && places.insert(place))
            {
                pending.extend(steps.steps[place].reads());
            }
        }
        for place in places {
            let mut step = steps.steps[place].clone();
            step.renumber(|id| self.number(id, steps));
            if let Err(error) = self.perform(Action::Compute(step.into())) {
                // A rehearsal goes on after a failure, and must not take these for computed.
                steps.steps[place].writes().for_each(|id| _ = self.adopted.remove(&id));
                return Err(steps.steps[place].blame(error));
            }
        }
        Ok(self.number(buffer, steps))
    }

    fn number(&mut self, id: BufferId, steps: &Steps) -> BufferId {
        *self.adopted.entry(id).or_insert_with(|| {
            self.prelude.buffers.push(steps.buffers[id].clone());
            self.prelude.buffers.len() - 1
        })
    }

    /// A symbol for each element of an adopted buffer, whose shape is fixed.
    pub(super) fn read(&mut self, buffer: BufferId) -> Result<Vec<Len>> {
        let first = self.binding().lengths.values.len();
        self.perform(Action::Read(buffer))?;
        Ok(self.evaluation.binding.lengths.values[first..]
            .iter()
            .map(|&value| self.symbols.define(value))
            .collect())
    }

    /// The contents of an adopted buffer, which are from now on assumed not to vary.
    pub(super) fn fix(&mut self, buffer: BufferId) -> Result<Tensor> {
        let tensor = self.evaluation.tensor(buffer, &self.prelude.buffers).clone();
        self.perform(Action::Expect(buffer, tensor.clone().into())).map(|()| tensor)
    }

    /// Asks a rare operator for its routine. Returns the routine's number and its output shapes too.
    pub(super) fn measure(
        &mut self,
        measure: Measure,
        may_vary: bool,
    ) -> Result<(usize, Arc<Routine>, Vec<Vec<Len>>)> {
        let number = self.binding().routines.len();
        let routine = Arc::new(self.evaluation.measure(&measure, &self.prelude.buffers)?);
        if may_vary {
            self.evaluation.adopt(routine.clone());
            self.prelude.actions.push(Action::Measure(measure.into(), routine.clone()));
        } else {
            self.perform(Action::Routine(routine.clone()))?;
        }
        let shapes =
            routine.shapes.iter().map(|it| if may_vary { self.define(it) } else { fixed(it) }).collect();
        Ok((number, routine, shapes))
    }

    fn define(&self, shape: &[usize]) -> Vec<Len> {
        shape.iter().map(|&len| self.symbols.define(len as i64)).collect()
    }

    fn perform(&mut self, action: Action) -> Result<()> {
        self.catch_up();
        self.evaluation.perform(&action, &self.prelude.buffers)?;
        self.prelude.actions.push(action);
        Ok(())
    }

    /// Takes in what was assumed since the last action. It must be checked before the next, which may rely on it.
    fn catch_up(&mut self) {
        for clause in self.symbols.take_clauses() {
            clause.follow(&mut self.evaluation.binding.lengths);
            self.prelude.actions.push(Action::Follow(clause));
        }
    }
}
