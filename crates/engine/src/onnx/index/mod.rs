//! Operators that move elements to or from places that another tensor names.

mod addressing;
pub mod gather;
pub mod mask;
pub mod scatter;
pub mod select;

use halfwise_kernels::{Cpu, DType, Slice, halt};

use crate::Result;
use crate::cpu::numeric::read;
use crate::operator::Loader;

/// Fails unless the input holds indices.
pub fn check_indices(node: &Loader, input: usize) -> Result<()> {
    let dtype = node.dtype(input)?;
    ensure!(matches!(dtype, DType::I32 | DType::I64), "the indices are {dtype}, but must be int32 or int64");
    Ok(())
}

/// Integers of any type, exactly.
fn integers(cpu: &Cpu, values: Slice) -> Vec<i128> {
    match values.dtype() {
        DType::U64 => halt::collected(values.typed::<u64>().iter().map(|&value| value.into())),
        _ => halt::collected(read::<i64>(cpu, values).iter().copied().map(i128::from)),
    }
}
