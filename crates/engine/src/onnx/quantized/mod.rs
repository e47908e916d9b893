//! Operators on numbers that are held as small integers.

pub mod linear;
pub mod packing;
pub mod product;

use halfwise_graph::DType;

use crate::Result;
use crate::operator::Loader;

pub const BYTES: &[DType] = &[DType::I8, DType::U8];

pub fn check_among(name: &str, dtype: DType, allowed: &[DType]) -> Result<()> {
    let names: Vec<&str> = allowed.iter().map(|dtype| dtype.name()).collect();
    ensure!(allowed.contains(&dtype), "{name} is {dtype}; it may be {}", names.join(", "));
    Ok(())
}

/// Fails if input `index` is there and is no zero point for integers of `dtype`.
pub fn check_zero_point(node: &Loader, index: usize, dtype: DType) -> Result<()> {
    let own = if node.has_input(index) { node.dtype(index)? } else { dtype };
    ensure!(own == dtype, "the zero point is {own}, but the quantised values are {dtype}");
    Ok(())
}
