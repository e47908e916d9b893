//! Automatic mixed precision: graph in, graph out.
//!
//! A [`Plan`] is made in four stages. `flow` lays the graph and its subgraphs out as one list of
//! steps. `rules` pins to float32 the steps that are unsafe in half precision, each with a
//! [`Reason`]. `placement` puts the remaining products in half precision and gives every other step
//! the type that needs the fewest casts. `rewrite` writes the graph with those casts in it.
//!
//! Samples refine a plan. `measure` records their values, `calibrate` pins the steps whose values do
//! not fit, and `repair` those that cause an output's error. `diagnose` does the like for any model.

#![forbid(unsafe_code)]

mod baseline;
mod calibrate;
mod contents;
mod cut;
mod diagnose;
mod elements;
mod flow;
mod measure;
mod narrow;
mod opset;
mod placement;
mod plan;
mod ports;
mod reason;
mod repair;
mod restore;
mod rewrite;
mod rules;
mod typed;
mod widen;

pub use baseline::float32_baseline;
pub use diagnose::{Counterparts, Culprit, Diagnosis, Fault, counterparts};
pub use elements::{as_f64, row_len};
pub use halfwise_graph::Error;
pub use measure::{AS_IF_INFINITE, Distance, Errors, Range, Ranges, Recorder, Sketches, sketch_error};
pub use opset::{raise_opset, useful_opsets};
pub use plan::{Decision, Plan, Request, Target, was_converted};
pub use reason::Reason;
pub use repair::Evidence;
pub use restore::restore_float32;
pub use typed::{TypedNode, half_types, typed_nodes};
pub use widen::widen;
