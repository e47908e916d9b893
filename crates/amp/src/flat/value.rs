//! A value of a flat graph, and what its readers demand of it.

use halfwise_graph::{Constant, DType, Type};

use super::contents::Contents;

pub type VertexId = usize;
pub type ValueId = usize;

/// The type that an input must have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    /// That of its node.
    Data,
    /// Float32: it is the second operand of arithmetic or the first of a product, which our engine takes unrounded.
    Operand,
    /// Float32: it is a bias, a statistic, a bound or the like.
    Parameter,
    /// Any: it is no float32 value, or its type makes no difference.
    Any,
}

#[derive(Default)]
pub struct FlatValue<'a> {
    pub name: &'a str,
    pub ty: Option<Type>,
    /// The vertex whose type it has. A value with none keeps its type.
    pub producer: Option<VertexId>,
    /// The vertices that care for its type.
    pub uses: Vec<(VertexId, Demand)>,
    /// Whether a graph or subgraph gives it out, under its name and in its type.
    pub is_output: bool,
    /// Whether it is the same in every run, so that casting it costs nothing.
    pub is_constant: bool,
    /// Whether it is a size, a position or a count, or made from these and constants alone.
    pub is_count: bool,
    /// Whether it follows from the model's inputs without a product or a norm, and so is in the user's units.
    pub is_raw: bool,
    /// The shape of the largest stored constant that it is made from, if it is constant.
    pub stored_shape: Option<Vec<usize>>,
    /// The stored constant that its elements come from.
    pub contents: Option<Contents>,
    /// The float32 constant that it is, if that may be stored in another type.
    pub stored: Option<Constant>,
    /// Whether a vertex reads its elements in whatever type they have, as a cast to integers does.
    pub is_read_as_it_is: bool,
    /// Whether it is a float32 input, or output, of the model that is to become half precision.
    pub arrives_half: bool,
    pub leaves_half: bool,
}

impl FlatValue<'_> {
    /// Whether it is an activation rather than something known beforehand or counted.
    pub fn is_activation(&self) -> bool {
        !self.is_constant && !self.is_count && self.contents.is_none()
    }

    pub fn stored_len(&self) -> Option<usize> {
        self.stored_shape
            .as_ref()
            .map(|shape| shape.iter().fold(1, |len, &axis| usize::saturating_mul(len, axis)))
    }

    pub(super) fn is_float32(&self) -> bool {
        self.ty == Some(DType::F32.into())
    }
}
