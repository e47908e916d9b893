//! Runs a graph in the types that it has. Choosing those types is not this crate's job.
//!
//! Work is done as early as it can be:
//!
//! ```text
//! graph ──► onnx ──► trace ──► passes ──► plan ──► cpu | cuda
//!           once for a model              for each shape
//! ```
//!
//! Each module uses only those listed before it.
//!
//! | Module | Its one job |
//! | --- | --- |
//! | `value`, `constant`, `hook` | What flows between nodes, what is known when loading, and who is told of a run |
//! | [`ir`] | Steps as data, with lengths that may be symbols |
//! | `cpu` | Makes a step into a call of a kernel |
//! | `plan` | Binds lengths, and places buffers |
//! | [`backend`] | What a device is asked, and the CPU as one |
//! | `passes` | Steps to steps: fusion |
//! | `trace` | Follows shapes through nodes, folds constants and chooses layouts |
//! | `options`, `operator` | What an operator is written against |
//! | `onnx` | The operators, in a folder for each family |
//! | `program` | Loads a graph, cuts it into stages and runs them |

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
mod constant;
mod cpu;
mod hook;
pub mod ir;
mod onnx;
mod operator;
mod options;
mod passes;
mod plan;
mod program;
mod recent;
mod trace;
mod value;

pub use halfwise_graph::Error;
pub use hook::{Hook, Noise, Overhead, Overheads, Shown, Sighting, Watch, awaits_overflow, hooked};
pub use onnx::unsupported;
pub use options::Options;
pub use plan::StepProfile;
pub use program::{Carry, Program, Whole};
pub use value::{Sequence, Value, ValueRef};

type Result<T> = std::result::Result<T, Error>;
