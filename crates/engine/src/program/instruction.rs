//! A node after loading, with numbers in place of names.

use std::sync::Arc;

use halfwise_graph::{Tensor, Type};

use crate::Error;
use crate::operator::Operator;

/// Numbers a value that is computed or fed at run time.
pub(crate) type Register = usize;

#[derive(Clone, Debug)]
pub(crate) enum Operand {
    Register(Register),
    Constant(Tensor),
}

impl Operand {
    pub fn register(&self) -> Option<Register> {
        match self {
            Self::Register(register) => Some(*register),
            Self::Constant(_) => None,
        }
    }
}

pub(crate) struct Instruction {
    pub name: Arc<str>,
    pub op_type: &'static str,
    pub operator: Operator,
    pub inputs: Vec<Option<Operand>>,
    pub outputs: Vec<Option<(Register, Type)>>,
    /// The inputs whose contents are needed to plan.
    pub settings: Vec<usize>,
    /// Whether some later setting is computed from the outputs, so that planning must evaluate them.
    pub needed_to_plan: bool,
}

impl Instruction {
    pub fn reads(&self) -> impl Iterator<Item = Register> {
        self.inputs.iter().flatten().filter_map(Operand::register)
    }

    pub fn writes(&self) -> impl Iterator<Item = Register> {
        self.outputs.iter().flatten().map(|&(register, _)| register)
    }

    pub fn setting_registers(&self) -> impl Iterator<Item = Register> {
        self.settings.iter().filter_map(|&index| self.inputs[index].as_ref()?.register())
    }

    pub fn is_eager(&self) -> bool {
        matches!(self.operator, Operator::Eager(_))
    }

    /// Whether the outputs depend on the inputs' shapes but not on their elements.
    pub fn reads_only_shapes(&self) -> bool {
        matches!(self.op_type, "Shape" | "Size")
    }

    pub fn blame(&self, error: Error) -> Error {
        Self::blame_node(&self.name, self.op_type, error)
    }

    pub fn blame_node(name: &str, op_type: &str, error: Error) -> Error {
        error.in_node(name, op_type)
    }
}
