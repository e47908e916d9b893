use super::*;
use crate::access::matrix::Matrix;
use crate::access::window::{Axis, Window};
use crate::product::epilogue::Epilogue;
use crate::testing::{
    Array, FLOATS, Random, TestEpilogue, affordable, cpus, int16_cpus, window_sources, windows,
};
use crate::{Cpu, DType, Isa};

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
fn direct_skips_depth_blocks_that_are_all_padding() {
    let axis = Axis { input: 4, output: 4, kernel: 3, stride: 1, dilation: 5, padding: [5, 5] };
    check(&mut Random(12), Algorithm::Direct, &Window::new(1, &[axis; 2]), [400, 5, 1]);
}

#[test]
fn int16_patches_match_float64() {
    let mut random = Random(15);
    for (window, [inputs, outputs, groups]) in
        [(square(9, 7, 2), [3, 64, 1]), (square(5, 3, 2), [70, 96, 2]), (square(4, 1, 1), [58, 58, 1])]
    {
        let filter = Filter { inputs, outputs, groups, taps: window.taps() };
        let [input, weights] = [window.input_pixels() * inputs, outputs * filter.depth()]
            .map(|len| random.array(DType::F16, len));
        let sums = reference(&filter, &window, &input.to_f64(), &weights.to_f64());
        let epilogue = TestEpilogue::new(&mut random, DType::F16, outputs, sums.len());
        // What rounding the weights to float16 may lose.
        let expected = epilogue.expect(&sums, 2f64.powi(-11));
        for cpu in int16_cpus() {
            let mut output = Array::unwritten(DType::F16, sums.len());
            let convolution = Convolution::new(&cpu, Algorithm::Direct, filter, weights.slice(), DType::F16);
            convolution.run(&cpu, &window, input.slice(), epilogue.borrow(), output.slice_mut());
            output.assert_close(&expected, &format!("{} {filter:?}", cpu.isa()));
        }
    }
}

#[test]
fn merged_groups_match_float64() {
    for channels in [[16, 16, 4], [48, 48, 12], [24, 24, 3], [9, 18, 9], [30, 10, 10]] {
        check(&mut Random(11), Algorithm::Merged, &square(6, 3, 2), channels);
    }
}

#[test]
fn depthwise_matches_float64() {
    let mut random = Random(4);
    let specialised = [(3, 1), (3, 2), (5, 1), (5, 2), (7, 1)];
    let dilated = Window::new(
        1,
        &[Axis { input: 9, output: 9, kernel: 5, stride: 1, dilation: 2, padding: [4, 4] }; 2],
    );
    let squares = specialised.into_iter().flat_map(|(kernel, stride)| {
        affordable(&[1, 6, 7, 8, 15][..], &[8])
            .iter()
            .map(move |outputs| square(outputs * stride, kernel, stride))
    });
    for window in
        windows().into_iter().chain(squares).chain([dilated]).filter(|window| window.axes[0].kernel == 1)
    {
        for &channels in affordable(&[2, 8, 9, 31, 32, 33][..], &[2, 33]) {
            check(&mut random, Algorithm::Depthwise, &window, [channels; 3]);
        }
    }
    check(&mut random, Algorithm::Depthwise, &square(affordable(40, 5), 3, 1), [72; 3]);
}

