//! Puts what was measured into a report.

use halfwise_amp::{self as amp, Counterparts, Diagnosis, counterparts};
use halfwise_graph::{self as graph, Constant, Graph, Model, Node, Type, Types, infer_types};

use super::reference::{Reference, Trial};
use super::{Culprit, Fault, Layer, OutputError, Range, Report, Size, Status};
use crate::{DType, Error, Result};

/// How many of the nodes that cannot be run are named.
const REFUSALS_SHOWN: usize = 3;

/// The tolerance that was asked for, or the default.
pub fn tolerance(asked: Option<f64>, half: DType) -> Result<f64> {
    match asked.unwrap_or(if half == DType::BF16 { 4e-2 } else { 5e-3 }) {
        tolerance if tolerance >= 0.0 && tolerance.is_finite() => Ok(tolerance),
        wrong => Err(Error::wrong_value(format!(
            "the tolerance is {wrong}, but must be a finite number from 0 up"
        ))),
    }
}

impl Report {
    /// A report without measurements or layers. Each model comes as stored and with its functions inlined.
    pub(super) fn unverified(
        half: DType,
        tolerance: f64,
        before: [&Model; 2],
        after: [&Model; 2],
    ) -> Result<Self> {
        let unmeasured =
            |output: &graph::ValueInfo| OutputError { name: output.name.clone(), error: None, failure: None };
        Ok(Self {
            status: Status::Unverified,
            half,
            tolerance,
            samples: 0,
            before: size(before),
            after: size(after),
            casts: typed_nodes(after[1])?.iter().filter(|it| it.changes_precision()).count(),
            outputs: before[0].graph.outputs.iter().map(unmeasured).collect(),
            layers: Vec::new(),
            culprit: None,
            notes: Vec::new(),
        })
    }
}

fn size([stored, inlined]: [&Model; 2]) -> Size {
    let bytes = |constant: &Constant| {
        let tensor = match constant {
            Constant::Dense(tensor) => tensor,
            Constant::Sparse(sparse) => &sparse.values,
            Constant::Opaque { .. } => return 0,
        };
        if tensor.dtype().is_float() { tensor.data().bytes().len() as u64 } else { 0 }
    };
    let mut size = Size::default();
    for graph in stored.functions.iter().map(|function| &function.body).chain([&stored.graph]) {
        graph.walk(&mut |graph| {
            size.weight_bytes += graph.initializers.iter().map(|it| bytes(&it.value)).sum::<u64>();
            size.weight_bytes +=
                graph.nodes.iter().filter_map(Node::constant_value).map(|it| bytes(&it)).sum::<u64>();
        });
    }
    inlined.graph.walk(&mut |graph| size.nodes += graph.nodes.len());
    size
}

pub struct TypedNode<'a> {
    pub node: &'a Node,
    /// The types of its first input and its first output, where these are floats.
    pub input: Option<graph::DType>,
    pub output: Option<graph::DType>,
}

impl TypedNode<'_> {
    pub fn changes_precision(&self) -> bool {
        let is_change =
            |(from, to): (graph::DType, graph::DType)| from != to && (from.is_half() || to.is_half());
        (self.node.is("Cast") || self.node.is("CastLike"))
            && self.input.zip(self.output).is_some_and(is_change)
    }
}

/// Every node, in running order.
pub fn typed_nodes(model: &Model) -> Result<Vec<TypedNode<'_>>> {
    fn collect<'a>(graph: &'a Graph, types: &Types, found: &mut Vec<TypedNode<'a>>) {
        let float = |name: Option<&str>| types.get(name?).and_then(Type::dtype).filter(|it| it.is_float());
        for (index, node) in graph.nodes.iter().enumerate() {
            node.subgraphs().for_each(|(name, body)| collect(body, types.subgraph(index, name), found));
            found.push(TypedNode { node, input: float(node.input(0)), output: float(node.writes().next()) });
        }
    }
    let mut found = Vec::new();
    collect(&model.graph, &infer_types(model)?, &mut found);
    Ok(found)
}

/// A candidate, and what running it showed.
pub struct Measured<'a> {
    pub reference: &'a Reference,
    pub candidate: Model,
    pub counterparts: Counterparts,
    pub trial: Trial,
}

