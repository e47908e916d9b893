//! Copying elements of any type from place to place.

use halfwise_graph::Element;
use halfwise_kernels::{Cpu, DType, Slice, SliceMut, cast, halt, with_bits};
use smallvec::SmallVec;

use super::call::Call;
use crate::Result;
use crate::ir::{BufferId, Lengths, View};

pub(super) fn views(input: BufferId, views: &[View], lengths: &Lengths) -> Call {
    let views: SmallVec<[_; 1]> = views.iter().map(|view| view.bind(lengths)).collect();
    Call::new([input], move |io| {
        for (index, view) in views.iter().enumerate() {
            if let Some(output) = io.optional_output(index) {
                view.copy(io.cpu, io.input(0), output);
            }
        }
    })
}

pub(super) fn concat(inputs: &[BufferId], rows: usize) -> Call {
    Call::fallible(inputs.iter().copied().map(Some), move |io| {
        let inputs: SmallVec<[Slice; 8]> = io.inputs.iter().flatten().copied().collect();
        interleave(io.cpu, &inputs, rows, io.output(0));
        Ok(())
    })
}

pub(super) fn gather(table_and_indices: [BufferId; 2], len: usize, run: usize) -> Call {
    Call::fallible(table_and_indices.map(Some), move |io| {
        take(io.cpu, io.input(0), len, run, &positions(io.input(1), &[len])?, io.output(0));
        Ok(())
    })
}

/// Moving fewer bytes than this is not worth another thread.
const TASK_BYTES: usize = 1 << 16;

/// Calls `task`, in parallel, with pieces of `output` that are whole rows, and each one's first row.
pub fn for_each_band(cpu: &Cpu, output: SliceMut, row_len: usize, task: impl Fn(usize, SliceMut) + Sync) {
    let rows = TASK_BYTES.div_ceil(row_len.max(1) * output.dtype().size());
    cpu.for_each_piece(output, rows * row_len, |start, band| task(start / row_len, band));
}

/// Sets every element of `output` to the one element of `value`, which may have another type.
pub fn fill(cpu: &Cpu, value: Slice, output: SliceMut) {
    let dtype = output.dtype();
    with_bits!(dtype, T => output.bits::<T>().fill(scalar_bits(cpu, value, dtype)));
}

/// The bits of the one element of `value`, once it is cast to `dtype`.
pub fn scalar_bits<T: Element>(cpu: &Cpu, value: Slice, dtype: DType) -> T {
    let mut bits = [T::default()];
    cast::cast(cpu, value, SliceMut::from_bytes(dtype, SliceMut::from(&mut bits[..]).bytes()), false);
    bits[0]
}

/// Makes each of the output's `rows` from the same row of every input in turn.
pub fn interleave(cpu: &Cpu, inputs: &[Slice], rows: usize, output: SliceMut) {
    if output.is_empty() {
        return;
    }
    let row_len = output.len() / rows;
    for_each_band(cpu, output, row_len, |first, band| {
        with_bits!(band.dtype(), T => {
            let (band, mut column) = (band.bits::<T>(), 0);
            for input in inputs.iter().filter(|input| !input.is_empty()) {
                let len = input.len() / rows;
                let runs = input.bits::<T>()[first * len..].chunks_exact(len);
                for (run, row) in runs.zip(band.chunks_exact_mut(row_len)) {
                    copy_run(run, &mut row[column..][..len]);
                }
                column += len;
            }
        });
    });
}

/// From every `len` runs of `run` elements in `data`, copies those at `positions`.
pub fn take(cpu: &Cpu, data: Slice, len: usize, run: usize, positions: &[usize], output: SliceMut) {
    for_each_band(cpu, output, run, |first, band| {
        with_bits!(data.dtype(), T => {
            let (data, mut targets) = (data.bits::<T>(), band.bits::<T>().chunks_exact_mut(run));
            let mut skipped = first % positions.len();
            for block in data.chunks_exact(len * run).skip(first / positions.len()) {
                for (&position, target) in positions[skipped..].iter().zip(&mut targets) {
                    copy_run(&block[position * run..][..run], target);
                }
                if targets.len() == 0 {
                    break;
                }
                skipped = 0;
            }
        });
    });
}

/// Resolves an index that may count from the end.
#[inline]
pub fn position(index: i64, len: usize) -> Result<usize> {
    let position = if index < 0 { index + len as i64 } else { index };
    ensure!((0..len as i64).contains(&position), "index {index} is out of range for a length of {len}");
    Ok(position as usize)
}

/// Resolves `indices` into axes of the lengths `lens`, which repeat.
pub fn positions(indices: Slice, lens: &[usize]) -> Result<Vec<usize>> {
    let (mut lens, mut positions) = (lens.iter().cycle(), halt::room(indices.len()));
    let mut resolve = |index| position(index, lens.next().copied().unwrap_or(0)).map(|at| positions.push(at));
    match indices.dtype() {
        DType::I32 => indices.typed::<i32>().iter().try_for_each(|&index| resolve(index.into())),
        _ => indices.typed::<i64>().iter().try_for_each(|&index| resolve(index)),
    }?;
    Ok(positions)
}

/// `copy_from_slice` without the call, where that would cost more than the copy.
#[inline]
pub fn copy_run<T: Copy>(source: &[T], target: &mut [T]) {
    match (source, target) {
        ([source], [target]) => *target = *source,
        (_, target) => target.copy_from_slice(source),
    }
}
