//! Plans and rewrites of small graphs.

mod net;
mod rewriting;
mod rules;
mod widening;
