//! Checking the types of a node's inputs.

use std::ops::Range;

use halfwise_graph::DType;

use crate::Result;
use crate::operator::Loader;

/// The element types that an operator takes.
#[derive(Clone, Copy)]
pub enum Kind {
    Any,
    Numbers,
    Floats,
    Integers,
    Bool,
}

/// The type of the first of `inputs`, once all are known to be of `kind` and to agree.
/// Float16, bfloat16 and float32 agree with each other, since they are computed alike.
pub fn common_dtype(node: &Loader, inputs: Range<usize>, kind: Kind) -> Result<DType> {
    let (start, first) = (inputs.start, node.dtype(inputs.start)?);
    let (fits, wanted) = match kind {
        Kind::Any => (true, ""),
        Kind::Numbers => (first != DType::Bool, "a type of number"),
        Kind::Floats => (first.is_float(), "a floating-point type"),
        Kind::Integers => (first != DType::Bool && !first.is_float(), "an integer type"),
        Kind::Bool => (first == DType::Bool, "bool"),
    };
    ensure!(fits, "input {start} is {first}, but must be {wanted}");
    for index in inputs {
        let other = node.dtype(index)?;
        let agree = other == first || (other.is_vectorised() && first.is_vectorised());
        ensure!(agree, "input {start} is {first}, but input {index} is {other}");
    }
    Ok(first)
}

/// Whether the inputs, which must all be floats, are all of the vector types.
pub fn all_vectorised(node: &Loader) -> Result<bool> {
    let mut given = (0..node.node.inputs.len()).filter(|&index| node.has_input(index));
    given.try_fold(true, |all, index| {
        Ok(common_dtype(node, index..index + 1, Kind::Floats)?.is_vectorised() && all)
    })
}
