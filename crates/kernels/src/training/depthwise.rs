//! The gradient of one filter for each channel, which has no matrix to multiply.

use std::ops::Range;

use crate::access::matrix::Matrix;
use crate::access::staging::narrow;
use crate::conv::{Call, Filter};
use crate::simd::{Simd, Vector};
use crate::{Scratch, Slice, SliceMut, vectorized};

/// The pixels that one task sums.
pub(super) const PART_PIXELS: usize = 256;
/// The channels that are summed together. Their lines stay in L1, and their sums in registers.
const BLOCK: usize = 32;
/// The most vectors in a block.
const VECTORS: usize = BLOCK / 4;

pub(super) fn suits(filter: &Filter) -> bool {
    filter.groups > 1 && filter.groups == filter.inputs && filter.groups == filter.outputs
}

/// Sums the products of `dy` and the input over some `pixels`, into `[taps, channels]`.
pub(super) fn sum(call: Call, dy: Slice, pixels: Range<usize>, mut sums: SliceMut) {
    let (isa, window, channels) = (call.cpu.isa(), call.window, call.filter.outputs);
    let ([depth, height, width], padded) = (&window.axes, channels.next_multiple_of(BLOCK));
    let [x, dy] = [call.input, dy].map(|data| Matrix::row_major(data, channels));
    let longest = width.output.min(pixels.len());
    let widest = width.input.min(longest * width.stride + width.extent());
    let [mut totals, mut x_line, mut dy_line] =
        [call.filter.taps * padded, widest * BLOCK, longest * BLOCK].map(Scratch::new);
    totals.fill(0.0);
    for line in window.lines(pixels.clone()) {
        let (first, reach) = (pixels.start + line.first, width.reach(line.xs.clone()));
        for start in (0..channels).step_by(BLOCK) {
            let block = start..channels.min(start + BLOCK);
            dy.read(isa, first..first + line.xs.len(), block.clone(), &mut dy_line, BLOCK);
            for tap_line in 0..depth.kernel * height.kernel {
                let z = depth.source(line.z, tap_line / height.kernel);
                let Some((z, y)) = z.zip(height.source(line.y, tap_line % height.kernel)) else { continue };
                let origin = window.line_start(line.image, z, y);
                x.read(isa, origin + reach.start..origin + reach.end, block.clone(), &mut x_line, BLOCK);
                for tap in 0..width.kernel {
                    let is_inside = |x: &usize| width.source(*x, tap).is_some();
                    let mut xs = line.xs.clone();
                    let Some(low) = xs.find(is_inside) else { continue };
                    let high = xs.rfind(is_inside).unwrap_or(low);
                    let dy = &dy_line[(low - line.xs.start) * BLOCK..(high + 1 - line.xs.start) * BLOCK];
                    let x = &x_line[(width.position(low, tap) as usize - reach.start) * BLOCK..];
                    let totals = &mut totals[(tap_line * width.kernel + tap) * padded + start..];
                    vectorized!(isa, simd => add_products(simd, dy, x, width.stride, totals));
                }
            }
        }
    }
    for (tap, totals) in totals.chunks_exact(padded).enumerate() {
        narrow(isa, &totals[..channels], sums.range(tap * channels..(tap + 1) * channels));
    }
}

/// Adds the products of each pixel of `dy` and every `stride`-th one of `x` to a block of `totals`.
#[inline(always)]
fn add_products<S: Simd>(simd: S, dy: &[f32], x: &[f32], stride: usize, totals: &mut [f32]) {
    let sums = &mut [simd.splat(0.0); VECTORS][..BLOCK / S::LANES];
    for (pixel, dy) in dy.chunks_exact(BLOCK).enumerate() {
        let x = &x[pixel * stride * BLOCK..][..BLOCK];
        for (vector, sum) in sums.iter_mut().enumerate() {
            *sum = simd.load(&dy[vector * S::LANES..]).mul_add(simd.load(&x[vector * S::LANES..]), *sum);
        }
    }
    for (totals, &sum) in totals.chunks_exact_mut(S::LANES).zip(sums.iter()) {
        simd.store(simd.load(totals) + sum, totals);
    }
}
