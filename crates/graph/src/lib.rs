//! Tensors, graphs and the ONNX files that hold them. Nothing here computes.

#![deny(unsafe_code)]

mod graph;
mod tensor;
mod types;

pub use graph::{Attribute, Constant, Graph, Initializer, Model, Node, ValueInfo};
pub use halfwise_kernels::{Bool, DType, Element};
pub use tensor::{Tensor, TensorError, TensorView, element_count};
pub use types::{Dim, ElemType, Type};
