//! What flows between nodes.

use halfwise_graph::{DType, ElemType, Tensor, TensorView, Type};

use crate::Result;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Tensor(Tensor),
    Sequence(Sequence),
}

/// Tensors of one element type, which the sequence has even when it is empty.
#[derive(Clone, Debug, PartialEq)]
pub struct Sequence {
    pub dtype: DType,
    pub tensors: Vec<Tensor>,
}

/// A borrowed [`Value`]. Its elements are aligned.
#[derive(Clone, Copy, Debug)]
pub enum ValueRef<'a> {
    Tensor(TensorView<'a>),
    Sequence(&'a Sequence),
}

impl Value {
    pub fn view(&self) -> ValueRef<'_> {
        match self {
            Self::Tensor(tensor) => ValueRef::Tensor(tensor.view()),
            Self::Sequence(sequence) => ValueRef::Sequence(sequence),
        }
    }

    /// The tensor, or those of the sequence.
    pub fn tensors(&self) -> &[Tensor] {
        match self {
            Self::Tensor(tensor) => std::slice::from_ref(tensor),
            Self::Sequence(sequence) => &sequence.tensors,
        }
    }

    pub(crate) fn into_tensor(self) -> Result<Tensor> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            Self::Sequence(_) => bail!("a {} was given where a tensor is needed", self.view().ty()),
        }
    }
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

impl<'a> ValueRef<'a> {
    pub fn ty(self) -> Type {
        match self {
            Self::Tensor(tensor) => tensor.dtype().into(),
            Self::Sequence(sequence) => Type::Sequence(ElemType::Plain(sequence.dtype)),
        }
    }

    pub fn tensor(self) -> Result<TensorView<'a>> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            Self::Sequence(_) => bail!("a {} was given where a tensor is needed", self.ty()),
        }
    }

    pub fn to_value(self) -> Value {
        match self {
            Self::Tensor(tensor) => Value::Tensor(tensor.to_tensor()),
            Self::Sequence(sequence) => Value::Sequence(sequence.clone()),
        }
    }
}
