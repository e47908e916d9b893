//! Attention with float32 sums, through the matrix product's microkernel.
//!
//! A task owns some queries of one head. It packs a block of keys and values, which stays in L2,
//! and takes the queries past it a tile at a time: their scores never leave L1. Each query keeps a
//! running maximum and total, by which its sums are rescaled from one block to the next.

use std::ops::{Add, Mul, Range};

use super::description::{Adjustment, Attention, HeadSizes, Inputs, Scores, Source, Zeroed};
use crate::access::matrix::Matrix;
use crate::access::staging;
use crate::elementwise::activation::Activation;
use crate::norm::softmax::greatest;
use crate::product::microkernel::{
    AnyMicrokernel, AnyPrepared, Geometry, Job, Microkernel, Panels, Prefetch, Rows, Strip,
};
use crate::product::packed::PackingRoom;
use crate::runtime::disjoint::Disjoint;
use crate::runtime::split::Cut;
use crate::runtime::split::{TASKS_PER_THREAD, tasks_wanted};
use crate::simd::map;
use crate::simd::math::{coarse, exp_nonpositive};
use crate::simd::{Simd, Vector, for_each_vector};
use crate::{Bool, Cpu, DType, Float, Isa, Scratch, Slice, SliceMut, vectorized, with_float};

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
        let head = Head { attention, inputs, isa: cpu.isa(), kernels, index: index / query_cut.parts };
        let queries = query_cut.part(index % query_cut.parts);
        let (sums, stride) = head.attend(queries.clone(), key_cut);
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
        let head = Head { attention, inputs, isa, kernels, index: start / (queries * keys) };
        let (mut key_room, mut row) =
            (PackingRoom::new(kernels.keys, depth, keys), Scratch::new(keys.next_multiple_of(width)));
        let (scaled, seen) = (head.scaled_queries(0..queries), head.seen(0..queries, 0..keys));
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
                let mut running = [Running::START];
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
        let Attention { query, key, value, sizes, .. } = attention;
        let choose = |right: &Source, depth: usize, columns: usize| {
            let dtypes = [inputs.of(query).dtype(), inputs.of(right).dtype(), output];
            AnyMicrokernel::fastest(Job::computed(cpu, dtypes, [queries, depth, columns]))
        };
        let is_coarse = [inputs.of(value).dtype(), output] == [DType::F16; 2] && cpu.allows_int16();
        Self {
            is_coarse,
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

struct Head<'a> {
    attention: &'a Attention,
    inputs: Inputs<'a>,
    isa: Isa,
    kernels: Kernels,
    index: usize,
}

