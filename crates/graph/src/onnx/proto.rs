//! The generated messages, and what reading and writing both need of them.

use std::sync::Arc;

use buffa::Message;

pub use self::generated::*;
use crate::{Error, Extra};

// The test `messages` generates this from `onnx.proto`.
#[allow(clippy::all, unused)]
mod generated {
    include!("messages.rs");
}

/// Values of `AttributeProto.type`.
pub mod kind {
    pub const FLOAT: i32 = 1;
    pub const INT: i32 = 2;
    pub const STRING: i32 = 3;
    pub const TENSOR: i32 = 4;
    pub const GRAPH: i32 = 5;
    pub const FLOATS: i32 = 6;
    pub const INTS: i32 = 7;
    pub const STRINGS: i32 = 8;
    pub const SPARSE_TENSOR: i32 = 11;
}

impl Extra {
    /// Keeps what is left of a message, if anything is.
    pub(super) fn keep<M: Message + Default + PartialEq + Send + Sync + 'static>(rest: M) -> Self {
        if rest == M::default() {
            return Self::default();
        }
        let bytes = rest.try_encoded_len().unwrap_or(u32::MAX) as usize;
        Self { message: Some(Arc::new(rest)), bytes }
    }

    /// What was kept, or else an empty message.
    pub(super) fn rest<M: Default + Clone + 'static>(&self) -> M {
        self.message.as_ref().and_then(|rest| rest.downcast_ref()).cloned().unwrap_or_default()
    }
}

impl StringStringEntryProto {
    pub fn new(key: &str, value: impl ToString) -> Self {
        Self { key: Some(key.into()), value: Some(value.to_string()), ..Self::default() }
    }
}

type Visit<'a> = &'a mut dyn FnMut(&mut TensorProto) -> Result<(), Error>;

impl ModelProto {
    /// Visits every tensor at any depth. An error comes back with the tensor's name.
    pub fn for_each_tensor(&mut self, visit: Visit) -> Result<(), Error> {
        let visit: Visit = &mut |tensor| {
            let outcome = visit(tensor);
            outcome
                .map_err(|error| error.within(format!("tensor \"{}\"", tensor.name.as_deref().unwrap_or(""))))
        };
        for function in &mut self.functions {
            let of_nodes = function.node.iter_mut().flat_map(|node| &mut node.attribute);
            of_nodes.chain(&mut function.attribute_proto).try_for_each(|it| it.for_each_tensor(visit))?;
        }
        self.graph.get_or_insert_default().for_each_tensor(visit)
    }
}

impl GraphProto {
    fn for_each_tensor(&mut self, visit: Visit) -> Result<(), Error> {
        let sparse = self.sparse_initializer.iter_mut().flat_map(SparseTensorProto::parts);
        self.initializer.iter_mut().chain(sparse).try_for_each(&mut *visit)?;
        self.node.iter_mut().flat_map(|node| &mut node.attribute).try_for_each(|it| it.for_each_tensor(visit))
    }
}

impl AttributeProto {
    fn for_each_tensor(&mut self, visit: Visit) -> Result<(), Error> {
        let sparse = self.sparse_tensors.iter_mut().chain(self.sparse_tensor.as_option_mut());
        let dense = self.tensors.iter_mut().chain(self.t.as_option_mut());
        dense.chain(sparse.flat_map(SparseTensorProto::parts)).try_for_each(&mut *visit)?;
        self.graphs
            .iter_mut()
            .chain(self.g.as_option_mut())
            .try_for_each(|graph| graph.for_each_tensor(visit))
    }
}

impl SparseTensorProto {
    fn parts(&mut self) -> impl Iterator<Item = &mut TensorProto> {
        self.values.as_option_mut().into_iter().chain(self.indices.as_option_mut())
    }
}
