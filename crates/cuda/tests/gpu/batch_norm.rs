//! Batch norm, its statistics and its gradients, against float64.

use halfwise_cuda::Stream;
use halfwise_cuda::ops::{BatchNorm, Running};
use halfwise_kernels::DType;

use crate::rig::{Resident, Rig, on_each_gpu};
use crate::testing::{Array, FLOATS, Random, unit_roundoff};

const EPSILON: f32 = 1e-3;
/// `[outer, channels, inner]`: channels first and last, in whole vectors and not, in one part and several.
const SHAPES: [[usize; 3]; 6] = [[3, 5, 16], [2, 3, 49], [150, 16, 1], [70, 3, 1], [1, 2, 9000], [5, 1, 1]];

struct Case<'a> {
    rig: &'a Rig,
    shape: [usize; 3],
    x: Resident,
    dy: Resident,
    /// The scale, the bias, the mean and the variance.
    parameters: [Resident; 4],
}

impl<'a> Case<'a> {
    /// The mean dwarfs the deviation, so that a variance of uncentred values would fail.
    fn new(rig: &'a Rig, dtype: DType, shape: [usize; 3]) -> Self {
        let (mut random, len) = (Random(7), shape.iter().product());
        let centre = if dtype == DType::BF16 { 10.0 } else { 100.0 };
        let values: Vec<f32> = random.values(len).iter().map(|value| centre + value).collect();
        let (x, dy) = (
            rig.upload(&shape, Array::new(dtype, &values).slice()),
            rig.upload(&shape, random.array(dtype, len).slice()),
        );
        let parameters = [0.0, 0.0, centre, 1.5].map(|shift| {
            let values: Vec<f32> = random.values(shape[1]).iter().map(|value| value + shift).collect();
            rig.upload(&[shape[1]], values[..].into())
        });
        Self { rig, shape, x, dy, parameters }
    }

    fn norm(&self, relu: bool) -> BatchNorm<'_> {
        let [scale, bias, mean, variance] = self.parameters.each_ref().map(|it| &it.tensor);
        BatchNorm { scale, bias, mean, variance, epsilon: EPSILON, axis: 1, relu }
    }

    fn values(&self, of: &Resident) -> Vec<f64> {
        self.rig.floats(&self.rig.download(&of.tensor))
    }

    fn channel(&self, index: usize) -> usize {
        index / self.shape[2] % self.shape[1]
    }

    /// Each channel's mean of `term`.
    fn means(&self, term: impl Fn(usize) -> f64) -> Vec<f64> {
        let mut sums = vec![0.0; self.shape[1]];
        (0..self.shape.iter().product()).for_each(|index| sums[self.channel(index)] += term(index));
        sums.iter().map(|sum| sum / self.count()).collect()
    }

    fn count(&self) -> f64 {
        (self.shape[0] * self.shape[2]) as f64
    }

    /// Each value's distance from the given mean in deviations, and what the norm makes of it.
    fn normalised(&self) -> (Vec<f64>, Vec<f64>) {
        let [scale, bias, mean, variance] = self.parameters.each_ref().map(|it| self.values(it));
        let normalise = |(index, x): (usize, f64)| {
            let channel = self.channel(index);
            let score = (x - mean[channel]) / (variance[channel] + f64::from(EPSILON)).sqrt();
            (score, score * scale[channel] + bias[channel])
        };
        self.values(&self.x).into_iter().enumerate().map(normalise).unzip()
    }

    #[track_caller]
    fn assert_close(&self, got: &Resident, expected: impl IntoIterator<Item = f64>, slack: f64) {
        let expected: Vec<f64> = expected.into_iter().collect();
        assert_eq!(expected.len(), self.values(got).len());
        for (value, want) in self.values(got).into_iter().zip(expected) {
            let bound = want.abs() * 1.01 * unit_roundoff(got.held.dtype) + slack;
            assert!(
                (value - want).abs() <= bound,
                "{value} is not {want} in {} {:?}",
                self.x.held.dtype,
                self.shape
            );
        }
    }
}

fn each_case(test: impl Fn(&Case, bool)) {
    on_each_gpu(|rig| {
        for (shape, dtype) in SHAPES.into_iter().flat_map(|shape| FLOATS.map(|dtype| (shape, dtype))) {
            [false, true].into_iter().for_each(|relu| test(&Case::new(rig, dtype, shape), relu));
        }
    });
}

