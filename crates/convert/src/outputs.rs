//! How far one output is from the float32 result, over all samples.

use std::mem::take;

use halfwise_amp::{Distance, as_f64, row_len};
use halfwise_graph::Tensor;
use halfwise_kernels::Cpu;
use halfwise_report::OutputCheck;

/// An output with fewer elements can be near zero by chance, so its samples are measured together.
const FEWEST_ALONE: usize = 8;

#[derive(Default)]
pub struct Tally {
    /// The largest error of a sample that is measured alone.
    worst: f64,
    /// The same of a row.
    worst_row: f64,
    pooled: Distance,
    lost: u64,
    lost_infinities: u64,
    floats: usize,
    has_finite_floats: bool,
    integers: u64,
    differing_integers: u64,
    mismatch: Option<String>,
}

impl Tally {
    /// Takes in one sample's result: a tensor, or those of a sequence.
    pub fn add(&mut self, cpu: &Cpu, expected: &[&Tensor], actual: &[&Tensor]) {
        let shapes =
            |tensors: &[&Tensor]| tensors.iter().map(|it| format!("{:?}", it.shape())).collect::<Vec<_>>();
        if shapes(expected) != shapes(actual) {
            let [actual, expected] = [actual, expected].map(|tensors| shapes(tensors).join(", "));
            self.mismatch = Some(format!("has the shape {actual} where float32 gives {expected}"));
            return;
        }
        let mut alone = Distance::default();
        let is_small = expected.iter().map(|it| it.len()).sum::<usize>() < FEWEST_ALONE;
        for (expected, actual) in expected.iter().zip(actual) {
            if expected.dtype().is_float() {
                self.floats += expected.len();
                let distance = if is_small { &mut self.pooled } else { &mut alone };
                let (len, mut row) = (row_len(expected.shape()), Distance::default());
                for (place, (expected, actual)) in (1..).zip(as_f64(cpu, expected).zip(as_f64(cpu, actual))) {
                    row.add(expected, actual);
                    self.has_finite_floats |= expected.is_finite();
                    self.lost_infinities += u64::from(expected.is_infinite() && actual != expected);
                    if place % len == 0 {
                        self.worst_row =
                            self.worst_row.max(if len < FEWEST_ALONE { 0.0 } else { row.relative() });
                        distance.merge(take(&mut row));
                    }
                }
            } else if expected.dtype() == actual.dtype() {
                let [left, right] = [expected, actual].map(|it| it.data().bytes().chunks(it.dtype().size()));
                self.differing_integers +=
                    left.zip(right).filter(|(left, right)| left != right).count() as u64;
                self.integers += expected.len() as u64;
            } else {
                self.mismatch =
                    Some(format!("is {} where float32 gives {}", actual.dtype(), expected.dtype()));
            }
        }
        self.worst = self.worst.max(alone.relative());
        self.lost += alone.lost;
    }

    /// Whether float32 gave anything to compare with.
    pub fn has_compared(&self) -> bool {
        self.has_finite_floats || self.integers > 0
    }

    pub fn verdict(self, name: &str, tolerance: f64) -> OutputCheck {
        let is_blind = self.floats > 0 && !self.has_compared();
        let (lost, differing) = (self.lost + self.pooled.lost, self.differing_integers);
        let error =
            self.worst.max(self.pooled.relative()).max(differing as f64 / self.integers.max(1) as f64);
        let error = if self.mismatch.is_some() || self.lost_infinities > 0 { f64::INFINITY } else { error };
        let failure = self.mismatch.or_else(|| match () {
            () if lost > 0 => Some(format!("has {lost} new NaN or infinite values")),
            () if self.lost_infinities > 0 => {
                Some(format!("lacks {} of the infinities that float32 gives", self.lost_infinities))
            }
            () if differing > 0 => {
                Some(format!("differs in {differing} of {} values, which must be equal", self.integers))
            }
            () => (error > tolerance)
                .then(|| format!("has an error of {error:.1e}, beyond the tolerance of {tolerance:e}")),
        });
        OutputCheck::new(name, (!is_blind || failure.is_some()).then_some(error), failure, self.worst_row)
    }
}
