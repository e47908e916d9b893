//! Tracing instructions.

use std::collections::HashMap;

use halfwise_graph::Tensor;
use halfwise_kernels::Cpu;

use super::instruction::{Argument, Instruction, Register};
use crate::ir::{Steps, Symbols, examples};
use crate::operator::Operator;
use crate::plan::MAX_FOLDED_BYTES;
use crate::trace::{Example, Trace, Traced};
use crate::{Error, Result};

/// A rare operator may take time and memory for each place on an axis, which a guess is not worth.
const LONGEST_REHEARSED_AXIS: i64 = 1 << 20;

/// A trace, and what each register holds in it.
pub(super) struct Tracing<'a> {
    trace: Trace<'a>,
    values: HashMap<Register, Traced>,
}

impl<'a> Tracing<'a> {
    /// The trace's inputs go into `registers`.
    pub fn new(
        (trace, fed): (Trace<'a>, Vec<Traced>),
        registers: impl IntoIterator<Item = Register>,
    ) -> Self {
        Self { trace, values: registers.into_iter().zip(fed).collect() }
    }

    /// The named outputs of an instruction whose inputs are all constant.
    pub fn evaluate(cpu: &Cpu, instruction: &Instruction) -> Result<Vec<Tensor>> {
        let symbols = Symbols::default();
        let mut tracing = Tracing::new(Trace::new(cpu, &symbols, &[], |_, _| None), []);
        tracing.add_folding(instruction, usize::MAX)?;
        let (steps, _) = tracing.finish(&Vec::from_iter(instruction.writes()))?;
        let constant = |(id, shape): &(usize, Vec<_>)| match steps.buffers[*id].constant() {
            Some(tensor) => Ok(tensor.clone().reshaped(&examples(shape))?),
            None => bail!("it overflows"),
        };
        steps.outputs.iter().map(constant).collect()
    }

    pub fn add(&mut self, instruction: &Instruction) -> Result<()> {
        // An earlier node's step may fail now, when a setting needs its result.
        let blame =
            |error: Error| if error.nodes().next().is_some() { error } else { instruction.blame(error) };
        self.add_folding(instruction, MAX_FOLDED_BYTES).map_err(blame)
    }

    /// Adds an instruction if enough is known of its inputs, and otherwise leaves its outputs unknown.
    pub fn rehearse(&mut self, instruction: &Instruction) {
        let is_modest =
            |value: &Traced| value.shape.iter().all(|len| len.example() <= LONGEST_REHEARSED_AXIS);
        if instruction.reads().all(|register| self.values.get(&register).is_some_and(is_modest)) {
            // The shapes are a guess, so a misfit means nothing.
            _ = self.add_folding(instruction, MAX_FOLDED_BYTES);
        }
    }

    pub fn shape(&self, register: Register) -> Option<Vec<usize>> {
        self.values.get(&register).map(|value| examples(&value.shape))
    }

    pub fn finish(self, outputs: &[Register]) -> Result<(Steps, Example<'a>)> {
        self.trace.finish(&Vec::from_iter(outputs.iter().map(|register| self.values[register].clone())))
    }

    fn add_folding(&mut self, instruction: &Instruction, folds_up_to: usize) -> Result<()> {
        let Operator::Traced(operator) = &instruction.operator else { bail!("its shapes depend on data") };
        let mut value = |argument: &Argument| match argument {
            Argument::Register(register) => self.values[register].clone(),
            Argument::Constant(tensor) => self.trace.constant(tensor.clone()),
        };
        let inputs = Vec::from_iter(instruction.inputs.iter().map(|input| input.as_ref().map(&mut value)));
        let outputs = self.trace.add(&instruction.signature, operator, &inputs, folds_up_to)?;
        let written = instruction.outputs.iter().zip(outputs);
        self.values.extend(written.filter_map(|(output, value)| Some((output.as_ref()?.0, value?))));
        Ok(())
    }
}
