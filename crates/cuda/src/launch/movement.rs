//! Moving elements of any type.

use halfwise_kernels::strided::View;

use super::kernel::{BLOCK, Kernel, WARP, source};
use super::{Array, Recorder};
use crate::Result;

/// Narrower matrices would leave most of a tile empty.
const MIN_TRANSPOSED: usize = 16;
/// The most bytes that a thread moves at once.
pub(super) const WIDEST_UNIT: usize = 16;

/// The widest unit in which aligned runs of so many bytes can be moved.
pub(super) fn unit_bytes(run_bytes: usize) -> usize {
    1 << (run_bytes | WIDEST_UNIT).trailing_zeros()
}

impl Recorder<'_> {
    /// The output may be strided too.
    pub fn copy(&mut self, input: &Array, output: &Array) -> Result<()> {
        let size = input.dtype.size();
        if let Some([count, rows, columns]) = transposition(&input.view).filter(|_| output.view.is_dense()) {
            let kernel =
                Kernel::new(source!("transpose.cu")).set_count("BYTES", size).pointers([input, output]);
            return kernel
                .counts([rows, columns])
                .record(self, count * rows.div_ceil(WARP) * columns.div_ceil(WARP) * BLOCK);
        }
        let in_units =
            |bytes: usize| Some((bytes, grouped(input, bytes / size)?, grouped(output, bytes / size)?));
        let widest = [16, 8, 4, 2].into_iter().filter(|&bytes| bytes > size).find_map(in_units);
        let (bytes, input, output) = widest.unwrap_or_else(|| (size, input.clone(), output.clone()));
        let kernel = Kernel::new(source!("copy.cu")).set_count("BYTES", bytes);
        kernel
            .operand("INPUT", &input)
            .operand("OUTPUT", &output)
            .counts([input.len()])
            .record(self, input.len())
    }

    /// Makes each of the output's `rows` from the same row of every input in turn.
    pub fn concat(&mut self, inputs: &[Array], rows: usize, output: &Array) -> Result<()> {
        let mut column = 0;
        for input in inputs {
            let place = View::new(column, [(rows, (output.len() / rows) as isize), (input.len() / rows, 1)]);
            self.copy(input, &output.through(place))?;
            column += input.len() / rows;
        }
        Ok(())
    }

    /// From every `choices` runs of `run` elements, copies those that `indices` name.
    pub fn gather(
        &mut self,
        input: &Array,
        indices: &Array,
        [choices, run]: [usize; 2],
        output: &Array,
    ) -> Result<()> {
        let run_bytes = run * input.dtype.size();
        let bytes = unit_bytes(run_bytes);
        let units = output.len() * input.dtype.size() / bytes;
        let kernel =
            Kernel::new(source!("gather.cu")).set_count("BYTES", bytes).set_type("INDEX", indices.dtype);
        let kernel = kernel.pointers([input, indices, output]).address(self.alarms);
        kernel.counts([units, choices, indices.len(), run_bytes / bytes]).record(self, units)
    }
}

/// The number, rows and columns of the dense matrices whose transposes `view` is.
fn transposition(view: &View) -> Option<[usize; 3]> {
    let axes: Vec<_> = view.axes().collect();
    let [.., (columns, 1), (rows, _)] = axes[..] else { return None };
    let count = if axes.len() > 2 { axes[0].0 } else { 1 };
    let expected = View::new(
        view.offset(),
        [(count, (rows * columns) as isize), (columns, 1), (rows, columns as isize)],
    );
    (*view == expected && rows.min(columns) >= MIN_TRANSPOSED).then_some([count, rows, columns])
}

/// The array in units of `members` elements, if each unit is whole and aligned. Only its start is in bytes.
fn grouped(array: &Array, members: usize) -> Option<Array> {
    let mut axes: Vec<_> = array.view.axes().collect();
    let (len, 1) = axes.pop()? else { return None };
    let fits = len.is_multiple_of(members)
        && array.start().is_multiple_of((members * array.dtype.size()) as u64)
        && axes.iter().all(|(_, stride)| stride.unsigned_abs().is_multiple_of(members));
    let outer = axes.into_iter().map(|(len, stride)| (len, stride / members as isize));
    fits.then(|| Array {
        address: array.start(),
        dtype: array.dtype,
        view: View::new(0, outer.chain([(len / members, 1)])),
    })
}
