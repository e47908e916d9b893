//! Which of a program's outputs a stream feeds back, and in what [form](crate::ir::Carried).

use halfwise_graph::DType;

use super::instruction::Argument;
use super::load::Code;
use super::planner::Planner;
use super::registers::Registers;
use crate::Result;
use crate::ir::Carried;
use crate::trace::{Trace, Traced};

/// An output that becomes an input of the next run.
#[derive(Clone, Copy, Debug)]
pub struct Carry {
    /// Their places among the program's.
    pub input: usize,
    pub output: usize,
    /// If the input is given as a cache: the axis that comes first in it, and the type that the model declares.
    /// An int16 cache of floats is [compact](halfwise_kernels::attention::compact), in runs of its last axis.
    pub cached: Option<(usize, DType)>,
    /// After a run: the axis along which the output holds only what is added to the input, if it does. It then
    /// has that axis first, and the type in which a cache would serve the program best.
    pub added: Option<usize>,
}

/// Whether only steps read the input, and only the caller reads the output once it is computed.
pub(super) fn is_possible(code: &Code, input: usize, output: usize) -> bool {
    let Some(result) = code.outputs[output].register() else { return false };
    let times_returned =
        |register| code.outputs.iter().map(Argument::register).filter(|&it| it == Some(register)).count();
    times_returned(input) == 0
        && times_returned(result) == 1
        && code.stages.iter().all(|stage| {
            let needs_tensor = |place: usize| stage.is_eager() || stage.planner.inputs[place].has_settings;
            place_of(&stage.planner, result).is_none()
                && !place_of(&stage.planner, input).is_some_and(needs_tensor)
        })
}

fn place_of(planner: &Planner, register: usize) -> Option<usize> {
    planner.inputs.binary_search_by_key(&register, |input| input.register).ok()
}

/// A [`Carry`] as one stage meets it.
#[derive(Clone, PartialEq)]
pub(super) struct Link {
    /// Their places among the stage's. Another stage may compute the output.
    pub input: usize,
    output: Option<usize>,
    cached: Option<(usize, DType)>,
    /// The type in which the input is given.
    dtype: Option<DType>,
}

impl Link {
    pub fn all(planner: &Planner, registers: &Registers) -> Vec<Self> {
        let link = |&(carry, result): &(Carry, usize)| {
            Some(Self {
                input: place_of(planner, carry.input)?,
                output: planner.outputs.iter().position(|&output| output == result),
                cached: carry.cached,
                dtype: registers.get(carry.input).ty().dtype(),
            })
        };
        registers.carries.iter().filter_map(link).collect()
    }

    /// The model's number for an axis of the input as it is given.
    pub fn declared_axis(&self, axis: usize) -> usize {
        match self.cached {
            Some((first, _)) if axis == 0 => first,
            Some((first, _)) if axis <= first => axis - 1,
            _ => axis,
        }
    }

    /// Tells a trace of it, and makes its input among those `fed` what the model expects.
    pub fn enter(&self, trace: &mut Trace, fed: &mut [Traced]) -> Result<()> {
        let input = self.input;
        if let Some((axis, dtype)) = self.cached {
            fed[input] = trace.out_of_cache(&fed[input], axis, dtype)?;
        }
        if let Some(output) = self.output {
            let (shape, cached) = (fed[input].shape.clone(), self.cached.map(|(axis, _)| axis));
            trace.carry(Carried { input, output, shape, cached, added: None });
        }
        Ok(())
    }
}
