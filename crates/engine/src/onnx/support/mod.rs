//! What operators of several families share.

pub mod broadcast;
pub mod eager;
pub mod lanes;
pub mod parts;
pub mod types;
pub mod window;
