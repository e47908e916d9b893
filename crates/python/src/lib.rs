//! `halfwise._native`: the `halfwise` crate over contiguous NumPy arrays.
//!
//! The Python package around it holds the signatures and turns other arrays into such ones.

mod array;
mod dlpack;
mod error;
mod ops;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::dlpack::relabel_bfloat16;
    #[pymodule_export]
    use crate::ops::{
        activation, activation_backward, amp_cast_type, amp_multicast_types, batch_norm, batch_norm_backward,
        batch_norm_train, binary, binary_output, cast, set_num_threads,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
