//! Attention with float32 sums, through the matrix product's microkernel.
//!
//! A task owns some queries of one head. It packs a block of keys and values, which stays in L2,
//! and takes the queries past it a tile at a time: their scores never leave L1. Each query keeps a
//! running maximum and total, by which its sums are rescaled from one block to the next.

use std::ops::Range;

use super::description::{Attention, HeadSizes, Inputs, Scores, Source};
use super::head::Head;
use super::running::exponentiate;
use crate::access::staging;
use crate::product::microkernel::{
    AnyMicrokernel, AnyPrepared, Geometry, Job, Microkernel, Panels, Prefetch, Rows, Strip,
};
use crate::product::packed::PackingRoom;
use crate::runtime::disjoint::Disjoint;
use crate::runtime::split::{Cut, TASKS_PER_THREAD, tasks_wanted};
use crate::{Cpu, DType, Scratch, SliceMut, vectorized, with_float};

/// Float32 values of keys and values, and as many of queries and sums, that a task keeps in L2.
const BUDGET: usize = 32 << 10;
/// However deep the heads are, fewer rows would not pay for packing.
const FEWEST_ROWS: usize = 96;
/// A tile's scores take 2 kB a row at most.
const MOST_ROWS: usize = 512;
/// What a score's exponential costs, in multiply-adds.
const SOFTMAX_WORK: usize = 32;

pub(super) fn attend(cpu: &Cpu, attention: &Attention, inputs: Inputs, output: SliceMut) {
    let HeadSizes { heads, queries, keys, depth, value_depth } = attention.sizes;
    let most = (BUDGET / (depth + value_depth)).clamp(FEWEST_ROWS, MOST_ROWS);
    let kernels = Kernels::new(cpu, attention, inputs, output.dtype(), [queries.min(most), keys.min(most)]);
    let Geometry { tile_rows: height, panel_width, .. } = kernels.keys.geometry();
    // Blocks and tiles begin at the same places on any number of threads, and so give the same bits.
    let key_cut = Cut::new(keys, panel_width, most);
    let work = (heads * queries).saturating_mul(keys).saturating_mul(depth + value_depth + SOFTMAX_WORK);
    // `most` keeps a task short already, and smaller blocks would pack the keys more often.
    let parts = tasks_wanted(cpu.threads(), work).min(cpu.threads() * TASKS_PER_THREAD).div_ceil(heads);
    let query_cut =
        Cut::new(queries, height, most.min(queries.div_ceil(parts).max(FEWEST_ROWS / 2) + height));
    let output = Disjoint::new(output);
    cpu.for_each(heads * query_cut.parts, |index| {
        let head = Head { attention, inputs, isa: cpu.isa(), index: index / query_cut.parts };
        let queries = query_cut.part(index % query_cut.parts);
        let (sums, stride) = head.attend(kernels, queries.clone(), key_cut);
        let start = attention.output.row_start(head.index, queries.start);
        with_float!(output.dtype(), T => vectorized!(head.isa, simd => {
            for (row, sums) in sums.chunks_exact(stride).enumerate() {
                let start = start + row * attention.output.row_stride;
                // SAFETY: the output's matrices are a permutation, and each row belongs to one task.
                let target = unsafe { output.claim::<T>(start..start + value_depth) };
                staging::copy(simd, &sums[..value_depth], target);
            }
        }));
    });
}

pub(super) fn scores(cpu: &Cpu, attention: &Attention, inputs: Inputs, stage: Scores, output: SliceMut) {
    let HeadSizes { queries, keys, depth, .. } = attention.sizes;
    let (isa, kernels) = (cpu.isa(), Kernels::new(cpu, attention, inputs, DType::F32, [queries, keys]));
    let width = kernels.keys.geometry().panel_width;
    cpu.for_each_piece(output, queries * keys, |start, mut output| {
        let head = Head { attention, inputs, isa, index: start / (queries * keys) };
        let (mut key_room, mut row) =
            (PackingRoom::new(kernels.keys, depth, keys), Scratch::new(keys.next_multiple_of(width)));
        let (scaled, seen) = (head.scaled_queries(0..queries), head.seen(0..queries, 0..keys, width));
        let (panels, _) = key_room.pack(head.matrix(&attention.key), 0..depth, 0..seen.end);
        for query in 0..queries {
            let (scores, hidden) = row.split_at_mut(panels.count * width);
            let left = Rows::computed(&scaled[query * depth..], [1, depth], depth);
            multiply_tile(
                kernels.keys,
                &left,
                &kernels.keys.prepare(&left),
                panels,
                Strip { rows: 0..1, stride: scores.len(), sums: scores, accumulate: false },
            );
            head.adjust_all(query..query + 1, 0..seen.end, scores);
            hidden.fill(f32::NEG_INFINITY);
            if stage == Scores::Normalised {
                let mut running = [head.start()];
                exponentiate(isa, false, &mut row, &mut running, &mut [0.0]);
                running[0].finish(attention.zeroed, &mut row);
            }
            staging::narrow(isa, &row[..keys], output.range(query * keys..(query + 1) * keys));
        }
    });
}

/// The microkernels of the two products, whose tiles and panels are of one size.
#[derive(Clone, Copy)]
struct Kernels {
    keys: AnyMicrokernel,
    values: AnyMicrokernel,
    /// Whether the values and the result are float16, so that the weights need not be precise.
    is_coarse: bool,
}

