//! How far a run's outputs are from float32's, row by row.

use std::fmt;

use halfwise_amp::{Distance, as_f64, row_len};
use halfwise_engine::Value;
use halfwise_graph::{Tensor, TensorView};
use halfwise_kernels::cast::cast;
use halfwise_kernels::{Cpu, Slice, all_finite};

use super::ties::Ties;

const AS_IF_INFINITE: f64 = halfwise_amp::AS_IF_INFINITE as f64;
/// They are widened together, and stay in the L1 cache.
const PARTS_AT_A_TIME: usize = 16;

/// One entry of an output's first axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct OutputRow {
    pub index: usize,
    pub of: usize,
}

pub(super) struct Verdict {
    /// The largest error of any row. It is infinite for a miss that has no measure.
    pub error: f64,
    /// Where that is, if the output has several rows.
    pub row: Option<OutputRow>,
    /// Whether an infinity or NaN has taken the place of a number.
    pub has_lost_values: bool,
    /// Whether many parts of an output are beyond the tolerance, if only the quiet ones.
    has_wrong_parts: bool,
    /// The error of each output.
    errors: Vec<(String, f64)>,
    tolerance: f64,
    /// What is wrong with the worst output.
    worst: String,
}

impl Verdict {
    pub fn new(tolerance: f64) -> Self {
        Self {
            error: 0.0,
            row: None,
            has_lost_values: false,
            has_wrong_parts: false,
            errors: Vec::new(),
            tolerance,
            worst: String::new(),
        }
    }

    /// The share of the tolerance that such a run uses. A saturated sigmoid or softmax is right where it is
    /// large, and shows only where it is small what a less clear-cut input will suffer.
    pub fn risk(&self) -> f64 {
        if self.has_wrong_parts { 1.0 } else { (self.error / self.tolerance).max(0.0) }
    }

    pub fn outputs_beyond(&self, bound: f64) -> Vec<String> {
        self.errors.iter().filter(|(_, error)| *error > bound).map(|(name, _)| name.clone()).collect()
    }

    pub fn add(&mut self, cpu: &Cpu, name: &str, expected: &Value, actual: &Value, ties: Option<&Ties>) {
        let (expected, actual) = (expected.tensors(), actual.tensors());
        if !expected.iter().map(Tensor::shape).eq(actual.iter().map(Tensor::shape)) {
            return self.fail(name, "has another shape than in float32".into());
        }
        for (expected, actual) in expected.iter().zip(actual).filter(|(expected, actual)| expected != actual)
        {
            match expected.dtype().is_float() && ties.is_none() {
                true => self.add_numbers(cpu, name, expected.view(), actual.view()),
                false => self.add_decisions(cpu, name, expected, actual, ties),
            }
        }
    }

    /// Notes a miss that has no measure. `fault` follows the output's name.
    pub fn fail(&mut self, name: &str, fault: String) {
        self.note(name, f64::INFINITY, None, fault);
    }

    /// Takes two tensors of floats that have one shape and are not empty.
    pub fn add_numbers(&mut self, cpu: &Cpu, name: &str, expected: TensorView, actual: TensorView) {
        let (len, mut parts) = (row_len(expected.shape()), Parts::default());
        let row = |row: usize| [expected, actual].map(|it| it.data().range(row * len..(row + 1) * len));
        let rows = expected.data().len() / len;
        let errors = (0..rows).map(|index| parts.add_row(cpu, row(index), self.tolerance));
        let (index, error) = errors.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).expect("they have a row");
        let fault = match error.is_finite() {
            true => format!("has an error of {error:.1e}, beyond the tolerance of {:e}", self.tolerance),
            false => "has other infinities or NaN than in float32".into(),
        };
        self.has_wrong_parts |= 3 * parts.beyond > parts.all;
        self.has_lost_values |= !error.is_finite() && !all_finite(cpu, actual.data());
        self.note(name, error, Some(OutputRow { index, of: rows }), fault);
    }

    fn add_decisions(
        &mut self,
        cpu: &Cpu,
        name: &str,
        expected: &Tensor,
        actual: &Tensor,
        ties: Option<&Ties>,
    ) {
        let [left, right] = [expected, actual].map(|it| it.data().bytes().chunks(it.dtype().size()));
        let choices = as_f64(cpu, expected).zip(as_f64(cpu, actual));
        let mut misses =
            left.zip(right).zip(choices).enumerate().filter(|&(place, ((left, right), (a, b)))| {
                left != right && !ties.is_some_and(|ties| ties.are_tied(place, expected.len(), [a, b]))
            });
        if let Some((place, _)) = misses.next() {
            let fault =
                format!("differs from float32 in {} of {} values", 1 + misses.count(), expected.len());
            let len = row_len(expected.shape());
            self.note(
                name,
                f64::INFINITY,
                Some(OutputRow { index: place / len, of: expected.len() / len }),
                fault,
            );
        }
    }

    fn note(&mut self, name: &str, error: f64, row: Option<OutputRow>, fault: String) {
        self.errors.push((name.to_owned(), error));
        if error > self.error {
            (self.error, self.row) = (error, row.filter(|row| row.of > 1));
            let place = self.row.filter(|_| error.is_finite()).map(|row| format!("row {} of ", row.index));
            self.worst = format!("{}output \"{name}\" {fault}", place.unwrap_or_default());
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.worst)
    }
}

/// The parts of rows that were compared, and those that were beyond the tolerance.
#[derive(Default)]
struct Parts {
    all: usize,
    beyond: usize,
    /// A piece of each of the two rows.
    wide: [Vec<f64>; 2],
}

impl Parts {
    /// Returns the error of a row, part by part. One in which float32 has a NaN is passed over.
    fn add_row(&mut self, cpu: &Cpu, rows: [Slice; 2], tolerance: f64) -> f64 {
        let (len, mut row, mut is_spoilt) = (rows[0].len(), Distance::default(), false);
        let part_len = (len / 16).clamp(1, 64);
        for start in (0..len).step_by(PARTS_AT_A_TIME * part_len) {
            let piece = start..len.min(start + PARTS_AT_A_TIME * part_len);
            for (wide, values) in self.wide.iter_mut().zip(rows) {
                wide.resize(piece.len(), 0.0);
                cast(cpu, values.range(piece.clone()), wide.as_mut_slice().into(), false);
            }
            for (expected, actual) in self.wide[0].chunks(part_len).zip(self.wide[1].chunks(part_len)) {
                let part = Distance::if_within(AS_IF_INFINITE, expected, actual).unwrap_or_else(|| {
                    is_spoilt |= expected.iter().any(|value| value.is_nan());
                    distance_with_masks(expected, actual)
                });
                let error = part.relative();
                self.all += usize::from(error > 0.0);
                self.beyond += usize::from(error > tolerance);
                row.merge(part);
            }
        }
        if is_spoilt { 0.0 } else { row.relative() }
    }
}

/// Infinities and masks need only stay what they are.
fn distance_with_masks(expected: &[f64], actual: &[f64]) -> Distance {
    let mut distance = Distance::default();
    for (&expected, &actual) in expected.iter().zip(actual) {
        if !(expected.abs() >= AS_IF_INFINITE && actual * expected.signum() >= AS_IF_INFINITE / 2.0) {
            distance.add(expected.clamp(-AS_IF_INFINITE, AS_IF_INFINITE), actual);
        }
    }
    distance
}
