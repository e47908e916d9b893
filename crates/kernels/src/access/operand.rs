//! What elementwise kernels share: inputs that may be the output, and a walk in cache-sized blocks.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::{Cpu, DType, Scratch, Slice, SliceMut};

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

/// The fewest elements in a task, and a third of the fewest that pay for waking threads.
const PIECE: usize = 32 * BLOCK;

/// Room for one block of any type.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Stage([u64; BLOCK]);

impl Default for Stage {
    fn default() -> Self {
        Self::zeroed()
    }
}

impl Stage {
    /// The first `len` elements, as `dtype`.
    #[inline]
    pub fn slice(&mut self, dtype: DType, len: usize) -> SliceMut<'_> {
        SliceMut::from_bytes(dtype, &mut bytemuck::cast_slice_mut(&mut self.0)[..len * dtype.size()])
    }

    /// A copy of `block`, to read while the original is overwritten.
    #[inline]
    pub fn keep(&mut self, block: Slice) -> Slice<'_> {
        let copy = self.slice(block.dtype(), block.len()).bytes();
        copy.copy_from_slice(block.bytes());
        Slice::from_bytes(block.dtype(), copy)
    }

    #[inline]
    pub fn floats(&mut self, len: usize) -> &mut [f32] {
        &mut bytemuck::cast_slice_mut(&mut self.0)[..len]
    }
}

/// Calls `task` with pieces of `output` and their ranges, in parallel if that pays.
pub fn for_each_piece(cpu: &Cpu, output: SliceMut, task: impl Fn(Range<usize>, SliceMut) + Sync) {
    for_each_piece_dyn(cpu, output, &task);
}

fn for_each_piece_dyn(cpu: &Cpu, output: SliceMut, task: &(dyn Fn(Range<usize>, SliceMut) + Sync)) {
    // Long pieces keep the prefetcher going; eight for each thread still even out the load.
    let share = output.len().div_ceil(8 * cpu.threads()).next_multiple_of(PIECE);
    let piece_len = if output.len() < 3 * PIECE { output.len() } else { share };
    cpu.for_each_piece(output, piece_len, |first, piece| task(first..first + piece.len(), piece));
}

/// Calls `task` with each block of `output`, its range and `N` stages, in parallel if that pays.
pub fn for_each_block<const N: usize>(
    cpu: &Cpu,
    output: SliceMut,
    task: impl Fn(Range<usize>, SliceMut, &mut [Stage; N]) + Sync,
) {
    for_each_block_dyn(cpu, output, &task);
}

type BlockTask<'a, const N: usize> = dyn Fn(Range<usize>, SliceMut, &mut [Stage; N]) + Sync + 'a;

fn for_each_block_dyn<const N: usize>(cpu: &Cpu, output: SliceMut, task: &BlockTask<N>) {
    for_each_piece(cpu, output, |range, mut piece| {
        // Clearing stages on the stack would take longer than all else that a small tensor needs.
        let mut room = Scratch::new(N * size_of::<Stage>() / size_of::<f32>());
        let stages: &mut [Stage; N] =
            bytemuck::cast_slice_mut(&mut room).try_into().expect("there is room for N");
        for start in (0..piece.len()).step_by(BLOCK) {
            let end = piece.len().min(start + BLOCK);
            task(range.start + start..range.start + end, piece.range(start..end), stages);
        }
    });
}
