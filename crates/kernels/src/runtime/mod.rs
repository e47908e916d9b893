//! What kernels run on: threads, working memory and a way to stop.

pub mod aligned;
pub mod arena;
mod cores;
pub mod cpu;
pub mod disjoint;
pub mod fork;
pub mod halt;
pub mod scratch;
pub mod split;
mod workers;
