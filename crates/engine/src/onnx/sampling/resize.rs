//! Resize and Upsample.

use std::cmp::Ordering;

use halfwise_graph::{Tensor, limits};
use halfwise_kernels::resample::Separable;
use halfwise_kernels::{Slice, SliceMut, cast, with_bits};

use super::as_floats;
use super::coordinates::{Interpolation, Stretch};
use super::fraction::Fraction;
use crate::Result;
use crate::ir::Description;
use crate::operator::{Layout, Loader, Operator, Routine, Setting, Site, distinct_axes};

/// Each position along a resized axis takes a row in a table, so a mistaken size must not get that far.
const MAX_LEN: usize = 1 << 24;
/// A segmenter's scores leave in the plain layout. If they grow this much, they are best changed to it beforehand.
const MUCH_GROWTH: usize = 16;

/// If the sizes that are asked for become one scale: how that compares with the other axes' scales.
type AspectPolicy = Option<Ordering>;

struct Resizing {
    interpolation: Interpolation,
    axes: Option<Vec<i64>>,
    aspect: AspectPolicy,
    extrapolation: f32,
    roi: Setting,
    scales: Setting,
    sizes: Setting,
    precedes_convolution: bool,
}

pub fn upsample(node: &mut Loader) -> Result<Operator> {
    let resizing = Resizing {
        interpolation: Interpolation::legacy(node)?,
        axes: None,
        aspect: None,
        extrapolation: 0.0,
        roi: Setting::Absent,
        scales: node.setting_or_attribute(1, "scales")?,
        sizes: Setting::Absent,
        precedes_convolution: node.precedes_convolution,
    };
    Operator::opaque(move |site| resizing.routine(site))
}

pub fn resize(node: &mut Loader) -> Result<Operator> {
    if node.opset() < 11 {
        return upsample(node);
    }
    let policies: [(_, AspectPolicy); 3] =
        [("stretch", None), ("not_larger", Some(Ordering::Less)), ("not_smaller", Some(Ordering::Greater))];
    let resizing = Resizing {
        interpolation: Interpolation::read(node)?,
        axes: node.ints("axes")?,
        aspect: node.choice("keep_aspect_ratio_policy", &policies)?,
        extrapolation: node.float("extrapolation_value")?.unwrap_or(0.0),
        roi: node.setting(1)?,
        scales: node.setting(2)?,
        sizes: node.setting(3)?,
        precedes_convolution: node.precedes_convolution,
    };
    Operator::opaque(move |site| resizing.routine(site))
}

impl Resizing {
    fn routine(&self, site: &Site) -> Result<Routine> {
        let (input, stretches) = (site.input(0), self.stretches(site)?);
        let shape: Vec<usize> = stretches.iter().map(|stretch| stretch.output).collect();
        if !stretches.iter().any(Stretch::changes) {
            return Ok(Routine::alias(&shape).in_layout(input.layout, [0]));
        }
        if shape.contains(&0) {
            return Ok(Routine::new([shape], |_| Ok(())));
        }
        let fits = stretches.iter().all(|it| !it.changes() || it.output <= MAX_LEN);
        ensure!(fits && input.len() > 0, "the input {:?} cannot be resized to {shape:?}", input.shape);
        limits::tensor_bytes(input.dtype, &shape)?;

        let grows_much = shape.iter().product::<usize>() / input.len() >= MUCH_GROWTH;
        let layout = if grows_much && !self.precedes_convolution { Layout::Plain } else { input.layout };
        let (stored, interpolation) = (layout.arrange(&stretches), self.interpolation);
        let outside: Vec<_> = stored.iter().map(|it| (it.output, interpolation.outside(*it))).collect();
        let tables = move || {
            stored.iter().map(|it| (it.input, it.changes().then(|| interpolation.taps(*it)))).collect()
        };
        let separable = Separable::new(tables());
        let fill = if interpolation.crops() { self.extrapolation } else { 0.0 };
        let mut extrapolation = Tensor::zeros(input.dtype, &[])?;
        cast::cast(site.cpu, [self.extrapolation][..].into(), extrapolation.data_mut(), false);
        let routine = Routine::new([shape], move |io| {
            let (cpu, input, mut output) = (io.cpu, io.input(0), io.output(0));
            if separable.only_copies() {
                separable.run(cpu, input, output.reborrow());
            } else {
                as_floats(cpu, input, output.reborrow(), |input, output| separable.run(cpu, input, output))?;
            }
            extrapolate(&outside, extrapolation.data(), output);
            Ok(())
        });
        let describe = move || Description::Resampling { axes: tables(), fill: Some(Tensor::scalar(fill)) };
        Ok(routine.in_layout(layout, [0]).described(describe))
    }

