//! The range and a sketch of every value in one run, as the converter takes them of its samples.

use std::collections::HashSet;
use std::fmt;

use halfwise_amp::{AS_IF_INFINITE, Errors, RangeRecorder, Ranges, Sketches, sketch_error};
use halfwise_engine::{Hook, Options, Program, Shown, Sighting, hooked};
use halfwise_graph::{self as graph, Node, NodeLabel};
use halfwise_kernels::f16;
use halfwise_report::Result;

use super::reference::Reference;
use super::rerun::Rerun;
use super::verdict::OutputRow;

pub(super) struct Survey {
    /// The one row that was looked at, in the values that have such rows.
    pub row: Option<OutputRow>,
    pub ranges: Ranges,
    sketches: Sketches,
}

struct Surveyor {
    recorder: RangeRecorder,
    row: Option<OutputRow>,
}

impl Hook for Surveyor {
    fn value(&mut self, Shown { name, mut data, shape, strides }: Shown) {
        let mut shape = shape.to_vec();
        // A quiet row would be lost among loud ones. The first axis is the outermost in every layout.
        if let Some(OutputRow { index, of }) = self.row.filter(|row| shape.len() > 1 && shape[0] == row.of) {
            (data, shape[0]) = (data.range(data.len() / of * index..data.len() / of * (index + 1)), 1);
        }
        self.recorder.see(name, data, &shape, strides);
    }
}

impl Survey {
    pub fn of_reference(rerun: &Rerun, reference: &Reference, row: Option<OutputRow>) -> Result<Self> {
        Self::of(rerun, reference.model.clone(), row)
    }

    /// The error of each value of `candidate`, if this is the survey of its reference.
    pub fn errors_of(&self, rerun: &Rerun, candidate: graph::Model) -> Result<Errors> {
        let error = |(name, sketch): (String, Vec<f32>)| {
            let error = sketch_error(self.sketches.get(&name)?, &sketch, self.ranges.contains_key(&name));
            Some((name, error))
        };
        Ok(Self::of(rerun, candidate, self.row)?.sketches.into_iter().filter_map(error).collect())
    }

    fn of(rerun: &Rerun, model: graph::Model, row: Option<OutputRow>) -> Result<Self> {
        let compiler = &rerun.programs.compiler;
        let surveyor = Surveyor { recorder: RangeRecorder::new(&compiler.cpu, compiler.half()), row };
        let options = Options { shows_values: true, streams: true, ..Options::exact(&compiler.cpu) };
        // A run that fails has still shown what led to that.
        let (loaded, Surveyor { mut recorder, .. }) =
            hooked(surveyor, || Program::new(model, options).map(|it| drop(rerun.on(&it))));
        loaded?;
        Ok(Self { row, sketches: recorder.end_sample(), ranges: recorder.take_ranges() })
    }

    /// A node that meets values beyond float16: the one that was sighted, or else the first of those `in_half`.
    pub fn overflow(
        &self,
        model: &graph::Model,
        in_half: &[String],
        sighting: Option<&Sighting>,
    ) -> Option<OverflowingNode> {
        let sighted = sighting.map(|it| &*it.name);
        let (suspects, mut found): (HashSet<_>, Vec<&Node>) =
            (in_half.iter().map(String::as_str).chain(sighted).collect(), Vec::new());
        model.graph.walk(&mut |graph| {
            found.extend(graph.nodes.iter().filter(|it| suspects.contains(it.display_name())))
        });
        let (first, rest): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|node| sighted == Some(node.display_name()));
        first.into_iter().chain(rest).find_map(|node| {
            let values = node.writes().chain(node.inputs.iter().map(String::as_str));
            let mut sizes = values.filter_map(|name| Some(self.ranges.get(name)?.magnitude.largest));
            let magnitude = sizes.find(|&size| size < AS_IF_INFINITE && f16::from_f32(size).is_infinite())?;
            Some(OverflowingNode { node: node.label().to_string(), magnitude: Some(magnitude) })
        })
    }
}

/// A node whose values do not fit.
pub(super) struct OverflowingNode {
    pub node: String,
    pub magnitude: Option<f32>,
}

impl OverflowingNode {
    pub fn seen_at(Sighting { name, op_type }: &Sighting) -> Self {
        Self { node: NodeLabel { name, op_type }.to_string(), magnitude: None }
    }
}

impl fmt::Display for OverflowingNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reach = self.magnitude.map(|it| format!("it reaches {it:.1e}, and ")).unwrap_or_default();
        write!(f, "{} overflows: {reach}float16 ends at {}", self.node, f16::MAX)
    }
}
