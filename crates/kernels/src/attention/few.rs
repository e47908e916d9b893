//! Attention for a few queries, as a decoder has at each token.
//!
//! Packing the keys would cost more than using them, and the time goes to fetching them from memory. So a
//! task takes a part of the keys where they lie, and serves all the heads that share them. The parts'
//! results are merged afterwards, which lets even one head keep every thread busy.

use std::ops::Range;

use super::compact;
use super::description::{Attention, HeadSizes, Inputs};
use super::head::Head;
use super::running::{Running, exponentiate};
use crate::access::matrix::Matrix;
use crate::access::staging;
use crate::runtime::aligned::CACHE_LINE;
use crate::runtime::disjoint::Disjoint;
use crate::runtime::split::{Cut, most_tasks};
use crate::simd::{MAX_LANES, Simd, Vector};
use crate::{Cpu, DType, Scratch, SliceMut, vectorized};

/// The most queries for which keys are read where they lie. With more, packing them pays.
pub const FEW_QUERIES: usize = 8;
/// The most queries that a task has, among all its heads.
const MOST_ROWS: usize = 32;
/// The keys of a task.
const PART: usize = 256;
/// The keys that are widened at a time, into the L1 cache.
const BLOCK: usize = 32;
/// The vectors of a value that are summed at a time.
const TILE: usize = 4;
/// Rows are padded with zeros to a multiple of this.
const ROW_UNIT: usize = TILE * MAX_LANES;
/// What fetching an element of a key or a value costs, in multiply-adds.
const FETCH_WORK: usize = 8;

pub(super) fn attend(cpu: &Cpu, attention: &Attention, inputs: Inputs, output: SliceMut) {
    let HeadSizes { heads, queries, keys, depth, value_depth } = attention.sizes;
    let (sharers, isa, cut) = (sharers(attention), cpu.isa(), Cut::new(keys, BLOCK, PART));
    let (groups, rows, stride) = (heads / sharers, sharers * queries, value_depth.next_multiple_of(ROW_UNIT));
    let head = |index| Head { attention, inputs, isa, index };
    let alone = cpu.alone();
    let cpu_for = |work: usize| if most_tasks(work) > 1 { cpu } else { &alone };

    // A task leaves a row of sums for each query, and then the two numbers of each one's `Running`.
    let result_len = (rows * (stride + 2)).next_multiple_of(MAX_LANES);
    let mut results = Scratch::new(cut.parts * groups * result_len);
    let work = (groups * keys).saturating_mul((depth + value_depth) * (rows + FETCH_WORK));
    // Tasks that follow each other have the same tokens, which lie together in a stream's cache.
    cpu_for(work).for_each_piece((&mut results[..]).into(), result_len, |start, result| {
        let (part, group) = (start / result_len / groups, start / result_len % groups);
        let (sums, states) = result.typed::<f32>().split_at_mut(rows * stride);
        let running = Group { first: head(group * sharers), sharers }.attend(cut.part(part), sums);
        for (state, running) in states.as_chunks_mut().0.iter_mut().zip(&running[..rows]) {
            *state = [running.greatest, running.total];
        }
    });

    let output = Disjoint::new(output);
    cpu_for(FETCH_WORK * results.len()).for_each(heads, |index| {
        let (start, mut sums) = (head(index).start(), Scratch::new(value_depth));
        for query in 0..queries {
            let row = index % sharers * queries + query;
            let parts =
                results.chunks_exact(result_len).skip(index / sharers).step_by(groups).map(|result| {
                    let state = &result[rows * stride + 2 * row..];
                    (Running { greatest: state[0], total: state[1] }, &result[row * stride..])
                });
            vectorized!(isa, _simd => merge(start, parts, &mut sums).finish(attention.zeroed, &mut sums));
            let first = attention.output.row_start(index, query);
            // SAFETY: the output's matrices are a permutation, and each head belongs to one task.
            staging::narrow(isa, &sums, unsafe { output.claim_slice(first..first + value_depth) });
        }
    });
}

/// How many neighbouring heads a task takes. They have the same keys and values.
fn sharers(attention: &Attention) -> usize {
    let past = attention.past.iter().flat_map(|past| [&past.key, &past.value]);
    let repeats = [&attention.key, &attention.value].into_iter().chain(past).map(|source| {
        source
            .matrices
            .origins
            .axes()
            .next_back()
            .filter(|&(_, stride)| stride == 0)
            .map_or(1, |(len, _)| len)
    });
    let divides_all = |count: &usize| repeats.clone().all(|repeats| repeats.is_multiple_of(*count));
    (1..=MOST_ROWS / attention.sizes.queries).rfind(divides_all).expect("one divides them")
}

