//! A product that skips the zeros of its left operand, which after a ReLU are often most of it.
//!
//! Each row's nonzero values are listed once. A row then meets a whole group of columns, so each
//! multiplication loads and widens a weight of its own, from a slab that stays in L1. Terms are added
//! in a tile's order, so with finite weights the sums are a tile's too, and the choice is free.

use std::ops::Range;

use super::interface::{Rows, Strip};
use super::panels::{GROUP_COLUMNS, Panels};
use super::tile::{self, Scales, TILE_VECTORS, TileLoop};
use crate::runtime::aligned::CACHE_LINE;
use crate::simd::{MAX_LANES, Mask, Simd, Vector, for_each_vector};
use crate::{DType, Float, Isa, Scratch, vectorized};

/// The weights that all rows meet before the next ones. They share L1 with the lists and the sums.
const SLAB_BYTES: usize = 12 << 10;
const MAX_SLAB_DEPTH: usize = SLAB_BYTES / (GROUP_COLUMNS * 2);
/// Fewer rows wait for their weights to arrive, whatever they skip.
const LEAST_ROWS: usize = 8;
/// Rows that are counted to judge the rest.
const SAMPLED_ROWS: usize = 4;
/// The most vectors in a group's row.
const MAX_VECTORS: usize = GROUP_COLUMNS / 4;

/// The share of nonzero values below which skipping the zeros beats a tile. Zero if it never does.
fn break_even(isa: Isa, weights: DType) -> f32 {
    match (isa, weights) {
        (Isa::Portable(_), _) => 0.0,
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx2(_), _) => match weights {
            DType::F16 if widens_for_free() => 0.6,
            DType::F32 => 0.5,
            _ => 0.4,
        },
        // Two thirds of what counting Skylake's vector operations gives, which leaves room for the listing.
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx512(_), _) => {
            if weights == DType::BF16 {
                0.25
            } else {
                0.35
            }
        }
        // Likewise for Neoverse N1.
        #[cfg(target_arch = "aarch64")]
        (Isa::Neon(_), _) => match weights {
            DType::F16 => 0.2,
            DType::BF16 => 0.35,
            _ => 0.5,
        },
    }
}

/// AMD's cores widen beside their multipliers. Intel's use the same ports for both.
#[cfg(target_arch = "x86_64")]
fn widens_for_free() -> bool {
    use std::arch::x86_64::__cpuid;
    use std::sync::LazyLock;

    static IS_AMD: LazyLock<bool> = LazyLock::new(|| __cpuid(0).ebx.to_le_bytes() == *b"Auth");
    *crate::runtime::fork::force(&IS_AMD)
}

/// A block of a left operand, without its zeros.
pub struct Nonzeros {
    rows: usize,
    depth: usize,
    slab_depth: usize,
    /// By slab, then by row.
    values: Scratch,
    /// For each value, the bytes from the start of a panel's slab to its weights, as `u32`.
    offsets: Scratch,
    /// Where each row's values start in each slab, and where the last end, as `u32`.
    starts: Scratch,
}

