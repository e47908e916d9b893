use super::*;
use crate::Isa;
use crate::testing::{Array, FLOATS, Random, TestEpilogue, cpus, window_sources, windows};
use crate::window::Axis;

/// Each output's exact sum, and the sum of its terms' magnitudes.
fn reference(filter: &Filter, window: &Window, input: &[f64], weights: &[f64]) -> Vec<(f64, f64)> {
    let (group_inputs, group_outputs) = (filter.inputs / filter.groups, filter.outputs / filter.groups);
    let mut sums = Vec::new();
    for sources in window_sources(window) {
        for output in 0..filter.outputs {
            let (mut sum, mut magnitude) = (0.0, 0.0);
            for (tap, pixel) in sources.iter().enumerate().filter_map(|(tap, pixel)| Some((tap, (*pixel)?))) {
                for channel in 0..group_inputs {
                    let term = input[pixel * filter.inputs + output / group_outputs * group_inputs + channel]
                        * weights[(output * group_inputs + channel) * filter.taps + tap];
                    (sum, magnitude) = (sum + term, magnitude + term.abs());
                }
            }
            sums.push((sum, magnitude));
        }
    }
    sums
}

fn check(random: &mut Random, algorithm: Algorithm, window: &Window, [inputs, outputs, groups]: [usize; 3]) {
    let filter = Filter { inputs, outputs, groups, taps: window.taps() };
    let dtype = FLOATS[random.bits() as usize % 3];
    let input = random.array(dtype, window.input_pixels() * inputs);
    let wide_weights = random.values(outputs * filter.depth());
    let sums = reference(&filter, window, &input.to_f64(), &Array::new(dtype, &wide_weights).to_f64());
    let epilogue = TestEpilogue::new(random, dtype, outputs, sums.len());
    let expected = epilogue.expect(&sums, filter.depth() as f64 * f64::from(f32::EPSILON));
    for cpu in cpus() {
        let convolution = Convolution::new(&cpu, algorithm, filter, wide_weights[..].into(), dtype);
        let mut output = Array::unwritten(dtype, sums.len());
        convolution.run(&cpu, window, input.slice(), epilogue.borrow(), output.slice_mut());
        output.assert_close(&expected, &format!("{} {dtype} {algorithm:?} {filter:?} {window:?}", cpu.isa()));
    }
}

fn square(size: usize, kernel: usize, stride: usize) -> Window {
    let output = (size + kernel / 2 * 2 - kernel) / stride + 1;
    Window::new(2, &[Axis { input: size, output, kernel, stride, dilation: 1, padding: [kernel / 2; 2] }; 2])
}

#[test]
fn direct_matches_float64() {
    let mut random = Random(2);
    for window in windows() {
        for channels in [[1, 1, 1], [3, 15, 1], [8, 16, 1], [9, 17, 1], [6, 34, 2], [4, 8, 4], [0, 3, 1]] {
            check(&mut random, Algorithm::Direct, &window, channels);
        }
    }
}

#[test]
fn direct_cuts_patches_between_depth_blocks() {
    for channels in [[63, 5, 1], [64, 5, 1], [65, 65, 1], [262, 4, 2]] {
        check(&mut Random(3), Algorithm::Direct, &square(5, 3, 1), channels);
    }
}

#[test]
fn depthwise_matches_float64() {
    let mut random = Random(4);
    let specialised = [(3, 1), (3, 2), (5, 1), (5, 2), (7, 1)];
    let squares = specialised.into_iter().flat_map(|(kernel, stride)| {
        [1, 6, 7, 8, 15].map(|outputs| square(outputs * stride, kernel, stride))
    });
    for window in windows().into_iter().chain(squares).filter(|window| window.axes[0].kernel == 1) {
        for channels in [2, 8, 9, 31, 32, 33] {
            check(&mut random, Algorithm::Depthwise, &window, [channels; 3]);
        }
    }
    check(&mut random, Algorithm::Depthwise, &square(40, 3, 1), [72; 3]);
}

#[test]
fn the_thread_count_does_not_change_the_bits() {
    let (mut random, window) = (Random(5), square(19, 3, 1));
    for groups in [1, 2, 80] {
        let filter = Filter { inputs: 80, outputs: 80, groups, taps: 9 };
        let input = random.array(DType::F32, window.input_pixels() * 80);
        let weights = random.array(DType::F32, 80 * filter.depth());
        let epilogue = TestEpilogue::new(&mut random, DType::F32, 80, window.output_pixels() * 80);
        let [one, many @ ..] = [1, 2, 5, 16].map(|threads| {
            let cpu = Cpu::with_isa(Isa::selected().unwrap(), threads);
            let mut output = Array::unwritten(DType::F32, window.output_pixels() * 80);
            Convolution::new(&cpu, Algorithm::choose(&filter, &window), filter, weights.slice(), DType::F32)
                .run(&cpu, &window, input.slice(), epilogue.borrow(), output.slice_mut());
            output.to_f64()
        });
        assert!(many.iter().all(|output| *output == one), "{groups} groups");
    }
}
