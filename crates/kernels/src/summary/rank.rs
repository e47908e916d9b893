//! Finding the greatest or least elements along an axis, in any type of number.
//!
//! Elements are first mapped to unsigned keys of their own width that sort as they should, so one
//! loop serves all the types of a width and the compiler can vectorise it.

use std::hint::select_unpredictable as select;
use std::ops::{Add, BitAnd, BitXor, Not, Sub};

use bytemuck::Pod;

use crate::runtime::halt;
use crate::{Cpu, DType, Isa, Slice, vectorized, with_bits};

/// Elements per task, and the most whose keys are made together unless one lane is longer.
const TASK_LEN: usize = 1 << 16;
const STRIP_LEN: usize = 1 << 10;
/// Keys that are passed over at once if their least is of no interest.
const CHUNK: usize = 64;

/// Which of two elements comes first. The two zeros are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Order {
    pub largest: bool,
    pub nan_first: bool,
    /// Among equals. It counts only when one element is asked for.
    pub last_first: bool,
}

/// Writes the indices of the first `count` elements of each lane in turn, where `input` is
/// `[outer, len, inner]` and lanes run along `len`.
pub fn rank(
    cpu: &Cpu,
    order: Order,
    [len, inner]: [usize; 2],
    count: usize,
    input: Slice,
    winners: &mut [i64],
) {
    assert!((1..=len).contains(&count) && winners.len() / count == input.len() / len);
    let lanes = TASK_LEN.div_ceil(len).max(if count == 1 { inner.min(CHUNK) } else { 1 });
    cpu.for_each_piece(winners.into(), lanes * count, |start, piece| {
        with_bits!(input.dtype(), T => {
            let ranker = Ranker::<T>::new(cpu.isa(), order, len, inner, input);
            match count {
                1 if inner > 1 => ranker.columns(start, piece.typed()),
                1 => ranker.rows(start, piece.typed()),
                _ => ranker.several(start / count, count, piece.typed()),
            }
        });
    });
}

trait Key:
    Pod
    + Ord
    + TryFrom<u64>
    + Into<u64>
    + Add<Output = Self>
    + Sub<Output = Self>
    + BitAnd<Output = Self>
    + BitXor<Output = Self>
    + Not<Output = Self>
{
}

impl Key for u8 {}
impl Key for u16 {}
impl Key for u32 {}
impl Key for u64 {}

struct Ranker<'a, T> {
    isa: Isa,
    order: Order,
    len: usize,
    inner: usize,
    input: &'a [T],
    /// Zero for an unsigned type.
    sign: T,
    /// Absent for integers.
    infinity: Option<T>,
}

impl<'a, T: Key> Ranker<'a, T> {
    fn new(isa: Isa, order: Order, len: usize, inner: usize, input: Slice<'a>) -> Self {
        let infinity = match input.dtype() {
            DType::F16 => Some(half::f16::INFINITY.to_bits().into()),
            DType::BF16 => Some(half::bf16::INFINITY.to_bits().into()),
            DType::F32 => Some(f32::INFINITY.to_bits().into()),
            DType::F64 => Some(f64::INFINITY.to_bits()),
            _ => None,
        };
        let is_signed = !matches!(input.dtype(), DType::U8 | DType::U16 | DType::U32 | DType::U64);
        let bits = |bits: u64| T::try_from(bits).ok().expect("the bits are of this type");
        let sign = bits(u64::from(is_signed) << (8 * size_of::<T>() - 1));
        Self { isa, order, len, inner, input: input.bits(), sign, infinity: infinity.map(bits) }
    }

    /// Replaces `keys` with those of `elements`. An earlier element gets a lower key.
    #[inline(never)]
    fn keys(&self, elements: &[T], keys: &mut Vec<T>) {
        let all = |set: bool| if set { !T::zeroed() } else { T::zeroed() };
        let (sign, flip, nan) = (self.sign, all(self.order.largest), all(!self.order.nan_first));
        keys.resize(elements.len(), T::zeroed());
        let pairs = keys.iter_mut().zip(elements);
        vectorized!(self.isa, _simd => match self.infinity {
            None => for (key, &bits) in pairs {
                *key = bits ^ sign ^ flip;
            },
            Some(infinity) => for (key, &bits) in pairs {
                let magnitude = bits & !sign;
                let rising = select(bits == magnitude, sign + magnitude, sign - magnitude);
                *key = select(magnitude > infinity, nan, rising ^ flip);
            },
        });
    }

    /// Replaces `minima` with the least key of each chunk of each row of `len`.
    #[inline(never)]
    fn minima(&self, keys: &[T], len: usize, minima: &mut Vec<T>) {
        minima.resize(keys.len() / len * len.div_ceil(CHUNK), T::zeroed());
        vectorized!(self.isa, _simd => {
            let (mut rest, mut left_in_row) = (keys, len);
            for minimum in minima {
                let (chunk, after) = rest.split_at(left_in_row.min(CHUNK));
                let mut least = !T::zeroed();
                for &key in chunk {
                    least = least.min(key);
                }
                (*minimum, rest) = (least, after);
                left_in_row = if left_in_row > CHUNK { left_in_row - CHUNK } else { len };
            }
        });
    }

