//! NumPy's broadcasting, planned once for any number of operands.

use std::ops::Range;

use bytemuck::Pod;
use smallvec::{SmallVec, smallvec};

use crate::access::operand::Stage;
use crate::{Slice, SliceMut, with_bits};

/// Where each element of a row-major output finds its operands, which are row-major too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Broadcast {
    shape: SmallVec<[usize; 4]>,
    len: usize,
    operands: SmallVec<[Repetition; 2]>,
}

/// Consecutive output elements along which every operand either advances by one or stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run<const N: usize> {
    /// The index of the first in the output.
    pub start: usize,
    pub len: usize,
    /// The index of the first in each operand.
    pub offsets: [usize; N],
    /// For each operand, 1 if it advances and 0 if it stays.
    pub steps: [usize; N],
}

/// One operand's view of the output: merged axes, which it repeats and follows by turns.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Repetition {
    len: usize,
    /// Outermost first, and never empty.
    axes: SmallVec<[MergedAxis; 3]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct MergedAxis {
    extent: usize,
    /// Output elements per step.
    span: usize,
    /// Operand elements per step: zero where the operand is repeated.
    stride: usize,
}

impl Broadcast {
    /// Plans for operands of these shapes, unless they do not fit or their product overflows.
    pub fn new(shapes: &[&[usize]]) -> Option<Self> {
        let mut shape: SmallVec<_> = smallvec![1; shapes.iter().map(|shape| shape.len()).max().unwrap_or(0)];
        for operand in shapes {
            for (common, &extent) in shape.iter_mut().rev().zip(operand.iter().rev()) {
                if *common == 1 {
                    *common = extent;
                } else if extent != 1 && extent != *common {
                    return None;
                }
            }
        }
        let len = product(&shape)?;
        let operands =
            shapes.iter().map(|operand| Repetition::new(operand, &shape)).collect::<Option<_>>()?;
        Some(Self { shape, len, operands })
    }

    /// The output's shape.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements in the output.
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The number of elements in an operand. One as long as the output may be the output.
    pub fn operand_len(&self, operand: usize) -> usize {
        self.operands[operand].len
    }

    /// Calls `visit` with the runs that make up `range` of the output, in order. `N` counts the operands.
    ///
    /// Runs may be a few elements short; [`block`](Self::block) is fast for those too.
    pub fn for_each_run<const N: usize>(&self, range: Range<usize>, mut visit: impl FnMut(Run<N>)) {
        let operands: &[Repetition; N] = self.operands[..].try_into().expect("N counts the operands");
        assert!(range.end <= self.len);
        let steps = operands.each_ref().map(|repetition| repetition.innermost().stride);
        // Each operand's place, and how far it is from the end of its own innermost axis.
        let (mut offsets, mut left) = ([0; N], [0; N]);
        let mut start = range.start;
        while start < range.end {
            for operand in 0..N {
                if left[operand] == 0 {
                    (offsets[operand], left[operand]) = operands[operand].locate(start);
                }
            }
            let len = left.into_iter().fold(range.end - start, usize::min);
            visit(Run { start, len, offsets, steps });
            for operand in 0..N {
                offsets[operand] += steps[operand] * len;
                left[operand] -= len;
            }
            start += len;
        }
    }

    /// An operand's elements for `range` of the output, which is at most a block long: a part of
    /// `source` where they lie together, and else a copy in `stage`.
    pub fn block<'a>(
        &self,
        operand: usize,
        source: Slice<'a>,
        range: Range<usize>,
        stage: &'a mut Stage,
    ) -> Slice<'a> {
        let repetition = &self.operands[operand];
        if repetition.len == self.len {
            return source.range(range);
        }
        let (offset, left) = repetition.locate(range.start);
        if repetition.innermost().stride == 1 && left >= range.len() {
            return source.range(offset..offset + range.len());
        }
        let staged = stage.slice(source.dtype(), range.len()).bytes();
        self.expand(operand, source, range.start, SliceMut::from_bytes(source.dtype(), staged));
        Slice::from_bytes(source.dtype(), staged)
    }

    /// Where an operand's row starts, if all these `rows` of `width` output elements read that same one.
    pub(crate) fn common_row(&self, operand: usize, rows: &Range<usize>, width: usize) -> Option<usize> {
        let repetition = &self.operands[operand];
        let [.., MergedAxis { extent, .. }, MergedAxis { extent: len, stride: 1, .. }] = repetition.axes[..]
        else {
            return None;
        };
        (len == width && rows.start % extent + rows.len() <= extent)
            .then(|| repetition.locate(rows.start * width).0)
    }

    /// Fills `target` with an operand's elements for the output's from `start` on.
    pub fn expand(&self, operand: usize, source: Slice, start: usize, target: SliceMut) {
        let repetition = &self.operands[operand];
        assert!(source.len() == repetition.len && start + target.len() <= self.len);
        if !target.is_empty() {
            with_bits!(source.dtype(), T => expand::<T>(&repetition.axes, source.bits(), start, target.bits()));
        }
    }
}

