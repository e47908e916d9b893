//! What elementwise kernels share: inputs that may be the output, and a walk in cache-sized blocks.

use std::ops::Range;

use crate::{Cpu, DType, Slice, SliceMut};

/// An input of an elementwise kernel.
#[derive(Clone, Copy, Debug)]
pub enum Operand<'a> {
    Slice(Slice<'a>),
    /// What the output holds before the call: the kernel works in place.
    Output,
}

impl<'a> From<Slice<'a>> for Operand<'a> {
    fn from(slice: Slice<'a>) -> Self {
        Self::Slice(slice)
    }
}

impl<'a> Operand<'a> {
    /// The elements in `range`, given the output's elements in that range.
    #[inline]
    pub fn block(self, range: Range<usize>, output: Slice<'a>) -> Slice<'a> {
        match self {
            Self::Slice(slice) => slice.range(range),
            Self::Output => output,
        }
    }

    /// All the elements, given all of the output's.
    #[inline]
    pub fn or(self, output: Slice<'a>) -> Slice<'a> {
        match self {
            Self::Slice(slice) => slice,
            Self::Output => output,
        }
    }
}

/// Elements per block: a few blocks of float32 fit the first-level cache with room to spare.
pub const BLOCK: usize = 1024;

/// Elements per task. Fewer would not pay for waking a thread.
const PIECE: usize = 32 * BLOCK;

/// Room for one block of any type.
#[repr(align(64))]
pub struct Stage([u64; BLOCK]);

impl Default for Stage {
    fn default() -> Self {
        Self([0; BLOCK])
    }
}

impl Stage {
    /// The first `len` elements, as `dtype`.
    #[inline]
    pub fn slice(&mut self, dtype: DType, len: usize) -> SliceMut<'_> {
        SliceMut::from_bytes(dtype, &mut bytemuck::cast_slice_mut(&mut self.0)[..len * dtype.size()])
    }

    #[inline]
    pub fn floats(&mut self, len: usize) -> &mut [f32] {
        &mut bytemuck::cast_slice_mut(&mut self.0)[..len]
    }
}

/// Calls `task` with each block of `output`, its range and `N` stages, in parallel if that pays.
pub fn for_each_block<const N: usize>(
    cpu: &Cpu,
    output: SliceMut,
    task: impl Fn(Range<usize>, SliceMut, &mut [Stage; N]) + Sync,
) {
    cpu.for_each_piece(output, PIECE, |first, mut piece| {
        let mut stages = std::array::from_fn(|_| Stage::default());
        for start in (0..piece.len()).step_by(BLOCK) {
            let end = piece.len().min(start + BLOCK);
            task(first + start..first + end, piece.range(start..end), &mut stages);
        }
    });
}