#[test]
fn an_expansion_gives_the_bits_of_two_steps_in_float32() {
    let mut random = Random(13);
    let large = [square(7, 3, 1), square(15, 5, 2), Window { batch: 1, ..square(59, 3, 2) }];
    let shapes = [[1, 2], [5, 31], [16, 32], [7, 41], [24, 72]];
    let flat = windows().into_iter().chain(large).filter(|window| window.axes[0].kernel == 1);
    for (window, [inputs, channels]) in flat.zip(shapes.into_iter().cycle()) {
        let (dtype, pixels) = (FLOATS[random.bits() as usize % 3], window.input_pixels());
        let filters = [
            (Algorithm::Direct, Filter { inputs, outputs: channels, groups: 1, taps: 1 }),
            (
                Algorithm::Depthwise,
                Filter { inputs: channels, outputs: channels, groups: channels, taps: window.taps() },
            ),
        ];
        let (input, len) = (random.array(dtype, pixels * inputs), window.output_pixels() * channels);
        let epilogues = [0, len].map(|len| TestEpilogue::new(&mut random, dtype, channels, len));
        let (first, second) = (Epilogue { residual: None, ..epilogues[0].borrow() }, epilogues[1].borrow());
        for cpu in cpus() {
            let [pointwise, depthwise] = filters.map(|(algorithm, filter)| {
                Convolution::new(
                    &cpu,
                    algorithm,
                    filter,
                    random.values(channels * filter.depth())[..].into(),
                    dtype,
                )
            });
            assert!(pointwise.can_expand_for(&depthwise) && !depthwise.can_expand_for(&pointwise));
            let mut between = Array::unwritten(DType::F32, pixels * channels);
            let [mut apart, mut together] = [0; 2].map(|_| Array::unwritten(dtype, len));
            pointwise.run(
                &cpu,
                &Window::new(pixels, &[Axis::UNIT]),
                input.slice(),
                first,
                between.slice_mut(),
            );
            depthwise.run(&cpu, &window, between.slice(), second, apart.slice_mut());
            let expansion = pointwise.expansion(first, dtype);
            let wide = input.with_gaps(inputs, 3);
            let pixels = Matrix::row_major(wide.slice(), inputs + 3);
            depthwise.run_expanded(&cpu, &window, pixels, expansion, second, together.slice_mut());
            assert!(together.to_f64() == apart.to_f64(), "{} {dtype} {filters:?} {window:?}", cpu.isa());
        }
    }
}

#[test]
fn every_algorithm_reads_and_writes_channels_of_wider_tensors() {
    let (mut random, winograd) = (Random(14), Algorithm::Winograd(TileSize::Four));
    let direct = windows().into_iter().chain([square(5, 1, 1)]).map(|window| (Algorithm::Direct, 1, window));
    let others = [(Algorithm::Direct, 2), (Algorithm::Merged, 6), (Algorithm::Depthwise, 12), (winograd, 1)];
    for (algorithm, groups, window) in direct.chain(others.map(|(it, groups)| (it, groups, square(6, 3, 1))))
    {
        let filter = Filter { inputs: 12, outputs: 12, groups, taps: window.taps() };
        let [input, residual] = [window.input_pixels(), window.output_pixels()]
            .map(|pixels| random.array(DType::F16, pixels * 12));
        let (wide_input, wide_residual) = (input.with_gaps(12, 5), residual.with_gaps(12, 1));
        let (weights, bias) = (random.values(12 * filter.depth()), random.values(12));
        let dense = Epilogue { residual: Some(residual.slice()), ..Epilogue::affine(&[0.5; 12], &bias) };
        let gapped =
            Epilogue { residual: Some(wide_residual.slice()), residual_gap: 1, output_gap: 7, ..dense };
        for cpu in cpus() {
            let convolution = Convolution::new(&cpu, algorithm, filter, weights[..].into(), DType::F16);
            let [mut output, mut wide] =
                [dense, gapped].map(|it| Array::unwritten(DType::F16, it.output_len(window.output_pixels())));
            convolution.run(&cpu, &window, input.slice(), dense, output.slice_mut());
            let pixels = Matrix::row_major(wide_input.slice(), 17);
            convolution.run_after(&cpu, &window, pixels, None, gapped, wide.slice_mut());
            let expected = output.with_gaps(12, 7).bits_but_for_nan();
            assert_eq!(wide.bits_but_for_nan(), expected, "{} {algorithm:?} {window:?}", cpu.isa());
        }
    }
}

#[test]
fn the_thread_count_does_not_change_the_bits() {
    let (mut random, window) = (Random(5), square(affordable(19, 6), 3, 1));
    for (groups, dtype) in
        [1, 2, 80].into_iter().flat_map(|groups| [(groups, DType::F32), (groups, DType::F16)])
    {
        let filter = Filter { inputs: 80, outputs: 80, groups, taps: 9 };
        let input = random.array(DType::F32, window.input_pixels() * 80);
        let weights = random.array(DType::F32, 80 * filter.depth());
        let epilogue = TestEpilogue::new(&mut random, DType::F32, 80, window.output_pixels() * 80);
        let [one, many @ ..] =
            [1, 2, 5, 16].map(|threads| {
                let cpu = Cpu::with_isa(Isa::selected().unwrap(), threads);
                let mut output = Array::unwritten(DType::F32, window.output_pixels() * 80);
                Convolution::new(&cpu, Algorithm::fastest(&filter, &window), filter, weights.slice(), dtype)
                    .run(&cpu, &window, input.slice(), epilogue.borrow(), output.slice_mut());
                output.to_f64()
            });
        assert!(many.iter().all(|output| *output == one), "{groups} groups");
    }
}

