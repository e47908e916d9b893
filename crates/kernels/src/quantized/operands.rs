//! The operands of a product of bytes. The microkernel takes unsigned rows and signed weights, so 128 is
//! added to signed rows and taken from unsigned weights, and likewise their zero points.

use std::ops::Range;

use crate::access::matrix::Matrix;
use crate::access::strided::Runs;
use crate::access::window::Window;
use crate::conv::Filter;
use crate::product::microkernel::{Int8, Microkernel, PanelSource, Panels};
use crate::runtime::halt;
use crate::{AlignedVec, Cpu, DType, Slice};

/// Right operands of int8 or uint8, side by side, each in panels of its own.
#[derive(Debug)]
pub struct PackedBytes {
    pub(super) kernel: Int8,
    pub(super) groups: usize,
    pub(super) depth: usize,
    /// Of each group.
    pub(super) columns: usize,
    /// What was subtracted from each element to make it signed.
    pub(super) offset: i32,
    pub(super) column_totals: Vec<i32>,
    panels: AlignedVec<u8>,
}

impl PackedBytes {
    /// Packs a row-major matrix.
    pub fn matrix(cpu: &Cpu, source: Slice, depth: usize, columns: usize) -> Self {
        assert_eq!(source.len(), depth * columns);
        let flip = flip(source, DType::U8);
        let signed = halt::collected(source.bytes().iter().map(|byte| (byte ^ flip).cast_signed()));
        Self::new(cpu, &signed, flip, [1, depth, columns])
    }

    /// Packs a convolution's weights, for [patches](Left::Patches).
    pub fn filter(cpu: &Cpu, source: Slice, filter: Filter) -> Self {
        let (depth, flip) = (filter.depth(), flip(source, DType::U8));
        assert_eq!(source.len(), filter.outputs * depth);
        let mut signed = halt::filled(0, source.len());
        for (output, weights) in source.bytes().chunks(depth.max(1)).enumerate() {
            for (channel, taps) in weights.chunks(filter.taps).enumerate() {
                for (tap, byte) in taps.iter().enumerate() {
                    let step = tap * (filter.inputs / filter.groups) + channel;
                    signed[step * filter.outputs + output] = (byte ^ flip).cast_signed();
                }
            }
        }
        Self::new(cpu, &signed, flip, [filter.groups, depth, filter.outputs / filter.groups])
    }

    fn new(cpu: &Cpu, signed: &[i8], offset: u8, [groups, depth, columns]: [usize; 3]) -> Self {
        let mut column_totals = halt::filled(0i32, groups * columns);
        for row in signed.chunks(column_totals.len().max(1)) {
            for (total, &weight) in column_totals.iter_mut().zip(row) {
                *total = total.wrapping_add(weight.into());
            }
        }
        let (kernel, weights) = (Int8::new(cpu.isa()), Matrix::row_major(signed.into(), groups * columns));
        let (width, size) = (kernel.geometry().panel_width, kernel.panel_bytes(depth));
        let count = columns.div_ceil(width);
        let mut panels = AlignedVec::<u8>::zeroed((groups * count).saturating_mul(size));
        cpu.for_each_piece((&mut panels[..]).into(), size, |start, panel| {
            let (group, index) = (start / size / count, start / size % count);
            let own = group * columns + index * width..group * columns + columns.min((index + 1) * width);
            kernel
                .pack(&PanelSource { weights, steps: 0..depth, columns: own, balance: None }, panel.typed());
        });
        Self { kernel, groups, depth, columns, offset: offset.into(), column_totals, panels }
    }

    /// The depth, and the columns of all groups.
    pub fn shape(&self) -> [usize; 2] {
        [self.depth, self.groups * self.columns]
    }

    /// The panels that hold some of a group's columns, which start at a panel's edge.
    pub(super) fn panels(&self, group: usize, columns: Range<usize>) -> Panels<'_> {
        let (width, stride) = (self.kernel.geometry().panel_width, self.kernel.panel_bytes(self.depth));
        let (first, count) =
            (group * self.columns.div_ceil(width) + columns.start / width, columns.len().div_ceil(width));
        let bytes = &self.panels[first * stride..][..count * stride];
        Panels {
            bytes,
            count,
            stride,
            first_step: 0,
            depth: self.depth,
            unread_columns: count * width - columns.len(),
        }
    }
}

