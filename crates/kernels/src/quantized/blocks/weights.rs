//! How weights of a few bits are laid out.
//!
//! A panel is two vectors wide and runs the whole depth, so one row streams it from first byte to last.
//! Each of its blocks is some *lines*, the columns' scales, and their zero points if there are any.
//! A line has a word of 32 bits for each column, with the even steps in its low half and the odd ones in its high half.

use std::slice::ChunksExact;

use bytemuck::{cast_slice, cast_slice_mut};

use crate::access::matrix::Matrix;
use crate::access::staging::{narrow, widen};
use crate::runtime::arena::Room;
use crate::simd::Simd;
use crate::{Cpu, DType, Float, Isa, Scratch, Slice, SliceMut, f16, halt};

/// Longer blocks are cut, so that few values share a row's scale and no sum of integers overflows.
const LONGEST_BLOCK: usize = 128;
const WORD: usize = size_of::<u32>();

/// The sizes of a matrix of codes. They are stored by columns, in whole blocks, with the low bits of a byte first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockFormat {
    pub depth: usize,
    pub columns: usize,
    /// 2, 4 or 8.
    pub bits: usize,
    /// A power of two, from 16 on.
    pub block: usize,
}

impl BlockFormat {
    /// The blocks in a column.
    pub fn blocks(&self) -> usize {
        self.depth.div_ceil(self.block)
    }

    /// The bytes of one block's codes.
    pub fn block_bytes(&self) -> usize {
        self.block / 8 * self.bits
    }
}

/// A right operand whose weights are `(code − zero point) · scale`.
#[derive(Debug)]
pub struct PackedBlocks {
    isa: Isa,
    format: BlockFormat,
    /// The type of the node that they belong to.
    dtype: DType,
    layout: Layout,
    bytes: Room,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    /// 4 or 8. Codes of two bits take four.
    pub bits: usize,
    pub block: usize,
    blocks: usize,
    width: usize,
    /// The type of the scales and zero points: float16 if that holds them all exactly.
    parameters: DType,
    pub has_zeros: bool,
}

impl Layout {
    /// The zero point of weights that come with none.
    pub fn middle(&self) -> i32 {
        1 << (self.bits - 1)
    }

    fn code_bytes(&self) -> usize {
        self.block / 8 * self.bits * self.width
    }

    fn parameter_bytes(&self) -> usize {
        self.width * self.parameters.size()
    }

    fn block_bytes(&self) -> usize {
        self.code_bytes() + self.parameter_bytes() * (1 + usize::from(self.has_zeros))
    }

    fn panel_bytes(&self) -> usize {
        self.blocks * self.block_bytes()
    }

    /// The lines of a block, each as two vectors of words.
    #[inline(always)]
    pub fn lines<'a, S: Simd>(&self, block: &'a [u8]) -> ChunksExact<'a, u8> {
        block[..self.code_bytes()].chunks_exact(2 * S::LANES * WORD)
    }

    #[inline(always)]
    pub fn scales<S: Simd>(&self, simd: S, block: &[u8]) -> [S::Vector; 2] {
        self.read_parameters(simd, &block[self.code_bytes()..])
    }

    /// How far the zero points of a block that [has some](Self::has_zeros) are above the [middle](Self::middle).
    #[inline(always)]
    pub fn offsets<S: Simd>(&self, simd: S, block: &[u8]) -> [S::Vector; 2] {
        self.read_parameters(simd, &block[self.code_bytes() + self.parameter_bytes()..])
    }

    #[inline(always)]
    fn read_parameters<S: Simd>(&self, simd: S, bytes: &[u8]) -> [S::Vector; 2] {
        match self.parameters {
            DType::F16 => two_vectors::<S, f16>(simd, bytes),
            _ => two_vectors::<S, f32>(simd, bytes),
        }
    }
}

#[inline(always)]
pub(super) fn two_vectors<S: Simd, T: Float>(simd: S, bytes: &[u8]) -> [S::Vector; 2] {
    let start = bytes[..2 * S::LANES * size_of::<T>()].as_ptr().cast::<T>();
    // SAFETY: the slicing checks the length.
    unsafe { [simd.read(start), simd.read(start.add(S::LANES))] }
}