/// Adds up the sums of one query's `parts`, each brought to the scale of the greatest score of all.
#[inline(always)]
fn merge<'a>(
    start: Running,
    parts: impl Iterator<Item = (Running, &'a [f32])> + Clone,
    sums: &mut [f32],
) -> Running {
    let greatest = parts.clone().map(|(part, _)| part.greatest).fold(start.greatest, f32::max);
    let mut total = start.total * (start.greatest - greatest).exp();
    sums.fill(0.0);
    for (part, own) in parts {
        let factor = (part.greatest - greatest).exp();
        total += factor * part.total;
        sums.iter_mut().zip(own).for_each(|(sum, own)| *sum += factor * own);
    }
    Running { greatest, total }
}

/// Neighbouring heads with the same keys and values.
struct Group<'a> {
    first: Head<'a>,
    sharers: usize,
}

impl<'a> Group<'a> {
    fn heads(&self) -> impl Iterator<Item = Head<'a>> {
        (self.first.index..self.first.index + self.sharers).map(|index| Head { index, ..self.first })
    }

    /// Takes every query past some keys. `sums` has a row for each query of each head.
    fn attend(&self, part: Range<usize>, sums: &mut [f32]) -> [Running; MOST_ROWS] {
        let (isa, HeadSizes { queries, depth, .. }) = (self.first.isa, self.first.attention.sizes);
        let (rows, mut running) = (self.sharers * queries, [Running::START; MOST_ROWS]);
        sums.fill(0.0);
        let seen =
            self.heads().map(|head| head.seen(0..queries, part.clone(), 1)).filter(|it| !it.is_empty());
        let Some(seen) = seen.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end)) else {
            return running;
        };
        let ([keys, values], width) = (self.tokens(), seen.len().next_multiple_of(BLOCK));
        let blocks = seen.clone().step_by(BLOCK).map(|start| start..seen.end.min(start + BLOCK));
        let following = |block: &Range<usize>| block.end..seen.end.min(block.end + BLOCK);
        let (stride, value_stride) = (depth.next_multiple_of(MAX_LANES), sums.len() / rows);
        let mut room = Scratch::new(rows * (stride + width) + BLOCK * stride.max(value_stride));
        let (scaled, rest) = room.split_at_mut(rows * stride);
        let (scores, wide) = rest.split_at_mut(rows * width);

        scaled.fill(0.0);
        for (head, scaled) in self.heads().zip(scaled.chunks_exact_mut(queries * stride)) {
            head.scale_queries(0..queries, scaled, stride);
        }
        wide.fill(0.0);
        for block in blocks.clone() {
            keys.widen(&self.first, block.clone(), wide, stride);
            let next = if block.end < seen.end {
                keys.lines(following(&block))
            } else {
                values.lines(following(&(seen.start..seen.start)))
            };
            let scores = &mut scores[block.start - seen.start..];
            vectorized!(isa, simd => score(simd, scaled, wide, [stride, width], scores, next));
        }

        for (head, scores) in self.heads().zip(scores.chunks_exact_mut(queries * width)) {
            head.adjust_all(0..queries, seen.clone(), scores);
        }
        exponentiate(isa, false, scores, &mut running[..rows], sums);

        // The columns that pad a row of sums are never read, so what the keys left there does no harm.
        for block in blocks {
            values.widen(&self.first, block.clone(), wide, value_stride);
            let (weights, next) = (&scores[block.start - seen.start..], values.lines(following(&block)));
            let wide = &wide[..block.len() * value_stride];
            vectorized!(isa, simd => weigh(simd, weights, wide, [value_stride, width], sums, next));
        }
        running
    }

    /// The keys and the values.
    fn tokens(&self) -> [Tokens<'a>; 2] {
        let (head, Attention { key, value, past, sizes, .. }) = (&self.first, self.first.attention);
        let (count, past_key, past_value) =
            past.as_ref().map_or((0, key, value), |it| (it.keys, &it.key, &it.value));
        let keys = [past_key, key].map(|source| head.matrix(source).transposed());
        let values = [past_value, value].map(|source| head.matrix(source));
        [(keys, sizes.depth), (values, sizes.value_depth)].map(|([past, rest], depth)| Tokens {
            past,
            rest,
            past_len: count,
            depth,
        })
    }
}

/// Keys or values, a row for each token.
struct Tokens<'a> {
    past: Matrix<'a>,
    rest: Matrix<'a>,
    past_len: usize,
    depth: usize,
}

