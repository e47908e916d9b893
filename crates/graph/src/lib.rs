//! Tensors, graphs and the ONNX files that hold them. Nothing here computes.

#![deny(unsafe_code)]

mod check;
mod class;
mod constant;
mod error;
mod extra;
mod files;
mod footprint;
mod graph;
mod infer;
mod inline;
pub mod limits;
#[allow(unsafe_code)]
mod mapping;
mod model;
mod names;
mod node;
pub mod onnx;
mod recycled;
mod schema;
mod shape;
mod tensor;
pub mod text;
mod types;
mod validate;
mod values;

pub use bytes::Bytes;
pub use check::check_types;
pub use class::{Class, Property, ROUNDS_ROWS, computes, only_copies};
pub use constant::{Constant, SparseTensor};
pub use error::{Error, Escaped, NodeLabel, TensorError};
pub use extra::Extra;
pub use files::{Draft, draft};
pub use graph::{Attribute, Graph, Node};
pub use halfwise_kernels::{Bool, DType, Element};
pub use infer::{Types, infer_types, type_attribute};
pub use inline::inline_functions;
pub use mapping::{OpenFiles, map_file, map_open, release_pages};
pub use model::{Function, Model};
pub use names::Names;
pub use schema::{Param, Schema, TypeSet, schema};
pub use shape::element_count;
pub use tensor::{Tensor, TensorView};
pub use types::{Dim, ElemType, Type};
pub use validate::validate;
pub use values::{Initializer, ValueInfo};