    /// The first element of lanes whose elements are neighbours.
    fn rows(&self, first_lane: usize, winners: &mut [i64]) {
        let (len, together) = (self.len, STRIP_LEN.div_ceil(self.len));
        let (mut keys, mut minima) = (halt::room(len), halt::room(len / CHUNK + 1));
        for (winners, rows) in
            winners.chunks_mut(together).zip(self.input[first_lane * len..].chunks(together * len))
        {
            self.keys(rows, &mut keys);
            self.minima(&keys, len, &mut minima);
            let rows = keys.chunks(len).zip(minima.chunks(len.div_ceil(CHUNK)));
            for (winner, (keys, minima)) in winners.iter_mut().zip(rows) {
                let mut best = (!T::zeroed(), 0);
                for (index, &key) in minima.iter().enumerate() {
                    best = select(self.beats(key, best.0), (key, index * CHUNK), best);
                }
                let (mut chunk, is_best) =
                    (keys[best.1..len.min(best.1 + CHUNK)].iter(), |&key: &T| key == best.0);
                let place =
                    if self.order.last_first { chunk.rposition(is_best) } else { chunk.position(is_best) };
                *winner = (best.1 + place.expect("the chunk holds its least key")) as i64;
            }
        }
    }

    /// The first element of lanes that lie side by side.
    fn columns(&self, mut lane: usize, mut winners: &mut [i64]) {
        let (mut keys, mut best) = (Vec::new(), Vec::new());
        while !winners.is_empty() {
            let width = (self.inner - lane % self.inner).min(winners.len()).min(STRIP_LEN);
            let ((strip, rest), elements) = (winners.split_at_mut(width), self.lane(lane));
            self.keys(&elements[..width], &mut best);
            strip.fill(0);
            for index in 1..self.len {
                self.keys(&elements[index * self.inner..][..width], &mut keys);
                let contests = strip.iter_mut().zip(&mut best).zip(&keys);
                vectorized!(self.isa, _simd => for ((winner, best), &key) in contests {
                    *winner = select(self.beats(key, *best), index as i64, *winner);
                    *best = key.min(*best);
                });
            }
            (lane, winners) = (lane + width, rest);
        }
    }

    fn several(&self, first_lane: usize, count: usize, winners: &mut [i64]) {
        let mut gathered = halt::room(if self.inner > 1 { self.len } else { 0 });
        let (mut keys, mut minima) = (Vec::new(), Vec::new());
        let mut candidates = halt::room(self.len.min(2 * count + CHUNK));
        for (lane, winners) in (first_lane..).zip(winners.chunks_mut(count)) {
            let mut elements = self.lane(lane);
            if self.inner > 1 {
                gathered.clear();
                gathered.extend(elements.iter().step_by(self.inner).take(self.len));
                elements = &gathered;
            }
            // What beats the worst winner so far is collected, and thinned whenever it has doubled.
            let (mut bar, mut start) = (None, 0);
            candidates.clear();
            for strip in elements[..self.len].chunks(STRIP_LEN) {
                self.keys(strip, &mut keys);
                self.minima(&keys, keys.len(), &mut minima);
                for (keys, &least) in keys.chunks(CHUNK).zip(&minima) {
                    let passes = move |key: u64| bar.is_none_or(|bar| key < bar);
                    if passes(least.into()) {
                        let numbered = keys.iter().map(|&key| key.into()).zip(start..);
                        candidates.extend(numbered.filter(|&(key, _)| passes(key)));
                    }
                    if candidates.len() >= 2 * count {
                        bar = Some(thin(&mut candidates, count));
                    }
                    start += CHUNK as i64;
                }
            }
            thin(&mut candidates, count);
            candidates.sort_unstable();
            winners.iter_mut().zip(&candidates).for_each(|(winner, candidate)| *winner = candidate.1);
        }
    }

    /// The input from a lane's first element on.
    fn lane(&self, lane: usize) -> &[T] {
        &self.input[lane / self.inner * self.len * self.inner + lane % self.inner..]
    }

    /// Whether `key` displaces the best of the keys before it.
    #[inline(always)]
    fn beats(&self, key: T, best: T) -> bool {
        (key < best) | (self.order.last_first & (key == best))
    }
}

/// Keeps the first `count` candidates, and returns the key of the last of them.
fn thin(candidates: &mut Vec<(u64, i64)>, count: usize) -> u64 {
    let worst = candidates.select_nth_unstable(count - 1).1.0;
    candidates.truncate(count);
    worst
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Array, FLOATS, Random, cpus};

    #[test]
    fn matches_a_stable_sort() {
        let sizes = [[3, 1, 1], [70, 21, 1], [2, 1100, 1], [2, 65, 3], [2, 5, 1030]];
        for ([outer, len, inner], dtype) in
            sizes.into_iter().flat_map(|size| FLOATS.map(|dtype| (size, dtype)))
        {
            let values: Vec<f32> =
                Random(1).values(outer * len * inner).iter().map(|x| (x * 9.0).round()).collect();
            let input = Array::new(dtype, &values);
            for (count, largest, last_first) in
                [(1, true, false), (1, false, true), (len.min(4), true, false)]
            {
                let sorted = |lane: usize| {
                    let value =
                        |index: i64| values[(lane / inner * len + index as usize) * inner + lane % inner];
                    let mut indices: Vec<i64> = (0..len as i64).collect();
                    indices.sort_by_key(|&index| {
                        (
                            value(index) as i64 * if largest { -1 } else { 1 },
                            if last_first { -index } else { index },
                        )
                    });
                    indices.into_iter().take(count)
                };
                let expected: Vec<i64> = (0..outer * inner).flat_map(sorted).collect();
                for cpu in cpus() {
                    let (order, mut winners) =
                        (Order { largest, nan_first: true, last_first }, vec![-1; expected.len()]);
                    rank(&cpu, order, [len, inner], count, input.slice(), &mut winners);
                    assert_eq!(
                        winners,
                        expected,
                        "{count} of {len} × {inner} {dtype} in {order:?} on {}",
                        cpu.isa()
                    );
                }
            }
        }
    }
}
