//! What a session does between its caller and the engine.
//!
//! The `compiler` gives a model's nodes their types, `programs` keeps what the engine makes of them, and the
//! `guard` watches, checks and repairs their runs. A `stream` keeps state from one run to the next.

#![forbid(unsafe_code)]

mod choices;
mod compiler;
mod guard;
mod interface;
mod programs;
mod save;
mod stream;

pub use choices::{Accumulate, Guard, Precision};
pub use guard::{Answer, Guarded, Job, Listener, RunInputs, ranges_of};
pub use programs::Programs;
pub use stream::{Outcome, Pending, State};
