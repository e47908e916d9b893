//! Tensors, graphs and the ONNX files that hold them. Nothing here computes.

#![deny(unsafe_code)]

mod constant;
mod error;
mod graph;
mod node;
mod tensor;
mod types;

pub use constant::{Constant, SparseTensor};
pub use error::{Error, Escaped};
pub use graph::{Extra, Function, Graph, Initializer, Model, ValueInfo};
pub use halfwise_kernels::{Bool, DType, Element};
pub use node::{Attribute, Node};
pub use tensor::{Tensor, TensorError, TensorView, element_count};
pub use types::{Dim, ElemType, Type};
