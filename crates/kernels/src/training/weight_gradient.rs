//! The gradient of the weights: a product whose depth runs over the pixels of the whole batch.
//!
//! Gradients differ by orders of magnitude from pixel to pixel, and here they share a block. So `dy` is the
//! packed operand, which is balanced: each pixel's magnitude moves from `dy` to `x`. A channel of `x` that is
//! zero at the loud pixels is then scaled by the quiet ones alone, and a channel of `dy` that is faint there
//! is multiplied as floats. This order also lets the product skip the zeros that a ReLU left in `x`.

use std::ops::Range;

use super::{Layer, depthwise, packing_for};
use crate::conv::direct::gather;
use crate::conv::{Call, Filter, merged};
use crate::product::epilogue::Epilogue;
use crate::product::gemm::{Matrix, Origin, PackedMatrices, Products, Right, Sizes};
use crate::reduce::{Reducer, Reduction};
use crate::runtime::halt;
use crate::runtime::split::{Cut, TASKS_PER_THREAD};
use crate::strided::View;
use crate::{Cpu, Isa, Scratch, Slice, SliceMut};

/// The pixels that are summed apart. Their packed `dy` stays in cache, and adding up the parts costs little.
const PART_PIXELS: usize = 1024;
const MOST_PARTS: usize = 64;
/// The most sums that all parts may have together.
const MOST_SUMS: usize = 2 << 20;
/// The pixels whose patches are gathered and then transposed within L1.
const BATCH_PIXELS: usize = 32;

/// Given `dy`, sums over some pixels into `[taps, inputs / groups, outputs]`.
type Sum = fn(Call, Slice, Range<usize>, SliceMut);

impl Layer {
    /// Computes `dw`, which may have another type than `dy` and `x`.
    pub fn weight_gradient(&self, cpu: &Cpu, dy: Slice, x: Slice, dw: SliceMut) {
        if dy.is_empty() || x.is_empty() {
            return dw.bytes().fill(0);
        }
        // Narrow groups are joined, and the sums between them dropped afterwards.
        let filter = &if depthwise::suits(&self.filter) { self.filter } else { merged::filter(&self.filter) };
        let call = Call { cpu, filter, window: &self.window, input: x, pixel_stride: filter.inputs };
        Scratch::with(dw.dtype(), filter.depth() * filter.outputs, |mut sums| {
            sum_in_parts(call, dy, sums.reborrow());
            self.weights_among(filter).copy(cpu, sums.as_slice(), dw);
        });
    }

    /// Where the weights lie among the `[taps, inputs / groups, outputs]` sums of the `joined` filter.
    fn weights_among(&self, joined: &Filter) -> View {
        let Filter { inputs, outputs: row, groups, taps } = self.filter;
        let (inputs, outputs, factor) = (inputs / groups, row / groups, groups / joined.groups);
        let axes = [
            (joined.groups, factor * outputs),
            (factor, inputs * row + outputs),
            (outputs, 1),
            (taps, factor * inputs * row),
            (inputs, row),
        ];
        View::new(0, axes.map(|(len, stride)| (len, stride as isize)))
    }
}

/// The parts fix the order of the additions, so the threads have no say in them.
fn sum_in_parts(call: Call, dy: Slice, sums: SliceMut) {
    let (cpu, pixels, len) = (call.cpu, call.window.output_pixels(), sums.len());
    let (sum, least): (Sum, _) = match depthwise::suits(call.filter) {
        true => (depthwise::sum, depthwise::PART_PIXELS),
        false => (multiply, PART_PIXELS),
    };
    let cut = Cut::new(pixels, 16, least.max(pixels.div_ceil((MOST_SUMS / len).clamp(1, MOST_PARTS))));
    if cut.parts == 1 {
        return sum(call, dy, 0..pixels, sums);
    }
    // The threads either take parts of their own, or share each part.
    let are_enough = cut.parts.is_multiple_of(cpu.threads()) || cut.parts >= TASKS_PER_THREAD * cpu.threads();
    let (alone, mut parts) = (cpu.alone(), Scratch::new(cut.parts * len));
    let (outer, inner) =
        if are_enough || depthwise::suits(call.filter) { (cpu, &alone) } else { (&alone, cpu) };
    outer.for_each_piece((&mut parts[..]).into(), len, |start, part| {
        sum(Call { cpu: inner, ..call }, dy, cut.part(start / len), part);
    });
    let total = Reduction::new(&[cut.parts, len], &[true, false]).expect("the parts are in memory");
    total.run(cpu, Reducer::Sum, parts[..].into(), sums);
}

/// Multiplies the transposed patches of some `pixels` by their `dy`.
fn multiply(call: Call, dy: Slice, pixels: Range<usize>, sums: SliceMut) {
    let Filter { outputs, groups, .. } = *call.filter;
    let sizes =
        Sizes { products: groups, rows: call.filter.depth(), depth: pixels.len(), columns: outputs / groups };
    let cpu = &packing_for(call.cpu, sizes.rows);
    let dy = Matrix::row_major(dy, outputs).offset(pixels.start * outputs);
    let packed = PackedMatrices::of_gradients(cpu, dy, [groups, sizes.depth, sizes.columns]);
    let left = |group, rows, steps: Range<usize>, target: &mut [f32], stride| {
        let own = pixels.start + steps.start..pixels.start + steps.end;
        gather_transposed(call, group, rows, own, target, stride);
        true
    };
    let [ones, zeros] = [1.0, 0.0].map(|value| halt::filled(value, outputs));
    let origin = Origin::Gathered(call.input.dtype());
    let products = Products { sizes, left: &left, origin, right: Right::Packed(&packed), side_by_side: true };
    products.run(cpu, Epilogue::affine(&ones, &zeros), sums);
}

/// Widens a `part` of the patches of `pixels`, with a column for each pixel.
fn gather_transposed(
    call: Call,
    group: usize,
    part: Range<usize>,
    pixels: Range<usize>,
    target: &mut [f32],
    stride: usize,
) {
    let isa = call.cpu.isa();
    if call.window.is_pointwise() {
        let first = pixels.start * call.pixel_stride + group * call.filter.depth() + part.start;
        let patches = Matrix::row_major(call.input, call.pixel_stride).offset(first);
        return transpose(isa, patches, [pixels.len(), part.len()], target, stride);
    }
    let patch_stride = part.len().next_multiple_of(isa.lanes());
    let mut patches = Scratch::new(BATCH_PIXELS * patch_stride);
    for first in pixels.clone().step_by(BATCH_PIXELS) {
        let batch = first..pixels.end.min(first + BATCH_PIXELS);
        gather(call, group, batch.clone(), part.clone(), &mut patches, patch_stride);
        let patches = Matrix::row_major(patches[..].into(), patch_stride);
        transpose(isa, patches, [batch.len(), part.len()], &mut target[first - pixels.start..], stride);
    }
}

fn transpose(isa: Isa, source: Matrix, [rows, columns]: [usize; 2], target: &mut [f32], stride: usize) {
    // The last few columns are quicker as a whole vector that overlaps the one before.
    let whole = columns - columns % isa.lanes();
    source.transposed().read(isa, 0..whole, 0..rows, target, stride);
    if whole < columns {
        let first = columns.saturating_sub(isa.lanes());
        source.transposed().read(isa, first..columns, 0..rows, &mut target[first * stride..], stride);
    }
}
