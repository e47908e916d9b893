//! Decisions that may go either way, because float32 itself all but ties.

use std::collections::{HashMap, HashSet};

use halfwise_amp::{as_f64, row_len};
use halfwise_engine::Value;
use halfwise_graph::{Graph, Node, Property, Tensor};
use halfwise_kernels::Cpu;

/// A score this many times the size of those at stake is a mask, and no part of their spread.
const MASK_RATIO: f64 = 100.0;

/// What an output was decided by. Each score is named by its place in a list.
pub(super) enum Choice {
    /// With `labels`, the output holds the winner's label rather than its place.
    Ranking {
        scores: usize,
        axis: i64,
        labels: Option<Vec<f64>>,
    },
    Comparison {
        sides: [usize; 2],
    },
}

impl Choice {
    /// For each output. The names of the scores are added to `scores`.
    pub fn of_outputs<'a>(cpu: &Cpu, graph: &'a Graph, scores: &mut Vec<&'a str>) -> Vec<Option<Self>> {
        let makers: HashMap<&str, &Node> =
            graph.nodes.iter().flat_map(|node| node.writes().map(move |name| (name, node))).collect();
        let mut decision = |mut name: &'a str| {
            let (mut node, mut labels) = (*makers.get(name)?, None);
            loop {
                name = match node.op_type.as_str() {
                    "ArrayFeatureExtractor" | "Gather" if labels.is_none() => {
                        let table = graph.initializers.iter().find(|it| Some(&*it.name) == node.input(0))?;
                        labels = Some(distinct(cpu, &table.value.to_dense().ok()?)?);
                        node.input(1)?
                    }
                    _ if node.has(Property::KeepsOrder) => node.input(0)?,
                    _ => break,
                };
                node = makers.get(name)?;
            }
            let mut score = |name: Option<&'a str>| {
                scores.push(name.filter(|name| !name.is_empty())?);
                Some(scores.len() - 1)
            };
            let (axis, first) = (|default| node.int("axis").unwrap_or(default), node.input(0));
            Some(match node.op_type.as_str() {
                "ArgMax" | "ArgMin" => Self::Ranking { scores: score(first)?, axis: axis(0), labels },
                "TopK" if node.outputs[0] != name => {
                    Self::Ranking { scores: score(first)?, axis: axis(-1), labels }
                }
                _ if labels.is_some() => return None,
                _ if node.has(Property::Compares) => {
                    Self::Comparison { sides: [score(first)?, score(node.input(1))?] }
                }
                _ => return None,
            })
        };
        graph.outputs.iter().map(|output| decision(&output.name)).collect()
    }

    /// `scores` are the values that were listed, in float32.
    pub fn ties(&self, cpu: &Cpu, scores: &[Value], tolerance: f64) -> Option<Ties> {
        let tensor = |index: usize| {
            scores[index].tensors().first().filter(|it| it.dtype().is_float() && !it.is_empty())
        };
        let (scores, between) = match *self {
            Self::Ranking { scores, axis, .. } => {
                let (scores, shape) = tensor(scores).map(|it| (it, it.shape()))?;
                let axis = usize::try_from(axis.checked_rem_euclid(shape.len() as i64)?).ok()?;
                (scores, Between::Places { len: shape[axis], inner: shape[axis + 1..].iter().product() })
            }
            Self::Comparison { sides } => {
                let (left, right) = (tensor(sides[0])?, tensor(sides[1])?);
                let (bounds, scores) = if left.len() <= right.len() { (left, right) } else { (right, left) };
                let is_repeated = bounds.len() == 1 || scores.shape().ends_with(bounds.shape());
                (scores, is_repeated.then(|| Between::Bounds(as_f64(cpu, bounds).collect()))?)
            }
        };
        Some(Ties {
            labels: if let Self::Ranking { labels, .. } = self { labels.clone() } else { None },
            scores: as_f64(cpu, scores).collect(),
            row_len: row_len(scores.shape()),
            between,
            tolerance,
        })
    }
}

/// The labels in a table, if it is a vector in which each tells its place.
fn distinct(cpu: &Cpu, table: &Tensor) -> Option<Vec<f64>> {
    let labels = Vec::from_iter(as_f64(cpu, &table.detached()));
    let kinds: HashSet<u64> = labels.iter().map(|label| label.to_bits()).collect();
    (table.shape() == [kinds.len()] && !table.dtype().is_float()).then_some(labels)
}

