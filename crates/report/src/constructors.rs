//! How other crates make the parts of a report, whose fields may grow.

use halfwise_graph::Node;
use halfwise_kernels::Magnitude;

use crate::{Culprit, DType, Fault, FilesInUse, Layer, OutputCheck, Range, Report, Size, Status};

#[doc(hidden)]
impl Report {
    /// A report that says nothing yet.
    pub fn new(half: DType, tolerance: f64) -> Self {
        Self {
            status: Status::Unverified,
            half,
            tolerance,
            samples: 0,
            reference: None,
            before: Size::default(),
            after: Size::default(),
            casts: 0,
            outputs: Vec::new(),
            layers: Vec::new(),
            culprit: None,
            notes: Vec::new(),
            files: FilesInUse::default(),
            sides: ["result", "source"],
        }
    }
}

#[doc(hidden)]
impl OutputCheck {
    pub fn new(name: &str, error: Option<f64>, failure: Option<String>, row_error: f64) -> Self {
        Self { name: name.to_owned(), error, failure, row_error }
    }
}

#[doc(hidden)]
impl Layer {
    /// A layer that was not measured.
    pub fn new(node: &Node, dtype: DType, reason: Option<String>) -> Self {
        let (name, op_type) = (node.display_name().to_owned(), node.op_type.clone());
        Self { name, op_type, dtype, reason, range: None, error: None }
    }
}

#[doc(hidden)]
impl Range {
    /// The floor of `magnitude` is the smallest normal number of the half type.
    pub fn of(magnitude: Magnitude) -> Option<Self> {
        (magnitude.len > 0).then(|| Self {
            smallest: magnitude.smallest.min(magnitude.largest),
            typical: magnitude.typical(),
            largest: magnitude.largest,
            underflow: magnitude.below_floor as f64 / magnitude.len as f64,
        })
    }
}

#[doc(hidden)]
impl Culprit {
    pub fn new(node: &Node, fault: Fault, description: String) -> Self {
        Self { name: node.display_name().to_owned(), op_type: node.op_type.clone(), fault, description }
    }
}