impl PackedBlocks {
    /// Packs the weights of a node of type `dtype`. Each column has a scale for each block, and as many zero
    /// points. Without those, the zero point is half the range of the codes.
    pub fn new(
        cpu: &Cpu,
        dtype: DType,
        format: BlockFormat,
        codes: &[u8],
        scales: &[f32],
        zeros: Option<&[f32]>,
    ) -> Self {
        assert!(matches!(format.bits, 2 | 4 | 8) && format.block.is_power_of_two() && format.block >= 16);
        let (count, half_range) = (format.columns * format.blocks(), f32::from(1u8 << (format.bits - 1)));
        assert_eq!([codes.len(), scales.len()], [count * format.block_bytes(), count]);
        assert!(zeros.is_none_or(|zeros| zeros.len() == count));
        let offsets = zeros
            .filter(|zeros| zeros.iter().any(|&zero| zero != half_range))
            .map(|zeros| halt::collected(zeros.iter().map(|zero| zero - half_range)));
        let parameters = Vec::from_iter([Some(scales), offsets.as_deref()].into_iter().flatten());
        let (isa, block) = (cpu.isa(), format.block.min(LONGEST_BLOCK));
        let layout = Layout {
            bits: format.bits.max(4),
            block,
            blocks: format.depth.div_ceil(block),
            width: 2 * isa.lanes(),
            parameters: if parameters.iter().all(|it| fit_half(isa, it)) { DType::F16 } else { DType::F32 },
            has_zeros: offsets.is_some(),
        };
        let nibbles = (format.bits == 2).then(|| as_nibbles(codes));
        let words = Slice::from_bytes(DType::F32, nibbles.as_deref().unwrap_or(codes));
        let mut bytes = Room::zeroed(format.columns.div_ceil(layout.width) * layout.panel_bytes());
        cpu.for_each_piece((&mut bytes[..]).into(), layout.panel_bytes(), |start, panel| {
            let first = start / layout.panel_bytes() * layout.width;
            // The panel's share of something that is stored by columns, with a row for each of its elements.
            let by_rows = |all: Slice| {
                let (len, last) = (all.len() / format.columns, format.columns.min(first + layout.width));
                let mut rows = Scratch::new(len * layout.width);
                rows[..if last - first < layout.width { len * layout.width } else { 0 }].fill(0.0);
                Matrix::row_major(all, len).transposed().read(
                    isa,
                    0..len,
                    first..last,
                    &mut rows,
                    layout.width,
                );
                rows
            };
            let (words, parameters) =
                (by_rows(words), Vec::from_iter(parameters.iter().map(|&it| by_rows(it.into()))));
            let blocks = panel.bytes().chunks_exact_mut(layout.block_bytes());
            for (index, (target, words)) in blocks.zip(words.chunks(layout.code_bytes() / WORD)).enumerate() {
                let (lines, rest) = target.split_at_mut(layout.code_bytes());
                interleave(layout.bits, cast_slice(words), cast_slice_mut(lines));
                for (all, target) in parameters.iter().zip(rest.chunks_mut(layout.parameter_bytes())) {
                    let values =
                        &all[((index * block) >> format.block.ilog2()) * layout.width..][..layout.width];
                    narrow(isa, values, SliceMut::from_bytes(layout.parameters, target));
                }
            }
        });
        Self { isa, format, dtype, layout, bytes }
    }

    pub fn format(&self) -> BlockFormat {
        self.format
    }

    pub(super) fn isa(&self) -> Isa {
        self.isa
    }

    /// Whether the rows that meet them become int16.
    pub(super) fn rounds_rows(&self, cpu: &Cpu) -> bool {
        let has_pairs = cfg!(target_arch = "x86_64") && !matches!(self.isa, Isa::Portable(_));
        has_pairs && self.dtype.is_half() && cpu.allows_int16()
    }

    #[inline]
    pub(super) fn layout(&self) -> Layout {
        self.layout
    }

    /// The columns in a panel.
    pub(super) fn width(&self) -> usize {
        self.layout.width
    }

    pub(super) fn padded_depth(&self) -> usize {
        self.layout.blocks * self.layout.block
    }

    /// The blocks of one panel.
    #[inline]
    pub(super) fn blocks(&self, panel: usize) -> ChunksExact<'_, u8> {
        let len = self.layout.panel_bytes();
        self.bytes[panel * len..][..len].chunks_exact(self.layout.block_bytes())
    }
}

/// Whether float16 holds every value exactly.
fn fit_half(isa: Isa, values: &[f32]) -> bool {
    const CHUNK: usize = 1024;
    let (mut halves, mut again) = ([f16::ZERO; CHUNK], [0.0; CHUNK]);
    values.chunks(CHUNK).all(|values| {
        let (halves, again) = (&mut halves[..values.len()], &mut again[..values.len()]);
        narrow(isa, values, (&mut *halves).into());
        widen(isa, (&*halves).into(), again);
        cast_slice::<_, u32>(again) == cast_slice::<_, u32>(values)
    })
}

/// Codes of two bits as codes of four, with the middle of one range moved to that of the other.
fn as_nibbles(codes: &[u8]) -> Vec<u8> {
    let mut nibbles = halt::filled(0, 2 * codes.len());
    for (target, &byte) in nibbles.as_chunks_mut().0.iter_mut().zip(codes) {
        *target = [byte, byte >> 4].map(|two| (two & 0x03 | (two & 0x0c) << 2) + 0x66);
    }
    nibbles
}

/// Moves the even codes of each word to its low half, and the odd ones to its high half.
fn interleave(bits: usize, words: &[u32], target: &mut [u32]) {
    // Exchanges the bits under `mask` with those that are `distance` higher.
    let exchange = |word: u32, mask: u32, distance: u32| {
        let changes = (word >> distance ^ word) & mask;
        word ^ changes ^ changes << distance
    };
    let nibbles = if bits == 4 { 0x00f0_00f0 } else { 0 };
    for (target, &word) in target.iter_mut().zip(words) {
        *target = exchange(exchange(word, nibbles, 4), 0x0000_ff00, 8);
    }
}
