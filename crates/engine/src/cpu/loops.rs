//! Plain elementwise loops over blocks, for what has no vector kernel.

use std::ops::Range;

use halfwise_graph::{DType, Element};
use halfwise_kernels::binary::Broadcast;
use halfwise_kernels::operand::{Stage, for_each_block};
use halfwise_kernels::{Cpu, Slice, SliceMut, cast, halt};

use super::call::Io;

/// Writes `function` of each element of the first input, cast to `A`.
pub fn map<A: Element, Y: Element>(io: &mut Io, function: impl Fn(A) -> Y + Sync) {
    let (cpu, input) = (io.cpu, io.input(0));
    blocks(cpu, io.output(0), Y::DTYPE, &|range, results, [stage, ..]| {
        let values = converted(cpu, input.range(range), A::DTYPE, stage).typed();
        results.typed().iter_mut().zip(values).for_each(|(result, &value)| *result = function(value));
    });
}

/// Writes `function` of each pair of elements of the two inputs, cast to `A`.
pub fn zip<A: Element, Y: Element>(io: &mut Io, walk: &Broadcast, function: impl Fn(A, A) -> Y + Sync) {
    let (cpu, a, b) = (io.cpu, io.input(0), io.input(1));
    blocks(cpu, io.output(0), Y::DTYPE, &|range, results, [spread_a, spread_b, stage_a, stage_b]| {
        let a = converted(cpu, walk.block(0, a, range.clone(), spread_a), A::DTYPE, stage_a).typed();
        let b = converted(cpu, walk.block(1, b, range, spread_b), A::DTYPE, stage_b).typed();
        results.typed().iter_mut().zip(a).zip(b).for_each(|((result, &a), &b)| *result = function(a, b));
    });
}

type AbsorbFn<'a, T> = dyn Fn(usize, &mut [T], &[T]) + Sync + 'a;

/// Starts from the first input, cast to `T`, and has `absorb` take in each other input, given its index.
pub fn fold<T: Element>(io: &mut Io, walk: &Broadcast, absorb: &AbsorbFn<T>) {
    let (output, io) = (io.output(0), &*io);
    blocks(io.cpu, output, T::DTYPE, &|range, results, [spread, stage, ..]| {
        let results = results.typed();
        for index in 0..io.inputs.len() {
            let block = walk.block(index, io.input(index), range.clone(), spread);
            let values = converted(io.cpu, block, T::DTYPE, stage).typed();
            if index == 0 { results.copy_from_slice(values) } else { absorb(index, results, values) }
        }
    });
}

type BlockFn<'a> = dyn Fn(Range<usize>, SliceMut, &mut [Stage; 4]) + Sync + 'a;

/// Has `compute` write each block of `output` as `dtype`.
fn blocks(cpu: &Cpu, output: SliceMut, dtype: DType, compute: &BlockFn) {
    for_each_block(cpu, output, |range, output, [results, stages @ ..]: &mut [Stage; 5]| {
        if output.dtype() == dtype {
            return compute(range, output, stages);
        }
        let mut results = results.slice(dtype, output.len());
        compute(range, results.reborrow(), stages);
        cast::cast(cpu, results.as_slice(), output, false);
    });
}

fn converted<'a>(cpu: &Cpu, block: Slice<'a>, dtype: DType, stage: &'a mut Stage) -> Slice<'a> {
    if block.dtype() == dtype {
        return block;
    }
    let mut staged = stage.slice(dtype, block.len());
    cast::cast(cpu, block, staged.reborrow(), false);
    Slice::from_bytes(dtype, staged.bytes())
}

/// Replaces each element on the left with `function` of it and its partner.
pub fn update<T: Copy>(left: &mut [T], right: &[T], function: impl Fn(T, T) -> T) {
    left.iter_mut().zip(right).for_each(|(left, &right)| *left = function(*left, right));
}

/// Sets each element in turn to `value` of its index, cast to the output's type.
pub fn fill_with<T: Element>(cpu: &Cpu, mut output: SliceMut, mut value: impl FnMut(usize) -> T) {
    const BLOCK: usize = 1024;
    for start in (0..output.len()).step_by(BLOCK) {
        halt::checkpoint();
        let range = start..output.len().min(start + BLOCK);
        let values: Vec<T> = range.clone().map(&mut value).collect();
        cast::cast(cpu, values[..].into(), output.range(range), false);
    }
}
