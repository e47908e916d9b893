//! What a microkernel does, and what it is given.

use std::ops::Range;

use super::panels::{Panels, Prefetch};
use crate::access::matrix::Matrix;
use crate::{Cpu, DType, Element, Isa, Slice};

/// The inner loop of a product, together with the forms in which it wants its operands.
///
/// A product is cut along its depth into blocks. For each block, the weights are [packed](Self::pack)
/// into panels and the rows are [prepared](Self::prepare), and then strips of rows are
/// [multiplied](Self::multiply) by a few panels at a time.
pub trait Microkernel: Copy {
    /// The type in which sums leave. Inside a block they may have any other.
    type Sum: Element;
    /// What is worked out once for a block of rows, such as a copy in another type and its scales.
    type Prepared;

    /// This microkernel, if it can do `job`.
    fn for_job(job: Job) -> Option<Self>;

    fn geometry(self) -> Geometry;

    /// The size of a panel, with any padding and scales. It does not shrink as the depth grows.
    fn panel_bytes(self, depth: usize) -> usize;

    /// Whether it is more accurate with the rows of constant weights [balanced](crate::product::balance).
    fn wants_balance(self) -> bool {
        false
    }

    /// Missing columns count as zeros.
    fn pack(self, source: &PanelSource, panel: &mut [u8]);

    /// Whether zero times each weight of a packed panel is zero.
    fn is_finite(self, panel: &[u8]) -> bool;

    /// Whether rows of this type are best read where they lie. Others are gathered as float32.
    fn reads_in_place(self, dtype: DType) -> bool;

    fn prepare(self, rows: &Rows) -> Self::Prepared;

    /// Computes a strip of `rows × panels`. The rows come again beside what was `prepared` from them,
    /// so a block that a microkernel's own form does not suit can be multiplied as floats.
    ///
    /// A row's sums have the same bits whichever other rows share its block or its strip.
    fn multiply(
        self,
        rows: &Rows,
        prepared: &Self::Prepared,
        panels: &Panels,
        strip: &mut Strip<Self::Sum>,
        prefetch: &mut Prefetch,
    );

    /// How far the sum of these products may be from the exact one. By default it is float32's bound.
    /// The column may go on, with weights that were packed but are not multiplied.
    #[cfg(test)]
    fn error_bound(self, row: &[f64], column: &[f64]) -> f64 {
        row.len() as f64
            * f64::from(f32::EPSILON)
            * row.iter().zip(column).map(|(a, b)| (a * b).abs()).sum::<f64>()
    }
}

/// What a microkernel is chosen by.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub isa: Isa,
    /// The type whose precision the right operand is to have.
    pub dtype: DType,
    /// Whether the right operand is packed once for many calls, and so streams from memory.
    pub is_constant: bool,
    /// Whether the right operand is a gradient, with a step of the depth for each pixel, rather than weights.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only int16 wants it"))]
    pub is_gradient: bool,
    /// The rows that share each packing, the depth and the columns, if the operands may be rounded to block-scaled int16.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only x86 gains from that"))]
    pub int16_sizes: Option<[usize; 3]>,
    /// The most terms that may then share a scale.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only int16 wants it"))]
    pub int16_depth: usize,
}

impl Job {
    /// For weights that are packed once.
    pub fn constant(cpu: &Cpu, dtype: DType, [depth, columns]: [usize; 2]) -> Self {
        let int16_sizes = cpu.allows_int16().then_some([usize::MAX, depth, columns]);
        Self {
            isa: cpu.isa(),
            dtype,
            is_constant: true,
            is_gradient: false,
            int16_sizes,
            int16_depth: cpu.int16_depth(),
        }
    }

    /// For a right operand that is packed as it is used. The types are those of the two operands and of the result.
    pub fn computed(cpu: &Cpu, dtypes: [DType; 3], sizes: [usize; 3]) -> Self {
        // Any float32 among them may be there because half precision was not enough.
        let may_round = cpu.allows_int16() && dtypes.iter().all(|dtype| dtype.is_half());
        let int16_sizes = may_round.then_some(sizes);
        Self {
            isa: cpu.isa(),
            dtype: dtypes[1],
            is_constant: false,
            is_gradient: false,
            int16_sizes,
            int16_depth: cpu.int16_depth(),
        }
    }
}

/// A block of weights that is at most a panel wide.
pub struct PanelSource<'a> {
    pub weights: Matrix<'a>,
    pub steps: Range<usize>,
    pub columns: Range<usize>,
    /// What the weights of each step may be divided by, since the [rows](Rows::balance) come with the same.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only int16 wants it"))]
    pub balance: Option<&'a [f32]>,
}

impl PanelSource<'_> {
    /// Widens the block into rows that are `stride` apart.
    pub fn read(&self, isa: Isa, target: &mut [f32], stride: usize) {
        self.weights.read(isa, self.steps.clone(), self.columns.clone(), target, stride);
    }
}

/// The sizes by which a product is cut for a microkernel.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    /// The most rows that are summed together.
    pub tile_rows: usize,
    /// A power of two, up to [`GROUP_COLUMNS`](super::panels::GROUP_COLUMNS).
    pub panel_width: usize,
    /// The depth up to which a block is fast. Attention may pass deeper ones.
    pub block_depth: usize,
}

/// A block of a product's left operand. It has at least one row.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    /// Aligned, and float32 unless they are [read in place](Microkernel::reads_in_place).
    pub values: Slice<'a>,
    pub count: usize,
    pub depth: usize,
    pub stride: usize,
    /// A type that holds every value exactly: the one they were widened from, if nothing changed them.
    #[cfg_attr(
        not(target_arch = "aarch64"),
        expect(dead_code, reason = "only ARM multiplies narrow floats")
    )]
    pub origin: DType,
    /// Whether to look for zeros to skip: the weights are finite, and a whole group of columns or more.
    pub may_skip_zeros: bool,
    /// What the panels were [packed](PanelSource::balance) with.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only int16 wants it"))]
    pub balance: Option<&'a [f32]>,
}

impl<'a> Rows<'a> {
    /// Rows that are the results of float32 arithmetic.
    #[inline]
    pub fn computed(values: &'a [f32], [count, depth]: [usize; 2], stride: usize) -> Self {
        Self {
            values: values.into(),
            count,
            depth,
            stride,
            origin: DType::F32,
            may_skip_zeros: false,
            balance: None,
        }
    }
}

/// Some of a block's rows, and where their sums go.
pub struct Strip<'a, T> {
    pub rows: Range<usize>,
    /// From the first of those rows on, with room for whole panels in each.
    pub sums: &'a mut [T],
    pub stride: usize,
    /// Whether to add to the sums rather than overwrite them.
    pub accumulate: bool,
}
