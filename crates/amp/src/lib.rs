//! Automatic mixed precision: graph in, graph out.
//!
//! A [`PrecisionPlan`] is made in four parts. `flat` lays the graph and its subgraphs out as one list of
//! vertices, which are mostly nodes. `rules` pins to float32 the vertices that are unsafe in half precision,
//! each with a [`Reason`]. `placement` puts the remaining products in half precision and gives every other
//! vertex the type that needs the fewest casts. `rewrite` writes the graph with those casts in it.
//!
//! Samples refine a plan. `measure` records their values, `calibrate` pins the vertices whose values do
//! not fit, and `repair` those that cause an output's error. `diagnose` does the like for any model.

#![forbid(unsafe_code)]

mod baseline;
mod calibrate;
mod cut;
mod decision;
mod diagnose;
mod elements;
mod flat;
mod half_range;
mod measure;
mod narrow;
mod opset;
mod placement;
mod plan;
mod repair;
mod request;
mod restore;
mod rewrite;
mod rules;
mod typed;
mod widen;

pub use baseline::float32_baseline;
pub use decision::{Decision, Reason};
pub use diagnose::{Counterparts, Diagnosis, Suspect, Symptom, counterparts};
pub use elements::{as_f64, row_len};
pub use halfwise_graph::Error;
pub use measure::{
    AS_IF_INFINITE, Distance, Errors, RangeRecorder, Ranges, Sketches, ValueRange, sketch_error,
};
pub use opset::{raise_opset, useful_opsets};
pub use plan::{PrecisionPlan, was_converted};
pub use repair::Evidence;
pub use request::{Request, Target};
pub use restore::restore_float32;
pub use typed::{TypedNode, half_types, typed_nodes};
pub use widen::widen;
