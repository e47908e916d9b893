//! What goes into a model and comes out of it, and what the model declares about each.

use std::fmt;

use halfwise_graph::{self as graph, ElemType, Escaped, Type};

use crate::{DType, Error, Keys, Maps, Result, Strings, Tensor, TensorView};

/// An output of a model, or an input that is owned.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// One tensor.
    Tensor(Tensor),
    /// A list of tensors of one element type.
    Sequence(Vec<Tensor>),
    /// A tensor of strings.
    Strings(Strings),
    /// What `ZipMap` makes of a classifier's scores.
    Maps(Maps),
}

impl Value {
    /// The tensor, if this is one of numbers.
    pub fn as_tensor(&self) -> Result<&Tensor> {
        if let Self::Tensor(tensor) = self { Ok(tensor) } else { Err(self.is_not("a tensor")) }
    }

    /// The strings, if this is a tensor of them.
    pub fn as_strings(&self) -> Result<&Strings> {
        if let Self::Strings(strings) = self { Ok(strings) } else { Err(self.is_not("strings")) }
    }

    /// The maps, if this is a list of them.
    pub fn as_maps(&self) -> Result<&Maps> {
        if let Self::Maps(maps) = self { Ok(maps) } else { Err(self.is_not("maps")) }
    }

    fn is_not(&self, wanted: &str) -> Error {
        Error::wrong_type(format!("the value is {}, not {wanted}", ValueRef::from(self).kind()))
    }

    /// What `rearrange` makes of a tensor, be it of strings. It may only move, repeat and drop elements.
    pub(crate) fn rearranged(
        self,
        rearrange: impl FnOnce(Tensor) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Self>> {
        Ok(match self {
            Self::Tensor(tensor) => rearrange(tensor)?.into_iter().map(Self::Tensor).collect(),
            Self::Strings(Strings(strings)) => {
                let at = |places: Tensor| Strings::from_inner(strings.at(&places.into_inner())).into();
                rearrange(Tensor::from_inner(strings.places()?))?.into_iter().map(at).collect()
            }
            other => vec![other],
        })
    }
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

impl From<Strings> for Value {
    fn from(strings: Strings) -> Self {
        Self::Strings(strings)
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
    /// A tensor of strings.
    Strings(&'a Strings),
    /// No input takes these.
    Maps(&'a Maps),
}

impl ValueRef<'_> {
    /// For a message.
    pub(crate) fn kind(self) -> &'static str {
        match self {
            Self::Tensor(_) => "one tensor",
            Self::Sequence(_) => "a sequence",
            Self::Strings(_) => "strings",
            Self::Maps(_) => "maps",
        }
    }
}

impl<'a> From<&'a Strings> for ValueRef<'a> {
    fn from(strings: &'a Strings) -> Self {
        Self::Strings(strings)
    }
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
            Value::Strings(strings) => Self::Strings(strings),
            Value::Maps(maps) => Self::Maps(maps),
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
    pub(crate) ty: Option<Type>,
    shape: Option<Vec<Dim>>,
    pub(crate) keys: Option<Keys>,
}

impl ValueInfo {
    pub(crate) fn from_inner(info: &graph::ValueInfo) -> Self {
        let dim = |dim: &graph::Dim| match dim {
            graph::Dim::Fixed(len) => Dim::Fixed(*len),
            graph::Dim::Named(name) => Dim::Named(name.clone()),
            graph::Dim::Unknown => Dim::Unknown,
        };
        let shape = info.shape.as_ref().map(|shape| shape.iter().map(dim).collect());
        Self { name: info.name.clone(), ty: info.ty, shape, keys: None }
    }

    /// The name under which it is fed or asked for.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of the elements, if one is declared and halfwise computes with it, which it does not with strings.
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

    /// Whether it is a tensor of [`Strings`].
    pub fn is_strings(&self) -> bool {
        self.ty == Some(Type::Tensor(ElemType::STRING))
    }

    /// The keys, if it is a list of [`Maps`].
    pub fn keys(&self) -> Option<&Keys> {
        self.keys.as_ref()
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
