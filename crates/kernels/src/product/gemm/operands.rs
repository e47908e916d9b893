//! What a batch of products is made from.

use std::ops::Range;

use crate::DType;
use crate::access::matrix::Matrix;
use crate::product::packed::PackedMatrices;

/// The sizes of a batch of `[rows, depth] × [depth, columns]` products.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    pub products: usize,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
}

/// The right operands of a batch of products.
#[derive(Clone, Copy)]
pub enum Right<'a> {
    /// Weights packed beforehand, one matrix for each product.
    Packed(&'a PackedMatrices),
    /// Each product's matrix, to be packed as it is used.
    Plain(&'a (dyn Fn(usize) -> Matrix<'a> + Sync)),
    /// One matrix for all the products, to be made float32 as it is used.
    Encoded(&'a Decode<'a>),
}

/// Writes some steps and up to a group of columns, in rows a whole group apart. The steps start at a multiple of
/// 16 and the columns at a panel's edge, and there is room to round both up likewise.
pub type Decode<'a> = dyn Fn(Range<usize>, Range<usize>, &mut [f32]) + Sync + 'a;

/// Writes the given rows and depth range of one product's left operand, with the given row stride.
/// It may return false if they are all zeros.
pub type Gather<'a> = dyn Fn(usize, Range<usize>, Range<usize>, &mut [f32], usize) -> bool + Sync + 'a;

/// Where the values of a left operand come from, since some microkernels need not have them widened.
#[derive(Clone, Copy)]
pub enum Origin<'a, 'b> {
    /// They must be gathered, and this type holds them exactly.
    Gathered(DType),
    /// They are those of each product's matrix.
    Matrices(&'a (dyn Fn(usize) -> Matrix<'b> + Sync)),
}

impl Origin<'_, '_> {
    /// A type that holds every value exactly.
    pub fn dtype(self) -> DType {
        match self {
            Self::Gathered(dtype) => dtype,
            Self::Matrices(matrices) => matrices(0).data.dtype(),
        }
    }
}

pub struct Products<'a, 'b, 'c> {
    pub sizes: Sizes,
    pub left: &'a Gather<'a>,
    pub origin: Origin<'a, 'c>,
    pub right: Right<'b>,
    /// Whether the products fill neighbouring columns, as groups do, rather than following rows.
    pub side_by_side: bool,
}
