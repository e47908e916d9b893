//! Reading by index.

use halfwise_graph::Tensor;
use halfwise_kernels::cast::cast;
use halfwise_kernels::{Cpu, Scratch, SliceMut, halt, staging};

use super::addressing::{Elements, Tuples};
use super::check_indices;
use crate::Result;
use crate::cpu::movement::{positions, take};
use crate::cpu::numeric::read;
use crate::cpu::weights::Form;
use crate::ir::{Len, Op, Packed, volume};
use crate::onnx::movement::{Selection, lengths, spliced};
use crate::operator::{Layout, Loader, Operator, Routine, axis_index};

pub fn gather(node: &mut Loader) -> Result<Operator> {
    check_indices(node, 1)?;
    let axis = node.int("axis")?.unwrap_or(0);
    if let Some(weights) = node.take_prepacked(0) {
        return look_up_in_weights(weights);
    }
    if let Some(table) = node.take_streamed(0, |table| axis == 0 && table.dtype.is_float()) {
        return look_up(table.source.clone(), table.is_transposed);
    }
    Operator::traced(move |tracer| {
        let (data, symbols) = (tracer.input(0), tracer.symbols);
        let axis = axis_index(axis, data.shape.len())?;
        let len = data.shape[axis].clone();
        if let Some(index) = tracer.index(1) {
            let at = if symbols.less(&index, &Len::ZERO) { &index + &len } else { index.clone() };
            let is_inside = !symbols.less(&at, &Len::ZERO) && symbols.less(&at, &len);
            ensure!(is_inside, "index {index:?} is out of range for a length of {len:?}");
            let mut selection = Selection::all(data).narrow(axis, &at, Len::ONE, 1);
            selection.axes.remove(axis);
            return selection.trace(tracer, Layout::Plain);
        }
        let (table, indices) = (tracer.buffer(0, Layout::Plain)?, tracer.buffer(1, Layout::Plain)?);
        let op = Op::Gather { table, indices, len, run: volume(&data.shape[axis + 1..]) };
        tracer.step(op, &[spliced(&data.shape, axis, tracer.shape(1))], Layout::Plain)
    })
}

/// Reads a table whose rows are the columns of a product's packed weights.
fn look_up_in_weights(weights: Packed) -> Result<Operator> {
    let (len, run) = (Form::matrix(&weights).columns(), Form::matrix(&weights).depth());
    Operator::opaque(move |site| {
        let weights = weights.clone();
        let routine = Routine::new([spliced(&[len, run], 0, site.shape(1))], move |io| {
            let (cpu, rows) = (io.cpu, positions(io.input(1), &[len])?);
            cpu.for_each_piece(io.output(0), run, |start, output| {
                let mut row = Scratch::new(run);
                Form::matrix(&weights).read_column(rows[start / run], &mut row);
                staging::narrow(cpu.isa(), &row, output);
            });
            Ok(())
        });
        Ok(routine.with_any_vector_types())
    })
}

/// Reads only the rows that are asked for from a table that stays in its file, where they may be columns.
fn look_up(table: Tensor, is_transposed: bool) -> Result<Operator> {
    let mut shape = table.shape().to_vec();
    shape.rotate_left(is_transposed.into());
    Operator::opaque(move |site| {
        let (table, len) = (table.clone(), shape[0]);
        Ok(Routine::new([spliced(&shape, 0, site.shape(1))], move |io| {
            let (run, rows, mut output) = (table.len() / len, positions(io.input(1), &[len])?, io.output(0));
            if is_transposed {
                return copy_columns(io.cpu, &table, &rows, output);
            }
            for (index, row) in rows.into_iter().enumerate() {
                let source = table.data().range(row * run..(row + 1) * run);
                cast(io.cpu, source, output.range(index * run..(index + 1) * run), false);
            }
            table.release_pages();
            Ok(())
        }))
    })
}

/// Makes rows of some columns of a matrix in a file. A column touches every page, so few are kept at a time.
fn copy_columns(cpu: &Cpu, matrix: &Tensor, columns: &[usize], output: SliceMut) -> Result<()> {
    const RESIDENT_BYTES: usize = 1 << 23;
    let (&[rows, width], size) = (matrix.shape(), matrix.dtype().size()) else {
        unreachable!("it has two axes")
    };
    let mut picked = Tensor::zeros(matrix.dtype(), &[columns.len(), rows])?;
    let (targets, band) = (picked.data_mut().bytes(), RESIDENT_BYTES.div_ceil(width * size));
    for (row, source) in matrix.data().bytes().chunks_exact(width * size).enumerate() {
        for (target, column) in targets.chunks_exact_mut(rows * size).zip(columns) {
            target[row * size..][..size].copy_from_slice(&source[column * size..][..size]);
        }
        if (row + 1) % band == 0 || row + 1 == rows {
            matrix.release_pages();
        }
    }
    cast(cpu, picked.data(), output, false);
    Ok(())
}

pub fn gather_elements(node: &mut Loader) -> Result<Operator> {
    check_indices(node, 1)?;
    let axis = node.int("axis")?.unwrap_or(0);
    Operator::opaque(move |site| {
        let addressing = Elements::new(site.shape(0), site.shape(1), axis)?;
        Ok(Routine::new([site.shape(1)], move |io| {
            let (data, positions) = (io.input(0), addressing.positions(io.input(1))?);
            take(io.cpu, data, data.len(), 1, &positions, io.output(0));
            Ok(())
        }))
    })
}

pub fn gather_nd(node: &mut Loader) -> Result<Operator> {
    check_indices(node, 1)?;
    let batch_axes = lengths(&[node.int("batch_dims")?.unwrap_or(0)], "batch_dims")?[0];
    Operator::opaque(move |site| {
        let addressing = Tuples::new(site.shape(0), site.shape(1), batch_axes)?;
        Ok(Routine::new([addressing.shape.clone()], move |io| {
            let (data, run, positions) = (io.input(0), addressing.run, addressing.positions(io.input(1))?);
            take(io.cpu, data, data.len() / run, run, &positions, io.output(0));
            Ok(())
        }))
    })
}

pub fn reverse_sequence(node: &mut Loader) -> Result<Operator> {
    let axes = [node.int("batch_axis")?.unwrap_or(1), node.int("time_axis")?.unwrap_or(0)];
    ensure!(matches!(axes, [0, 1] | [1, 0]), "batch_axis and time_axis are {axes:?}, but must be 0 and 1");
    Operator::opaque(move |site| {
        let shape = site.shape(0);
        ensure!(shape.len() >= 2, "the input {shape:?} must have at least 2 axes");
        let [batch, steps] = axes.map(|axis| shape[axis as usize]);
        let [batch_stride, step_stride] = axes.map(|axis| if axis == 0 { shape[1] } else { 1 });
        ensure!(site.shape(1) == [batch], "the lengths {:?} do not fit a batch of {batch}", site.shape(1));
        let run = shape[2..].iter().product();
        Ok(Routine::new([shape], move |io| {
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
