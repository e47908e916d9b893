//! A task's rows of the left operand, in the type that its inner loop takes.

use std::ops::Range;

use super::sparse::Nonzeros;
use super::tile::{HalfLoop, Panels, Prefetch, Tile, panel_width};
use super::{GROUP_COLUMNS, Matrix, Right, Task, padded_stride};
use crate::access::staging;
use crate::{DType, Isa, Scratch, f16};

/// Whether the values of a left operand are float16, which some inner loops need not widen.
#[derive(Clone, Copy)]
pub(crate) enum Halves<'a, 'b> {
    No,
    /// Those that are gathered are.
    Gathered,
    /// They are those of each product's matrix, and of its type.
    Matrices(&'a (dyn Fn(usize) -> Matrix<'b> + Sync)),
}

impl<'b> Halves<'_, 'b> {
    pub(super) fn is_float16(self) -> bool {
        match self {
            Self::No => false,
            Self::Gathered => true,
            Self::Matrices(matrices) => matrices(0).data.dtype() == DType::F16,
        }
    }

    /// A product's rows from `first` on and their stride, if they can be multiplied where they lie.
    fn in_place(self, product: usize, first: usize) -> Option<(&'b [f16], usize)> {
        let Self::Matrices(matrices) = self else { return None };
        let matrix = Some(matrices(product)).filter(|matrix| matrix.column_stride == 1)?;
        let values = bytemuck::try_cast_slice(matrix.data.bytes()).ok()?;
        Some((values.get(first * matrix.row_stride..)?, matrix.row_stride))
    }
}

/// One block of the depth at a time.
pub(super) struct LeftBlock<'a> {
    isa: Isa,
    stride: usize,
    form: Form<'a>,
}

enum Form<'a> {
    Widened {
        wide: Scratch,
        nonzeros: Option<Nonzeros>,
    },
    /// Gathered as float32, and narrowed again, which is exact.
    Narrowed {
        inner: HalfLoop,
        wide: Scratch,
        narrow: Scratch,
    },
    InPlace {
        inner: HalfLoop,
        rows: &'a [f16],
        column: usize,
    },
}

impl<'a> LeftBlock<'a> {
    pub fn new(task: &Task<'_, '_, '_, 'a>) -> Self {
        let longest = task.blocks.range(0).len();
        // Short rows are kept dense, so that they can be widened as one.
        let stride = if longest < 256 { longest } else { padded_stride(longest) };
        let len = task.rows.len() * stride;
        let (stride, form) = match task.half_loop {
            None => (stride, Form::Widened { wide: Scratch::new(len), nonzeros: None }),
            Some(inner) => match task.products.halves.in_place(task.product, task.rows.start) {
                Some((rows, stride)) => (stride, Form::InPlace { inner, rows, column: 0 }),
                None => {
                    let (wide, narrow) = (Scratch::new(len), Scratch::new(len.div_ceil(2)));
                    (stride, Form::Narrowed { inner, wide, narrow })
                }
            },
        };
        Self { isa: task.isa, stride, form }
    }

    /// Moves to a block. It may return false if that is all zeros.
    pub fn fetch(&mut self, task: &Task, block: usize) -> bool {
        let depth = task.blocks.range(block);
        let gather = |target: &mut [f32]| {
            (task.products.left)(task.product, task.rows.clone(), depth.clone(), target, self.stride)
        };
        match &mut self.form {
            Form::Widened { wide, nonzeros } => {
                // Dropping the old list first lets the new one have its memory.
                *nonzeros = None;
                let counts = gather(wide);
                *nonzeros = list_nonzeros(task, wide, depth.len(), self.stride);
                counts
            }
            Form::Narrowed { wide, narrow, .. } => {
                let counts = gather(wide);
                let narrow: &mut [f16] = &mut bytemuck::cast_slice_mut(narrow)[..wide.len()];
                staging::narrow(task.isa, wide, narrow.into());
                counts
            }
            Form::InPlace { column, .. } => {
                *column = depth.start;
                true
            }
        }
    }

    /// Multiplies some of the rows by `panels`, into rows of `sums` as wide as those. The `next`
    /// panels are the ones that `prefetch` walks.
    pub fn multiply(
        &self,
        strip: Range<usize>,
        [panels, next]: [Panels; 2],
        prefetch: &mut Prefetch,
        sums: &mut [f32],
        accumulate: bool,
    ) {
        let (first, rows, left_stride) = (strip.start * self.stride, strip.len(), self.stride);
        let sums_stride = panels.count * panel_width(self.isa);
        let (inner, halves) = match &self.form {
            Form::Widened { wide, nonzeros } => {
                let mut tile =
                    Tile { rows, left: &wide[first..], left_stride, sums, sums_stride, accumulate };
                return match nonzeros.as_ref().filter(|_| sums_stride == GROUP_COLUMNS) {
                    Some(nonzeros) => nonzeros.multiply(self.isa, strip.start, tile, panels, next),
                    None => tile.multiply(self.isa, panels, prefetch),
                };
            }
            Form::Narrowed { inner, narrow, .. } => (*inner, bytemuck::cast_slice(narrow)),
            Form::InPlace { inner, rows, column } => (*inner, &rows[*column..]),
        };
        Tile { rows, left: &halves[first..], left_stride, sums, sums_stride, accumulate }
            .multiply_halves(inner, panels, prefetch);
    }
}

/// A block without its zeros, if they may be skipped and that is faster.
fn list_nonzeros(task: &Task, block: &[f32], depth: usize, stride: usize) -> Option<Nonzeros> {
    let Right::Packed(packed) = task.products.right else { return None };
    let is_eligible = packed.is_finite() && task.columns.len() >= GROUP_COLUMNS;
    is_eligible.then(|| Nonzeros::of(task.isa, packed.dtype(), block, [task.rows.len(), depth], stride))?
}