impl Kernels {
    /// For blocks of these queries and keys.
    fn new(
        cpu: &Cpu,
        attention: &Attention,
        inputs: Inputs,
        output: DType,
        [queries, keys]: [usize; 2],
    ) -> Self {
        let Attention { query, key, value, sizes, rounded, .. } = attention;
        let query = inputs.of(query).dtype();
        let dtype_of = |source: &Source, rounded: Option<DType>| {
            rounded.filter(|_| query.is_half() && output.is_half()).unwrap_or(inputs.of(source).dtype())
        };
        let [key, value] = [dtype_of(key, rounded[0]), dtype_of(value, rounded[1])];
        let choose = |right: DType, depth: usize, columns: usize| {
            AnyMicrokernel::fastest(Job::computed(cpu, [query, right, output], [queries, depth, columns]))
        };
        Self {
            is_coarse: [value, output] == [DType::F16; 2] && cpu.allows_int16(),
            keys: choose(key, sizes.depth, keys),
            values: choose(value, keys, sizes.value_depth),
        }
    }
}

fn multiply_tile(
    kernel: AnyMicrokernel,
    rows: &Rows,
    prepared: &AnyPrepared,
    panels: Panels,
    mut strip: Strip<f32>,
) {
    kernel.multiply(rows, prepared, &panels, &mut strip, &mut Prefetch::new(panels, panels, 1));
}

impl Head<'_> {
    /// The results of some queries, and the stride of their rows.
    fn attend(&self, kernels: Kernels, queries: Range<usize>, key_cut: Cut) -> (Scratch, usize) {
        let Attention { sizes: HeadSizes { depth, value_depth, .. }, key, value, zeroed, .. } =
            self.attention;
        let (isa, Geometry { tile_rows: height, panel_width: width, .. }) =
            (self.isa, kernels.keys.geometry());
        let (stride, most_keys) =
            (value_depth.next_multiple_of(width), key_cut.longest().next_multiple_of(width));
        let mut sums = Scratch::new(queries.len() * stride);
        let scaled = self.scaled_queries(queries.clone());
        let scaled = Rows::computed(&scaled, [queries.len(), *depth], *depth);
        let prepared = kernels.keys.prepare(&scaled);
        let mut key_room = PackingRoom::new(kernels.keys, *depth, most_keys);
        let mut value_room = PackingRoom::new(kernels.values, most_keys, stride);
        let mut score_room = Scratch::new(height * most_keys);
        let mut running = [self.start(); MOST_ROWS];
        sums.fill(0.0);
        let HeadSizes { queries: all_queries, keys, .. } = self.attention.sizes;
        let [own, all] = [queries.clone(), 0..all_queries].map(|queries| self.seen(queries, 0..keys, width));
        let blocks = (0..key_cut.parts).map(|part| key_cut.part(part));
        for block in blocks.filter(|block| block.start < own.end && own.start < block.end) {
            // Rounded values share scales, so a block is the same whichever queries a task has.
            let block = block.start.max(all.start)..block.end.min(all.end);
            let (key_panels, _) = key_room.pack(self.matrix(key), 0..*depth, block.clone());
            // A key that draws most of the attention often has a value near zero.
            value_room.balance(isa, self.matrix(value), block.clone(), 0..*value_depth);
            let (value_panels, balance) = value_room.pack(self.matrix(value), block.clone(), 0..*value_depth);
            for (tile, sums) in sums.chunks_mut(height * stride).enumerate() {
                let rows = tile * height..tile * height + sums.len() / stride;
                let queries = queries.start + rows.start..queries.start + rows.end;
                let keys = self.seen(queries.clone(), block.clone(), width);
                if keys.is_empty() {
                    continue;
                }
                let within = keys.start - block.start..keys.end - block.start;
                let panels = key_panels.only(within.start / width..within.end.div_ceil(width));
                let scores = &mut score_room[..rows.len() * panels.count * width];
                let strip = Strip {
                    rows: rows.clone(),
                    sums: scores,
                    stride: panels.count * width,
                    accumulate: false,
                };
                multiply_tile(kernels.keys, &scaled, &prepared, panels, strip);
                self.adjust_all(queries, keys, scores);
                exponentiate(isa, kernels.is_coarse, scores, &mut running[rows.clone()], sums);
                let weights = Rows::computed(scores, [rows.len(), within.len()], panels.count * width);
                let values = Panels { first_step: within.start, depth: within.len(), ..value_panels };
                let weights = Rows { balance: balance.map(|all| &all[within]), ..weights };
                let strip = Strip { rows: 0..rows.len(), sums, stride, accumulate: true };
                multiply_tile(kernels.values, &weights, &kernels.values.prepare(&weights), values, strip);
            }
        }
        vectorized!(isa, _simd => {
            for (running, sums) in running.iter().zip(sums.chunks_exact_mut(stride)) {
                running.finish(*zeroed, sums);
            }
        });
        (sums, stride)
    }

    fn scaled_queries(&self, queries: Range<usize>) -> Scratch {
        let depth = self.attention.sizes.depth;
        let mut scaled = Scratch::new(queries.len() * depth);
        self.scale_queries(queries, &mut scaled, depth);
        scaled
    }
}
