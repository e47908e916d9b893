//! A model as one list of vertices and values, with every name resolved and subgraphs laid inline.

mod contents;
mod flatten;
mod graph;
mod ports;
mod value;

pub use graph::{FlatGraph, FlatScope, Vertex};
pub use value::{Demand, FlatValue, ValueId, VertexId};