#[test]
fn inference_rounds_once() {
    each_case(|case, relu| {
        let expected = case.normalised().1.into_iter().map(|y| if relu { y.max(0.0) } else { y });
        case.norm(relu).infer(Stream::DEFAULT, &case.x.tensor, &case.x.tensor).unwrap();
        case.assert_close(&case.x, expected, 1e-6);
    });
}

#[test]
fn training_measures_the_batch_and_updates_the_running_statistics() {
    each_case(|case, relu| {
        let (x, y) = (case.values(&case.x), case.rig.unwritten(case.x.held.dtype, &case.shape));
        let running =
            [(); 2].map(|()| case.rig.upload(&case.shape[1..2], vec![2f32; case.shape[1]][..].into()));
        let update =
            Running { statistics: running.each_ref().map(|it| &it.tensor), momentum: 0.25, correction: 1.5 };
        case.norm(relu).train(Stream::DEFAULT, &case.x.tensor, Some(update), &y.tensor).unwrap();
        let mean = case.means(|index| x[index]);
        let variance = case.means(|index| (x[index] - mean[case.channel(index)]).powi(2));
        case.assert_close(&running[0], mean.iter().map(|mean| 1.5 + 0.25 * mean), 1e-5);
        case.assert_close(&running[1], variance.iter().map(|variance| 1.5 + 0.375 * variance), 1e-6);
        case.assert_close(&case.parameters[2], mean, 1e-6);
        case.assert_close(&case.parameters[3], variance, 1e-6);
        case.assert_close(
            &y,
            case.normalised().1.into_iter().map(|y| if relu { y.max(0.0) } else { y }),
            1e-6,
        );
    });
}

#[test]
fn a_batch_with_an_infinity_leaves_every_running_statistic_alone() {
    on_each_gpu(|rig| {
        let case = Case {
            x: rig.upload(&[2, 2, 1], [1.0, f32::INFINITY, 3.0, 4.0][..].into()),
            ..Case::new(rig, DType::F32, [2, 2, 1])
        };
        let running = [(); 2].map(|()| rig.upload(&[2], [2f32; 2][..].into()));
        let update =
            Running { statistics: running.each_ref().map(|it| &it.tensor), momentum: 0.5, correction: 1.0 };
        case.norm(false).train(Stream::DEFAULT, &case.x.tensor, Some(update), &case.dy.tensor).unwrap();
        assert_eq!(running.each_ref().map(|it| case.values(it)), [[2.0; 2]; 2]);
    });
}

#[test]
fn gradients_follow_the_formula_in_training_and_frozen() {
    each_case(|case, relu| {
        for is_training in [false, true] {
            let dx = case.rig.unwritten(case.x.held.dtype, &case.shape);
            if is_training {
                case.norm(relu).train(Stream::DEFAULT, &case.x.tensor, None, &dx.tensor).unwrap();
            }
            let [dscale, dbias] = [(); 2].map(|()| case.rig.unwritten(DType::F32, &case.shape[1..2]));
            let results = [&dx, &dscale, &dbias].map(|it| &it.tensor);
            case.norm(relu)
                .gradients(Stream::DEFAULT, is_training, [&case.dy.tensor, &case.x.tensor], results)
                .unwrap();

            let ((mut scores, y), mut dy) = (case.normalised(), case.values(&case.dy));
            dy.iter_mut().zip(y).filter(|(_, y)| relu && *y <= 0.0).for_each(|(dy, _)| *dy = 0.0);
            // In training, the exact mean counts rather than its float32.
            let drift = case.means(|index| if is_training { scores[index] } else { 0.0 });
            scores.iter_mut().enumerate().for_each(|(index, score)| *score -= drift[case.channel(index)]);
            let (along, level) =
                (case.means(|index| dy[index] * scores[index]), case.means(|index| dy[index]));
            let [scale, _, _, variance] = case.parameters.each_ref().map(|it| case.values(it));
            let expected = (0..dy.len()).map(|index| {
                let channel = case.channel(index);
                let absorbed =
                    if is_training { level[channel] + scores[index] * along[channel] } else { 0.0 };
                (dy[index] - absorbed) * scale[channel] / (variance[channel] + f64::from(EPSILON)).sqrt()
            });
            case.assert_close(&dx, expected, 2e-6);
            case.assert_close(&dscale, along.iter().map(|mean| mean * case.count()), 1e-7 * case.count());
            case.assert_close(&dbias, level.iter().map(|mean| mean * case.count()), 1e-7 * case.count());
        }
    });
}