    /// One for every axis of the input.
    fn stretches(&self, site: &Site) -> Result<Vec<Stretch>> {
        let shape = site.shape(0);
        let axes = match &self.axes {
            Some(axes) => distinct_axes(axes, shape.len())?,
            None => (0..shape.len()).collect(),
        };
        let lens: Vec<usize> = axes.iter().map(|&axis| shape[axis]).collect();
        // Before opset 13, an input is left out by giving an empty one.
        let scales = site.values::<f32>(&self.scales).filter(|scales| !scales.is_empty());
        let resized = match (scales, site.per_axis(&self.sizes)?.filter(|sizes| !sizes.is_empty())) {
            (Some(scales), None) => by_scales(&lens, &scales)?,
            (None, Some(sizes)) => self.by_sizes(&lens, &sizes)?,
            _ => bail!("exactly one of scales and sizes must be given"),
        };
        let roi = site.values::<f64>(&self.roi).filter(|roi| self.interpolation.crops() && !roi.is_empty());
        let roi = roi.unwrap_or_else(|| [vec![0.0; axes.len()], vec![1.0; axes.len()]].concat());
        ensure!(roi.len() == 2 * axes.len(), "roi {roi:?} must have {} values", 2 * axes.len());
        let mut stretches: Vec<Stretch> = shape
            .iter()
            .map(|&len| Stretch {
                input: len,
                output: len,
                scale: Fraction::ONE,
                roi: [Fraction::ZERO, Fraction::ONE],
            })
            .collect();
        for (index, (&axis, (output, scale))) in axes.iter().zip(resized).enumerate() {
            let roi = [roi[index], roi[axes.len() + index]].map(Fraction::meant_by);
            stretches[axis] = Stretch { input: shape[axis], output, scale, roi };
        }
        Ok(stretches)
    }

    /// Each axis's new length and scale.
    fn by_sizes(&self, lens: &[usize], sizes: &[i64]) -> Result<Vec<(usize, Fraction)>> {
        ensure!(
            sizes.len() == lens.len() && sizes.iter().all(|&size| size >= 0),
            "sizes {sizes:?} must be {} values that are not negative",
            lens.len()
        );
        let scale = |len: usize, size: i64| match len as i64 == size {
            true => Fraction::ONE,
            false => Fraction::new(size as f64, len as f64),
        };
        let resized = lens.iter().zip(sizes).map(|(&len, &size)| (size as usize, scale(len, size)));
        let common = |wanted| {
            let choose =
                |a: Fraction, b: Fraction| if a.value().total_cmp(&b.value()) == wanted { a } else { b };
            resized.clone().map(|(_, scale)| scale).reduce(choose)
        };
        Ok(match self.aspect.and_then(common) {
            Some(scale) => {
                lens.iter().map(|&len| (scale.times(len).value().round() as usize, scale)).collect()
            }
            None => resized.collect(),
        })
    }
}

/// Each axis's new length and scale.
fn by_scales(lens: &[usize], scales: &[f32]) -> Result<Vec<(usize, Fraction)>> {
    ensure!(
        scales.len() == lens.len() && scales.iter().all(|&scale| scale > 0.0 && scale.is_finite()),
        "scales {scales:?} must be {} positive values",
        lens.len()
    );
    // Rounding the product to float32 makes 10 × 0.7 the 7 that was meant, although 0.7 is stored short.
    let resized = |len: usize, scale: f64| match len as f64 * scale {
        product if product < f64::from(1 << f32::MANTISSA_DIGITS) => product as f32 as usize,
        product => product as usize,
    };
    let scales = scales.iter().map(|&scale| f64::from(scale));
    Ok(lens
        .iter()
        .zip(scales)
        .map(|(&len, scale)| (resized(len, scale), Fraction::meant_by(scale)))
        .collect())
}

/// Overwrites the listed positions of each axis, given with its length in the order of memory.
fn extrapolate(axes: &[(usize, Vec<usize>)], value: Slice, output: SliceMut) {
    with_bits!(value.dtype(), T => {
        let (value, output) = (value.bits::<T>()[0], output.bits::<T>());
        let mut run = output.len();
        for (len, outside) in axes {
            run /= len;
            for &position in outside {
                output.chunks_exact_mut(len * run).for_each(|block| block[position * run..][..run].fill(value));
            }
        }
    });
}
