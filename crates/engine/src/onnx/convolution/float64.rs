//! Convolution in float64, which no vector kernel takes.

use halfwise_kernels::conv::Filter;
use halfwise_kernels::window::Window;
use halfwise_kernels::{Cpu, SliceMut, halt};

use super::Geometry;
use crate::Result;
use crate::cpu::numeric::write_runs;
use crate::onnx::support::types::Kind;
use crate::onnx::support::types::common_dtype;
use crate::onnx::support::window::for_each_source;
use crate::operator::{Layout, Loader, Operator, Routine};

pub fn conv(node: &mut Loader) -> Result<Operator> {
    common_dtype(node, 0..2, Kind::Floats)?;
    let (geometry, bias) = (Geometry::read(node)?, node.setting(2)?);
    Operator::opaque(move |site| {
        let kernel = geometry.kernel(site.shape(1))?;
        let ((window, shape), bias) =
            (geometry.place(&kernel, site.shape(0))?, kernel.bias(site.values(&bias))?);
        let routine = Routine::new([shape], move |io| {
            let operands = Operands { filter: kernel.filter, weights: io.input(1).typed(), bias: &bias };
            operands.convolve(io.cpu, &window, io.input(0).typed(), io.output(0));
            Ok(())
        });
        Ok(routine.in_layout(Layout::ChannelsLast, [0]))
    })
}

/// What is applied to channels-last data.
pub(super) struct Operands<'a> {
    pub filter: Filter,
    pub weights: &'a [f64],
    pub bias: &'a [f64],
}

impl Operands<'_> {
    pub fn convolve(&self, cpu: &Cpu, window: &Window, input: &[f64], output: SliceMut) {
        let Filter { inputs, outputs, groups, taps } = self.filter;
        write_runs(cpu, output, outputs, &|pixel, sums| {
            sums.copy_from_slice(self.bias);
            for_each_source(window, pixel, |tap, source| {
                for (channel, sum) in sums.iter_mut().enumerate() {
                    let first = source * inputs + channel / (outputs / groups) * (inputs / groups);
                    let weights =
                        self.weights[channel * self.filter.depth()..].iter().skip(tap).step_by(taps);
                    *sum += input[first..][..inputs / groups]
                        .iter()
                        .zip(weights)
                        .map(|(x, w)| x * w)
                        .sum::<f64>();
                }
            });
        });
    }

    /// Takes the window of the convolution that is transposed, and weights `[inputs, outputs / groups, taps]`.
    pub fn convolve_transposed(&self, window: &Window, input: &[f64], output: &mut [f64]) {
        let Filter { inputs, outputs, groups, taps } = self.filter;
        output.chunks_exact_mut(outputs).for_each(|sums| sums.copy_from_slice(self.bias));
        for (pixel, values) in input.chunks_exact(inputs.max(1)).enumerate() {
            halt::checkpoint();
            for_each_source(window, pixel, |tap, target| {
                for (channel, value) in values.iter().enumerate() {
                    let first = target * outputs + channel / (inputs / groups) * (outputs / groups);
                    let weights =
                        self.weights[channel * (outputs / groups) * taps + tap..].iter().step_by(taps);
                    output[first..][..outputs / groups]
                        .iter_mut()
                        .zip(weights)
                        .for_each(|(sum, w)| *sum += value * w);
                }
            });
        }
    }
}