/// The scores behind one output.
pub(super) struct Ties {
    labels: Option<Vec<f64>>,
    scores: Vec<f64>,
    row_len: usize,
    between: Between,
    tolerance: f64,
}

enum Between {
    /// Along the middle axis of `[_, len, inner]`.
    Places { len: usize, inner: usize },
    /// Each score and its bound, of which there may be fewer.
    Bounds(Vec<f64>),
}

impl Ties {
    /// Whether either of two `choices` is right at `place`, in an output of `output_len` elements.
    pub fn are_tied(&self, place: usize, output_len: usize, choices: [f64; 2]) -> bool {
        let choices = choices.map(|choice| match &self.labels {
            Some(labels) => {
                labels.iter().position(|&label| label == choice).map_or(f64::NAN, |place| place as f64)
            }
            None => choice,
        });
        let row = |at: usize| {
            self.scores[at - at % self.row_len..][..self.row_len].iter().step_by(self.row_len.div_ceil(4096))
        };
        let ([a, b], rivals) = match self.between {
            Between::Places { len, inner } if choices.iter().all(|it| (0.0..len as f64).contains(it)) => {
                let lanes = self.scores.len() / (len * inner);
                let start = place / (output_len / lanes) * len * inner + place % inner;
                let lane = self.scores[start..][..(len - 1) * inner + 1].iter().step_by(inner);
                // Two scores have no spread but their gap, so they are set beside the rest of their row.
                (
                    choices.map(|choice| self.scores[start + choice as usize * inner]),
                    if len > 2 { lane } else { row(start) },
                )
            }
            Between::Bounds(ref bounds) if output_len == self.scores.len() => {
                ([self.scores[place], bounds[place % bounds.len()]], row(place))
            }
            _ => return false,
        };
        let rivals = rivals.filter(|score| score.abs() < MASK_RATIO * (1.0 + a.abs()));
        let (low, high) = rivals.fold((a, a), |(low, high), &score| (low.min(score), high.max(score)));
        (a - b).abs() <= self.tolerance * (high - low)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ties(scores: &[f64], row_len: usize, between: Between) -> Ties {
        Ties { labels: None, scores: scores.into(), row_len, between, tolerance: 5e-3 }
    }

    #[test]
    fn a_gap_is_measured_by_the_spread_and_not_by_the_size_or_a_mask() {
        let scores = [[900.0, 910.0, 910.04, 901.0], [900.0, 910.0, 910.06, 901.0], [0.0, 10.0, 10.06, -1e9]];
        let ties = ties(scores.as_flattened(), 4, Between::Places { len: 4, inner: 1 });
        assert_eq!([0, 1, 2].map(|row| ties.are_tied(row, 3, [2.0, 1.0])), [true, false, false]);
        // The second of the best two, in the first row and in the second.
        assert_eq!([1, 3].map(|place| ties.are_tied(place, 6, [1.0, 2.0])), [true, false]);
    }

    #[test]
    fn labels_tie_as_their_places_do() {
        let places = ties(&[0.0, 10.0, 10.01], 3, Between::Places { len: 3, inner: 1 });
        let ties = Ties { labels: Some(vec![2.0, 1.0, 0.0]), ..places };
        assert_eq!([1.0, 2.0, 7.0].map(|other| ties.are_tied(0, 1, [0.0, other])), [true, false, false]);
    }

    #[test]
    fn pixels_of_two_classes_or_at_a_threshold_tie_within_their_image() {
        let classes = ties(&[5.0, 0.01, 0.2, -5.0, 0.0, 0.0], 6, Between::Places { len: 2, inner: 3 });
        assert_eq!([0, 1, 2].map(|pixel| classes.are_tied(pixel, 3, [0.0, 1.0])), [false, true, false]);
        let mask = ties(&[0.0, 0.502, 0.51, 1.0], 4, Between::Bounds(vec![0.5]));
        assert_eq!([1, 2].map(|pixel| mask.are_tied(pixel, 4, [1.0, 0.0])), [true, false]);
    }
}
