//! The sizes and spreads of named values, row by row.

use std::collections::BTreeMap;

use halfwise_amp::row_len;
use halfwise_graph::TensorView;
use halfwise_kernels::{Cpu, Outline};
use serde::{Deserialize, Serialize};

/// What is measured of each row. None is negative.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Figure {
    /// The number of elements. It is zero for an optional input that was not fed.
    Length,
    /// One if the row holds an infinity or NaN. The other figures count those as zeros.
    NotFinite,
    /// The mean magnitude, and the largest.
    Size,
    Peak,
    /// The mean distance between neighbours as a share of the size. It is small for values that ride on
    /// an offset, and large for noise.
    Spread,
    /// From a half, if every value is negative, to two, if every value is positive.
    Sign,
}

impl Figure {
    const OF_INPUTS: [Self; 5] = [Self::NotFinite, Self::Size, Self::Peak, Self::Spread, Self::Sign];

    /// Its value for a row of `len` elements, if it has one.
    fn of(self, row: &Outline, len: usize) -> Option<f64> {
        match self {
            Self::Length => Some(len as f64),
            Self::NotFinite => row.has_not_finite.then_some(1.0),
            Self::Size => Some(row.magnitudes / len as f64),
            _ if row.magnitudes == 0.0 => None,
            Self::Peak => Some(row.largest.into()),
            Self::Spread => Some(row.steps / row.magnitudes),
            Self::Sign => Some((row.sum / row.magnitudes).exp2()),
        }
    }

    /// By what factor it may pass a range and still count as inside.
    fn leeway(self) -> f64 {
        match self {
            Self::NotFinite | Self::Size => 2.0,
            Self::Spread | Self::Sign => 3.0,
            Self::Length | Self::Peak => 4.0,
        }
    }
}

/// The values that a figure has had. Zero is kept apart, or a warm-up would vouch for every quiet input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Span {
    zero: bool,
    positive: Option<[f64; 2]>,
}

impl Span {
    fn of(value: f64) -> Self {
        Self { zero: value == 0.0, positive: (value > 0.0).then_some([value; 2]) }
    }

    fn widen(&mut self, other: Self) {
        let ends = self.positive.into_iter().chain(other.positive);
        self.positive = ends.reduce(|[low, high], [lower, higher]| [low.min(lower), high.max(higher)]);
        self.zero |= other.zero;
    }

    fn covers(self, other: Self, leeway: f64) -> bool {
        let is_inside = |[lower, higher]: [f64; 2]| {
            self.positive.is_some_and(|[low, high]| low <= lower * leeway && higher <= high * leeway)
        };
        (self.zero || !other.zero) && other.positive.is_none_or(is_inside)
    }
}

/// For each value, the span of each figure over the rows of one run or of many.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RowRanges(BTreeMap<String, BTreeMap<Figure, Span>>);

impl RowRanges {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes in the rows of `tensor`, which has all the elements of an input of `shape` or some of each row.
    pub fn add(&mut self, cpu: &Cpu, name: &str, tensor: TensorView, shape: &[usize]) {
        self.add_figures(cpu, name, tensor, &Figure::OF_INPUTS);
        self.add_length(name, shape);
    }

    /// Like [`add`](Self::add), for their length alone.
    pub fn add_length(&mut self, name: &str, shape: &[usize]) {
        self.0
            .entry(name.to_owned())
            .or_default()
            .entry(Figure::Length)
            .or_default()
            .widen(Span::of(row_len(shape) as f64));
    }

    /// Like [`add`](Self::add), for their sizes alone.
    pub fn add_sizes(&mut self, cpu: &Cpu, name: &str, tensor: TensorView) {
        self.add_figures(cpu, name, tensor, &[Figure::NotFinite, Figure::Size]);
    }

