//! CUDA does not survive a fork. In a child, any call of the driver may hang or crash, and our locks may be held.

use std::sync::OnceLock;

use halfwise_kernels::fork::{generation, postponed};

use crate::Result;

pub(crate) const ADVICE: &str =
    "CUDA does not survive a fork, so start processes with the \"spawn\" start method";

/// Fails in a process that was forked after the first call. It comes before any lock and any call of a library.
pub(crate) fn check() -> Result<()> {
    static FIRST: OnceLock<usize> = OnceLock::new();
    let own = generation();
    match *FIRST.get().unwrap_or_else(|| postponed(|| FIRST.get_or_init(|| own))) == own {
        true => Ok(()),
        false => Err(error!("this process was forked from one that had used a GPU; {ADVICE}")),
    }
}
