//! The types that a graph declares for its values.

use std::fmt;

use halfwise_kernels::DType;

/// The element type of a tensor in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ElemType {
    Plain(DType),
    /// The ONNX code of a type that is carried but not computed with, such as string or int4.
    Other(i32),
}

const PLAIN_CODES: [(i32, DType); 13] = {
    use DType::*;
    [
        (1, F32),
        (2, U8),
        (3, I8),
        (4, U16),
        (5, I16),
        (6, I32),
        (7, I64),
        (9, Bool),
        (10, F16),
        (11, F64),
        (12, U32),
        (13, U64),
        (16, BF16),
    ]
};

impl ElemType {
    pub const STRING: Self = Self::Other(8);
    pub const UINT4: Self = Self::Other(21);
    pub const INT4: Self = Self::Other(22);

    /// The type with this number in `TensorProto.DataType`.
    pub fn from_code(code: i32) -> Self {
        PLAIN_CODES
            .iter()
            .find(|entry| entry.0 == code)
            .map_or(Self::Other(code), |entry| Self::Plain(entry.1))
    }

    pub fn code(self) -> i32 {
        match self {
            Self::Plain(dtype) => {
                PLAIN_CODES.iter().find(|entry| entry.1 == dtype).map_or(0, |entry| entry.0)
            }
            Self::Other(code) => code,
        }
    }

    pub fn dtype(self) -> Option<DType> {
        match self {
            Self::Plain(dtype) => Some(dtype),
            Self::Other(_) => None,
        }
    }
}

impl fmt::Display for ElemType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match *self {
            Self::Plain(dtype) => dtype.name(),
            Self::STRING => "string",
            Self::Other(14) => "complex64",
            Self::Other(15) => "complex128",
            Self::Other(17) => "float8e4m3fn",
            Self::Other(18) => "float8e4m3fnuz",
            Self::Other(19) => "float8e5m2",
            Self::Other(20) => "float8e5m2fnuz",
            Self::UINT4 => "uint4",
            Self::INT4 => "int4",
            Self::Other(23) => "float4e2m1",
            Self::Other(24) => "float8e8m0",
            Self::Other(25) => "uint2",
            Self::Other(26) => "int2",
            Self::Other(27) => "float6e2m3",
            Self::Other(28) => "float6e3m2",
            Self::Other(code) => return write!(f, "type {code}"),
        })
    }
}

/// The length of an axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Dim {
    Fixed(usize),
    Named(String),
    Unknown,
}

impl From<usize> for Dim {
    fn from(len: usize) -> Self {
        Self::Fixed(len)
    }
}

impl From<&usize> for Dim {
    fn from(len: &usize) -> Self {
        Self::Fixed(*len)
    }
}

impl From<&str> for Dim {
    fn from(name: &str) -> Self {
        Self::Named(name.into())
    }
}

/// What a value holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Tensor(ElemType),
    Sequence(ElemType),
    /// What `ZipMap` makes: a sequence of maps from keys of this type to float32. It is inferred, never read.
    Maps(ElemType),
    /// A map, an optional, a sparse tensor or a nested sequence.
    Other,
}

impl Type {
    /// The type of the elements of a tensor, or of a sequence's tensors.
    pub fn elem(self) -> Option<ElemType> {
        match self {
            Self::Tensor(elem) | Self::Sequence(elem) => Some(elem),
            Self::Maps(_) | Self::Other => None,
        }
    }

    /// [`elem`](Self::elem), if kernels compute with it.
    pub fn dtype(self) -> Option<DType> {
        self.elem()?.dtype()
    }

    /// The same container with other elements.
    #[must_use]
    pub fn with_dtype(self, dtype: DType) -> Self {
        match self {
            Self::Tensor(_) => Self::Tensor(ElemType::Plain(dtype)),
            Self::Sequence(_) => Self::Sequence(ElemType::Plain(dtype)),
            Self::Maps(_) | Self::Other => self,
        }
    }
}

impl From<DType> for Type {
    fn from(dtype: DType) -> Self {
        Self::Tensor(ElemType::Plain(dtype))
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor(elem) => elem.fmt(f),
            Self::Sequence(elem) => write!(f, "sequence of {elem}"),
            Self::Maps(key) => write!(f, "sequence of maps from {key} to float32"),
            Self::Other => f.pad("a map, optional or other container"),
        }
    }
}
