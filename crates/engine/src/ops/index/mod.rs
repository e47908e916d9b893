//! Operators that move elements to or from places that another tensor names.

mod addressing;
pub mod gather;
pub mod mask;
pub mod scatter;
pub mod select;

use halfwise_kernels::{Cpu, DType, Slice, halt};

use super::numeric::read;
use crate::Result;
use crate::operator::Loader;

/// Fails unless the input holds indices.
pub fn check_indices(node: &Loader, input: usize) -> Result<()> {
    let dtype = node.dtype(input)?;
    ensure!(matches!(dtype, DType::I32 | DType::I64), "the indices are {dtype}, but must be int32 or int64");
    Ok(())
}

/// Resolves an index that may count from the end.
#[inline]
pub fn position(index: i64, len: usize) -> Result<usize> {
    let position = if index < 0 { index + len as i64 } else { index };
    ensure!((0..len as i64).contains(&position), "index {index} is out of range for a length of {len}");
    Ok(position as usize)
}

/// Resolves `indices` into axes of the lengths `lens`, which repeat.
pub fn positions(indices: Slice, lens: &[usize]) -> Result<Vec<usize>> {
    let (mut lens, mut positions) = (lens.iter().cycle(), halt::room(indices.len()));
    let mut resolve = |index| position(index, lens.next().copied().unwrap_or(0)).map(|at| positions.push(at));
    match indices.dtype() {
        DType::I32 => indices.typed::<i32>().iter().try_for_each(|&index| resolve(index.into())),
        _ => indices.typed::<i64>().iter().try_for_each(|&index| resolve(index)),
    }?;
    Ok(positions)
}

/// Integers of any type, exactly.
fn integers(cpu: &Cpu, values: Slice) -> Vec<i128> {
    match values.dtype() {
        DType::U64 => halt::collected(values.typed::<u64>().iter().map(|&value| value.into())),
        _ => halt::collected(read::<i64>(cpu, values).iter().copied().map(i128::from)),
    }
}
