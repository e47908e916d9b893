//! What the measured ranges say about the steps.

use halfwise_graph::DType;

use crate::Reason;
use crate::contents::HalfRange;
use crate::flow::{Flow, Value};
use crate::measure::{Range, Ranges};
use crate::ports::Role;

/// What is known from running the model.
#[derive(Clone)]
pub struct Findings {
    /// For each step, why it must stay in float32, if it must.
    pub pins: Vec<Option<Reason>>,
    /// For each value, whether it was seen to fit in half precision with room to spare.
    pub fits: Vec<bool>,
}

impl Findings {
    pub fn none(flow: &Flow) -> Self {
        Self { pins: vec![None; flow.steps.len()], fits: vec![false; flow.values.len()] }
    }

    /// A value that does not fit keeps the steps that make and read it in float32.
    pub fn of(flow: &Flow, ranges: &Ranges, half: DType, tolerance: f64) -> Self {
        let mut findings = Self::none(flow);
        for (id, value) in flow.values.iter().enumerate() {
            let Some(range) = range_of(value, ranges) else { continue };
            let misfit = |is_input| misfit(range, half, tolerance, is_input);
            findings.fits[id] = misfit(false).is_none();
            // Steps are in running order, so a step's own result has the last word.
            let readers =
                value.uses.iter().filter(|(_, role)| *role == Role::Data).map(|&(step, _)| (step, true));
            for (step, is_input) in readers.chain(value.producer.map(|step| (step, false))) {
                findings.pins[step] = misfit(is_input).or(findings.pins[step]);
            }
        }
        findings
    }
}

pub fn range_of<'r>(value: &Value, ranges: &'r Ranges) -> Option<&'r Range> {
    ranges.get(value.name).filter(|_| value.ty == Some(DType::F32.into()))
}

fn misfit(range: &Range, half: DType, tolerance: f64, is_input: bool) -> Option<Reason> {
    let largest = range.magnitude.largest;
    if HalfRange::of(half).is_huge(largest) {
        return Some(Reason::Reaches { largest, half, is_input });
    }
    vanishing(range, half, is_input).filter(|_| range.loss > tolerance)
}

/// Says so if the value loses clearly more in rounding than one of ordinary size.
pub fn vanishing(range: &Range, half: DType, is_input: bool) -> Option<Reason> {
    let (limits, typical) = (HalfRange::of(half), range.magnitude.typical());
    let is_lossy = range.loss > 4.0 * limits.rounding && !limits.is_huge(range.magnitude.largest);
    // The typical size is that of all samples, of which only some may be small.
    let size = if limits.is_tiny(typical) { typical } else { range.magnitude.smallest };
    is_lossy.then_some(Reason::Vanishes { size, half, is_input })
}