impl Tokens<'_> {
    /// The rows of the past and of the rest that hold `tokens`.
    fn split(&self, tokens: Range<usize>) -> [Range<usize>; 2] {
        let after = |token: usize| token.saturating_sub(self.past_len);
        [
            tokens.start.min(self.past_len)..tokens.end.min(self.past_len),
            after(tokens.start)..after(tokens.end),
        ]
    }

    fn widen(&self, head: &Head, tokens: Range<usize>, rows: &mut [f32], stride: usize) {
        let [past, rest] = self.split(tokens);
        let (first, second) = rows.split_at_mut(past.len() * stride);
        match self.past.data.dtype() {
            DType::I16 => compact::read(head.isa, self.past, past, self.depth, first, stride),
            _ => self.past.read(head.isa, past, 0..self.depth, first, stride),
        }
        self.rest.read(head.isa, rest, 0..self.depth, second, stride);
    }

    /// Where `tokens` lie. If only some are past, the others were just computed and need no fetching.
    fn lines(&self, tokens: Range<usize>) -> Lines {
        let [past, rest] = self.split(tokens);
        let (matrix, rows) = if past.is_empty() { (self.rest, rest) } else { (self.past, past) };
        let size = matrix.data.dtype().size();
        Lines {
            next: matrix.data.bytes().as_ptr().wrapping_add(rows.start * matrix.row_stride * size),
            rows: if matrix.column_stride == 1 { rows.len() } else { 0 },
            stride: matrix.row_stride * size,
            bytes: self.depth * size,
        }
    }
}

/// Rows that are prefetched a few at a time, between the arithmetic on those before them.
struct Lines {
    next: *const u8,
    rows: usize,
    stride: usize,
    bytes: usize,
}

impl Lines {
    #[inline(always)]
    fn fetch<S: Simd>(&mut self, simd: S, rows: usize) {
        for _ in 0..rows.min(self.rows) {
            for line in 0..self.bytes.div_ceil(CACHE_LINE) {
                simd.prefetch(self.next.wrapping_add(line * CACHE_LINE));
            }
            (self.next, self.rows) = (self.next.wrapping_add(self.stride), self.rows - 1);
        }
    }
}

/// Multiplies each query by a block of keys. Both are in rows of `stride`, and the rows of scores are `width` apart.
#[inline(always)]
fn score<S: Simd>(
    simd: S,
    queries: &[f32],
    keys: &[f32],
    [stride, width]: [usize; 2],
    scores: &mut [f32],
    mut next: Lines,
) {
    assert!(stride.is_multiple_of(S::LANES));
    let share = S::LANES.div_ceil(queries.len() / stride);
    for first in (0..BLOCK).step_by(S::LANES) {
        let keys = keys[first * stride..][..S::LANES * stride].as_ptr();
        for (row, query) in queries.chunks_exact(stride).enumerate() {
            next.fetch(simd, share);
            let sums = &mut [simd.splat(0.0); MAX_LANES][..S::LANES];
            for (vector, query) in query.chunks_exact(S::LANES).enumerate() {
                let query = simd.load(query);
                for (key, sum) in sums.iter_mut().enumerate() {
                    // SAFETY: `keys` has a row for each lane, of as many whole vectors as the query's.
                    *sum =
                        query.mul_add(unsafe { simd.read(keys.add(key * stride + vector * S::LANES)) }, *sum);
                }
            }
            // One transposition lines up every key's lanes, so that they are added all at once.
            simd.transpose(sums);
            let mut total = sums[0];
            for &lanes in &sums[1..] {
                total = total + lanes;
            }
            simd.store(total, &mut scores[row * width + first..]);
        }
    }
}

/// Adds to each row of sums some values times their weights. Both are in rows of `stride`, and the rows of
/// weights are `width` apart.
#[inline(always)]
fn weigh<S: Simd>(
    simd: S,
    weights: &[f32],
    values: &[f32],
    [stride, width]: [usize; 2],
    sums: &mut [f32],
    mut next: Lines,
) {
    let (count, share) = (values.len() / stride, BLOCK.div_ceil(sums.len() / (TILE * S::LANES)));
    for (row, sums) in sums.chunks_exact_mut(stride).enumerate() {
        let (pairs, last) = weights[row * width..][..count].as_chunks();
        for (tile, sums) in sums.chunks_exact_mut(TILE * S::LANES).enumerate() {
            next.fetch(simd, share);
            // Two sets of sums hide the latency of a multiply-add.
            let [mut even, mut odd] = [[simd.splat(0.0); TILE]; 2];
            let mut value = values.as_ptr().wrapping_add(tile * TILE * S::LANES);
            macro_rules! add {
                ($weight:expr => $sums:ident) => {
                    for (vector, sum) in $sums.iter_mut().enumerate() {
                        // SAFETY: there is a row of values for each weight, and the tile lies within a row.
                        let value = unsafe { simd.read(value.add(vector * S::LANES)) };
                        *sum = simd.splat($weight).mul_add(value, *sum);
                    }
                    value = value.wrapping_add(stride);
                };
            }
            for &[first, second] in pairs {
                add!(first => even);
                add!(second => odd);
            }
            for &weight in last {
                add!(weight => even);
            }
            for (vector, sums) in sums.chunks_exact_mut(S::LANES).enumerate() {
                simd.store(simd.load(sums) + (even[vector] + odd[vector]), sums);
            }
        }
    }
}