impl Head<'_> {
    /// The results of some queries, and the stride of their rows.
    fn attend(&self, queries: Range<usize>, key_cut: Cut) -> (Scratch, usize) {
        let Attention { sizes: HeadSizes { depth, value_depth, .. }, key, value, zeroed, .. } =
            self.attention;
        let (isa, Geometry { tile_rows: height, panel_width: width, .. }) =
            (self.isa, self.kernels.keys.geometry());
        let (stride, most_keys) =
            (value_depth.next_multiple_of(width), key_cut.longest().next_multiple_of(width));
        let mut sums = Scratch::new(queries.len() * stride);
        let scaled = self.scaled_queries(queries.clone());
        let scaled = Rows::computed(&scaled, [queries.len(), *depth], *depth);
        let prepared = self.kernels.keys.prepare(&scaled);
        let mut key_room = PackingRoom::new(self.kernels.keys, *depth, most_keys);
        let mut value_room = PackingRoom::new(self.kernels.values, most_keys, stride);
        let mut score_room = Scratch::new(height * most_keys);
        let mut running = [Running::START; MOST_ROWS];
        sums.fill(0.0);
        let blocks = (0..key_cut.parts).map(|part| key_cut.part(part));
        for block in blocks.filter(|block| !self.seen(queries.clone(), block.clone()).is_empty()) {
            // Rounded values share scales, so a block is the same whichever queries a task has.
            let block = self.seen(0..self.attention.sizes.queries, block);
            let (key_panels, _) = key_room.pack(self.matrix(key), 0..*depth, block.clone());
            // A key that draws most of the attention often has a value near zero.
            value_room.balance(isa, self.matrix(value), block.clone(), 0..*value_depth);
            let (value_panels, balance) = value_room.pack(self.matrix(value), block.clone(), 0..*value_depth);
            for (tile, sums) in sums.chunks_mut(height * stride).enumerate() {
                let rows = tile * height..tile * height + sums.len() / stride;
                let queries = queries.start + rows.start..queries.start + rows.end;
                let keys = self.seen(queries.clone(), block.clone());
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
                multiply_tile(self.kernels.keys, &scaled, &prepared, panels, strip);
                self.adjust_all(queries, keys, scores);
                exponentiate(isa, self.kernels.is_coarse, scores, &mut running[rows.clone()], sums);
                let weights = Rows::computed(scores, [rows.len(), within.len()], panels.count * width);
                let values = Panels { first_step: within.start, depth: within.len(), ..value_panels };
                let weights = Rows { balance: balance.map(|all| &all[within]), ..weights };
                let strip = Strip { rows: 0..rows.len(), sums, stride, accumulate: true };
                multiply_tile(
                    self.kernels.values,
                    &weights,
                    &self.kernels.values.prepare(&weights),
                    values,
                    strip,
                );
            }
        }
        vectorized!(isa, _simd => {
            for (running, sums) in running.iter().zip(sums.chunks_exact_mut(stride)) {
                running.finish(*zeroed, sums);
            }
        });
        (sums, stride)
    }

    fn matrix(&self, source: &Source) -> Matrix<'_> {
        source.matrices.matrix(self.inputs.of(source), self.index)
    }

    fn scaled_queries(&self, queries: Range<usize>) -> Scratch {
        let (depth, scale) = (self.attention.sizes.depth, self.attention.scale as f32);
        let mut scaled = Scratch::new(queries.len() * depth);
        self.matrix(&self.attention.query).read(self.isa, queries, 0..depth, &mut scaled, depth);
        vectorized!(self.isa, _simd => multiply(&mut scaled, scale));
        scaled
    }

    /// The part of `keys` that holds all that `queries` see of it. Like `keys`, it starts at a panel's edge.
    fn seen(&self, queries: Range<usize>, keys: Range<usize>) -> Range<usize> {
        let visible = queries.map(|query| self.visible(query, &keys)).filter(|visible| !visible.is_empty());
        let all = visible.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end));
        all.map_or(0..0, |all| all.start - all.start % self.kernels.keys.geometry().panel_width..all.end)
    }

    fn visible(&self, query: usize, keys: &Range<usize>) -> Range<usize> {
        let Range { start, end } = (self.inputs.visible)(self.index, query);
        start.clamp(keys.start, keys.end)..end.clamp(keys.start, keys.end)
    }

    /// Adjusts a row of `scores` for each query, and makes all else than a visible key's -∞.
    fn adjust_all(&self, queries: Range<usize>, keys: Range<usize>, scores: &mut [f32]) {
        if keys.is_empty() {
            return;
        }
        let stride = scores.len() / queries.len();
        for adjustment in &self.attention.adjustments {
            self.adjust(adjustment, queries.clone(), keys.clone(), scores);
        }
        for (query, row) in queries.zip(scores.chunks_exact_mut(stride)) {
            let visible = self.visible(query, &keys);
            row[..visible.start - keys.start].fill(f32::NEG_INFINITY);
            row[visible.end - keys.start..].fill(f32::NEG_INFINITY);
        }
    }

    fn adjust(&self, adjustment: &Adjustment, queries: Range<usize>, keys: Range<usize>, scores: &mut [f32]) {
        let stride = scores.len() / queries.len();
        match adjustment {
            Adjustment::Scale(factor) => vectorized!(self.isa, _simd => multiply(scores, *factor as f32)),
            Adjustment::Tanh => Activation::Tanh.apply(self.isa, scores),
            Adjustment::Add(source) | Adjustment::Multiply(source) => {
                let (rows, adds) =
                    (scores.chunks_exact_mut(stride), matches!(adjustment, Adjustment::Add(_)));
                let mut rows = rows.zip(self.rows(source, queries, keys));
                with_float!(self.inputs.of(source).dtype(), T => vectorized!(self.isa, simd => {
                    for (row, values) in &mut rows {
                        match adds {
                            true => combine(simd, row, values.typed::<T>(), Add::add),
                            false => combine(simd, row, values.typed::<T>(), Mul::mul),
                        }
                    }
                }));
            }
            Adjustment::Replace { mask, when, fill } => {
                for (row, mask) in scores.chunks_exact_mut(stride).zip(self.rows(mask, queries, keys)) {
                    vectorized!(self.isa, _simd => replace(row, mask.typed(), *when, *fill));
                }
            }
        }
    }

    /// For each query, a mask's value for each key, or else one value for all the keys.
    fn rows(
        &self,
        mask: &Source,
        queries: Range<usize>,
        keys: Range<usize>,
    ) -> impl Iterator<Item = Slice<'_>> {
        let mask = self.matrix(mask);
        assert!(mask.column_stride <= 1);
        let keys = if mask.column_stride == 0 { 0..1 } else { keys };
        queries.map(move |query| mask.offset(query * mask.row_stride).data.range(keys.clone()))
    }
}

