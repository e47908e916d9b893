//! Exact products of matrices of bytes, whose sums wrap at 32 bits.
//!
//! The microkernel multiplies the bytes as they are. The zero points are taken out afterwards:
//! `Σ (a − p)(b − q) = Σ ab − p Σ b − q Σ (a − p)`.

use crate::access::matrix::Matrix;
use crate::product::microkernel::{Int8, Microkernel, PanelSource, Panels, Prefetch, Rows, Strip};
use crate::runtime::disjoint::Disjoint;
use crate::runtime::halt;
use crate::runtime::split::tasks_wanted;
use crate::simd::Portable;
use crate::{Cpu, DType, Isa, Scratch, Slice, vectorized, with_type_among};

/// Rows of the left operand that meet a panel while it is in the first-level cache.
const BAND_ROWS: usize = 64;

/// A right operand in panels of signed bytes, padded with zeros.
#[derive(Debug)]
pub struct PackedBytes {
    depth: usize,
    /// What was subtracted from each element to make it signed.
    offset: i32,
    column_totals: Vec<i32>,
    panels: Vec<u8>,
}

impl PackedBytes {
    /// Packs a row-major matrix of int8 or uint8.
    pub fn new(source: Slice, depth: usize, columns: usize) -> Self {
        assert_eq!(source.bytes().len(), depth * columns);
        let offset = if source.dtype() == DType::U8 { 128 } else { 0 };
        let signed =
            halt::collected(source.bytes().iter().map(|byte| byte.wrapping_sub(offset).cast_signed()));
        let mut column_totals = halt::filled(0i32, columns);
        for row in signed.chunks(columns.max(1)) {
            column_totals
                .iter_mut()
                .zip(row)
                .for_each(|(total, &value)| *total = total.wrapping_add(value.into()));
        }
        let (kernel, weights) =
            (Int8(Isa::Portable(Portable)), Matrix::row_major(signed[..].into(), columns));
        let (width, panel_bytes) = (kernel.geometry().panel_width, kernel.panel_bytes(depth));
        let mut panels = halt::filled(0, columns.div_ceil(width) * panel_bytes);
        for (panel, first) in panels.chunks_mut(panel_bytes.max(1)).zip((0..columns).step_by(width)) {
            kernel.pack(
                &PanelSource {
                    weights,
                    steps: 0..depth,
                    columns: first..columns.min(first + width),
                    balance: None,
                },
                panel,
            );
        }
        Self { depth, offset: offset.into(), column_totals, panels }
    }
}

/// Computes `(left − its zero points) × (right − its zero points)`. The left operand is int8 or uint8,
/// row-major, with a zero point for each row; the right has one for each column.
pub fn matmul(
    cpu: &Cpu,
    left: Slice,
    right: &PackedBytes,
    [row_zeros, column_zeros]: [&[i32]; 2],
    output: &mut [i32],
) {
    let (rows, depth, columns) = (row_zeros.len(), right.depth, right.column_totals.len());
    assert_eq!((left.len(), column_zeros.len(), output.len()), (rows * depth, columns, rows * columns));
    if depth == 0 || output.is_empty() {
        return output.fill(0);
    }
    let kernel = Int8(cpu.isa());
    let (width, stride) = (kernel.geometry().panel_width, kernel.panel_bytes(depth));
    let count = columns.div_ceil(width);
    let panels = Panels { bytes: &right.panels, count, stride, first_step: 0, depth, unread_columns: 0 };
    let bands = rows.div_ceil(BAND_ROWS);
    let tasks = tasks_wanted(cpu.threads(), output.len().saturating_mul(depth.div_ceil(2)));
    let group = count.div_ceil(tasks.div_ceil(bands));
    let (groups, output) = (count.div_ceil(group), Disjoint::new(output.into()));
    cpu.for_each(bands * groups, |task| {
        let (first_row, first_panel) = (task / groups * BAND_ROWS, task % groups * group);
        let zeros = &row_zeros[first_row..rows.min(first_row + BAND_ROWS)];
        let values = left.range(first_row * depth..left.len());
        let origin = left.dtype();
        let band = Rows { values, count: zeros.len(), depth, stride: depth, origin, may_skip_zeros: false, balance: None };
        let (prepared, totals) = (kernel.prepare(&band), centred_totals(cpu.isa(), &band, zeros));
        let mut room = Scratch::new(zeros.len() * width);
        let sums: &mut [i32] = bytemuck::cast_slice_mut(&mut room);
        for index in first_panel..count.min(first_panel + group) {
            let panel = panels.only(index..index + 1);
            let strip = &mut Strip { rows: 0..zeros.len(), sums, stride: width, accumulate: false };
            kernel.multiply(&band, &prepared, &panel, strip, &mut Prefetch::new(panel, panel, 1));
            let own = index * width..columns.min((index + 1) * width);
            let (column_zeros, column_totals) = (&column_zeros[own.clone()], &right.column_totals[own.clone()]);
            vectorized!(cpu.isa(), _simd => for row in 0..zeros.len() {
                let start = (first_row + row) * columns;
                // SAFETY: each task has rows and panels of its own.
                let output = unsafe { output.claim::<i32>(start + own.start..start + own.end) };
                let (sums, zero, total) = (&sums[row * width..], zeros[row], totals[row]);
                let by_column = column_zeros.iter().zip(column_totals);
                for ((output, sum), (column_zero, column_total)) in output.iter_mut().zip(sums).zip(by_column) {
                    let centred = sum.wrapping_sub(zero.wrapping_mul(*column_total));
                    *output = centred.wrapping_add(total.wrapping_mul(right.offset - column_zero));
                }
            });
        }
    });
}

/// The sum of each row's distances from its zero point.
fn centred_totals(isa: Isa, rows: &Rows, zeros: &[i32]) -> [i32; BAND_ROWS] {
    let mut totals = [0; BAND_ROWS];
    with_type_among!(rows.values.dtype(), [U8: u8, I8: i8], T => {
        let values = rows.values.typed::<T>();
        vectorized!(isa, _simd => for (row, &zero) in zeros.iter().enumerate() {
            let mut total = zero.wrapping_mul(rows.depth as i32).wrapping_neg();
            for &value in &values[row * rows.stride..][..rows.depth] {
                total = total.wrapping_add(value.into());
            }
            totals[row] = total;
        })
    });
    totals
}
