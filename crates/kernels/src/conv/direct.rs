//! Convolution as a matrix product whose left rows are patches of the input.
//!
//! A task gathers only the patches that it is about to multiply, widening them on the way, so the
//! whole matrix of patches never exists. A patch is ordered by tap and then by channel.

use std::ops::Range;

use super::filter::{Call, Filter, ReadTap};
use super::prologue::Prologue;
use crate::access::staging;
use crate::product::epilogue::Epilogue;
use crate::product::gemm::{Matrix, Origin, Products, Right, Sizes};
use crate::product::packed::{PackedMatrices, PanelWriter};
use crate::{Cpu, DType, Isa, Scratch, Slice, SliceMut};

/// One matrix for each group.
#[derive(Debug)]
pub(super) struct Direct(pub PackedMatrices);

impl Direct {
    pub fn new(cpu: &Cpu, filter: &Filter, read: &ReadPanel, dtype: DType) -> Self {
        let (depth, columns) = (filter.depth(), filter.outputs / filter.groups);
        Self(PackedMatrices::build(cpu, dtype, [filter.groups, depth, columns], &|panel| {
            for group in 0..filter.groups {
                let values = read(group, panel);
                panel.store(group, &values);
            }
        }))
    }

    pub fn run(&self, call: Call, prologue: Option<Prologue>, epilogue: Epilogue, output: SliceMut) {
        let Self(packed) = self;
        let (products, rows) = (call.filter.groups, call.window.output_pixels());
        let sizes = Sizes { products, rows, depth: packed.depth(), columns: packed.columns() };
        let pointwise = |group| Matrix::row_major(call.input, call.pixel_stride).offset(group * sizes.depth);
        let left = |group: usize, pixels: Range<usize>, depth: Range<usize>, target: &mut [f32], stride| {
            if !call.window.is_pointwise() {
                return gather(call, group, pixels, depth, target, stride);
            }
            pointwise(group).read(call.cpu.isa(), pixels.clone(), depth.clone(), target, stride);
            if let Some(prologue) = prologue {
                prologue.apply(call, pixels, depth, target, stride);
            }
            true
        };
        let origin = match prologue {
            Some(_) => Origin::Gathered(DType::F32),
            None if call.window.is_pointwise() => Origin::Matrices(&pointwise),
            None => Origin::Gathered(call.input.dtype()),
        };
        Products { sizes, left: &left, origin, right: Right::Packed(packed), side_by_side: true }
            .run(call.cpu, epilogue, output);
    }
}

/// Gives the weights of one panel's output channels in one group, as `[taps, channels, panel width]`.
pub(super) type ReadPanel<'a> = dyn Fn(usize, &PanelWriter) -> Scratch + Sync + 'a;

/// A [`ReadPanel`] for weights that come a tap at a time.
pub(super) fn read_taps(filter: &Filter, read: &ReadTap, group: usize, panel: &PanelWriter) -> Scratch {
    let (depth, width) = (filter.depth(), panel.width());
    let mut values = Scratch::new(depth * width);
    if panel.columns().len() < width {
        values.fill(0.0);
    }
    for (tap, rows) in values.chunks_exact_mut(depth / filter.taps * width).enumerate() {
        read(group, tap, panel.columns(), rows, width);
    }
    values
}

/// A [`ReadPanel`] for weights that are `[outputs, inputs / groups, taps]`.
pub(super) fn read_panel(
    isa: Isa,
    filter: &Filter,
    weights: Slice,
    group: usize,
    panel: &PanelWriter,
) -> Scratch {
    let (depth, width) = (filter.depth(), panel.width());
    let weights = weights.range(group * (filter.outputs / filter.groups) * depth..weights.len());
    let [mut by_tap, mut by_channel] = [0; 2].map(|_| Scratch::new(depth * width));
    if panel.columns().len() < width {
        by_channel.fill(0.0);
    }
    Matrix::row_major(weights, depth).transposed().read(
        isa,
        0..depth,
        panel.columns(),
        &mut by_channel,
        width,
    );
    if filter.taps == 1 {
        return by_channel;
    }
    for (tap, rows) in by_tap.chunks_exact_mut(depth / filter.taps * width).enumerate() {
        let of_tap = Matrix::row_major(Slice::from(&by_channel[tap * width..]), filter.taps * width);
        of_tap.read(isa, 0..depth / filter.taps, 0..width, rows, width);
    }
    by_tap
}

/// Widens part of the patches of `pixels` into rows `stride` apart, and says whether any of it can
/// be other than padding.
pub(crate) fn gather(
    Call { cpu, filter, window, input, pixel_stride }: Call,
    group: usize,
    pixels: Range<usize>,
    part: Range<usize>,
    target: &mut [f32],
    stride: usize,
) -> bool {
    if part.is_empty() {
        return false;
    }
    let mut meets_input = false;
    let (isa, [depth, height, width]) = (cpu.isa(), &window.axes);
    let group_channels = filter.inputs / filter.groups;
    // A run is a stretch of a patch that is contiguous in the input too.
    let run_taps = if group_channels == pixel_stride && width.dilation == 1 { width.kernel } else { 1 };
    let run_len = run_taps * group_channels;
    for run in part.start / run_len..part.end.div_ceil(run_len) {
        let within = part.start.max(run * run_len)..part.end.min((run + 1) * run_len);
        let (tap_line, tap_x) = (run * run_taps / width.kernel, run * run_taps % width.kernel);
        let (tap_z, tap_y) = (tap_line / height.kernel, tap_line % height.kernel);
        let offset = (group * group_channels + within.start - run * run_len) as isize;
        for line in window.lines(pixels.clone()) {
            let source = match depth.source(line.z, tap_z).zip(height.source(line.y, tap_y)) {
                Some((z, y)) => {
                    window.line_start(line.image, z, y) * pixel_stride
                        ..input.len().min(window.line_start(line.image, z, y + 1) * pixel_stride)
                }
                None => 0..0,
            };
            meets_input |= !source.is_empty();
            let start = |x: usize| width.position(x, tap_x) * pixel_stride as isize + offset;
            let row = |x: usize| (line.first + x - line.xs.start) * stride + within.start - part.start;
            // Only the pixels at a line's two ends can reach into the padding.
            let is_inside = |x: &usize| start(*x) >= 0 && start(*x) as usize + within.len() <= source.len();
            let first = line.xs.clone().find(is_inside).unwrap_or(line.xs.end);
            let inside = first..(first..line.xs.end).rfind(is_inside).map_or(first, |last| last + 1);
            for x in (line.xs.start..inside.start).chain(inside.end..line.xs.end) {
                copy_padded(
                    isa,
                    input.range(source.clone()),
                    start(x),
                    &mut target[row(x)..][..within.len()],
                );
            }
            if !inside.is_empty() {
                let runs = input.range(source.start + start(first) as usize..source.end);
                let runs = Matrix::row_major(runs, width.stride * pixel_stride);
                runs.read_rows(isa, [inside.len(), within.len()], &mut target[row(first)..], stride);
            }
        }
    }
    meets_input
}

/// Widens `source[start..]` into `target`, with zeros for whatever lies outside `source`.
fn copy_padded(isa: Isa, source: Slice, start: isize, target: &mut [f32]) {
    target.fill(0.0);
    let inside = start.max(0)..(start + target.len() as isize).min(source.len() as isize);
    if !inside.is_empty() {
        let target = &mut target[(inside.start - start) as usize..(inside.end - start) as usize];
        staging::widen(isa, source.range(inside.start as usize..inside.end as usize), target);
    }
}
