//! Pooling regions of interest into a fixed number of bins: RoiAlign and MaxRoiPool.

use std::ops::Range;

use halfwise_kernels::halt;
use halfwise_kernels::resample::{self, Tap, Taps};
use smallvec::SmallVec;

use super::{Footprint, Stencil};
use crate::Result;
use crate::cpu::numeric::{Numeric, read, write_runs};
use crate::onnx::support::types::Kind;
use crate::onnx::support::types::common_dtype;
use crate::onnx::support::window::{size, sizes};
use crate::operator::{Layout, Loader, Operator, Routine, Site};

const MAX_SAMPLING_RATIO: i64 = 1024;

/// The images that regions are cut from, and the bins of each region. Pairs are height and width.
#[derive(Clone, Copy)]
struct Binning {
    images: usize,
    channels: usize,
    lens: [usize; 2],
    regions: usize,
    bins: [usize; 2],
}

impl Binning {
    /// Each region is `values` numbers.
    fn new(site: &Site, values: usize, bins: [usize; 2]) -> Result<Self> {
        let (shape, rois) = (site.shape(0), site.shape(1));
        let [images, channels, height @ (1..), width @ (1..)] = *shape else {
            bail!("the input {shape:?} must be [batch, channels, height, width], and have pixels")
        };
        ensure!(rois.len() == 2 && rois[1] == values, "the regions {rois:?} must be [count, {values}]");
        Ok(Self { images, channels, lens: [height, width], regions: rois[0], bins })
    }

    fn shape(&self) -> [usize; 4] {
        [self.regions, self.channels, self.bins[0], self.bins[1]]
    }

    /// The region of an output pixel, and its bin.
    fn locate(&self, pixel: usize) -> (usize, [usize; 2]) {
        let line = pixel / self.bins[1];
        (line / self.bins[0], [line % self.bins[0], pixel % self.bins[1]])
    }

    fn check_images(&self, mut indices: impl Iterator<Item = f64>) -> Result<()> {
        match indices.find(|index| !(0.0..self.images as f64).contains(index)) {
            Some(index) => bail!("the batch index {index} is out of range for {} images", self.images),
            None => Ok(()),
        }
    }

    /// Raises each of `maxima` to its channel of a weighted pixel.
    fn raise(&self, maxima: &mut [f64], input: &[f64], (pixel, weight): Tap) {
        let values = &input[pixel * self.channels..];
        maxima.iter_mut().zip(values).for_each(|(best, value)| *best = best.greatest(value * weight));
    }
}

#[derive(Clone, Copy)]
struct Alignment {
    scale: f64,
    half_pixel: bool,
    /// Samples along each axis of a bin. Without it there is about one for each pixel.
    ratio: Option<f64>,
}

pub fn roi_align(node: &mut Loader) -> Result<Operator> {
    common_dtype(node, 0..1, Kind::Floats)?;
    common_dtype(node, 1..2, Kind::Floats)?;
    let transforms = [("half_pixel", true), ("output_half_pixel", false)];
    let ratio = node.int("sampling_ratio")?.unwrap_or(0);
    ensure!(
        ratio <= MAX_SAMPLING_RATIO,
        "sampling_ratio is {ratio}, but must be at most {MAX_SAMPLING_RATIO}"
    );
    let alignment = Alignment {
        scale: node.float("spatial_scale")?.unwrap_or(1.0).into(),
        half_pixel: node.opset() >= 16 && node.choice("coordinate_transformation_mode", &transforms)?,
        ratio: (ratio > 0).then_some(ratio as f64),
    };
    let averages = node.choice("mode", &[("avg", true), ("max", false)])?;
    let bins = [size(node, "output_height", 1)?.unwrap_or(1), size(node, "output_width", 1)?.unwrap_or(1)];
    Operator::opaque(move |site| {
        let (binning, indices) = (Binning::new(site, 4, bins)?, site.shape(2));
        ensure!(
            indices == [binning.regions],
            "there are {} regions, but batch_indices is {indices:?}",
            binning.regions
        );
        let routine = Routine::new([binning.shape()], move |io| {
            let (cpu, [rois, images]) = (io.cpu, [1, 2].map(|index| read::<f64>(io.cpu, io.input(index))));
            binning.check_images(images.iter().copied())?;
            let bin = |pixel: usize| {
                let (region, bin) = binning.locate(pixel);
                let corners = |axis: usize| [1, 3].map(|corner| rois[4 * region + corner - axis]);
                let samples = [0, 1]
                    .map(|axis| alignment.samples(corners(axis), bin[axis], bins[axis], binning.lens[axis]));
                (images[region] as usize, samples)
            };
            if averages {
                let locate = |pixel, taps: &mut Taps| taps.push(average(bin(pixel)).taps());
                resample::sample(cpu, binning.channels, io.input(0), io.output(0), &locate);
            } else {
                let input = read::<f64>(cpu, io.input(0));
                write_runs(cpu, io.output(0), binning.channels, &|pixel, maxima| {
                    greatest(&binning, bin(pixel), &input, maxima)
                });
            }
            Ok(())
        });
        Ok(routine.in_layout(Layout::ChannelsLast, [0]))
    })
}

