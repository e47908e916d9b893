//! NonMaxSuppression.

use std::sync::OnceLock;

use halfwise_graph::{Element, Tensor, TensorView};
use halfwise_kernels::{Cpu, halt};

use crate::cpu::numeric::read;
use crate::onnx::support::types::Kind;
use crate::onnx::support::types::common_dtype;
use crate::operator::{Loader, Operator};
use crate::{Result, ValueRef};

pub fn non_max_suppression(node: &mut Loader) -> Result<Operator> {
    common_dtype(node, 0..1, Kind::Floats)?;
    common_dtype(node, 1..2, Kind::Floats)?;
    let centred = node.flag("center_point_box")?;
    Operator::eager(move |cpu, inputs| {
        let rule = Rule {
            most: scalar::<i64>(cpu, inputs, 2, "max_output_boxes_per_class")?
                .map_or(0, |most| most.max(0) as usize),
            overlap: scalar(cpu, inputs, 3, "iou_threshold")?.unwrap_or(0.0),
            least_score: scalar(cpu, inputs, 4, "score_threshold")?,
        };
        ensure!(
            (0.0..=1.0).contains(&rule.overlap),
            "iou_threshold is {}, but must be from 0 to 1",
            rule.overlap
        );
        let [boxes, scores] = [0, 1].map(|index| inputs[index].expect("the input is required").tensor());
        let selected = rule.select_all(cpu, boxes?, scores?, centred)?;
        Ok(vec![Tensor::new(&[selected.len(), 3], selected.as_flattened())?.into()])
    })
}

/// An input of one value, unless it is left out or empty.
fn scalar<T: Element>(cpu: &Cpu, inputs: &[Option<ValueRef>], index: usize, name: &str) -> Result<Option<T>> {
    let Some(&Some(input)) = inputs.get(index) else { return Ok(None) };
    let values = read::<T>(cpu, input.tensor()?.data());
    ensure!(values.len() <= 1, "{name} must be one value, but has {}", values.len());
    Ok(values.first().copied())
}

struct Rule {
    most: usize,
    overlap: f32,
    least_score: Option<f32>,
}

impl Rule {
    /// The image, class and index of each box that is kept.
    fn select_all(
        &self,
        cpu: &Cpu,
        boxes: TensorView,
        scores: TensorView,
        centred: bool,
    ) -> Result<Vec<[i64; 3]>> {
        let (classes, count) = match (boxes.shape(), scores.shape()) {
            (&[images, count, 4], &[scored, classes, len]) if (images, count) == (scored, len) => {
                (classes, count)
            }
            (boxes, scores) => bail!(
                "the boxes {boxes:?} and scores {scores:?} must be [batch, count, 4] and [batch, classes, count]"
            ),
        };
        let (boxes, scores) = (read::<f32>(cpu, boxes.data()), read::<f32>(cpu, scores.data()));
        let boxes =
            halt::collected(boxes.as_chunks().0.iter().map(|&values| Rectangle::new(values, centred)));
        let kept: Vec<OnceLock<Vec<usize>>> = halt::filled(OnceLock::new(), scores.len() / count.max(1));
        cpu.for_each(kept.len(), |list| {
            kept[list].get_or_init(|| {
                self.select(&boxes[list / classes * count..], &scores[list * count..][..count])
            });
        });
        let lists = kept.into_iter().filter_map(OnceLock::into_inner).enumerate();
        let rows = lists.flat_map(|(list, kept)| {
            kept.into_iter().map(move |index| [list / classes, list % classes, index])
        });
        Ok(halt::collected(rows.map(|row| row.map(|value| value as i64))))
    }

    fn select(&self, boxes: &[Rectangle], scores: &[f32]) -> Vec<usize> {
        let passes = |&index: &usize| self.least_score.is_none_or(|least| scores[index] > least);
        let mut candidates = halt::collected((0..scores.len()).filter(passes));
        // Adding zero makes the two zeros one score. Among equals, the earlier box comes first.
        candidates.sort_by(|&a, &b| (scores[b] + 0.0).total_cmp(&(scores[a] + 0.0)));
        let mut kept: Vec<Rectangle> = Vec::new();
        let stands_alone = |&index: &usize| {
            halt::checkpoint();
            let candidate = boxes[index];
            // Small groups with no early exit compile to vector code.
            let overlaps = |group: &[Rectangle]| {
                group.iter().fold(false, |any, other| any | candidate.overlaps(other, self.overlap))
            };
            let alone = !kept.chunks(16).any(overlaps);
            kept.extend(alone.then_some(candidate));
            alone
        };
        candidates.into_iter().filter(stands_alone).take(self.most).collect()
    }
}

#[derive(Clone, Copy)]
struct Rectangle {
    low: [f32; 2],
    high: [f32; 2],
}

impl Rectangle {
    /// From any two opposite corners, or from a centre and a size.
    fn new([a, b, c, d]: [f32; 4], centred: bool) -> Self {
        match centred {
            true => Self { low: [a - c / 2.0, b - d / 2.0], high: [a + c / 2.0, b + d / 2.0] },
            false => Self { low: [a.min(c), b.min(d)], high: [a.max(c), b.max(d)] },
        }
    }

    fn area(&self) -> f32 {
        (self.high[0] - self.low[0]) * (self.high[1] - self.low[1])
    }

    /// Whether the intersection is more than `share` of the union.
    fn overlaps(&self, other: &Self, share: f32) -> bool {
        let side = |axis: usize| {
            (self.high[axis].min(other.high[axis]) - self.low[axis].max(other.low[axis])).max(0.0)
        };
        let common = side(0) * side(1);
        common / (self.area() + other.area() - common) > share
    }
}
