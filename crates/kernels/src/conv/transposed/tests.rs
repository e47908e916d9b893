use super::*;
use crate::testing::{Array, FLOATS, Random, TestEpilogue, affordable, cpus, window_sources, windows};

/// Each sum with its terms' total magnitude, by scattering every input pixel through every tap.
fn reference(filter: Filter, window: &Window, input: &[f64], weights: &[f64]) -> Vec<(f64, f64)> {
    let (group_inputs, group_outputs) = (filter.inputs / filter.groups, filter.outputs / filter.groups);
    let mut sums = vec![(0.0, 0.0); window.input_pixels() * filter.outputs];
    for (pixel, targets) in window_sources(window).iter().enumerate() {
        for (index, weight) in weights.iter().enumerate() {
            let (tap, channel) = (index % filter.taps, index / filter.taps / group_outputs);
            let output = channel / group_inputs * group_outputs + index / filter.taps % group_outputs;
            if let Some(target) = targets[tap] {
                let term = weight * input[pixel * filter.inputs + channel];
                let (sum, magnitude) = &mut sums[target * filter.outputs + output];
                (*sum, *magnitude) = (*sum + term, *magnitude + term.abs());
            }
        }
    }
    sums
}

#[test]
fn matches_float64() {
    let mut random = Random(1);
    let vocoder = Axis { input: 4000, output: 500, kernel: 16, stride: 8, dilation: 1, padding: [4, 4] };
    let cropped = Axis { input: 3, output: 6, kernel: 3, stride: 2, dilation: 1, padding: [7, 3] };
    // These have enough pixels to be cut into bands.
    let tall = Axis { input: 140, output: 70, kernel: 3, stride: 2, dilation: 1, padding: [1, 0] };
    let wide = Axis { input: 120, output: 60, kernel: 2, stride: 2, dilation: 1, padding: [0, 0] };
    let extra = [Window::new(1, &[cropped; 2]), Window::new(2, &[vocoder]), Window::new(4, &[tall, wide])];
    for (case, window) in windows().iter().chain(&extra[..affordable(3, 1)]).enumerate() {
        for (inputs, outputs, groups) in [(3, 1, 1), (9, 17, 1), (6, 4, 2), (10, 10, 10)] {
            let (filter, dtype) = (Filter { inputs, outputs, groups, taps: window.taps() }, FLOATS[case % 3]);
            let input = random.array(dtype, window.output_pixels() * inputs);
            let weights = random.array(dtype, outputs * filter.depth());
            let sums = reference(filter, window, &input.to_f64(), &weights.to_f64());
            let epilogue = TestEpilogue::new(&mut random, dtype, outputs, sums.len());
            let expected = epilogue.expect(&sums, filter.depth() as f64 * f64::from(f32::EPSILON));
            for cpu in cpus() {
                let mut output = Array::unwritten(dtype, sums.len());
                let packed = TransposedConvolution::new(&cpu, filter, window, weights.slice(), dtype);
                packed.run(&cpu, window, input.slice(), epilogue.borrow(), output.slice_mut());
                output.assert_close(&expected, &format!("{} {filter:?} {window:?}", cpu.isa()));
            }
        }
    }
}
