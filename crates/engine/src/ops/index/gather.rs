//! Reading by index.

use halfwise_kernels::{Cpu, Slice, SliceMut, with_bits};

use super::{check_indices, positions};
use crate::Result;
use crate::operator::{Layout, Loader, Operator, Planned, axis_index};
use crate::ops::movement::{Selection, copy_run, for_each_band, spliced};

pub fn gather(node: &mut Loader) -> Result<Operator> {
    check_indices(node, 1)?;
    let axis = node.int("axis")?.unwrap_or(0);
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
        Ok(Planned::run([spliced(&data.shape, axis, &indices.shape)], move |io| {
            take(io.cpu, io.input(0), len, run, &positions(io.input(1), &[len])?, io.output(0));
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
