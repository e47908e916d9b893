//! 3×3 convolution by Winograd's minimal filtering, with up to four times fewer multiplications.
//!
//! The output is cut into square tiles. A task transforms the input patches of a block of tiles,
//! does one matrix product for each position in a patch, and transforms the products back. Only the
//! transformed weights are rounded: transformed inputs grow too much for float16.

mod transform;

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Mutex;

use transform::{Four, Transform, Two, both_ways};

use super::direct::read_panel;
use super::filter::{Call, Filter};
use crate::access::matrix::padded_stride;
use crate::access::window::{Axis, Window};
use crate::product::epilogue::{Destination, Epilogue, Region};
use crate::product::microkernel::{AnyPrepared, GROUP_COLUMNS, Microkernel, Prefetch, Rows, Strip};
use crate::product::packed::{PackedMatrices, PanelWriter};
use crate::runtime::split::{Cut, TaskGrid};
use crate::simd::Simd;
use crate::{Cpu, DType, Float, Isa, Scratch, Slice, SliceMut, vectorized, with_float};

/// The most tiles that a task takes. Fewer would read the weights too often, and more would push
/// the transformed inputs out of the cache.
const BLOCK_TILES: usize = 30;
/// The input transform needs a whole vector of channels.
const FEWEST_INPUTS: usize = 8;

/// The side of an output tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TileSize {
    Two = 2,
    Four = 4,
}

impl TileSize {
    /// Positions in a transformed patch, and so multiplications for each tile and pair of channels.
    pub(super) fn positions(self) -> usize {
        (self as usize + 2).pow(2)
    }

    pub(super) fn tiles(self, window: &Window) -> usize {
        let [_, height, width] = window.axes.map(|axis| axis.output.div_ceil(self as usize));
        window.batch * height * width
    }
}

pub(super) fn suits(filter: &Filter, window: &Window) -> bool {
    let [depth, height, width] = window.axes;
    let dense = |axis: Axis| (axis.kernel, axis.stride, axis.dilation) == (3, 1, 1);
    let flat = (depth.kernel, depth.stride, depth.padding) == (1, 1, [0, 0]);
    filter.groups == 1 && filter.inputs >= FEWEST_INPUTS && flat && dense(height) && dense(width)
}

#[derive(Debug)]
pub(super) struct Winograd {
    size: TileSize,
    /// One matrix for each position.
    packed: PackedMatrices,
    /// For each output channel, the power of two that undoes its weights' scaling.
    unscale: Vec<f32>,
}

impl Winograd {
    pub fn new(cpu: &Cpu, size: TileSize, filter: &Filter, weights: Slice, dtype: DType) -> Self {
        // Scaled weights need no range, so bfloat16 may as well have float16's three more bits.
        let dtype = if dtype.is_half() { DType::F16 } else { dtype };
        let unscale = Mutex::new(vec![1.0; filter.outputs]);
        let packed =
            PackedMatrices::build(cpu, dtype, [size.positions(), filter.inputs, filter.outputs], &|panel| {
                let mut taps = read_panel(cpu.isa(), filter, weights, panel);
                if dtype == DType::F16 {
                    let factors = normalise(cpu.isa(), &mut taps, panel.width());
                    unscale.lock().expect("copying cannot panic")[panel.columns()]
                        .copy_from_slice(&factors[..panel.columns().len()]);
                }
                match size {
                    TileSize::Two => Tiling::<Two, 4, 2>::pack(cpu.isa(), &taps, panel),
                    TileSize::Four => Tiling::<Four, 6, 4>::pack(cpu.isa(), &taps, panel),
                }
            });
        Self { size, packed, unscale: unscale.into_inner().expect("copying cannot panic") }
    }

    pub fn run(&self, call: Call, epilogue: Epilogue, output: SliceMut) {
        let Call { cpu, filter, window, .. } = call;
        let mut scale = Scratch::new(filter.outputs);
        scale
            .iter_mut()
            .zip(epilogue.scale)
            .zip(&self.unscale)
            .for_each(|((both, scale), unscale)| *both = scale * unscale);
        let destination = Destination::new(cpu.isa(), Epilogue { scale: &scale, ..epilogue }, output);

        // A 1×3×3 kernel treats each plane of a volume as an image.
        let [depth, height, width] = window.axes;
        let window = &Window::new(window.batch * depth.input, &[height, width]);
        let tiles = self.size.tiles(window);
        let (rows, columns) = (
            Cut::new(tiles, 1, BLOCK_TILES),
            Cut::new(filter.outputs, self.packed.kernel().geometry().panel_width, usize::MAX),
        );
        let work = tiles * self.size.positions() * filter.inputs * filter.outputs;
        let grid = TaskGrid { products: 1, rows, columns }.refined(cpu.threads(), work, [18, 256]);
        cpu.for_each(grid.tasks(), |index| {
            let (call, (_, tiles, columns)) = (Call { window, ..call }, grid.task(index));
            match self.size {
                TileSize::Two => {
                    Tiling::<Two, 4, 2>::new(call, tiles).run(&self.packed, columns, &destination)
                }
                TileSize::Four => {
                    Tiling::<Four, 6, 4>::new(call, tiles).run(&self.packed, columns, &destination)
                }
            }
        });
    }
}