/// Winograd's error is spread over a tile, so it is judged as a whole: relative L2 distance.
fn winograd_error(
    random: &mut Random,
    size: TileSize,
    dtype: DType,
    window: &Window,
    channels: [usize; 3],
    gain: f32,
) -> f64 {
    let filter = Filter { inputs: channels[0], outputs: channels[1], groups: channels[2], taps: 9 };
    let input = random.array(dtype, window.input_pixels() * filter.inputs);
    let weights: Vec<f32> =
        random.values(filter.outputs * filter.depth()).iter().map(|weight| weight * gain).collect();
    let exact = reference(&filter, window, &input.to_f64(), &Array::new(DType::F32, &weights).to_f64());
    let (scale, bias) = (vec![1.0; filter.outputs], vec![0.0; filter.outputs]);
    let errors = cpus().into_iter().chain(int16_cpus()).map(|cpu| {
        let mut output = Array::unwritten(DType::F32, exact.len());
        let epilogue = Epilogue::affine(&scale, &bias);
        Convolution::new(&cpu, Algorithm::Winograd(size), filter, weights[..].into(), dtype).run(
            &cpu,
            window,
            input.slice(),
            epilogue,
            output.slice_mut(),
        );
        let squares: f64 =
            output.to_f64().iter().zip(&exact).map(|(got, (want, _))| (got - want).powi(2)).sum();
        (squares / exact.iter().map(|(want, _)| want * want).sum::<f64>()).sqrt()
    });
    errors.max_by(f64::total_cmp).unwrap()
}

#[test]
fn winograd_matches_float64() {
    let mut random = Random(9);
    let uneven = |input, padding: [usize; 2]| Axis {
        input,
        output: input + padding[0] + padding[1] - 2,
        kernel: 3,
        padding,
        ..Axis::UNIT
    };
    let planes = Axis { input: 2, output: 2, ..Axis::UNIT };
    let mut cases: Vec<(Window, [usize; 3])> = (2..=9).map(|side| (square(side, 3, 1), [8, 9, 1])).collect();
    cases.extend(
        [[9, 63, 1], [16, 64, 1], [17, 65, 1], [580, 3, 1], [300, 40, 1]]
            .map(|channels| (square(5, 3, 1), channels)),
    );
    let grouped = [[80, 80, 5], [48, 48, 12], [72, 33, 3], [128, 64, 2], [16, 140, 2], [600, 4, 2]];
    cases.extend(grouped.map(|channels| (square(6, 3, 1), channels)));
    cases.push((square(23, 3, 1), [8, 17, 1]));
    cases.push((Window::new(1, &[planes, uneven(7, [0, 0]), uneven(4, [3, 2])]), [12, 16, 1]));
    for (window, channels) in cases.into_iter().step_by(affordable(1, 5)) {
        // The transforms amplify rounding about 2 and 5 times. In float32 the sums' own rounding joins in.
        for (size, growth) in [(TileSize::Two, 2.0), (TileSize::Four, 5.0)] {
            for dtype in FLOATS {
                let rounding = if dtype.is_half() {
                    2f64.powi(-12)
                } else {
                    2f64.powi(-24) * (channels[0] as f64).sqrt()
                };
                let error = winograd_error(&mut random, size, dtype, &window, channels, 1.0);
                assert!(error <= growth * rounding, "{error:e} for {size:?} {dtype} {channels:?} {window:?}");
            }
        }
    }
}

#[test]
fn winograd_keeps_huge_and_tiny_weights() {
    for gain in [1e-7, 6e4] {
        let error =
            winograd_error(&mut Random(10), TileSize::Four, DType::F16, &square(8, 3, 1), [16, 16, 1], gain);
        assert!(error <= 5.0 * 2f64.powi(-12), "{error:e} for weights up to {gain}");
    }
}

#[test]
fn the_algorithm_follows_the_shape() {
    let choose = |side, channels, stride| {
        Algorithm::fastest(
            &Filter { inputs: channels, outputs: channels, groups: 1, taps: 9 },
            &square(side, 3, stride),
        )
    };
    assert_eq!(choose(56, 64, 1), Algorithm::Winograd(TileSize::Four));
    assert_eq!(choose(4, 512, 1), Algorithm::Winograd(TileSize::Two));
    assert_eq!([choose(1, 512, 1), choose(56, 64, 2), choose(56, 3, 1)], [Algorithm::Direct; 3]);
}