/// The bit that changes the signedness of `values`, if they are of `dtype`.
fn flip(values: Slice, dtype: DType) -> u8 {
    assert!(matches!(values.dtype(), DType::I8 | DType::U8));
    if values.dtype() == dtype { 0x80 } else { 0 }
}

/// A left operand of int8 or uint8.
#[derive(Clone, Copy)]
pub enum Left<'a> {
    /// Row-major, with this many rows.
    Matrix(Slice<'a>, usize),
    /// The patches of channels-last images, ordered by tap and then by channel. Padding is the zero point.
    Patches(Slice<'a>, &'a Window),
}

impl<'a> Left<'a> {
    pub(super) fn rows(self) -> usize {
        match self {
            Self::Matrix(_, rows) => rows,
            Self::Patches(_, window) => window.output_pixels(),
        }
    }

    /// What is added to each element to make it unsigned.
    pub(super) fn offset(self) -> u8 {
        let (Self::Matrix(values, _) | Self::Patches(values, _)) = self;
        flip(values, DType::I8)
    }

    /// The rows where they lie, if they form a matrix of uint8.
    pub(super) fn in_place(self, right: &PackedBytes) -> Option<&'a [u8]> {
        let values = match self {
            Self::Matrix(values, _) => values,
            Self::Patches(values, window) => {
                Some(values).filter(|_| window.is_pointwise() && right.groups == 1)?
            }
        };
        (values.dtype() == DType::U8).then(|| values.bytes())
    }

    /// Writes some of a group's rows one after another, as uint8.
    pub(super) fn gather(
        self,
        right: &PackedBytes,
        group: usize,
        rows: Range<usize>,
        zero: i32,
        target: &mut [u8],
    ) {
        match self {
            _ if target.is_empty() => {}
            Self::Matrix(values, _) => {
                target.copy_from_slice(&values.bytes()[rows.start * right.depth..][..target.len()])
            }
            Self::Patches(values, window) => {
                target.fill(zero as u8);
                copy_patches(values.bytes(), window, right, group, rows, target);
            }
        }
        if self.offset() != 0 {
            target.iter_mut().for_each(|byte| *byte ^= 0x80);
        }
    }
}

/// Copies the parts of the patches that are not padding.
fn copy_patches(
    input: &[u8],
    window: &Window,
    right: &PackedBytes,
    group: usize,
    pixels: Range<usize>,
    target: &mut [u8],
) {
    let ([depth, height, width], own) = (&window.axes, right.depth / window.taps());
    let (channels, is_contiguous) = (own * right.groups, right.groups == 1 && width.dilation == 1);
    for line in window.lines(pixels) {
        let mut xs = line.xs.clone();
        while !xs.is_empty() {
            let (taps, count) = (width.inner_taps(xs.start), width.alike(xs.clone()));
            let (run, patches) =
                (if is_contiguous { taps.len().max(1) } else { 1 }, line.first + xs.start - line.xs.start);
            let runs = Runs {
                count,
                len: run * own,
                source_stride: (width.stride * channels) as isize,
                target_stride: right.depth,
            };
            for (tap_z, tap_y) in
                depth.inner_taps(line.z).flat_map(|z| height.inner_taps(line.y).map(move |y| (z, y)))
            {
                let (z, y) =
                    (depth.position(line.z, tap_z) as usize, height.position(line.y, tap_y) as usize);
                for tap in taps.clone().step_by(run) {
                    let pixel = window.line_start(line.image, z, y) + width.position(xs.start, tap) as usize;
                    let step = ((tap_z * height.kernel + tap_y) * width.kernel + tap) * own;
                    runs.copy_between(
                        &input[pixel * channels + group * own..],
                        &mut target[patches * right.depth + step..],
                    );
                }
            }
            xs.start += count;
        }
    }
}