/// Scales each column by a power of two, to a largest weight just under 2¹¹, and returns the
/// reciprocals. The transforms then neither overflow float16 nor reach its subnormals.
fn normalise(isa: Isa, rows: &mut [f32], width: usize) -> Vec<f32> {
    vectorized!(isa, _simd => {
        let mut largest = vec![0.0f32; width];
        for row in rows.chunks_exact(width) {
            largest.iter_mut().zip(row).for_each(|(largest, weight)| *largest = largest.max(weight.abs()));
        }
        let shifts = largest.iter().map(|largest| (10 + 127 - (largest.to_bits() >> 23) as i32).clamp(-120, 120));
        let factors: Vec<f32> = shifts.map(|shift| 2f32.powi(shift)).collect();
        for row in rows.chunks_exact_mut(width) {
            row.iter_mut().zip(&factors).for_each(|(weight, factor)| *weight *= factor);
        }
        factors.iter().map(|factor| factor.recip()).collect()
    })
}

/// A block of tiles, of side `OUT` from patches of side `IN`.
struct Tiling<'a, T, const IN: usize, const OUT: usize> {
    call: Call<'a>,
    tiles: Range<usize>,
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

impl<'a, T: Transform<IN, OUT>, const IN: usize, const OUT: usize> Tiling<'a, T, IN, OUT> {
    /// Transforms and stores a panel of `[3, 3, channels, width]` weights.
    fn pack(isa: Isa, taps: &[f32], panel: &mut PanelWriter) {
        let len = taps.len() / 9;
        let stride = padded_stride(len);
        let mut transformed = Scratch::new(IN * IN * stride);
        vectorized!(isa, simd => Self::transform_filter(simd, taps, &mut transformed, stride));
        for position in 0..IN * IN {
            panel.store(position, &transformed[position * stride..][..len]);
        }
    }

    #[inline(always)]
    fn transform_filter<S: Simd>(simd: S, taps: &[f32], target: &mut [f32], stride: usize) {
        let len = taps.len() / 9;
        for at in (0..len).step_by(S::LANES) {
            both_ways!(simd, T::filter, 3 => IN,
                |y, x| simd.load(&taps[(y * 3 + x) * len + at..]),
                |value| simd.store(value, &mut target[(y * IN + x) * stride + at..]));
        }
    }

    fn new(call: Call<'a>, tiles: Range<usize>) -> Self {
        let inputs = Strides::new(tiles.len(), padded_stride(call.filter.inputs));
        Self {
            call,
            inputs,
            products: Strides::new(tiles.len(), GROUP_COLUMNS),
            tiles,
            transform: PhantomData,
        }
    }

    /// The image and the first output row and column of a tile.
    #[inline]
    fn origin(&self, tile: usize) -> [usize; 3] {
        let [_, height, width] = &self.call.window.axes;
        let (rows, columns) = (height.output.div_ceil(OUT), width.output.div_ceil(OUT));
        [tile / columns / rows, tile / columns % rows * OUT, tile % columns * OUT]
    }

    fn run(&self, packed: &PackedMatrices, columns: Range<usize>, destination: &Destination) {
        let isa = self.call.cpu.isa();
        let mut inputs = Scratch::new(IN * IN * self.inputs.position);
        let mut products = Scratch::new(IN * IN * self.products.position);
        with_float!(self.call.input.dtype(), X => vectorized!(isa.fitting(self.call.filter.inputs), simd => {
            self.transform_inputs::<_, X>(simd, &mut inputs)
        }));
        let blocks = self.prepare(packed, &inputs);
        let group = |start: usize| start..columns.end.min(start + GROUP_COLUMNS);
        for start in columns.clone().step_by(GROUP_COLUMNS) {
            let next =
                if start + GROUP_COLUMNS < columns.end { start + GROUP_COLUMNS } else { columns.start };
            self.multiply(packed, [group(start), group(next)], &blocks, &mut products);
            vectorized!(isa, simd => self.transform_outputs(simd, &products, group(start), destination));
        }
    }

    /// Where each pixel of a tile's input starts. Those of the padding are `zeros`, which is one pixel long.
    #[inline(never)]
    fn patch<X>(&self, tile: usize, input: &[X], zeros: &[X]) -> [[*const X; IN]; IN] {
        let (window, channels, [image, top, left]) = (self.call.window, zeros.len(), self.origin(tile));
        let ([_, height, width], mut patch) = (&window.axes, [[zeros.as_ptr(); IN]; IN]);
        for (tap_y, row) in patch.iter_mut().enumerate() {
            let Some(line) = height.source(top, tap_y).map(|y| window.line_start(image, 0, y)) else {
                continue;
            };
            for (tap_x, pixel) in row.iter_mut().enumerate() {
                if let Some(x) = width.source(left, tap_x) {
                    *pixel = input[(line + x) * self.call.pixel_stride..][..channels].as_ptr();
                }
            }
        }
        patch
    }

