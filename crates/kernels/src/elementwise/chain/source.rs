//! The tensors that a chain reads.

use super::block::Block;
use super::line::Coefficients;
use super::sweep::{Grid, Lanewise, sweep};
use crate::access::broadcast::Broadcast;
use crate::access::matrix::{Matrix, span};
use crate::elementwise::binary::Arithmetic;
use crate::simd::Vector;
use crate::{Bool, DType, Element, Float, Isa, Scratch, Slice, vectorized, with_float};

/// An operand of a chain, of a type that it [takes](Self::takes).
#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    /// An element for each of the output's, with a gap between the rows.
    Whole { data: Slice<'a>, gap: usize },
    /// The first operand of a broadcast to the output.
    Repeated { data: Slice<'a>, walk: &'a Broadcast },
}

impl Source<'_> {
    /// Whether a chain can read this type. What is not a float is converted as a cast to float32 does.
    pub fn takes(dtype: DType) -> bool {
        dtype.is_vectorised() || matches!(dtype, DType::Bool | DType::U8 | DType::I32)
    }

    pub(super) fn dtype(self) -> DType {
        let (Self::Whole { data, .. } | Self::Repeated { data, .. }) = self;
        data.dtype()
    }

    /// Writes a block's elements as float32.
    pub(super) fn load(self, isa: Isa, block: &Block, values: &mut [f32]) {
        let len = block.columns.len();
        self.with_rows(block, &mut |rows| match rows.data.dtype() {
            DType::Bool => convert(isa, rows, len, values, block.stride, |it: Bool| u8::from(bool::from(it)).into()),
            DType::U8 => convert::<u8>(isa, rows, len, values, block.stride, f32::from),
            DType::I32 => convert(isa, rows, len, values, block.stride, |it: i32| it as f32),
            dtype => with_float!(dtype, T => {
                let size = block.size(&[rows.row_stride]);
                let (source, target) = (Grid::of(rows.data.typed::<T>(), rows.row_stride, size), Grid::of_mut(values, block.stride, size));
                // SAFETY: the grids were checked for this size.
                unsafe { sweep!(isa, size, target, Unchanged, [source]) }
            }),
        });
    }

    /// Adds a block's elements to `values`, or multiplies by them, without storing them as float32 first.
    pub(super) fn absorb(self, isa: Isa, op: Arithmetic, block: &Block, values: &mut [f32]) {
        if !self.dtype().is_vectorised() {
            let mut converted = Scratch::new(values.len());
            self.load(isa, block, &mut converted);
            return op.apply(isa, values, &converted);
        }
        self.with_rows(block, &mut |rows| {
            let size = block.size(&[rows.row_stride]);
            let left = Grid::of_mut(values, block.stride, size);
            with_float!(self.dtype(), T => {
                let right = Grid::of(rows.data.typed::<T>(), rows.row_stride, size);
                // SAFETY: the grids were checked for this size.
                unsafe {
                    match op {
                        Arithmetic::Add => sweep!(isa, size, left, Sum(Unchanged), [left, right]),
                        _ => sweep!(isa, size, left, Product(Unchanged), [left, right]),
                    }
                }
            })
        });
    }

    /// Stores `line(values op self)`, where this source has the output's type.
    ///
    /// # Safety
    /// The output is valid for the block, in rows that are `stride` apart, and nothing else touches those.
    pub(super) unsafe fn absorb_and_store<T: Float>(
        self,
        isa: Isa,
        (op, line): (Arithmetic, Coefficients),
        block: &Block,
        values: &[f32],
        (output, stride): (*mut T, usize),
    ) {
        self.with_rows(block, &mut |rows| {
            let (size, output) = (block.size(&[rows.row_stride, stride]), Grid::at(output, stride));
            let (left, right) = (
                Grid::of(values, block.stride, size),
                Grid::of(rows.data.typed::<T>(), rows.row_stride, size),
            );
            // SAFETY: two grids were checked for this size, and the caller vouches for the third.
            unsafe {
                match op {
                    Arithmetic::Add => sweep!(isa, size, output, Sum(line), [left, right]),
                    _ => sweep!(isa, size, output, Product(line), [left, right]),
                }
            }
        });
    }

    /// Lends `work` a block's elements in their own type.
    fn with_rows(self, Block { rows, columns, width, .. }: &Block, work: &mut dyn FnMut(Matrix)) {
        let len = columns.len();
        match self {
            Self::Whole { data, gap } => {
                let (stride, first) = (width + gap, rows.start * (width + gap) + columns.start);
                work(Matrix::row_major(data.range(first..first + span(rows.len(), stride, len)), stride));
            }
            Self::Repeated { data, walk } => {
                if let Some(first) = walk.common_row(0, rows, *width) {
                    return work(Matrix::row_major(
                        data.range(first + columns.start..first + columns.end),
                        0,
                    ));
                }
                Scratch::with(data.dtype(), rows.len() * len, |mut room| {
                    let run = if len == *width { room.len() } else { len };
                    for (row, start) in rows.clone().zip((0..room.len()).step_by(run)) {
                        walk.expand(0, data, row * width + columns.start, room.range(start..start + run));
                    }
                    work(Matrix::row_major(room.as_slice(), len));
                })
            }
        }
    }
}

/// The compiler vectorises this loop.
fn convert<T: Element>(
    isa: Isa,
    rows: Matrix,
    len: usize,
    values: &mut [f32],
    stride: usize,
    to_float: impl Fn(T) -> f32,
) {
    for (row, values) in values.chunks_mut(stride).enumerate() {
        let pairs = values[..len].iter_mut().zip(&rows.data.typed::<T>()[row * rows.row_stride..]);
        vectorized!(isa, _simd => for (value, &element) in pairs {
            *value = to_float(element);
        });
    }
}

#[derive(Clone, Copy)]
pub(super) struct Unchanged;

impl Lanewise<1> for Unchanged {
    #[inline(always)]
    fn of<V: Vector>(self, [x]: [V; 1]) -> V {
        x
    }
}

/// A function of the sum of two values.
#[derive(Clone, Copy)]
struct Sum<F>(F);

impl<F: Lanewise<1>> Lanewise<2> for Sum<F> {
    #[inline(always)]
    fn of<V: Vector>(self, [left, right]: [V; 2]) -> V {
        self.0.of([left + right])
    }
}

#[derive(Clone, Copy)]
struct Product<F>(F);

impl<F: Lanewise<1>> Lanewise<2> for Product<F> {
    #[inline(always)]
    fn of<V: Vector>(self, [left, right]: [V; 2]) -> V {
        self.0.of([left * right])
    }
}
