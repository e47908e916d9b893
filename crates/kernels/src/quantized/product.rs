//! Exact products of matrices of bytes, whose sums wrap at 32 bits.

use super::tile::{self, PANEL_WIDTH, Step, TILE_ROWS};
use crate::runtime::disjoint::Disjoint;
use crate::runtime::halt;
use crate::runtime::split::tasks_wanted;
use crate::{Cpu, DType, Scratch, Slice, vectorized, with_type_among};

/// Rows of the left operand that meet a panel while it is in the first-level cache.
const BAND_ROWS: usize = 16 * TILE_ROWS;

/// A right operand in panels of signed bytes, padded with zeros.
#[derive(Debug)]
pub struct PackedBytes {
    depth: usize,
    columns: usize,
    /// What was subtracted from each element to make it signed.
    offset: i32,
    steps: Vec<Step>,
}

impl PackedBytes {
    /// Packs a row-major matrix of int8 or uint8.
    pub fn new(source: Slice, depth: usize, columns: usize) -> Self {
        assert_eq!(source.bytes().len(), depth * columns);
        let (offset, pairs) = (if source.dtype() == DType::U8 { 128 } else { 0 }, depth.div_ceil(2));
        let mut steps = halt::filled(Step::default(), columns.div_ceil(PANEL_WIDTH) * pairs);
        for (level, row) in source.bytes().chunks(columns.max(1)).enumerate() {
            for (panel, bytes) in row.chunks(PANEL_WIDTH).enumerate() {
                for (pair, byte) in steps[panel * pairs + level / 2].iter_mut().zip(bytes) {
                    pair[level % 2] = byte.wrapping_sub(offset).cast_signed();
                }
            }
        }
        Self { depth, columns, offset: offset.into(), steps }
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
    let (rows, columns, pairs) = (row_zeros.len(), right.columns, right.depth.div_ceil(2));
    assert_eq!((left.len(), column_zeros.len(), output.len()), (rows * right.depth, columns, rows * columns));
    if pairs == 0 || output.is_empty() {
        return output.fill(0);
    }
    let panels = columns.div_ceil(PANEL_WIDTH);
    let bands = rows.div_ceil(BAND_ROWS);
    let tasks = tasks_wanted(cpu.threads(), output.len().saturating_mul(pairs));
    let group = panels.div_ceil(tasks.div_ceil(bands));
    let (groups, output) = (panels.div_ceil(group), Disjoint::new(output.into()));
    cpu.for_each(bands * groups, |task| {
        let (first_row, first_panel) = (task / groups * BAND_ROWS, task % groups * group);
        let zeros = &row_zeros[first_row..rows.min(first_row + BAND_ROWS)];
        let band = WidenedRows::new(cpu, left.range(first_row * right.depth..left.len()), right.depth, zeros);
        let mut sums = [[0; PANEL_WIDTH]; BAND_ROWS];
        for panel in first_panel..panels.min(first_panel + group) {
            let sums = &mut sums[..zeros.len()];
            tile::multiply(cpu.isa(), bytemuck::cast_slice(&band.pairs), &right.steps[panel * pairs..][..pairs], sums);
            let (first, end) = (panel * PANEL_WIDTH, columns.min((panel + 1) * PANEL_WIDTH));
            vectorized!(cpu.isa(), _simd => for (row, (sums, total)) in (first_row..).zip(sums.iter().zip(&band.totals)) {
                // SAFETY: each task has rows and panels of its own.
                let output = unsafe { output.claim::<i32>(row * columns + first..row * columns + end) };
                for ((output, sum), zero) in output.iter_mut().zip(sums).zip(&column_zeros[first..]) {
                    *output = sum.wrapping_add(total.wrapping_mul(right.offset - zero));
                }
            });
        }
    });
}

/// Rows of the left operand less their zero points, as pairs of int16, and the sum of each.
struct WidenedRows {
    pairs: Scratch,
    totals: [i32; BAND_ROWS],
}

impl WidenedRows {
    fn new(cpu: &Cpu, rows: Slice, depth: usize, zeros: &[i32]) -> Self {
        let (mut pairs, mut totals) = (Scratch::new(zeros.len() * depth.div_ceil(2)), [0i32; BAND_ROWS]);
        let targets = bytemuck::cast_slice_mut::<f32, i16>(&mut pairs).chunks_mut(depth.next_multiple_of(2));
        with_type_among!(rows.dtype(), [U8: u8, I8: i8], T => vectorized!(cpu.isa(), _simd => {
            for (index, (target, row)) in targets.zip(rows.typed::<T>().chunks(depth)).enumerate() {
                let (zero, mut total) = (zeros[index] as i16, 0i32);
                target[depth..].fill(0);
                for (target, &value) in target.iter_mut().zip(row) {
                    *target = i16::from(value).wrapping_sub(zero);
                    total = total.wrapping_add((*target).into());
                }
                totals[index] = total;
            }
        }));
        Self { pairs, totals }
    }
}
