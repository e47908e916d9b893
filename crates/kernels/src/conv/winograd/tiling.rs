//! One task's block of tiles: transforming their inputs, multiplying, and transforming back.

use std::iter::successors;
use std::marker::PhantomData;
use std::ops::Range;

use super::transform::{Transform, both_ways};
use crate::access::matrix::padded_stride;
use crate::conv::filter::Call;
use crate::product::epilogue::{Destination, Region};
use crate::product::microkernel::{AnyPrepared, GROUP_COLUMNS, Microkernel, Prefetch, Rows, Strip};
use crate::product::packed::PackedMatrices;
use crate::simd::Simd;
use crate::{Float, Scratch, vectorized, with_float};

/// The sums of one output line that go through the epilogue together.
const LINE_SUMS: usize = 1024;

/// Tiles of side `OUT` from patches of side `IN`, in one group of channels or a few narrow ones.
pub(super) struct Tiling<'a, T, const IN: usize, const OUT: usize> {
    call: Call<'a>,
    packed: &'a PackedMatrices,
    tiles: Range<usize>,
    groups: Range<usize>,
    /// How the transformed inputs and the products lie: by position, then tile, then channel.
    inputs: Strides,
    products: Strides,
    transform: PhantomData<T>,
}

#[derive(Clone, Copy)]
struct Strides {
    position: usize,
    tile: usize,
}

impl Strides {
    fn new(tiles: usize, tile: usize) -> Self {
        Self { position: padded_stride(tiles * tile), tile }
    }
}

/// One of the products of a task: that of one group at one position, in one block of the depth.
#[derive(Clone, Copy)]
struct Term {
    /// Counted from the task's first.
    group: usize,
    position: usize,
    block: usize,
}

impl<'a, T: Transform<IN, OUT>, const IN: usize, const OUT: usize> Tiling<'a, T, IN, OUT> {
    /// Several `groups` must fit within [`GROUP_COLUMNS`] together, and be one block deep.
    pub fn new(
        call: Call<'a>,
        packed: &'a PackedMatrices,
        tiles: Range<usize>,
        groups: Range<usize>,
    ) -> Self {
        let inputs = Strides::new(tiles.len(), padded_stride(groups.len() * packed.depth()));
        // A group's padding is written over by the next group, and the last one's needs room.
        let padded = packed.columns().next_multiple_of(packed.kernel().geometry().panel_width);
        let width = ((groups.len() - 1) * packed.columns() + padded.min(GROUP_COLUMNS))
            .next_multiple_of(call.cpu.isa().lanes());
        Self {
            call,
            packed,
            inputs,
            products: Strides::new(tiles.len(), width),
            tiles,
            groups,
            transform: PhantomData,
        }
    }

    /// Computes these `columns` of each group.
    pub fn run(&self, columns: Range<usize>, destination: &Destination) {
        let (isa, channels) = (self.call.cpu.isa(), self.groups.len() * self.packed.depth());
        let mut inputs = Scratch::new(IN * IN * self.inputs.position);
        let mut products = Scratch::new(IN * IN * self.products.position);
        with_float!(self.call.input.dtype(), X => vectorized!(isa.fitting(channels), simd => {
            self.transform_inputs::<_, X>(simd, &mut inputs)
        }));
        let mut kept = Vec::new();
        let from = |start: usize| start..columns.end.min(start + GROUP_COLUMNS);
        for own in columns.clone().step_by(GROUP_COLUMNS).map(from) {
            let next = from(if own.end < columns.end { own.end } else { columns.start });
            self.multiply([own.clone(), next], &inputs, &mut kept, &mut products);
            let [first, last] =
                [self.groups.start, self.groups.end - 1].map(|group| group * self.packed.columns());
            vectorized!(isa, simd => self.transform_outputs(simd, &products, first + own.start..last + own.end, destination));
        }
    }

    /// The image and the first output row and column of a tile.
    #[inline]
    fn origin(&self, tile: usize) -> [usize; 3] {
        let [_, height, width] = &self.call.window.axes;
        let (rows, columns) = (height.output.div_ceil(OUT), width.output.div_ceil(OUT));
        [tile / columns / rows, tile / columns % rows * OUT, tile % columns * OUT]
    }

    /// The task's tiles in runs of up to `most` that lie side by side: each run's places in the task, and its origin.
    #[inline]
    fn runs(&self, most: usize) -> impl Iterator<Item = (Range<usize>, [usize; 3])> {
        let mut next = 0;
        std::iter::from_fn(move || {
            let origin = (next < self.tiles.len()).then(|| self.origin(self.tiles.start + next))?;
            let in_line = (self.call.window.axes[2].output - origin[2]).div_ceil(OUT);
            let run = next..self.tiles.len().min(next + in_line.min(most));
            next = run.end;
            Some((run, origin))
        })
    }

    /// Where each pixel of a tile's input starts. Those of the padding are `zeros`, which is one pixel long.
    #[inline(never)]
    fn patch<X>(&self, [image, top, left]: [usize; 3], input: &[X], zeros: &[X]) -> [[*const X; IN]; IN] {
        let Call { window, pixel_stride, .. } = self.call;
        let ([_, height, width], mut patch) = (&window.axes, [[zeros.as_ptr(); IN]; IN]);
        let xs = width.position(left, 0)..width.position(left, IN);
        let inside = xs.start.max(0)..xs.end.min(width.input as isize);
        for (tap_y, row) in patch.iter_mut().enumerate().filter(|_| !inside.is_empty()) {
            let Some(y) = height.source(top, tap_y) else { continue };
            let first = (window.line_start(image, 0, y) + inside.start as usize) * pixel_stride;
            let line = input[first..][..(inside.len() - 1) * pixel_stride + zeros.len()].as_ptr();
            let taps = (inside.start - xs.start) as usize..(inside.end - xs.start) as usize;
            for (x, pixel) in row[taps].iter_mut().enumerate() {
                *pixel = line.wrapping_add(x * pixel_stride);
            }
        }
        patch
    }

