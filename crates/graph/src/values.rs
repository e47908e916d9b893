//! The values that a graph declares or stores.

use crate::{Constant, DType, Dim, ElemType, Extra, Type};

#[derive(Clone, Debug, Default)]
pub struct ValueInfo {
    pub name: String,
    pub ty: Option<Type>,
    /// For a sequence, the shape of its elements.
    pub shape: Option<Vec<Dim>>,
    pub extra: Extra,
}

impl ValueInfo {
    /// A value of unknown shape, and perhaps of unknown type.
    pub fn new(name: impl Into<String>, ty: Option<Type>) -> Self {
        Self { name: name.into(), ty, ..Self::default() }
    }

    /// A tensor. An axis is a `usize`, a name or a [`Dim`].
    pub fn tensor(
        name: impl Into<String>,
        dtype: DType,
        dims: impl IntoIterator<Item = impl Into<Dim>>,
    ) -> Self {
        let shape = Some(dims.into_iter().map(Into::into).collect());
        Self { shape, ..Self::new(name, Some(Type::Tensor(ElemType::Plain(dtype)))) }
    }
}

#[derive(Clone, Debug)]
pub struct Initializer {
    pub name: String,
    pub value: Constant,
    pub extra: Extra,
}

impl Initializer {
    pub fn new(name: impl Into<String>, value: impl Into<Constant>) -> Self {
        Self { name: name.into(), value: value.into(), extra: Extra::default() }
    }
}
