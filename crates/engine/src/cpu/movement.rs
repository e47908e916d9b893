//! Copying elements of any type from place to place.

use halfwise_graph::Element;
use halfwise_kernels::strided::copy_rows;
use halfwise_kernels::{Cpu, DType, Slice, SliceMut, cast, halt, with_bits};
use smallvec::SmallVec;

use super::Frame;
use super::call::Call;
use super::numeric::read;
use crate::Result;
use crate::ir::{Buffer, BufferId, Len, View};

/// It leaves out the outputs that lie in the input.
pub(super) fn views(input: BufferId, views: &[View], Frame { step, buffers, lengths }: Frame) -> Call {
    let views: SmallVec<[_; 1]> = views.iter().map(|view| view.bind(lengths)).collect();
    let is_copied = |&id: &BufferId| Buffer::home(buffers, id) != Buffer::home(buffers, input);
    let call = Call::new([input], move |io| {
        for (index, view) in views.iter().enumerate() {
            if let Some(output) = io.optional_output(index) {
                view.copy(io.cpu, io.input(0), output);
            }
        }
    });
    call.writing(step.outputs.iter().map(|id| id.filter(is_copied)))
}

/// It leaves out the inputs that lie in the output.
pub(super) fn concat(inputs: &[BufferId], widths: &[Len], rows: usize, frame: Frame) -> Call {
    let Frame { step, buffers, lengths } = frame;
    let is_copied = |&id: &BufferId| Buffer::home(buffers, id) != Buffer::home(buffers, step.output());
    // The gap of an input that is copied, and the width of one that is not.
    let room =
        |(id, width): (&BufferId, &Len)| if is_copied(id) { buffers[*id].gap() } else { width.bind(lengths) };
    let (rooms, gap) = (Vec::from_iter(inputs.iter().zip(widths).map(room)), frame.output().gap());
    Call::fallible(inputs.iter().map(|&id| Some(id).filter(is_copied)), move |io| {
        let pieces = io.inputs.iter().zip(&rooms).map(|(&data, &room)| match data {
            Some(data) => Piece::Copied { data, gap: room },
            None => Piece::Kept { width: room },
        });
        join(io.cpu, &SmallVec::<[_; 8]>::from_iter(pieces), rows, gap, io.output(0));
        Ok(())
    })
}

pub(super) fn gather(table_and_indices: [BufferId; 2], len: usize, run: usize) -> Call {
    Call::fallible(table_and_indices.map(Some), move |io| {
        take(io.cpu, io.input(0), len, run, &positions(io.input(1), &[len])?, io.output(0));
        Ok(())
    })
}

pub(super) fn look_up(table_and_keys: [BufferId; 2], run: usize) -> Call {
    Call::new(table_and_keys, move |io| {
        let (table, keys) = (io.input(0), read::<f64>(io.cpu, io.input(1)));
        let (rows, bytes) = ((table.len() / run) as f64, run * table.dtype().size());
        for_each_band(io.cpu, io.output(0), run, |first, band| {
            for (target, &key) in band.bytes().chunks_exact_mut(bytes).zip(&keys[first..]) {
                match key.fract() == 0.0 && (0.0..rows).contains(&key) {
                    true => target.copy_from_slice(&table.bytes()[key as usize * bytes..][..bytes]),
                    false => target.fill(0),
                }
            }
        });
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
    join(cpu, &Vec::from_iter(inputs.iter().map(|&data| Piece::Copied { data, gap: 0 })), rows, 0, output);
}

/// Some columns of a `Concat`'s result.
#[derive(Clone, Copy)]
enum Piece<'a> {
    Copied {
        data: Slice<'a>,
        gap: usize,
    },
    /// They are there already.
    Kept {
        width: usize,
    },
}

/// Like [`interleave`], into rows with a `gap` between them.
fn join(cpu: &Cpu, pieces: &[Piece], rows: usize, gap: usize, output: SliceMut) {
    if output.is_empty() {
        return;
    }
    let stride = (output.len() + gap) / rows;
    let is_dense = |piece: &Piece| matches!(piece, Piece::Copied { gap: 0, .. });
    if stride * output.dtype().size() > 2 * TASK_BYTES && gap == 0 && pieces.iter().all(is_dense) {
        return join_long_rows(cpu, pieces, rows, output);
    }
    for_each_band(cpu, output, stride, |first, mut band| {
        let (len, mut column) = (band.len(), 0);
        for &piece in pieces {
            column += match piece {
                Piece::Kept { width } => width,
                Piece::Copied { data, .. } if data.is_empty() => 0,
                Piece::Copied { data, gap } => {
                    let own = (data.len() + gap) / rows;
                    let source = data.range(first * own..data.len());
                    copy_rows(
                        [len.div_ceil(stride), own - gap],
                        (source, own),
                        (band.range(column..len), stride),
                    );
                    own - gap
                }
            };
        }
    });
}

/// Like [`join`] with no gaps, in tasks shorter than a row. A decoder's cache has too few rows to share out.
fn join_long_rows(cpu: &Cpu, pieces: &[Piece], rows: usize, output: SliceMut) {
    let (size, bytes) = (output.dtype().size(), output.as_slice().bytes().len());
    cpu.for_each_piece(output, TASK_BYTES / size, |start, part| {
        let (mut part, first_row, mut skipped) =
            (part.bytes(), start * size / (bytes / rows), start * size % (bytes / rows));
        let inputs = pieces.iter().filter_map(|piece| match piece {
            Piece::Copied { data, .. } => Some(data.bytes()),
            Piece::Kept { .. } => None,
        });
        let runs = (first_row..rows)
            .flat_map(|row| inputs.clone().map(move |it| &it[it.len() / rows * row..][..it.len() / rows]));
        for run in runs {
            let wanted = &run[skipped.min(run.len())..];
            let Some(target) = part.split_off_mut(..wanted.len().min(part.len())) else {
                unreachable!("it is so long")
            };
            target.copy_from_slice(&wanted[..target.len()]);
            skipped = skipped.saturating_sub(run.len());
            if part.is_empty() {
                break;
            }
        }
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
