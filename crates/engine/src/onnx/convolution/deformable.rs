//! DeformConv: each tap is sampled at an offset, and the samples are convolved as they lie.

use std::ops::Range;

use halfwise_graph::DType;
use halfwise_kernels::conv::{Algorithm, Convolution};
use halfwise_kernels::epilogue::Epilogue;
use halfwise_kernels::resample::{self, Taps};
use halfwise_kernels::window::{Axis, Window};
use halfwise_kernels::{Scratch, Slice, halt};

use super::float64::Operands;
use super::{Geometry, Kernel, weights};
use crate::Result;
use crate::cpu::numeric::read;
use crate::onnx::sampling::{Footprint, Stencil};
use crate::onnx::support::types::Kind;
use crate::onnx::support::types::common_dtype;
use crate::onnx::support::window::{locate, size};
use crate::operator::{Io, Layout, Loader, Operator, Routine, Site};

const OFFSETS: usize = 2;
const MASK: usize = 4;
/// Samples that are made before they are convolved, few enough to stay in cache.
const BATCH: usize = 1 << 19;

pub fn deform_conv(node: &mut Loader) -> Result<Operator> {
    let (geometry, bias) = (Geometry::read(node)?, node.setting(3)?);
    let groups = size(node, "offset_group", 1)?.unwrap_or(1);
    if node.dtype(0)? == DType::F64 {
        common_dtype(node, 0..2, Kind::Floats)?;
        return Operator::opaque(move |site| {
            let kernel = geometry.kernel(site.shape(1))?;
            let ((sampler, shape), bias) =
                (Sampler::new(site, &geometry, &kernel, groups)?, kernel.bias(site.values(&bias))?);
            Ok(in_layout(
                site,
                Routine::new([shape], move |io| {
                    let operands =
                        Operands { filter: kernel.filter, weights: io.input(1).typed(), bias: &bias };
                    let mut output = io.output(0);
                    sampler.for_each_batch(io, DType::F64, |window, samples, span| {
                        operands.convolve(io.cpu, window, samples.typed(), output.range(span));
                    });
                    Ok(())
                }),
            ))
        });
    }
    let attributes = geometry.clone();
    let measure = move |shape: &[usize]| attributes.kernel(shape);
    let weights = weights(node, measure, |cpu, kernel, weights| {
        Convolution::new(cpu, Algorithm::Direct, kernel.filter, weights.data, weights.dtype)
    })?;
    Operator::opaque(move |site| {
        let (kernel, packed) = weights.at(site)?;
        let (sampler, shape) = Sampler::new(site, &geometry, &kernel, groups)?;
        let affine = [halt::filled(1.0, kernel.filter.outputs), kernel.bias(site.values(&bias))?];
        Ok(in_layout(
            site,
            Routine::product(&shape, kernel.filter.depth(), affine, move |io, epilogue| {
                let (convolution, mut output) = (packed(io), io.output(0));
                sampler.for_each_batch(io, DType::F32, |window, samples, span| {
                    let channels = epilogue.scale.len();
                    let with_gaps = |gap| {
                        span.start / channels * (channels + gap)..span.end / channels * (channels + gap) - gap
                    };
                    let residual =
                        epilogue.residual.map(|residual| residual.range(with_gaps(epilogue.residual_gap)));
                    convolution.run(
                        io.cpu,
                        window,
                        samples,
                        Epilogue { residual, ..epilogue },
                        output.range(with_gaps(epilogue.output_gap)),
                    );
                });
            }),
        ))
    })
}

fn in_layout(site: &Site, routine: Routine) -> Routine {
    let images = [0, OFFSETS, MASK].into_iter().filter(|&index| site.optional(index).is_some());
    routine.in_layout(Layout::ChannelsLast, images)
}

struct Sampler {
    window: Window,
    kernel: Kernel,
    /// Runs of channels that have offsets of their own.
    groups: usize,
    has_mask: bool,
}

impl Sampler {
    /// Also returns the output's shape.
    fn new(site: &Site, geometry: &Geometry, kernel: &Kernel, groups: usize) -> Result<(Self, Vec<usize>)> {
        let ((window, shape), channels) = (geometry.place(kernel, site.shape(0))?, kernel.filter.inputs);
        ensure!(
            channels >= groups && channels % groups == 0,
            "{channels} channels cannot be split into {groups} offset groups"
        );
        let samples = groups * kernel.filter.taps;
        for (name, index, count) in
            [("offset", OFFSETS, samples * (shape.len() - 2)), ("mask", MASK, samples)]
        {
            let expected = [&[shape[0], count], &shape[2..]].concat();
            if let Some(given) = site.optional(index) {
                ensure!(given.shape == expected, "the {name} is {:?}, but must be {expected:?}", given.shape);
            }
        }
        Ok((Self { window, kernel: kernel.clone(), groups, has_mask: site.optional(MASK).is_some() }, shape))
    }

    /// Calls `convolve` with samples `[pixels, taps, channels]`, the window that takes each pixel's
    /// taps at once, and the part of the output that they make.
    fn for_each_batch(&self, io: &Io, dtype: DType, mut convolve: impl FnMut(&Window, Slice, Range<usize>)) {
        let (filter, pixels) = (self.kernel.filter, self.window.output_pixels());
        let offsets = read::<f64>(io.cpu, io.input(OFFSETS));
        let mask = self.has_mask.then(|| read::<f64>(io.cpu, io.input(MASK)));
        let step = BATCH.div_ceil(filter.taps * filter.inputs);
        for first in (0..pixels).step_by(step) {
            let count = step.min(pixels - first);
            Scratch::with(dtype, count * filter.taps * filter.inputs, |mut samples| {
                let skipped = first * filter.taps * self.groups;
                let locate =
                    |sample, taps: &mut Taps| self.locate(skipped + sample, &offsets, mask.as_deref(), taps);
                resample::sample(
                    io.cpu,
                    filter.inputs / self.groups,
                    io.input(0),
                    samples.reborrow(),
                    &locate,
                );
                let window =
                    Window::new(count, &[Axis { input: filter.taps, kernel: filter.taps, ..Axis::UNIT }]);
                convolve(
                    &window,
                    samples.as_slice(),
                    first * filter.outputs..(first + count) * filter.outputs,
                );
            });
        }
    }

    /// Samples are counted by pixel, then tap, then group. Offsets are by pixel, group, tap and axis.
    fn locate(&self, sample: usize, offsets: &[f64], mask: Option<&[f64]>, table: &mut Taps) {
        let (taps, rank) = (self.kernel.filter.taps, self.kernel.shape.len() - 2);
        let (pixel, tap, group) =
            (sample / self.groups / taps, sample / self.groups % taps, sample % self.groups);
        let ((image, at), own) = (locate(&self.window, pixel), (pixel * self.groups + group) * taps + tap);
        let mut footprint = Footprint::new(image, mask.map_or(1.0, |mask| mask[own]));
        let mut inner_taps = taps;
        for (index, offset) in (3 - rank..3).zip(&offsets[own * rank..]) {
            let axis = &self.window.axes[index];
            inner_taps /= axis.kernel;
            let position = axis.position(at[index], tap / inner_taps % axis.kernel) as f64 + offset;
            footprint.cross(axis.input, Stencil::linear(position).inside(axis.input));
        }
        table.push(footprint.taps().map(|(pixel, weight)| (pixel * self.groups + group, weight)));
    }
}
