//! 3×3 convolution by Winograd's minimal filtering, with up to four times fewer multiplications.
//!
//! The output is cut into square tiles. A task transforms the input patches of a block of tiles,
//! does one matrix product for each position in a patch, and transforms the products back. The
//! transformed inputs are never rounded to float16, for which they grow too much.

mod tiling;
mod transform;

use std::sync::Mutex;

use tiling::Tiling;
use transform::{Four, Transform, Two, both_ways};

use super::direct::ReadPanel;
use super::filter::{Call, Filter};
use crate::access::matrix::padded_stride;
use crate::access::window::{Axis, Window};
use crate::product::epilogue::{Destination, Epilogue};
use crate::product::microkernel::{GROUP_COLUMNS, Microkernel};
use crate::product::packed::{PackedMatrices, PanelWriter};
use crate::runtime::split::{Cut, TaskGrid};
use crate::simd::Simd;
use crate::{Cpu, DType, Isa, Scratch, SliceMut, vectorized};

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
    filter.inputs / filter.groups >= FEWEST_INPUTS && flat && dense(height) && dense(width)
}

#[derive(Debug)]
pub(super) struct Winograd {
    size: TileSize,
    /// One matrix for each group and position.
    packed: PackedMatrices,
    /// For each output channel, the power of two that undoes its weights' scaling.
    unscale: Vec<f32>,
}

impl Winograd {
    pub fn new(cpu: &Cpu, size: TileSize, filter: &Filter, read: &ReadPanel, dtype: DType) -> Self {
        // Scaled weights need no range, so bfloat16 may as well have float16's three more bits.
        let dtype = if dtype.is_half() { DType::F16 } else { dtype };
        let unscale = Mutex::new(vec![1.0; filter.outputs]);
        let [depth, columns] = [filter.inputs, filter.outputs].map(|all| all / filter.groups);
        let packed =
            PackedMatrices::build(cpu, dtype, [filter.groups * size.positions(), depth, columns], &|panel| {
                for group in 0..filter.groups {
                    let mut taps = read(group, panel);
                    if dtype == DType::F16 {
                        let factors = normalise(cpu.isa(), &mut taps, panel.width());
                        unscale.lock().expect("copying cannot panic")[group * columns..][panel.columns()]
                            .copy_from_slice(&factors[..panel.columns().len()]);
                    }
                    match size {
                        TileSize::Two => pack::<Two, 4, 2>(cpu.isa(), &taps, group, panel),
                        TileSize::Four => pack::<Four, 6, 4>(cpu.isa(), &taps, group, panel),
                    }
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
        let (packed, tiles) = (&self.packed, self.size.tiles(window));
        // Narrow groups go together, so that they read and write whole cache lines.
        let bundles = Cut::new(
            filter.groups,
            1,
            if packed.blocks().count == 1 { GROUP_COLUMNS / packed.columns() } else { 1 },
        );
        let unit = if bundles.longest() > 1 { GROUP_COLUMNS } else { packed.kernel().geometry().panel_width };
        let grid = TaskGrid {
            products: bundles.parts,
            rows: Cut::new(tiles, 1, BLOCK_TILES),
            columns: Cut::new(packed.columns(), unit, usize::MAX),
        };
        let work = tiles * self.size.positions() * packed.depth() * filter.outputs;
        let grid = grid.refined(cpu.threads(), work, [18, 256]);
        cpu.for_each(grid.tasks(), |index| {
            let (call, (bundle, tiles, columns)) = (Call { window, ..call }, grid.task(index));
            let groups = bundles.part(bundle);
            match self.size {
                TileSize::Two => {
                    Tiling::<Two, 4, 2>::new(call, packed, tiles, groups).run(columns, &destination)
                }
                TileSize::Four => {
                    Tiling::<Four, 6, 4>::new(call, packed, tiles, groups).run(columns, &destination)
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

/// Transforms and stores a panel of one group's `[3, 3, channels, width]` weights.
fn pack<T: Transform<IN, OUT>, const IN: usize, const OUT: usize>(
    isa: Isa,
    taps: &[f32],
    group: usize,
    panel: &mut PanelWriter,
) {
    let len = taps.len() / 9;
    let stride = padded_stride(len);
    let mut transformed = Scratch::new(IN * IN * stride);
    vectorized!(isa, simd => for at in (0..len).step_by(isa.lanes()) {
        both_ways!(simd, T::filter, 3 => IN,
            |y, x| simd.load(&taps[(y * 3 + x) * len + at..]),
            |value| simd.store(value, &mut transformed[(y * IN + x) * stride + at..]));
    });
    for position in 0..IN * IN {
        panel.store(group * IN * IN + position, &transformed[position * stride..][..len]);
    }
}
