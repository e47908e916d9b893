//! Products whose output is too small to share among threads, and which are cut along their depth instead.

use super::STREAMING_ROWS;
use super::operands::{Products, Sizes};
use super::task::Task;
use crate::product::epilogue::{Destination, Epilogue, Region};
use crate::product::microkernel::AnyMicrokernel;
use crate::product::packed::DepthBlocks;
use crate::runtime::split::{even_part, most_tasks};
use crate::{Cpu, Scratch};

/// A larger output has panels or tiles enough for many threads.
const MOST_OUTPUT: [usize; 2] = [24, 256];
const MOST_PARTS: usize = 64;

/// How many parts to cut the depth into, if any. It fixes the order of the additions, so the threads have no say.
pub(super) fn parts(Sizes { products, rows, depth, columns }: Sizes, blocks: DepthBlocks) -> Option<usize> {
    if products > 1 || rows > MOST_OUTPUT[0] || columns > MOST_OUTPUT[1] {
        return None;
    }
    let parts = most_tasks(depth.saturating_mul(rows.max(STREAMING_ROWS) * columns))
        .min(blocks.count / 2)
        .min(MOST_PARTS);
    (parts >= 4).then_some(parts)
}

pub(super) fn run(
    products: &Products,
    cpu: &Cpu,
    (kernel, blocks): (AnyMicrokernel, DepthBlocks),
    parts: usize,
    destination: &Destination,
) {
    let Sizes { rows, columns, .. } = products.sizes;
    let stride = columns.next_multiple_of(cpu.isa().lanes());
    let (ones, zeros) = ([1.0; MOST_OUTPUT[1]], [0.0; MOST_OUTPUT[1]]);
    let plain = Epilogue::affine(&ones, &zeros).of_channels(0..columns, stride);
    let mut sums = Scratch::new(parts * rows * stride);
    sums.fill(0.0);
    cpu.for_each_piece((&mut sums[..]).into(), rows * stride, |start, sums| {
        let own_blocks = even_part(blocks.count, parts, start / (rows * stride));
        let task =
            Task { products, kernel, blocks, own_blocks, product: 0, rows: 0..rows, columns: 0..columns };
        task.run(&Destination::new(cpu.isa(), plain, sums));
    });
    let (total, others) = sums.split_at_mut(rows * stride);
    for other in others.chunks_exact(total.len()) {
        total.iter_mut().zip(other).for_each(|(total, other)| *total += other);
    }
    // SAFETY: no task is running any more.
    unsafe { destination.finish(total, stride, &Region { rows: 0..rows, columns: 0..columns }) };
}
