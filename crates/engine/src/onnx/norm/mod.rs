//! Normalisations.

mod array;
pub mod batch;
pub mod embedding;
pub mod group;
pub mod lrn;
pub mod row;
pub mod skip;
pub mod softmax;
pub mod vector;

pub use array::Array;

/// `shape` with a length of one for each axis that is reduced.
pub fn reduced<T: Clone + From<usize>>(shape: &[T], is_reduced: impl Fn(usize) -> bool) -> Vec<T> {
    (0..shape.len()).map(|axis| if is_reduced(axis) { 1.into() } else { shape[axis].clone() }).collect()
}
