//! What a session does between its caller and the engine.
//!
//! The `compiler` gives a model's nodes their types, `programs` keeps what the engine makes of them, and the
//! `guard` watches, checks and repairs their runs.

#![forbid(unsafe_code)]

mod choices;
mod compiler;
mod guard;
mod programs;
mod save;

pub use choices::{Accumulate, Guard, Precision};
pub use guard::{Answer, Guarded, Job, Listener, RunInputs};
pub use programs::Programs;
