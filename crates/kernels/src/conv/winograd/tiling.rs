//! One task's block of tiles: transforming their inputs, multiplying, and transforming back.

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

/// The transformed inputs of one group at one position, in one block of the depth.
struct Factor<'a> {
    position: usize,
    group: usize,
    block: usize,
    rows: Rows<'a>,
    prepared: AnyPrepared,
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
        let factors = self.prepare(&inputs);
        let from = |start: usize| start..columns.end.min(start + GROUP_COLUMNS);
        for own in columns.clone().step_by(GROUP_COLUMNS).map(from) {
            let next = from(if own.end < columns.end { own.end } else { columns.start });
            self.multiply([own.clone(), next], &factors, &mut products);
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

    /// The transformed inputs as the microkernel takes them, in the order of their weights.
    fn prepare<'i>(&'i self, inputs: &'i [f32]) -> Vec<Factor<'i>> {
        let (packed, blocks) = (self.packed, self.packed.blocks());
        let mut factors = Vec::with_capacity(self.groups.len() * IN * IN * blocks.count);
        for group in self.groups.clone() {
            for position in 0..IN * IN {
                for (block, steps) in (0..blocks.count).map(|block| (block, blocks.range(block))) {
                    let start = position * self.inputs.position
                        + (group - self.groups.start) * packed.depth()
                        + steps.start;
                    let rows = Rows {
                        balance: packed.balance(group * IN * IN + position, block),
                        ..Rows::computed(&inputs[start..], [self.tiles.len(), steps.len()], self.inputs.tile)
                    };
                    factors.push(Factor {
                        position,
                        group,
                        block,
                        rows,
                        prepared: packed.kernel().prepare(&rows),
                    });
                }
            }
        }
        factors
    }

    /// Multiplies by the weights of some columns, while fetching those of the next.
    fn multiply(&self, [columns, next]: [Range<usize>; 2], factors: &[Factor], products: &mut [f32]) {
        let kernel = self.packed.kernel();
        let tiles = self.tiles.len().div_ceil(kernel.geometry().tile_rows);
        let panels = |factor: &Factor, columns: &Range<usize>| {
            self.packed.panels(factor.group * IN * IN + factor.position, factor.block, columns.clone())
        };
        let mut own = panels(&factors[0], &columns);
        for (index, factor) in factors.iter().enumerate() {
            let following =
                factors.get(index + 1).map_or_else(|| panels(&factors[0], &next), |it| panels(it, &columns));
            let start =
                factor.position * self.products.position + (factor.group - self.groups.start) * columns.len();
            let mut strip = Strip {
                rows: 0..self.tiles.len(),
                sums: &mut products[start..],
                stride: self.products.tile,
                accumulate: factor.block > 0,
            };
            kernel.multiply(
                &factor.rows,
                &factor.prepared,
                &own,
                &mut strip,
                &mut Prefetch::new(following, own, tiles),
            );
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
