//! What goes into a model and comes out of it, and what the model declares about each.

use std::fmt;

use halfwise_graph::{self as graph, Escaped, Type};

use crate::{DType, Error, Result, Tensor, TensorView};

/// An output of a model.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// One tensor.
    Tensor(Tensor),
    /// A list of tensors of one element type.
    Sequence(Vec<Tensor>),
}

impl Value {
    /// The tensor, unless this is a sequence.
    pub fn as_tensor(&self) -> Result<&Tensor> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            Self::Sequence(_) => Err(Error::wrong_type("the value is a sequence, not a tensor")),
        }
    }
}

/// A borrowed [`Value`], to feed to a model.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum ValueRef<'a> {
    /// One tensor.
    Tensor(TensorView<'a>),
    /// A list of tensors of one element type.
    Sequence(&'a [Tensor]),
}

impl<'a> From<TensorView<'a>> for ValueRef<'a> {
    fn from(view: TensorView<'a>) -> Self {
        Self::Tensor(view)
    }
}

impl<'a> From<&'a Tensor> for ValueRef<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self::Tensor(tensor.view())
    }
}

impl<'a> From<&'a Value> for ValueRef<'a> {
    fn from(value: &'a Value) -> Self {
        match value {
            Value::Tensor(tensor) => tensor.into(),
            Value::Sequence(tensors) => Self::Sequence(tensors),
        }
    }
}

/// The declared length of an axis.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dim {
    /// Exactly this length.
    Fixed(usize),
    /// Any length, under a name such as `batch`.
    Named(String),
    /// Any length.
    Unknown,
}

impl Dim {
    /// The length, if it is fixed.
    pub fn fixed(&self) -> Option<usize> {
        if let Self::Fixed(len) = self { Some(*len) } else { None }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(len) => len.fmt(f),
            Self::Named(name) => Escaped(name).fmt(f),
            Self::Unknown => f.pad("?"),
        }
    }
}

/// What a model declares about an input or an output.
///
/// It displays as its type and shape: `float32 [batch, 3, 224, 224]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueInfo {
    name: String,
    ty: Option<Type>,
    shape: Option<Vec<Dim>>,
}

impl ValueInfo {
    pub(crate) fn from_inner(info: &graph::ValueInfo) -> Self {
        let dim = |dim: &graph::Dim| match dim {
            graph::Dim::Fixed(len) => Dim::Fixed(*len),
            graph::Dim::Named(name) => Dim::Named(name.clone()),
            graph::Dim::Unknown => Dim::Unknown,
        };
        let shape = info.shape.as_ref().map(|shape| shape.iter().map(dim).collect());
        Self { name: info.name.clone(), ty: info.ty, shape }
    }

    /// The name under which it is fed or asked for.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of the elements, if one is declared and halfwise computes with it.
    pub fn dtype(&self) -> Option<DType> {
        self.ty?.dtype().map(DType::from_inner)
    }

    /// The shape of the tensor, or of each tensor in the sequence, if one is declared.
    pub fn shape(&self) -> Option<&[Dim]> {
        self.shape.as_deref()
    }

    /// Whether it is a sequence of tensors.
    pub fn is_sequence(&self) -> bool {
        matches!(self.ty, Some(Type::Sequence(_)))
    }

    /// Whether `shape` has the declared rank and fixed axes.
    pub(crate) fn admits(&self, shape: &[usize]) -> bool {
        let fits = |(dim, &len): (&Dim, &usize)| dim.fixed().is_none_or(|fixed| fixed == len);
        self.shape().is_none_or(|dims| dims.len() == shape.len() && dims.iter().zip(shape).all(fits))
    }
}

impl fmt::Display for ValueInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ty {
            Some(ty) => ty.fmt(f)?,
            None => f.write_str("any type")?,
        }
        let Some(shape) = &self.shape else { return Ok(()) };
        write!(f, " [{}]", shape.iter().map(Dim::to_string).collect::<Vec<_>>().join(", "))
    }
}

/// The names in quotes, for a message.
pub(crate) fn quoted_names(infos: &[ValueInfo]) -> String {
    match infos {
        [] => "none".to_owned(),
        _ => infos.iter().map(|info| format!("{:?}", info.name)).collect::<Vec<_>>().join(", "),
    }
}
