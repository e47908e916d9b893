//! DFT and STFT.

use halfwise_graph::{DType, Tensor, limits};
use halfwise_kernels::fft::{Complex, Fft};

use super::{positive, required};
use crate::Result;
use crate::cpu::numeric::{read, write};
use crate::onnx::movement::spliced;
use crate::onnx::support::lanes::Lanes;
use crate::onnx::support::types::Kind;
use crate::onnx::support::types::common_dtype;
use crate::operator::{Io, Loader, Operator, Routine, Site, axis_index};

/// A transform's working memory is up to half a kilobyte for each point.
const LONGEST: usize = 1 << 24;

pub fn dft(node: &mut Loader) -> Result<Operator> {
    common_dtype(node, 0..1, Kind::Floats)?;
    let (inverse, one_sided) = (node.flag("inverse")?, node.flag("onesided")?);
    let (len, axis) = (node.setting(1)?, node.setting_or_attribute(2, "axis")?);
    let default_axis = if node.opset() < 20 { 1 } else { -2 };
    Operator::opaque(move |site| {
        let (shape, parts) = split_parts(site.shape(0))?;
        let axis = axis_index(site.scalar(&axis, "axis")?.unwrap_or(default_axis), shape.len() + 1)?;
        ensure!(axis < shape.len(), "axis {axis} holds the real and imaginary parts, not a signal");
        ensure!(inverse || !one_sided || parts == 1, "a one-sided transform needs a real signal");
        let (mirrors, given) = (inverse && one_sided, shape[axis]);
        let len = positive(site, &len, "dft_length")?.unwrap_or(if mirrors {
            2 * given.saturating_sub(1)
        } else {
            given
        });
        let output = spliced(shape, axis, &[if one_sided && !inverse { len / 2 + 1 } else { len }]);
        let (source, target) = (Lanes::new(shape, axis), Lanes::new(&output, axis));
        let transform = Transform { fft: plan_fft(site, len)?, inverse, mirrors, parts, source, target };
        Ok(Routine::new([[&output[..], &[transform.output_parts()]].concat()], move |io| transform.run(io)))
    })
}

struct Transform {
    fft: Fft,
    inverse: bool,
    /// Whether the input is half the spectrum of a real signal.
    mirrors: bool,
    parts: usize,
    source: Lanes,
    target: Lanes,
}

impl Transform {
    fn output_parts(&self) -> usize {
        if self.mirrors { 1 } else { 2 }
    }

    fn run(&self, io: &mut Io) -> Result<()> {
        let (input, target) = (read::<f64>(io.cpu, io.input(0)), self.target);
        let mut spectra = Tensor::zeros(DType::F64, &[target.count(), target.len, 2])?;
        self.fft.run(io.cpu, &|lane, signal| self.load(&input, lane, signal), target.len, spectra.data_mut());
        // The inverse is the conjugate of the transform of the conjugate, over the length.
        let divisors = if self.inverse { [target.len as f64, -(target.len as f64)] } else { [1.0; 2] };
        let parts = self.output_parts();
        write(io.cpu, io.output(0), |output| {
            for (lane, spectrum) in spectra.data().typed::<f64>().chunks(2 * target.len).enumerate() {
                let places = output[target.place(lane, 0) * parts..].chunks_mut(target.inner * parts);
                for (place, bin) in places.zip(spectrum.chunks(2)) {
                    (0..parts).for_each(|part| place[part] = bin[part] / divisors[part]);
                }
            }
            Ok(())
        })
    }

    fn load(&self, input: &[f64], lane: usize, signal: &mut [Complex]) {
        let (len, first) = (signal.len(), self.source.place(lane, 0));
        for index in 0..self.source.len.min(if self.mirrors { len / 2 + 1 } else { len }) {
            let [real, imaginary] = point(input, self.parts, first + index * self.source.inner);
            if self.mirrors {
                signal[(len - index) % len] = [real, imaginary];
            }
            signal[index] = [real, if self.inverse { -imaginary } else { imaginary }];
        }
    }
}

pub fn stft(node: &mut Loader) -> Result<Operator> {
    common_dtype(node, 0..1, Kind::Floats)?;
    let (step, len, one_sided) = (node.setting(1)?, node.setting(3)?, node.int("onesided")? != Some(0));
    Operator::opaque(move |site| {
        // Exporters leave out the last axis of a real signal.
        let (batch, samples, parts) = match *site.shape(0) {
            [batch, samples] => (batch, samples, 1),
            [batch, samples, parts @ (1 | 2)] => (batch, samples, parts),
            ref shape => bail!("the signal is {shape:?}, but must be [batch, length, 1 or 2]"),
        };
        ensure!(!one_sided || parts == 1, "a one-sided transform needs a real signal");
        let (step, window) = (required(positive(site, &step, "frame_step")?), site.optional(2));
        let len =
            positive(site, &len, "frame_length")?.or(window.map(|window| window.len())).unwrap_or(samples);
        if let Some(window) = window.map(|window| &window.shape) {
            ensure!(*window == [len], "the window is {window:?}, but the frame length is {len}");
        }
        ensure!(len <= samples, "a frame of {len} does not fit in a signal of {samples}");
        let (frames, bins) = ((samples - len) / step + 1, if one_sided { len / 2 + 1 } else { len });
        let fft = plan_fft(site, len)?;
        Ok(Routine::new([[batch, frames, bins, 2]], move |io| {
            let input = read::<f64>(io.cpu, io.input(0));
            let window =
                io.optional_input(2).map_or_else(|| vec![1.0; len].into(), |window| read(io.cpu, window));
            let load = |frame: usize, signal: &mut [Complex]| {
                let start = frame / frames * samples + frame % frames * step;
                for ((value, weight), index) in signal.iter_mut().zip(&*window).zip(start..) {
                    *value = point(&input, parts, index).map(|part| part * weight);
                }
            };
            fft.run(io.cpu, &load, bins, io.output(0));
            Ok(())
        }))
    })
}

fn plan_fft(site: &Site, len: usize) -> Result<Fft> {
    ensure!((1..=LONGEST).contains(&len), "the transform's length is {len}, but must be from 1 to {LONGEST}");
    limits::tensor_bytes(DType::F64, &[len, 2])?;
    Ok(Fft::new(site.cpu.isa(), len))
}

/// The shape of the points, and how many parts each has.
fn split_parts(shape: &[usize]) -> Result<(&[usize], usize)> {
    match *shape {
        [ref points @ .., parts @ (1 | 2)] => Ok((points, parts)),
        _ => bail!("the last axis of the input {shape:?} must be 1 for real numbers or 2 for complex ones"),
    }
}

fn point(values: &[f64], parts: usize, index: usize) -> Complex {
    if parts == 1 { [values[index], 0.0] } else { [values[2 * index], values[2 * index + 1]] }
}