/// Evenly spaced samples of one bin along one axis.
struct Samples {
    first: f64,
    step: f64,
    count: f64,
    len: usize,
}

impl Alignment {
    fn samples(self, corners: [f64; 2], bin: usize, bins: usize, len: usize) -> Samples {
        let [start, end] =
            corners.map(|corner| corner * self.scale - if self.half_pixel { 0.5 } else { 0.0 });
        let size = if self.half_pixel { end - start } else { (end - start).max(1.0) } / bins as f64;
        let count = self.ratio.unwrap_or(size.ceil().max(0.0));
        Samples { first: start + size * (bin as f64 + 0.5 / count), step: size / count, count, len }
    }
}

impl Samples {
    /// The taps of each sample within a pixel of the image. The others count as zero.
    fn near(&self) -> impl Iterator<Item = Tap> + Clone {
        let Self { first, step, count, len } = *self;
        // However large the region, only the samples that can reach the image are visited.
        let (skipped, most) = match step >= 0.5 {
            true => (((-1.0 - first) / step).floor().max(0.0), 2 * len + 8),
            false => (0.0, MAX_SAMPLING_RATIO as usize),
        };
        (0..most.min((count - skipped) as usize))
            .map(move |index| first + (skipped + index as f64) * step)
            .filter(move |position| (-1.0..=len as f64).contains(position))
            .flat_map(move |position| Stencil::linear(position.clamp(0.0, (len - 1) as f64)).pixels())
            .map(move |(pixel, weight)| ((pixel as usize).min(len - 1), weight))
    }

    /// The taps of the samples' mean.
    fn mean(&self) -> SmallVec<[Tap; 16]> {
        let mut merged = SmallVec::<[Tap; 16]>::new();
        for (pixel, weight) in self.near() {
            match merged.iter_mut().rev().take(2).find(|tap| tap.0 == pixel) {
                Some(tap) => tap.1 += weight / self.count,
                None => merged.push((pixel, weight / self.count)),
            }
        }
        merged
    }
}

fn average((image, axes): (usize, [Samples; 2])) -> Footprint {
    let mut footprint = Footprint::new(image, 1.0);
    axes.iter().for_each(|samples| footprint.cross(samples.len, samples.mean().iter().copied()));
    footprint
}

/// ONNX takes the maximum of each sample's four weighted corners, rather than of their sum.
fn greatest(
    binning: &Binning,
    (image, [rows, columns]): (usize, [Samples; 2]),
    input: &[f64],
    maxima: &mut [f64],
) {
    let all_near =
        |samples: &Samples| samples.count > 0.0 && samples.near().count() as f64 == 2.0 * samples.count;
    if all_near(&rows) && all_near(&columns) {
        maxima.fill(f64::NEG_INFINITY);
    }
    for (y, row_weight) in rows.near() {
        halt::checkpoint();
        for (x, weight) in columns.near() {
            binning.raise(maxima, input, ((image * rows.len + y) * columns.len + x, row_weight * weight));
        }
    }
}

pub fn max_roi_pool(node: &mut Loader) -> Result<Operator> {
    common_dtype(node, 0..1, Kind::Floats)?;
    let (scale, bins) = (node.float("spatial_scale")?.unwrap_or(1.0), sizes(node, "pooled_shape", 1)?);
    let Ok(bins) = <[usize; 2]>::try_from(&bins[..]) else {
        bail!("pooled_shape {bins:?} must have 2 values")
    };
    Operator::opaque(move |site| {
        let binning = Binning::new(site, 5, bins)?;
        let routine = Routine::new([binning.shape()], move |io| {
            let (input, rois) = (read::<f64>(io.cpu, io.input(0)), read::<f32>(io.cpu, io.input(1)));
            binning.check_images(rois.iter().step_by(5).map(|&index| index.into()))?;
            write_runs(io.cpu, io.output(0), binning.channels, &|pixel, maxima| {
                let ((region, bin), [height, width]) = (binning.locate(pixel), binning.lens);
                let corners = |axis: usize| [2, 4].map(|corner| rois[5 * region + corner - axis] * scale);
                let [ys, xs] =
                    [0, 1].map(|axis| whole_pixels(corners(axis), bin[axis], bins[axis], binning.lens[axis]));
                if !ys.is_empty() && !xs.is_empty() {
                    maxima.fill(f64::NEG_INFINITY);
                }
                for line in ys.map(|y| rois[5 * region] as usize * height + y) {
                    xs.clone().for_each(|x| binning.raise(maxima, &input, (line * width + x, 1.0)));
                }
            });
            Ok(())
        });
        Ok(routine.in_layout(Layout::ChannelsLast, [0]))
    })
}

/// The pixels along an axis that a bin touches. Caffe, which defined this, rounds in float32.
fn whole_pixels(corners: [f32; 2], bin: usize, bins: usize, len: usize) -> Range<usize> {
    let [start, end] = corners.map(f32::round);
    let size = (end - start + 1.0).max(1.0) / bins as f32;
    let pixel = |offset: f32| ((start + offset) as usize).min(len);
    pixel((bin as f32 * size).floor())..pixel(((bin + 1) as f32 * size).ceil())
}
