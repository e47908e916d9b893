//! Kernels that scale values by statistics of their row or channel.

pub mod batch_norm;
pub mod row_norm;
pub mod softmax;
