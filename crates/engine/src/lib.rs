//! Runs a graph in the types that it has. Choosing those types is not this crate's job.
//!
//! Work is done as early as it can be:
//!
//! 1. Loading (`program`) reads each node's attributes, folds constants and packs weights.
//! 2. Planning (`plan`), once for each set of input shapes, works out every shape, chooses
//!    layouts, fuses steps and assigns memory.
//! 3. Running calls the plan's kernels.
//!
//! The operators are in `ops`, written against the interface in `operator`. Another device
//! takes over the third part through [`backend`].

#![forbid(unsafe_code)]

/// Returns an error with a formatted message.
macro_rules! bail {
    ($($message:tt)*) => {
        return Err($crate::Error::new(format!($($message)*)))
    };
}

/// Returns an error with a formatted message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            bail!($($message)*)
        }
    };
}

/// As `ensure!`, where a valid model needs something that the engine lacks.
macro_rules! ensure_supported {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err($crate::Error::unsupported(format!($($message)*)));
        }
    };
}

pub mod backend;
mod noise;
mod operator;
mod ops;
mod plan;
mod program;
mod value;

pub use halfwise_graph::Error;
pub use noise::Noise;
pub use ops::unsupported;
pub use plan::{Sighting, StepProfile, Watch};
pub use program::{Observed, Observer, Options, Program};
pub use value::{Sequence, Value, ValueRef};

type Result<T> = std::result::Result<T, Error>;