    #[inline(always)]
    fn transform_inputs<S: Simd, X: Float>(&self, simd: S, target: &mut [f32]) {
        let Call { filter: &Filter { inputs: channels, .. }, input, .. } = self.call;
        let input = input.typed::<X>();
        let mut zeros = Scratch::new(channels);
        zeros.fill(0.0);
        let zeros: &[X] = &bytemuck::cast_slice(&zeros)[..channels];
        let last = channels.checked_sub(S::LANES).expect("the filter suits");
        for (index, tile) in self.tiles.clone().enumerate() {
            let patch = self.patch(tile, input, zeros);
            let stride = self.inputs.position;
            let target = target[index * self.inputs.tile..][..(IN * IN - 1) * stride + channels].as_mut_ptr();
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

    /// The transformed inputs as the microkernel takes them, by position and then by block of the depth.
    fn prepare<'i>(&self, packed: &'i PackedMatrices, inputs: &'i [f32]) -> Vec<(Rows<'i>, AnyPrepared)> {
        let blocks = packed.blocks();
        let mut prepared = Vec::with_capacity(IN * IN * blocks.count);
        for position in 0..IN * IN {
            for (block, steps) in (0..blocks.count).map(|block| (block, blocks.range(block))) {
                let values = &inputs[position * self.inputs.position + steps.start..];
                let rows = Rows::computed(values, [self.tiles.len(), steps.len()], self.inputs.tile);
                let rows = Rows { balance: packed.balance(position, block), ..rows };
                prepared.push((rows, packed.kernel().prepare(&rows)));
            }
        }
        prepared
    }

    /// Multiplies by the weights of one group of columns, while fetching those of the next.
    fn multiply(
        &self,
        packed: &PackedMatrices,
        [columns, next]: [Range<usize>; 2],
        inputs: &[(Rows, AnyPrepared)],
        products: &mut [f32],
    ) {
        let (kernel, blocks) = (packed.kernel(), packed.blocks());
        let tiles = self.tiles.len().div_ceil(kernel.geometry().tile_rows);
        for (index, (rows, prepared)) in inputs.iter().enumerate() {
            let (position, block) = (index / blocks.count, index % blocks.count);
            let panels = packed.panels(position, block, columns.clone());
            let next = match (block + 1 < blocks.count, position + 1 < IN * IN) {
                (true, _) => packed.panels(position, block + 1, columns.clone()),
                (false, true) => packed.panels(position + 1, 0, columns.clone()),
                (false, false) => packed.panels(0, 0, next.clone()),
            };
            let mut strip = Strip {
                rows: 0..rows.count,
                sums: &mut products[position * self.products.position..],
                stride: self.products.tile,
                accumulate: block > 0,
            };
            kernel.multiply(rows, prepared, &panels, &mut strip, &mut Prefetch::new(next, panels, tiles));
        }
    }

    #[inline(always)]
    fn transform_outputs<S: Simd>(
        &self,
        simd: S,
        products: &[f32],
        columns: Range<usize>,
        destination: &Destination,
    ) {
        let [_, height, width] = &self.call.window.axes;
        let (stride, len) =
            (self.products.position, columns.len().min(GROUP_COLUMNS).next_multiple_of(S::LANES));
        let mut room = Scratch::new(OUT * OUT * GROUP_COLUMNS);
        let sums = &mut room[..OUT * OUT * GROUP_COLUMNS];
        for (index, tile) in self.tiles.clone().enumerate() {
            let products = products[index * self.products.tile..][..(IN * IN - 1) * stride + len].as_ptr();
            for at in (0..len).step_by(S::LANES) {
                both_ways!(simd, T::output, IN => OUT,
                    // SAFETY: `products` was sliced for `len` channels at every position.
                    |y, x| unsafe { simd.read(products.add((y * IN + x) * stride + at)) },
                    |value| simd.store(value, &mut sums[(y * OUT + x) * GROUP_COLUMNS + at..]));
            }
            let [image, top, left] = self.origin(tile);
            for (y, sums) in (top..height.output).zip(sums.chunks_exact_mut(OUT * GROUP_COLUMNS)) {
                let first = (image * height.output + y) * width.output + left;
                let region =
                    Region { rows: first..first + OUT.min(width.output - left), columns: columns.clone() };
                // SAFETY: the grid gives each task tiles and columns of its own.
                unsafe { destination.finish(sums, GROUP_COLUMNS, &region) };
            }
        }
    }
}
