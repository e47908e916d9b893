//! The part of ONNX Runtime's C interface that the provider uses.
//!
//! [`sys`] declares it. The other files give its opaque types safe methods, and a reference to one lives as long as
//! ONNX Runtime says that the pointer does.

mod call;
mod graph;
mod logger;
mod metadata;
mod status;
pub mod sys;
pub mod terminate;
#[cfg(test)]
mod tests;
mod value;

pub use call::{api, check, connect, get, provider_api, release};
pub use logger::{Log, Severity};
pub use status::{Code, Failure, Result, boundary};