    #[inline(always)]
    fn transform_inputs<S: Simd, X: Float>(&self, simd: S, target: &mut [f32]) {
        let (first, channels) =
            (self.groups.start * self.packed.depth(), self.groups.len() * self.packed.depth());
        let input = self.call.input.typed::<X>().get(first..).unwrap_or_default();
        let mut zeros = Scratch::new(channels);
        zeros.fill(0.0);
        let zeros: &[X] = &bytemuck::cast_slice(&zeros)[..channels];
        let (last, stride) =
            (channels.checked_sub(S::LANES).expect("the filter suits"), self.inputs.position);
        for (run, [image, top, left]) in self.runs(usize::MAX) {
            for index in run.clone() {
                let patch = self.patch([image, top, left + (index - run.start) * OUT], input, zeros);
                let target =
                    target[index * self.inputs.tile..][..(IN * IN - 1) * stride + channels].as_mut_ptr();
                for at in (0..channels).step_by(S::LANES).map(|at| at.min(last)) {
                    // SAFETY: each pointer was sliced for all the channels, and no vector starts after `last`.
                    unsafe {
                        both_ways!(simd, T::input, IN => IN,
                            |y, x| simd.read(patch[y][x].add(at)),
                            |value| simd.write(value, target.add((y * IN + x) * stride + at)));
                    }
                }
            }
        }
    }

    /// The term whose weights follow those of `term`, unless that is the last.
    #[inline]
    fn after(&self, Term { group, position, block }: Term) -> Option<Term> {
        if block + 1 < self.packed.blocks().count {
            Some(Term { group, position, block: block + 1 })
        } else if position + 1 < IN * IN {
            Some(Term { group, position: position + 1, block: 0 })
        } else {
            (group + 1 < self.groups.len()).then_some(Term { group: group + 1, position: 0, block: 0 })
        }
    }

    /// Multiplies by the weights of some columns, while fetching those of the next. Each term's rows are prepared
    /// when they are first needed, and `kept` only if more columns are to come.
    fn multiply(
        &self,
        [columns, next]: [Range<usize>; 2],
        inputs: &[f32],
        kept: &mut Vec<AnyPrepared>,
        products: &mut [f32],
    ) {
        let (packed, kernel, count) = (self.packed, self.packed.kernel(), self.tiles.len());
        let tiles = count.div_ceil(kernel.geometry().tile_rows);
        let matrix = |term: Term| (self.groups.start + term.group) * IN * IN + term.position;
        let panels =
            |term: Term, columns: &Range<usize>| packed.panels(matrix(term), term.block, columns.clone());
        let first = Term { group: 0, position: 0, block: 0 };
        let mut own = panels(first, &columns);
        for (index, term) in successors(Some(first), |&term| self.after(term)).enumerate() {
            let following = self.after(term).map_or_else(|| panels(first, &next), |it| panels(it, &columns));
            let (Term { group, position, block }, steps) = (term, packed.blocks().range(term.block));
            let values = &inputs[position * self.inputs.position + group * packed.depth() + steps.start..];
            let rows = Rows {
                balance: packed.balance(matrix(term), block),
                ..Rows::computed(values, [count, steps.len()], self.inputs.tile)
            };
            if index == kept.len() && next.start > columns.start {
                kept.push(kernel.prepare(&rows));
            }
            let prepared = match kept.get(index) {
                Some(prepared) => prepared,
                None => &kernel.prepare(&rows),
            };
            let sums = &mut products[position * self.products.position + group * columns.len()..];
            let mut strip = Strip { rows: 0..count, sums, stride: self.products.tile, accumulate: block > 0 };
            kernel.multiply(&rows, prepared, &own, &mut strip, &mut Prefetch::new(following, own, tiles));
            own = following;
        }
    }

    #[inline(always)]
    fn transform_outputs<S: Simd>(
        &self,
        simd: S,
        products: &[f32],
        channels: Range<usize>,
        destination: &Destination,
    ) {
        let [_, height, width] = &self.call.window.axes;
        let (stride, len) = (self.products.position, channels.len().next_multiple_of(S::LANES));
        // The lines are spread over the cache's sets.
        let line_stride = padded_stride(LINE_SUMS);
        let mut room = Scratch::new(OUT * line_stride);
        for (run, [image, top, left]) in self.runs(LINE_SUMS / (OUT * len)) {
            for index in run.clone() {
                let products =
                    products[index * self.products.tile..][..(IN * IN - 1) * stride + len].as_ptr();
                let sums = room[(index - run.start) * OUT * len..][..(OUT - 1) * line_stride + OUT * len]
                    .as_mut_ptr();
                for at in (0..len).step_by(S::LANES) {
                    // SAFETY: both were sliced for `len` channels at every position.
                    unsafe {
                        both_ways!(simd, T::output, IN => OUT,
                            |y, x| simd.read(products.add((y * IN + x) * stride + at)),
                            |value| simd.write(value, sums.add(y * line_stride + x * len + at)));
                    }
                }
            }
            for (y, sums) in (top..height.output).zip(room.chunks_exact_mut(line_stride)) {
                let first = (image * height.output + y) * width.output + left;
                let rows = first..first + (run.len() * OUT).min(width.output - left);
                // SAFETY: the grid gives each task tiles and channels of its own.
                unsafe { destination.finish(sums, len, &Region { rows, columns: channels.clone() }) };
            }
        }
    }
}
