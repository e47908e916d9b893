//! Half-precision operators by themselves: casts, arithmetic, activations, batch norm,
//! convolutions and linear layers.
//!
//! They take float16, bfloat16 and float32, compute in float32 and round once. Each comes in two
//! forms: one returns a new [`Tensor`](crate::Tensor), and one, named `…_into`, writes to the
//! caller's memory. Give that one [`Input::OUTPUT`] to work in place.
//!
//! ```
//! use halfwise::ops::{self, Activation, Input};
//! use halfwise::{DType, Tensor, f16};
//!
//! let mut x = ops::cast(&Tensor::new(&[2], &[-1.5f32, 2.0])?, DType::F16)?;
//! Activation::relu().forward_into(Input::OUTPUT, &mut x)?;
//! assert_eq!(x.as_slice::<f16>()?, [0.0, 2.0].map(f16::from_f32));
//! # Ok::<(), halfwise::Error>(())
//! ```

mod activation;
mod amp;
mod batch_norm;
mod binary;
mod cast;
mod convolution;
pub(crate) mod cuda;
mod input;
mod layout;
mod linear;
#[cfg(test)]
mod tests;
mod threads;

pub use activation::Activation;
pub use amp::{Towards, amp_backward, amp_cast, amp_cast_type, amp_multicast, amp_multicast_types};
pub use batch_norm::{BatchNorm, ParameterGradients, Running, Statistics};
pub use binary::Binary;
pub use cast::{Overflow, cast, cast_into};
pub use convolution::{Convolution, Gradients};
pub use input::Input;
pub(crate) use input::{TensorForm, check_form};
pub use layout::Layout;
pub use linear::{linear, linear_backward};
pub use threads::{set_num_threads, with_threads};
