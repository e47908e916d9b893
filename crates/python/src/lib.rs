//! `halfwise._native`: the `halfwise` crate over contiguous NumPy arrays.
//!
//! The Python package around it holds the signatures and turns other arrays into such ones.

mod array;
mod convert;
mod cuda;
mod dlpack;
mod error;
mod interrupt;
mod model;
mod ops;
mod pytorch;
mod session;
mod stream;
mod text;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::array::check_dtype;
    #[pymodule_export]
    use crate::convert::{compare, convert, write_page};
    #[pymodule_export]
    use crate::cuda::{CudaOutput, CudaStream, CudaTensor};
    #[pymodule_export]
    use crate::dlpack::relabel_bfloat16;
    #[pymodule_export]
    use crate::ops::{
        Convolution, activation, activation_backward, amp_cast_type, amp_multicast_types, batch_norm,
        batch_norm_backward, batch_norm_train, binary, binary_output, cast, set_num_threads,
    };
    #[pymodule_export]
    use crate::pytorch::{borrow_pytorch_threads, with_threads};
    #[pymodule_export]
    use crate::session::Session;
    #[pymodule_export]
    use crate::stream::Stream;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        let folders = module.py().import("sys")?.getattr("path")?.try_iter()?;
        // A relative entry is the working directory, which is no place to load libraries from.
        let folders = folders.filter_map(|folder| folder.ok()?.extract::<PathBuf>().ok());
        halfwise::cuda::search_python_packages(folders.filter(|folder| folder.is_absolute()).collect());
        Ok(())
    }

    /// Fails if the execution provider would. Calling it also links in the provider's entry points.
    #[pyfunction]
    fn check_provider_options(options: Vec<(String, String)>) -> crate::error::Result<()> {
        Ok(halfwise_onnxruntime::Options::new(options).map(drop)?)
    }

    /// Runs the `halfwise` command and returns its exit status.
    #[pyfunction]
    fn main(py: Python, args: Vec<OsString>) -> u8 {
        py.detach(|| halfwise_cli::main_with_args(args))
    }
}
