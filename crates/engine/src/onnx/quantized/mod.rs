//! Operators on numbers that are held as small integers.

pub mod blocks;
pub mod linear;
pub mod packing;
pub mod product;
pub mod table;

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

/// The attribute `bits` of an operator on packed codes.
fn code_bits(node: &mut Loader) -> Result<usize> {
    let bits = node.int("bits")?.unwrap_or(4);
    ensure_supported!(matches!(bits, 2 | 4 | 8), "bits is {bits}, but only 2, 4 and 8 are supported");
    Ok(bits as usize)
}

/// The attribute `block_size` of such an operator.
fn block_size(node: &mut Loader, default: Option<i64>) -> Result<usize> {
    let Some(size) = node.int("block_size")?.or(default) else {
        bail!("the attribute \"block_size\" is missing")
    };
    ensure!(
        size >= 16 && size.count_ones() == 1,
        "block_size is {size}, but must be a power of two from 16 on"
    );
    Ok(size as usize)
}

/// One of some codes that are packed with the low bits of each byte first.
#[inline]
fn code_at(bytes: &[u8], bits: usize, index: usize) -> u8 {
    bytes[index * bits / 8] >> (index * bits % 8) & u8::MAX >> (8 - bits)
}