/// A query's greatest score so far, and the sum of the exponentials of its scores less that.
#[derive(Clone, Copy)]
struct Running {
    greatest: f32,
    total: f32,
}

impl Running {
    /// Being finite, it takes a score of -∞ to a weight of zero rather than to NaN.
    const START: Self = Self { greatest: f32::MIN, total: 0.0 };

    #[inline(always)]
    fn finish(self, zeroed: Zeroed, sums: &mut [f32]) {
        match zeroed.covers(self.total.into()) {
            true => sums.fill(0.0),
            false => multiply(sums, self.total.recip()),
        }
    }
}

/// Turns a row of scores for each query into weights, and brings its row of `sums` to their scale.
fn exponentiate(isa: Isa, is_coarse: bool, scores: &mut [f32], running: &mut [Running], sums: &mut [f32]) {
    vectorized!(isa, simd => match is_coarse {
        true => exponentiate_with(simd, #[inline(always)] |x| coarse::weight(x), scores, running, sums),
        false => exponentiate_with(simd, #[inline(always)] |x| exp_nonpositive(x), scores, running, sums),
    });
}

#[inline(always)]
fn exponentiate_with<S: Simd>(
    simd: S,
    exp: impl Fn(S::Vector) -> S::Vector,
    scores: &mut [f32],
    running: &mut [Running],
    sums: &mut [f32],
) {
    let (width, stride) = (scores.len() / running.len(), sums.len() / running.len());
    // With all the maxima found first, no row's exponentials wait for a reduction.
    for (row, running) in running.iter_mut().enumerate() {
        let greatest = greatest(simd, &scores[row * width..][..width]).max(running.greatest);
        if running.total != 0.0 && greatest != running.greatest {
            let factor = (running.greatest - greatest).exp();
            running.total *= factor;
            multiply(&mut sums[row * stride..][..stride], factor);
        }
        running.greatest = greatest;
    }
    for (running, row) in running.iter_mut().zip(scores.chunks_exact_mut(width)) {
        let (mut total, greatest) = (simd.splat(0.0), simd.splat(running.greatest));
        // A row is whole panels, and two exponentials at once hide some of each other's latency.
        for pair in row.chunks_exact_mut(2 * S::LANES) {
            let (first, second) = pair.split_at_mut(S::LANES);
            let weights = [exp(simd.load(first) - greatest), exp(simd.load(second) - greatest)];
            simd.store(weights[0], first);
            simd.store(weights[1], second);
            total = total + (weights[0] + weights[1]);
        }
        running.total += total.sum();
    }
}

#[inline(always)]
fn multiply(values: &mut [f32], factor: f32) {
    for value in values {
        *value *= factor;
    }
}

/// `values` has one for each score that is not padding, or one for them all.
#[inline(always)]
fn combine<S: Simd, T: Float>(
    simd: S,
    scores: &mut [f32],
    values: &[T],
    op: impl Fn(S::Vector, S::Vector) -> S::Vector,
) {
    if let [all] = *values {
        return map::map(
            simd,
            scores,
            #[inline(always)]
            |scores| op(scores, simd.splat(all.widen())),
        );
    }
    for_each_vector!(S, values.len(), lanes => {
        let scores = &mut scores[lanes.start..];
        simd.store(op(simd.load(scores), simd.load_or(&values[lanes], 0.0)), scores);
    });
}

#[inline(always)]
fn replace(scores: &mut [f32], mask: &[Bool], when: bool, fill: f32) {
    match *mask {
        [all] if bool::from(all) == when => scores.fill(fill),
        _ => {
            for (score, &mask) in scores.iter_mut().zip(mask) {
                *score = if bool::from(mask) == when { fill } else { *score };
            }
        }
    }
}
