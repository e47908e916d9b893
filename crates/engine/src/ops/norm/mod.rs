//! Normalisations that measure their own input.

mod array;
pub mod group;
pub mod row;
pub mod vector;

pub use array::Array;
use halfwise_kernels::binary::Broadcast;

use super::elementwise::{Kind, common_dtype};
use crate::Result;
use crate::operator::Loader;

/// Whether the inputs, which must all be floats, are all of the vector types.
pub fn all_vectorised(node: &Loader) -> Result<bool> {
    let mut given = (0..node.node.inputs.len()).filter(|&index| node.has_input(index));
    given.try_fold(true, |all, index| {
        Ok(common_dtype(node, index..index + 1, Kind::Floats)?.is_vectorised() && all)
    })
}

/// How an operand, which `name` is for in an error, is repeated to fill `target`. It is the first of the two.
pub fn broadcast_to(name: &str, shape: &[usize], target: &[usize]) -> Result<Broadcast> {
    match Broadcast::new(&[shape, target]).filter(|walk| walk.shape() == target) {
        Some(walk) => Ok(walk),
        None => bail!("the {name} {shape:?} cannot be broadcast to {target:?}"),
    }
}

/// `shape` with a length of one for each axis that is reduced.
pub fn reduced(shape: &[usize], is_reduced: impl Fn(usize) -> bool) -> Vec<usize> {
    (0..shape.len()).map(|axis| if is_reduced(axis) { 1 } else { shape[axis] }).collect()
}
