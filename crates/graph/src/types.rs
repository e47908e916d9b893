//! The types that a graph declares for its values.

use halfwise_kernels::DType;

/// The element type of a tensor in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ElemType {
    Plain(DType),
    /// The ONNX code of a type that is carried but not computed with, such as string or int4.
    Other(i32),
}

/// The length of an axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Dim {
    Fixed(usize),
    Named(String),
    Unknown,
}

/// What a value holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Tensor(ElemType),
    Sequence(ElemType),
    /// A map, an optional, a sparse tensor or a nested sequence.
    Other,
}
