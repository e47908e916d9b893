//! The files on either side of a model: photos, NumPy arrays and text. Nothing here knows a model.

#![forbid(unsafe_code)]

mod detect;
pub mod npy;
pub mod photo;
pub mod text;

pub use detect::{Format, is_named_as_input};
