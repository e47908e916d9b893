//! The values that pass between the stages of one run.

use super::carry::Carry;
use super::instruction::{Argument, Register};
use crate::{Value, ValueRef};

pub(super) struct Registers<'a> {
    pub inputs: &'a [ValueRef<'a>],
    pub values: Vec<Option<Value>>,
    /// With the register of each one's output.
    pub carries: Vec<(Carry, Register)>,
}

impl Registers<'_> {
    pub fn get(&self, register: Register) -> ValueRef<'_> {
        match self.inputs.get(register) {
            Some(input) => *input,
            None => self.values[register].as_ref().expect("an earlier stage wrote it").view(),
        }
    }

    pub fn read<'s>(&'s self, argument: &'s Argument) -> ValueRef<'s> {
        match argument {
            Argument::Register(register) => self.get(*register),
            Argument::Constant(tensor) => ValueRef::Tensor(tensor.view()),
        }
    }

    /// The argument's value, copied only if it belongs to the caller.
    pub fn share(&self, argument: &Argument) -> Value {
        match argument {
            Argument::Register(register) => {
                self.values[*register].clone().unwrap_or_else(|| self.get(*register).to_value())
            }
            Argument::Constant(tensor) => tensor.clone().into(),
        }
    }
}
