//! The limit on iterations.

use std::cell::Cell;

use halfwise_graph::limits;

use crate::Result;

thread_local! {
    /// The iterations so far of the outermost loop that is running and of those inside it.
    static SPENT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// The iterations that nested loops share, since a limit for each alone would multiply.
pub struct Budget {
    is_outermost: bool,
}

impl Budget {
    pub fn join() -> Self {
        Self { is_outermost: SPENT.replace(SPENT.get().or(Some(0))).is_none() }
    }

    /// Fails if there are not this many left.
    pub fn check(&self, iterations: i64) -> Result<()> {
        let (spent, limit) = (SPENT.get().unwrap_or(0), limits::current().loop_iterations);
        match spent as i128 + i128::from(iterations) {
            total if total <= limit as i128 => Ok(()),
            total => Err(limits::exceeded(
                format!("it takes {total} iterations or more"),
                "loop_iterations",
                limit,
            )),
        }
    }

    pub fn spend(&self) -> Result<()> {
        self.check(1).map(|()| SPENT.set(SPENT.get().map(|spent| spent + 1)))
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        if self.is_outermost {
            SPENT.set(None);
        }
    }
}