impl<'a> Measured<'a> {
    /// A candidate for `original` that has yet to be run.
    pub fn new(reference: &'a Reference, original: &Model, candidate: Model) -> Self {
        let counterparts = counterparts(&original.graph, &candidate.graph);
        Self { reference, candidate, counterparts, trial: Trial::default() }
    }

    /// Fills in the status, the outputs' errors and what could not be run.
    pub fn fill(&self, report: &mut Report) {
        report.samples = self.reference.runner.samples.labels.len();
        for output in &mut report.outputs {
            *output = self.trial.outputs.iter().find(|it| it.name == output.name).unwrap_or(output).clone();
        }
        let is_partial = report.outputs.iter().any(|output| output.error.is_none());
        report.status = match (self.trial.failures().next(), is_partial) {
            (Some(_), _) => Status::ToleranceMissed,
            (None, true) => Status::PartlyVerified,
            (None, false) => Status::Verified,
        };
        if is_partial {
            self.note_partial(report);
        }
        for output in &report.outputs {
            if self.reference.ranges.get(&output.name).is_some_and(|range| range.magnitude.not_finite > 0) {
                let name = &output.name;
                report.notes.push(format!("Output \"{name}\" holds infinities or NaN even in float32. Only its other values were compared."));
            }
        }
    }

    fn note_partial(&self, report: &mut Report) {
        let refusals = self.reference.refusals.iter().take(REFUSALS_SHOWN);
        report.notes.extend(refusals.map(|cause| format!("Nothing was measured at or after {cause}.")));
        let inner =
            self.trial.outputs.iter().filter(|it| report.outputs.iter().all(|output| output.name != it.name));
        if let Some(worst) = inner.max_by(|a, b| a.error.unwrap_or(0.0).total_cmp(&b.error.unwrap_or(0.0))) {
            let (name, error) = (&worst.name, worst.error.unwrap_or(0.0));
            report.notes.push(format!("The last values before that were checked instead. The worst is \"{name}\", with an error of {error:.1e}."));
        }
    }

    pub fn culprit(&self, tolerance: f64) -> Result<Option<Culprit>> {
        let diagnosis = Diagnosis {
            half: self.reference.runner.half,
            counterparts: &self.counterparts,
            reference: &self.reference.ranges,
            candidate: &self.trial.ranges,
            errors: &self.trial.errors,
            failed: &self.trial.failed(),
            // A slight drift before a gross fault is not its cause.
            threshold: tolerance.max(self.trial.worst_failure().min(1.0) / 10.0),
        };
        Ok(diagnosis.culprit(&self.candidate)?.map(|amp::Culprit { node, fault, description }| {
            let fault = match fault {
                amp::Fault::Overflows => Fault::Overflows,
                amp::Fault::Vanishes => Fault::Vanishes,
                amp::Fault::Drifts => Fault::Drifts,
            };
            Culprit {
                name: node.display_name().to_owned(),
                op_type: node.op_type.clone(),
                fault,
                description,
            }
        }))
    }

    fn range(&self, value: &str) -> Option<Range> {
        let magnitude = self.reference.ranges.get(self.counterparts.get(value)?)?.magnitude;
        (magnitude.len > 0).then(|| Range {
            smallest: magnitude.smallest.min(magnitude.largest),
            typical: magnitude.typical(),
            largest: magnitude.largest,
            underflow: magnitude.below_floor as f64 / magnitude.len as f64,
        })
    }
}

impl Layer {
    /// `node` must name its results as the candidate does.
    pub(super) fn new(
        node: &Node,
        dtype: DType,
        reason: Option<String>,
        measured: Option<&Measured>,
    ) -> Self {
        let range = measured.and_then(|it| {
            node.writes().filter_map(|name| it.range(name)).max_by(|a, b| a.largest.total_cmp(&b.largest))
        });
        let error = measured.and_then(|it| {
            node.writes().filter_map(|name| it.trial.errors.get(name).copied()).max_by(f64::total_cmp)
        });
        Self {
            name: node.display_name().to_owned(),
            op_type: node.op_type.clone(),
            dtype,
            reason,
            range,
            error,
        }
    }
}
