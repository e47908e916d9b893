//! The engine's back end for NVIDIA GPUs. It needs nothing of NVIDIA's to build, and loads the
//! libraries when a GPU is first asked for.
//!
//! | Module | Its job |
//! | --- | --- |
//! | `fork` | Refuses a forked child |
//! | `nvidia` | Finds the libraries, and wraps each call |
//! | `launch` | Turns operations on device memory into launches, of the kernels in `kernels/` or of a library |
//! | `lower` | Turns the steps of a plan into those operations |
//! | `backend` | Runs plans |
//! | `cache` | Keeps compiled kernels and chosen engines on disk |
//! | `ops` | Runs single operators on a caller's tensors |

macro_rules! error {
    ($($message:tt)*) => {
        halfwise_graph::Error::new(format!($($message)*))
    };
}

mod backend;
mod cache;
mod fork;
mod gpu;
mod launch;
mod lower;
mod memory;
mod nvidia;
pub mod ops;
mod tensor;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use backend::{Cuda, Held, RunTensors, output_forms};
pub use gpu::Gpu;
pub use nvidia::{Stream, search_python_packages};
pub use tensor::DeviceTensor;

type Result<T> = std::result::Result<T, halfwise_graph::Error>;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
