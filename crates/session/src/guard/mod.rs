//! What keeps a session from being silently wrong.
//!
//! Every `run` is watched for overflow, and `schedule` picks some to be checked by their `footprint`.
//! A `check` runs the `reference` and comes to a `verdict`, and a `frugal` one does so in less memory.
//! After a miss, `repair` moves nodes to float32
//! on the evidence of a `survey`, and `warnings` tells the user.

mod check;
mod finding;
mod footprint;
mod frugal;
mod guarded;
mod reference;
mod repair;
mod rerun;
mod run;
mod samples;
mod schedule;
mod survey;
mod ties;
mod verdict;
mod warnings;

pub use footprint::ranges_of;
pub use guarded::Guarded;
pub use run::{Answer, Job};
pub use samples::RunInputs;
pub use warnings::Listener;
