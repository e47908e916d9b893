//! What the measured ranges say about the vertices.

use halfwise_graph::DType;

use crate::Reason;
use crate::flat::{Demand, FlatGraph, FlatValue};
use crate::half_range::HalfRange;
use crate::measure::{Ranges, ValueRange};

/// What is known from running the model.
#[derive(Clone)]
pub struct Findings {
    /// For each vertex, why it must stay in float32, if it must.
    pub pins: Vec<Option<Reason>>,
    /// For each value, whether it was seen to fit in half precision with room to spare.
    pub fits: Vec<bool>,
}

impl Findings {
    pub fn none(flat: &FlatGraph) -> Self {
        Self { pins: vec![None; flat.vertices.len()], fits: vec![false; flat.values.len()] }
    }

    /// A value that does not fit keeps the vertices that make and read it in float32.
    pub fn of(flat: &FlatGraph, ranges: &Ranges, half: DType, tolerance: f64) -> Self {
        let mut findings = Self::none(flat);
        for (id, value) in flat.values.iter().enumerate() {
            let Some(range) = range_of(value, ranges) else { continue };
            let misfit = |is_input| misfit(range, half, tolerance, is_input);
            findings.fits[id] = misfit(false).is_none();
            // Vertices are in running order, so a vertex's own result has the last word.
            let readers = value
                .uses
                .iter()
                .filter(|(_, demand)| *demand == Demand::Data)
                .map(|&(vertex, _)| (vertex, true));
            for (vertex, is_input) in readers.chain(value.producer.map(|vertex| (vertex, false))) {
                findings.pins[vertex] = misfit(is_input).or(findings.pins[vertex]);
            }
        }
        findings
    }
}

pub fn range_of<'r>(value: &FlatValue, ranges: &'r Ranges) -> Option<&'r ValueRange> {
    ranges.get(value.name).filter(|_| value.ty == Some(DType::F32.into()))
}

fn misfit(range: &ValueRange, half: DType, tolerance: f64, is_input: bool) -> Option<Reason> {
    let largest = range.magnitude.largest;
    if HalfRange::of(half).is_huge(largest) {
        return Some(Reason::Reaches { largest, half, is_input });
    }
    vanishing(range, half, is_input).filter(|_| range.loss > tolerance)
}

/// Says so if the value loses clearly more in rounding than one of ordinary size.
pub fn vanishing(range: &ValueRange, half: DType, is_input: bool) -> Option<Reason> {
    let (limits, typical) = (HalfRange::of(half), range.magnitude.typical());
    let is_lossy = range.loss > 4.0 * limits.rounding && !limits.is_huge(range.magnitude.largest);
    // The typical size is that of all samples, of which only some may be small.
    let size = if limits.is_tiny(typical) { typical } else { range.magnitude.smallest };
    is_lossy.then_some(Reason::Vanishes { size, half, is_input })
}
