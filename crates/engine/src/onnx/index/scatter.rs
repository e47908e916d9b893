//! Writing by index.

use halfwise_kernels::{Cpu, DType, Slice, SliceMut, cast, halt, with_bits};

use super::addressing::{Elements, Tuples};
use super::check_indices;
use crate::Result;
use crate::cpu::movement::copy_run;
use crate::cpu::numeric::read;
use crate::onnx::movement::concat::same_dtype;
use crate::onnx::movement::spliced;
use crate::operator::{Loader, Operator, Routine, axis_index};

#[derive(Clone, Copy, PartialEq)]
enum Reduction {
    Add,
    Mul,
    Max,
    Min,
    Mean,
}

pub fn scatter_elements(node: &mut Loader) -> Result<Operator> {
    let (axis, reduction) = (node.int("axis")?.unwrap_or(0), reduction(node)?);
    Operator::opaque(move |site| {
        let [data, indices, updates] = [0, 1, 2].map(|input| site.shape(input));
        ensure!(updates == indices, "the updates {updates:?} must have the shape of the indices {indices:?}");
        let addressing = Elements::new(data, indices, axis)?;
        Ok(plan(data, 2, reduction, move |_, indices| {
            addressing.positions(indices.expect("they are required"))
        }))
    })
}

pub fn scatter_nd(node: &mut Loader) -> Result<Operator> {
    let reduction = reduction(node)?;
    Operator::opaque(move |site| {
        let [data, indices, updates] = [0, 1, 2].map(|input| site.shape(input));
        let addressing = Tuples::new(data, indices, 0)?;
        ensure!(
            updates == addressing.shape,
            "the updates are {updates:?}, but the indices {indices:?} into {data:?} need {:?}",
            addressing.shape
        );
        Ok(plan(data, 2, reduction, move |_, indices| {
            addressing.positions(indices.expect("they are required"))
        }))
    })
}

pub fn tensor_scatter(node: &mut Loader) -> Result<Operator> {
    same_dtype([node.dtype(0)?, node.dtype(1)?])?;
    let axis = node.int("axis")?.unwrap_or(-2);
    let is_circular = node.choice("mode", &[("linear", false), ("circular", true)])?;
    Operator::opaque(move |site| {
        let (cache, update) = (site.shape(0), site.shape(1));
        let axis = axis_index(axis, cache.len())?;
        ensure!(axis > 0, "the axis must not be 0, which is the batch");
        let (capacity, len) = (cache[axis], update.get(axis).copied().unwrap_or(0));
        ensure!(
            update == spliced(cache, axis, &[len]) && len <= capacity,
            "the update {update:?} does not fit the cache {cache:?} along axis {axis}"
        );
        let (batch, rows) = (cache[0], cache[1..axis].iter().product::<usize>());
        let given = site.optional(2).map_or(batch, |starts| starts.len());
        ensure!(given == batch, "there are {given} write indices for a batch of {batch}");
        Ok(plan(cache, 1, None, move |cpu, starts| {
            let mut positions = halt::room(batch * rows * len);
            let starts = starts.map_or_else(|| halt::filled(0i64, batch).into(), |starts| read(cpu, starts));
            for (sample, &start) in starts.iter().enumerate() {
                ensure!(
                    is_circular || (0..=(capacity - len) as i64).contains(&start),
                    "{len} entries at index {start} do not fit a cache of {capacity}"
                );
                let start = start.rem_euclid(capacity as i64) as usize;
                for row in sample * rows..(sample + 1) * rows {
                    positions.extend((start..start + len).map(|index| row * capacity + index % capacity));
                }
            }
            Ok(positions)
        }))
    })
}

fn reduction(node: &mut Loader) -> Result<Option<Reduction>> {
    use Reduction::*;
    check_indices(node, 1)?;
    same_dtype([node.dtype(0)?, node.dtype(2)?])?;
    let [add, mul, max, min, mean] = [Add, Mul, Max, Min, Mean].map(Some);
    let choices = [("none", None), ("add", add), ("mul", mul), ("max", max), ("min", min), ("mean", mean)];
    let reduction = node.choice("reduction", &choices)?;
    ensure!(reduction != mean || node.dtype(0)? != DType::Bool, "bool values have no mean");
    Ok(reduction)
}