fn product(shape: &[usize]) -> Option<usize> {
    if shape.contains(&0) {
        return Some(0);
    }
    shape.iter().try_fold(1, |product: usize, &extent| product.checked_mul(extent))
}

impl Repetition {
    fn new(shape: &[usize], output: &[usize]) -> Option<Self> {
        let mut axes: SmallVec<[MergedAxis; 3]> = SmallVec::new();
        if !output.contains(&0) {
            let (mut span, mut stride) = (1, 1);
            let own = shape.iter().rev().chain(std::iter::repeat(&1));
            for (&extent, &own) in output.iter().rev().zip(own).filter(|&(&extent, _)| extent > 1) {
                let repeated = own == 1;
                match axes.last_mut() {
                    Some(inner) if (inner.stride == 0) == repeated => inner.extent *= extent,
                    _ => axes.push(MergedAxis { extent, span, stride: if repeated { 0 } else { stride } }),
                }
                span *= extent;
                stride *= own;
            }
        }
        if axes.is_empty() {
            axes.push(MergedAxis { extent: 1, span: 1, stride: 1 });
        }
        axes.reverse();
        Some(Self { len: product(shape)?, axes })
    }

    fn innermost(&self) -> MergedAxis {
        self.axes[self.axes.len() - 1]
    }

    /// The operand's index for the output's `index`, and the steps left on the innermost axis.
    #[inline]
    fn locate(&self, mut index: usize) -> (usize, usize) {
        let (innermost, mut offset) = (self.innermost(), 0);
        for axis in &self.axes[..self.axes.len() - 1] {
            offset += index / axis.span * axis.stride;
            index %= axis.span;
        }
        (offset + index * innermost.stride, innermost.extent - index)
    }
}

fn expand<T: Pod>(axes: &[MergedAxis], source: &[T], start: usize, target: &mut [T]) {
    match *axes {
        [] | [MergedAxis { stride: 0, .. }] => target.fill(source[0]),
        [_] => target.copy_from_slice(&source[start..][..target.len()]),
        [MergedAxis { stride: 0, span, .. }, ref inner @ ..] => {
            // One period, from wherever in it the target starts, and then ever longer copies of it.
            let (phase, mut filled) = (start % span, span.min(target.len()));
            let (head, tail) = target[..filled].split_at_mut(filled.min(span - phase));
            expand(inner, source, phase, head);
            expand(inner, source, 0, tail);
            while filled < target.len() {
                let count = filled.min(target.len() - filled);
                target.copy_within(..count, filled);
                filled += count;
            }
        }
        [MergedAxis { span, stride, .. }, ref inner @ ..] => {
            let (source, phase) = (&source[start / span * stride..], start % span);
            let (head, rest) = target.split_at_mut(target.len().min(span - phase));
            expand(inner, source, phase, head);
            if let [_] = inner {
                return repeat_each(&source[1..], span, rest);
            }
            for (source, target) in source.chunks(stride).skip(1).zip(rest.chunks_mut(span)) {
                expand(inner, source, 0, target);
            }
        }
    }
}

/// Fills `target` with `count` copies of each value of `source` in turn.
fn repeat_each<T: Pod>(source: &[T], count: usize, target: &mut [T]) {
    const BURST: usize = 16;
    for (&value, start) in source.iter().zip((0..target.len()).step_by(count)) {
        let rest = &mut target[start..];
        match rest.first_chunk_mut::<BURST>() {
            // A store of fixed length beats a short loop, and the next one overwrites its excess.
            Some(burst) if count <= BURST => *burst = [value; BURST],
            _ => rest.iter_mut().take(count).for_each(|target| *target = value),
        }
    }
}