    fn add_figures(&mut self, cpu: &Cpu, name: &str, tensor: TensorView, wanted: &[Figure]) {
        let (spans, values, len) =
            (self.0.entry(name.to_owned()).or_default(), tensor.data(), row_len(tensor.shape()));
        for start in (0..values.len()).step_by(len.max(1)) {
            let outline = Outline::of(cpu, values.range(start..start + len));
            for (figure, value) in wanted.iter().filter_map(|&it| Some((it, it.of(&outline, len)?))) {
                spans.entry(figure).or_default().widen(Span::of(value));
            }
        }
    }

    pub fn has_not_finite(&self) -> bool {
        self.0.values().any(|figures| figures.contains_key(&Figure::NotFinite))
    }

    pub fn widen(&mut self, other: &Self) {
        let had_runs = !self.is_empty();
        let absent = || BTreeMap::from([(Figure::Length, Span::of(0.0))]);
        for (_, figures) in self.0.iter_mut().filter(|(name, _)| !other.0.contains_key(*name)) {
            figures.entry(Figure::Length).or_default().zero = true;
        }
        for (name, theirs) in &other.0 {
            let ours =
                self.0.entry(name.clone()).or_insert_with(|| had_runs.then(absent).unwrap_or_default());
            theirs.iter().for_each(|(&figure, &span)| ours.entry(figure).or_default().widen(span));
        }
    }

    /// Whether `other` is inside. `latitude`, from 0 to 1, is how much of each figure's leeway it gets.
    pub fn covers(&self, other: &Self, latitude: f64) -> bool {
        let span = |name: &String, figure| {
            self.0.get(name).and_then(|it| it.get(&figure)).copied().unwrap_or_default()
        };
        let mut spans = other.0.iter().flat_map(|(name, figures)| figures.iter().map(move |it| (name, it)));
        spans.all(|(name, (&figure, &theirs))| {
            span(name, figure).covers(theirs, figure.leeway().powf(latitude))
        }) && self.0.keys().all(|name| other.0.contains_key(name) || span(name, Figure::Length).zero)
    }
}

#[cfg(test)]
mod tests {
    use halfwise_graph::Tensor;

    use super::*;

    /// Rows of a wave, each with its offset and amplitude.
    fn waves(name: &str, rows: &[(f32, f32)]) -> RowRanges {
        let row =
            |&(offset, amplitude): &(f32, f32)| (0..64).map(move |at| offset + amplitude * (at as f32).sin());
        let tensor = Tensor::new(&[rows.len(), 64], &rows.iter().flat_map(row).collect::<Vec<_>>()).unwrap();
        let mut ranges = RowRanges::default();
        ranges.add(&Cpu::new(Some(1)).unwrap(), name, tensor.view(), tensor.shape());
        ranges
    }

    #[test]
    fn one_unlike_row_leaves_the_range() {
        let checked = waves("x", &[(0.0, 0.0), (0.0, 1.0), (1000.0, 1000.0)]);
        for like in [(0.0, 0.0), (0.0, 0.6), (0.0, 40.0), (1500.0, 1000.0)] {
            assert!(checked.covers(&waves("x", &[(0.0, 1.0), like]), 1.0), "{like:?}");
        }
        for unlike in [(0.0, 1e-3), (0.0, 1e5), (1000.0, 3.0), (5.0, 0.0), (f32::NAN, 1.0)] {
            assert!(!checked.covers(&waves("x", &[(0.0, 1.0), unlike]), 1.0), "{unlike:?}");
        }
        assert!(!waves("x", &[(20.0, 1.0)]).covers(&waves("x", &[(-20.0, 1.0)]), 1.0));
    }

    #[test]
    fn feeding_an_optional_input_or_leaving_it_out_is_new_once() {
        let plain = waves("x", &[(0.0, 1.0)]);
        let with_both = RowRanges(plain.0.clone().into_iter().chain(waves("y", &[(0.0, 1.0)]).0).collect());
        for [first, second] in [[&plain, &with_both], [&with_both, &plain]] {
            let mut checked = first.clone();
            assert!(!checked.covers(second, 1.0));
            checked.widen(second);
            assert!(checked.covers(first, 0.0) && checked.covers(second, 0.0));
        }
    }
}