impl Nonzeros {
    /// Lists a block, if that pays with weights of type `weights`.
    pub(super) fn of(isa: Isa, weights: DType, block: &Rows) -> Option<Self> {
        let mut listed = Self::room(isa, break_even(isa, weights), weights, block)?;
        vectorized!(isa, simd => listed.list(simd, block, weights, #[inline(always)] |it| !it.eq(simd.splat(0.0))));
        Some(listed)
    }

    /// Lists a block of int16 pairs, if that pays. Beside the tiles of AVX-512 it never does.
    #[cfg(target_arch = "x86_64")]
    pub(super) fn of_pairs(isa: Isa, block: &Rows) -> Option<Self> {
        let Isa::Avx2(simd) = isa else { return None };
        let mut listed = Self::room(isa, 0.62, DType::F32, block)?;
        simd.vectorize(
            #[inline(always)]
            || {
                listed.list(
                    simd,
                    block,
                    DType::F32,
                    #[inline(always)]
                    |it| simd.nonzero_pairs(it),
                )
            },
        );
        Some(listed)
    }

    /// Empty lists for a block, if a sample of it has less than the share `break_even` of nonzero values.
    fn room(isa: Isa, break_even: f32, weights: DType, block: &Rows) -> Option<Self> {
        let (left, &Rows { count: rows, depth, stride, .. }) = (block.values.typed::<f32>(), block);
        if rows < LEAST_ROWS || break_even == 0.0 {
            return None;
        }
        let samples = (0..SAMPLED_ROWS).map(|sample| (2 * sample + 1) * rows / (2 * SAMPLED_ROWS));
        let count = |row: usize| {
            left[row * stride..][..depth].iter().map(|&value| u32::from(value != 0.0)).sum::<u32>()
        };
        let nonzero: u32 = vectorized!(isa, _simd => samples.map(count).sum());
        if nonzero as f32 >= break_even * (SAMPLED_ROWS * depth) as f32 {
            return None;
        }
        let slabs = depth.div_ceil(SLAB_BYTES / (GROUP_COLUMNS * weights.size()));
        Some(Self {
            rows,
            depth,
            slab_depth: depth.div_ceil(slabs).next_multiple_of(MAX_LANES),
            values: Scratch::new(rows * depth + MAX_LANES),
            offsets: Scratch::new(rows * depth + MAX_LANES),
            starts: Scratch::new(rows * slabs + 1),
        })
    }

    #[inline]
    fn slabs(&self) -> impl ExactSizeIterator<Item = Range<usize>> + use<> {
        let Self { depth, slab_depth, .. } = *self;
        (0..depth).step_by(slab_depth).map(move |start| start..depth.min(start + slab_depth))
    }

    #[inline(always)]
    fn list<S: Simd>(
        &mut self,
        simd: S,
        block: &Rows,
        weights: DType,
        is_kept: impl Fn(S::Vector) -> <S::Vector as Vector>::Mask,
    ) {
        let (left, stride) = (block.values.typed::<f32>(), block.stride);
        let step_bytes = tile::width::<S>() * weights.size();
        // The offsets are only moved about, so they can travel as floats.
        let ramp: [f32; MAX_SLAB_DEPTH] =
            std::array::from_fn(|step| f32::from_bits((step * step_bytes) as u32));
        let (slabs, values, offsets) = (self.slabs(), self.values.as_mut_ptr(), self.offsets.as_mut_ptr());
        let (starts, mut count): (&mut [u32], usize) = (bytemuck::cast_slice_mut(&mut self.starts), 0);
        starts[0] = 0;
        for (slab, ends) in slabs.zip(starts[1..].chunks_exact_mut(self.rows)) {
            assert!(slab.len() <= MAX_SLAB_DEPTH);
            for (row, end) in ends.iter_mut().enumerate() {
                let row = &left[row * stride..][slab.clone()];
                for_each_vector!(S, row.len(), lanes => {
                    let vector = simd.load_or(&row[lanes.clone()], 0.0);
                    let kept = is_kept(vector);
                    // SAFETY: both lists have room for every value and one more vector, and the
                    // ramp is whole vectors long.
                    unsafe {
                        let places = simd.read(ramp.as_ptr().add(lanes.start));
                        simd.write(simd.compress(vector, kept), values.add(count));
                        simd.write(simd.compress(places, kept), offsets.add(count));
                    }
                    count += kept.bits().count_ones() as usize;
                });
                *end = count as u32;
            }
        }
    }

    /// Does what tiles would do with a whole group of panels. Meanwhile it fetches the strip's share of
    /// the `next` ones.
    pub(super) fn multiply<W: Float, I: TileLoop<f32, W>>(
        &self,
        inner: I,
        block: &Rows,
        panels: &Panels,
        strip: &mut Strip<f32>,
        next: &[u8],
    ) {
        let share = |row: usize| next.len() * row / self.rows;
        let ahead = &next[share(strip.rows.start)..share(strip.rows.end)];
        inner.simd().vectorize(
            #[inline(always)]
            || self.multiply_as::<I::Simd, W>(inner, block, panels, strip, ahead),
        );
    }

    #[inline(always)]
    fn multiply_as<S: Simd, W: Float>(
        &self,
        inner: impl TileLoop<f32, W, Simd = S>,
        block: &Rows,
        panels: &Panels,
        strip: &mut Strip<f32>,
        ahead: &[u8],
    ) {
        let (simd, first, rows) = (inner.simd(), strip.rows.start, strip.rows.len());
        let (row_scales, scales) =
            (block.values.typed::<f32>()[self.depth..].as_ptr(), panels.scales(tile::width::<S>()));
        let (sums, sums_stride, accumulate) = (&mut *strip.sums, strip.stride, strip.accumulate);
        let (width, vectors) = (tile::width::<S>(), GROUP_COLUMNS / S::LANES);
        assert!(panels.depth == self.depth && panels.count * width == GROUP_COLUMNS);
        let (weights, panel_stride) = (panels.weights::<W>(width), panels.stride / size_of::<W>());
        let last = self.slabs().len() - 1;
        let (starts, offsets): (&[u32], &[u32]) =
            (bytemuck::cast_slice(&self.starts), bytemuck::cast_slice(&self.offsets));
        let mut ahead =
            ahead.chunks(ahead.len().div_ceil(rows * (last + 1)).max(1).next_multiple_of(CACHE_LINE));
        let mut unfinished = Scratch::new(rows * GROUP_COLUMNS);
        for (index, slab) in self.slabs().enumerate() {
            let mut panels = [weights.as_ptr(); MAX_VECTORS / TILE_VECTORS];
            for (number, panel) in panels[..vectors / TILE_VECTORS].iter_mut().enumerate() {
                *panel = weights[number * panel_stride + slab.start * width..].as_ptr();
            }
            let lists = starts[index * self.rows + first..][..=rows].windows(2);
            for (row, (list, unfinished)) in lists.zip(unfinished.chunks_exact_mut(GROUP_COLUMNS)).enumerate()
            {
                for line in ahead.next().unwrap_or_default().chunks(CACHE_LINE) {
                    simd.prefetch(line.as_ptr());
                }
                let totals = &mut [simd.splat(0.0); MAX_VECTORS][..vectors];
                if index > 0 {
                    for (vector, total) in totals.iter_mut().enumerate() {
                        *total = simd.load(&unfinished[vector * S::LANES..]);
                    }
                }
                let list = list[0] as usize..list[1] as usize;
                // SAFETY: each offset is that of a step within the slab, in any of the panels.
                unsafe { add_terms(inner, totals, &self.values[list.clone()], &offsets[list], &panels) };
                if index < last {
                    for (vector, &total) in totals.iter().enumerate() {
                        simd.store(total, &mut unfinished[vector * S::LANES..]);
                    }
                    continue;
                }
                let target = sums[row * sums_stride..][..GROUP_COLUMNS].as_mut_ptr();
                for (vector, &total) in totals.iter().enumerate() {
                    let panel =
                        scales.wrapping_byte_add(vector / TILE_VECTORS * panel_stride * size_of::<W>());
                    let scales = Scales {
                        row: row_scales.wrapping_add((first + row) * block.stride),
                        columns: panel.wrapping_add(vector % TILE_VECTORS * S::LANES),
                    };
                    // SAFETY: `target` was sliced for the group, and a loop that has scales finds them there.
                    unsafe { inner.store(total, scales, target.add(vector * S::LANES), accumulate) };
                }
            }
        }
    }
}

/// Adds each value times the weights at its offset in each panel.
///
/// # Safety
/// A panel's width of weights is readable at each offset from each panel that `totals` spans.
#[inline(always)]
unsafe fn add_terms<S: Simd, W: Float>(
    inner: impl TileLoop<f32, W, Simd = S>,
    totals: &mut [S::Vector],
    values: &[f32],
    offsets: &[u32],
    panels: &[*const W],
) {
    let simd = inner.simd();
    macro_rules! add_term {
        ($value:expr, $offset:expr) => {
            for (vector, total) in totals.iter_mut().enumerate() {
                // SAFETY: the contract is the caller's.
                let weight = unsafe {
                    let step = panels[vector / TILE_VECTORS].byte_add($offset as usize);
                    simd.read(step.add(vector % TILE_VECTORS * S::LANES))
                };
                *total = inner.add_term(*total, simd.splat($value), weight);
            }
        };
    }
    let ((value_pairs, odd_value), (offset_pairs, odd_offset)) =
        (values.as_chunks::<2>(), offsets.as_chunks::<2>());
    for (values, offsets) in value_pairs.iter().zip(offset_pairs) {
        add_term!(values[0], offsets[0]);
        add_term!(values[1], offsets[1]);
    }
    if let ([value], [offset]) = (odd_value, odd_offset) {
        add_term!(*value, *offset);
    }
}
