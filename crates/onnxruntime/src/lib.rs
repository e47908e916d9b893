//! halfwise as an execution provider: a library that ONNX Runtime loads, and hands parts of its models to.
//!
//! ONNX Runtime calls the [`factory`], which makes a [`provider`] for each session. That reads the [`options`], asks
//! [`partition`] which nodes to claim, and makes a [`kernel`] of each group. [`translate`] turns ONNX Runtime's nodes into
//! ours, [`weights`] takes over their constants, and [`ort`] is the C interface.

mod factory;
mod kernel;
mod options;
mod ort;
mod partition;
mod provider;
mod translate;
mod weights;

pub use options::Options;

const NAME: &std::ffi::CStr = c"HalfwiseExecutionProvider";
