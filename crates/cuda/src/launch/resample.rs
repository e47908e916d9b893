//! Resizing and padding.

use halfwise_kernels::resample::Taps;
use halfwise_kernels::{DType, Slice};

use super::kernel::{Kernel, source, width};
use super::movement::{WIDEST_UNIT, unit_bytes};
use super::{Array, Recorder};
use crate::Result;

/// As in `resample.cu`.
const MAX_AXES: usize = 4;

/// An input of `[axes…, run]`, with no two neighbouring axes that stay as they are.
pub(crate) struct Resampling {
    axes: Vec<(usize, Option<Taps>)>,
    run: usize,
    only_copies: bool,
}

impl Resampling {
    /// Takes each axis's length, and its taps if it changes. Gives nothing if the kernel cannot do it.
    pub fn new(given: Vec<(usize, Option<Taps>)>, dtype: DType) -> Option<Self> {
        let mut axes: Vec<(usize, Option<Taps>)> = Vec::new();
        for (len, taps) in given.into_iter().filter(|(len, taps)| *len != 1 || taps.is_some()) {
            match (axes.last_mut(), taps) {
                (Some((outer, None)), None) => *outer *= len,
                (_, taps) => axes.push((len, taps)),
            }
        }
        let run = axes.pop_if(|(_, taps)| taps.is_none()).map_or(1, |(len, _)| len);
        let only_copies = axes.iter().flat_map(|axis| &axis.1).all(Taps::only_copies);
        (axes.len() <= MAX_AXES && (only_copies || dtype.is_vectorised())).then_some(Self {
            axes,
            run,
            only_copies,
        })
    }
}

impl Recorder<'_> {
    /// `fill` is one element of the output's type, for the positions that have no tap.
    pub fn resample(
        &mut self,
        resampling: &Resampling,
        input: &Array,
        fill: Slice,
        output: &Array,
    ) -> Result<()> {
        let (&Resampling { ref axes, run, only_copies }, size) = (resampling, output.dtype.size());
        let unit = if only_copies { unit_bytes(run * size) / size } else { width(run) };
        let (mut kernel, mut changed) = (Kernel::new(source!("resample.cu")), 0);
        for (number, (len, taps)) in
            axes.iter().chain(std::iter::repeat(&(1, None))).take(MAX_AXES).enumerate()
        {
            let tables = taps.as_ref().map(|taps| self.tables(taps)).transpose()?;
            kernel = kernel.pointers([0, 1, 2].map(|table| tables.as_ref().map(|tables| &tables[table])));
            kernel = kernel.counts([*len, taps.as_ref().map_or(*len, Taps::rows)]);
            changed |= i32::from(taps.is_some()) << number;
        }
        let fill = self.upload(fill.bytes().repeat(WIDEST_UNIT / size)[..].into())?;
        kernel
            .set_count("BYTES", if only_copies { unit * size } else { 0 })
            .set_count("WIDTH", if only_copies { 1 } else { unit })
            .set_type("TYPE", if only_copies { DType::F32 } else { output.dtype })
            .set_count("RANK", axes.len())
            .set("CHANGED", changed)
            .pointers([input, &fill, output])
            .address(self.alarms)
            .counts([output.len() / unit, run / unit])
            .record(self, output.len() / unit)
    }

    /// Uploads what the kernel's `Table` points to.
    fn tables(&mut self, taps: &Taps) -> Result<[Array; 3]> {
        let (mut starts, mut positions, mut weights) = (vec![0], Vec::new(), Vec::new());
        for row in (0..taps.rows()).map(|row| taps.row(row)) {
            positions.extend(row.iter().map(|tap| tap.0 as i32));
            weights.extend(row.iter().map(|tap| tap.1 as f32));
            starts.push(positions.len() as i32);
        }
        Ok([
            self.upload(starts[..].into())?,
            self.upload(positions[..].into())?,
            self.upload(weights[..].into())?,
        ])
    }
}
