//! A node after loading, with numbers in place of names.

use std::sync::Arc;

use halfwise_graph::{Tensor, Type};

use crate::Error;
use crate::constant::Constant;
use crate::ir::{Layout, Op, fixed};
use crate::operator::{Operator, Tracer};
use crate::trace::Signature;

/// Numbers a value that is computed or fed at run time.
pub(super) type Register = usize;

#[derive(Clone, Debug)]
pub(super) enum Argument {
    Register(Register),
    Constant(Tensor),
}

impl Argument {
    pub fn register(&self) -> Option<Register> {
        match self {
            Self::Register(register) => Some(*register),
            Self::Constant(_) => None,
        }
    }
}

pub(super) struct Instruction {
    pub signature: Signature,
    pub operator: Operator,
    pub inputs: Vec<Option<Argument>>,
    pub outputs: Vec<Option<(Register, Type)>>,
}

impl Instruction {
    /// Copies a constant from its file into working memory, which later steps reuse.
    pub fn fetch(name: &str, constant: &Constant, register: Register) -> Self {
        let source = constant.source.clone();
        let trace = move |tracer: &mut Tracer| {
            tracer.step(Op::Fetch(source.clone()), &[fixed(source.shape())], Layout::Plain)
        };
        Self {
            signature: Signature { dtypes: vec![Some(constant.dtype)], ..bare(name.into(), "Fetch") },
            operator: Operator::Traced(Box::new(trace)),
            inputs: Vec::new(),
            outputs: vec![Some((register, constant.dtype.into()))],
        }
    }

    /// Shows the tensor in a register to the hook.
    pub fn show(name: &str, register: Register) -> Self {
        let trace = |tracer: &mut Tracer| {
            let value = tracer.input(0);
            let layout = if value.dtype.is_float() { value.layout } else { Layout::Plain };
            let op = Op::Show { input: tracer.buffer(0, layout)?, shape: value.shape.clone(), layout };
            tracer.step(op, &[&value.shape], layout)
        };
        Self {
            signature: bare(name.into(), "Show"),
            operator: Operator::Traced(Box::new(trace)),
            inputs: vec![Some(Argument::Register(register))],
            outputs: Vec::new(),
        }
    }

    pub fn reads(&self) -> impl Iterator<Item = Register> {
        self.inputs.iter().flatten().filter_map(Argument::register)
    }

    pub fn writes(&self) -> impl Iterator<Item = Register> {
        self.outputs.iter().flatten().map(|&(register, _)| register)
    }

    pub fn setting_registers(&self) -> impl Iterator<Item = Register> {
        self.signature.settings.iter().filter_map(|&index| self.inputs[index].as_ref()?.register())
    }

    pub fn is_eager(&self) -> bool {
        matches!(self.operator, Operator::Eager(_))
    }

    /// Whether the outputs depend on the inputs' shapes but not on their elements.
    pub fn reads_only_shapes(&self) -> bool {
        matches!(self.signature.op_type, "Shape" | "Size")
    }

    pub fn blame(&self, error: Error) -> Error {
        error.in_node(&self.signature.name, self.signature.op_type)
    }
}

/// The signature of an instruction that is no node of the model's, and has no output.
fn bare(name: Arc<str>, op_type: &'static str) -> Signature {
    Signature { name, op_type, dtypes: Vec::new(), settings: Vec::new(), only_copies: false }
}