/// Input `updates` is cut into equal runs, and `locate` says from the other input after the first
/// which run of the data each one goes to.
fn plan(
    shape: &[usize],
    updates: usize,
    reduction: Option<Reduction>,
    locate: impl Fn(&Cpu, Option<Slice>) -> Result<Vec<usize>> + Send + Sync + 'static,
) -> Routine {
    Routine::new([shape], move |io| {
        let positions = locate(io.cpu, io.optional_input(3 - updates))?;
        let (data, updates, output) = (io.input(0), io.input(updates), io.output(0));
        match reduction {
            _ if updates.is_empty() => output.bytes().copy_from_slice(data.bytes()),
            None => replace(data, updates, &positions, output),
            Some(reduction) => reduce(io.cpu, reduction, [data, updates], &positions, output),
        }
        Ok(())
    })
}

fn replace(data: Slice, updates: Slice, positions: &[usize], output: SliceMut) {
    let run = updates.len() / positions.len();
    with_bits!(data.dtype(), T => {
        let output = output.bits::<T>();
        output.copy_from_slice(data.bits());
        for (update, position) in updates.bits::<T>().chunks_exact(run).zip(positions) {
            copy_run(update, &mut output[position * run..][..run]);
        }
    });
}

/// Accumulates in a type that is wider than any of the inputs', and rounds or wraps once.
fn reduce(cpu: &Cpu, reduction: Reduction, inputs: [Slice; 2], positions: &[usize], output: SliceMut) {
    let (dtype, run) = (output.dtype(), inputs[1].len() / positions.len());
    if dtype.is_float() {
        let [data, updates] = inputs.map(|input| read::<f64>(cpu, input));
        let combine = |a: f64, b: f64| match reduction {
            Reduction::Add | Reduction::Mean => a + b,
            Reduction::Mul => a * b,
            Reduction::Max if a >= b || a.is_nan() => a,
            Reduction::Min if a <= b || a.is_nan() => a,
            Reduction::Max | Reduction::Min => b,
        };
        let divide = (reduction == Reduction::Mean).then_some(|sum, count| sum / count as f64);
        let totals = accumulate(data.into_owned(), &updates, positions, run, combine, divide);
        return cast::cast(cpu, totals[..].into(), output, false);
    }
    let [data, updates] = inputs.map(|input| super::integers(cpu, input));
    let combine = |a: i128, b: i128| match reduction {
        Reduction::Add | Reduction::Mean => a + b,
        Reduction::Mul => a.wrapping_mul(b),
        Reduction::Max => a.max(b),
        Reduction::Min => a.min(b),
    };
    let divide = (reduction == Reduction::Mean).then_some(|sum: i128, count| sum.div_euclid(count as i128));
    let totals = accumulate(data, &updates, positions, run, combine, divide);
    let low_bits = halt::collected(totals.into_iter().map(|total| total as i64));
    cast::cast(cpu, low_bits[..].into(), output, false);
}

/// `divide` gets each total and the number of values in it.
fn accumulate<T: Copy>(
    mut totals: Vec<T>,
    updates: &[T],
    positions: &[usize],
    run: usize,
    combine: impl Fn(T, T) -> T,
    divide: Option<impl Fn(T, usize) -> T>,
) -> Vec<T> {
    let mut counts = halt::filled(1, totals.len() / run);
    for (update, &position) in updates.chunks_exact(run).zip(positions) {
        counts[position] += 1;
        let targets = totals[position * run..].iter_mut();
        targets.zip(update).for_each(|(total, &value)| *total = combine(*total, value));
    }
    if let Some(divide) = divide {
        for (totals, count) in totals.chunks_exact_mut(run).zip(counts) {
            totals.iter_mut().for_each(|total| *total = divide(*total, count));
        }
    }
    totals
}
