//! Reading by index.

use halfwise_graph::Tensor;
use halfwise_kernels::cast::cast;
use halfwise_kernels::{Cpu, Slice, SliceMut, halt, with_bits};

use super::addressing::{Elements, Tuples};
use super::{check_indices, positions};
use crate::Result;
use crate::backend::Work;
use crate::operator::{Layout, Loader, Operator, Planned, axis_index};
use crate::ops::movement::{Selection, copy_run, for_each_band, lengths, spliced};
use crate::ops::numeric::read;

pub fn gather(node: &mut Loader) -> Result<Operator> {
    check_indices(node, 1)?;
    let axis = node.int("axis")?.unwrap_or(0);
    if let Some(table) = node.take_streamed(0, |table| axis == 0 && table.dtype.is_float()) {
        return look_up(table.source.clone());
    }
    Operator::planned(move |site| {
        let (data, indices) = (site.input(0), site.input(1));
        let axis = axis_index(axis, data.shape.len())?;
        let len = data.shape[axis];
        if let Some(index) = indices.known.as_ref().filter(|index| index.shape().is_empty()) {
            let mut selection = Selection::all(data).narrow(axis, positions(index.data(), &[len])?[0], 1, 1);
            selection.axes.remove(axis);
            return selection.plan(data, Layout::Plain);
        }
        let run = data.shape[axis + 1..].iter().product();
        let planned = Planned::run([spliced(&data.shape, axis, &indices.shape)], move |io| {
            take(io.cpu, io.input(0), len, run, &positions(io.input(1), &[len])?, io.output(0));
            Ok(())
        });
        Ok(planned.with_work(Work::Gather { len, run }))
    })
}

/// Reads only the rows that are asked for from a table that stays in its file.
fn look_up(table: Tensor) -> Result<Operator> {
    Operator::planned(move |site| {
        let (table, len) = (table.clone(), table.shape()[0]);
        Ok(Planned::run([spliced(table.shape(), 0, site.shape(1))], move |io| {
            let (run, mut output) = (table.len() / len, io.output(0));
            for (index, row) in positions(io.input(1), &[len])?.into_iter().enumerate() {
                let source = table.data().range(row * run..(row + 1) * run);
                cast(io.cpu, source, output.range(index * run..(index + 1) * run), false);
            }
            table.release_pages();
            Ok(())
        }))
    })
}

pub fn gather_elements(node: &mut Loader) -> Result<Operator> {
    check_indices(node, 1)?;
    let axis = node.int("axis")?.unwrap_or(0);
    Operator::planned(move |site| {
        let addressing = Elements::new(site.shape(0), site.shape(1), axis)?;
        Ok(Planned::run([site.shape(1)], move |io| {
            let (data, positions) = (io.input(0), addressing.positions(io.input(1))?);
            take(io.cpu, data, data.len(), 1, &positions, io.output(0));
            Ok(())
        }))
    })
}

pub fn gather_nd(node: &mut Loader) -> Result<Operator> {
    check_indices(node, 1)?;
    let batch_axes = lengths(&[node.int("batch_dims")?.unwrap_or(0)], "batch_dims")?[0];
    Operator::planned(move |site| {
        let addressing = Tuples::new(site.shape(0), site.shape(1), batch_axes)?;
        Ok(Planned::run([addressing.shape.clone()], move |io| {
            let (data, run, positions) = (io.input(0), addressing.run, addressing.positions(io.input(1))?);
            take(io.cpu, data, data.len() / run, run, &positions, io.output(0));
            Ok(())
        }))
    })
}

pub fn reverse_sequence(node: &mut Loader) -> Result<Operator> {
    let axes = [node.int("batch_axis")?.unwrap_or(1), node.int("time_axis")?.unwrap_or(0)];
    ensure!(matches!(axes, [0, 1] | [1, 0]), "batch_axis and time_axis are {axes:?}, but must be 0 and 1");
    Operator::planned(move |site| {
        let shape = site.shape(0);
        ensure!(shape.len() >= 2, "the input {shape:?} must have at least 2 axes");
        let [batch, steps] = axes.map(|axis| shape[axis as usize]);
        let [batch_stride, step_stride] = axes.map(|axis| if axis == 0 { shape[1] } else { 1 });
        ensure!(site.shape(1) == [batch], "the lengths {:?} do not fit a batch of {batch}", site.shape(1));
        let run = shape[2..].iter().product();
        Ok(Planned::run([shape], move |io| {
            let mut positions = halt::collected(0..batch * steps);
            for (sample, len) in read::<i64>(io.cpu, io.input(1)).iter().copied().enumerate() {
                ensure!(
                    (0..=steps as i64).contains(&len),
                    "the length {len} is out of range for {steps} steps"
                );
                let (len, at) = (len as usize, |step| sample * batch_stride + step * step_stride);
                (0..len / 2).for_each(|step| positions.swap(at(step), at(len - 1 - step)));
            }
            take(io.cpu, io.input(0), batch * steps, run, &positions, io.output(0));
            Ok(())
        }))
    })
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
