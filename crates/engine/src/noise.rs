//! Giving two programs the same random numbers, so that their results can be compared.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

/// The seeds from which each random node drew during one run, in order.
#[derive(Clone, Debug, Default)]
pub struct Noise {
    seeds: HashMap<Arc<str>, VecDeque<u64>>,
    is_replayed: bool,
}

thread_local! {
    static ACTIVE: RefCell<Option<Noise>> = const { RefCell::new(None) };
}

impl Noise {
    /// Notes what the programs that `work` runs on this thread draw.
    pub fn record<R>(work: impl FnOnce() -> R) -> (R, Self) {
        Self::default().during(work)
    }

    pub fn is_empty(&self) -> bool {
        self.seeds.is_empty()
    }

    /// Has nodes of the same names draw the same again.
    pub fn replay<R>(&self, work: impl FnOnce() -> R) -> R {
        Self { is_replayed: true, ..self.clone() }.during(work).0
    }

    fn during<R>(self, work: impl FnOnce() -> R) -> (R, Self) {
        struct Restore(Option<Noise>);
        impl Drop for Restore {
            fn drop(&mut self) {
                ACTIVE.set(self.0.take());
            }
        }
        let _outer = Restore(ACTIVE.replace(Some(self)));
        (work(), ACTIVE.take().unwrap_or_default())
    }

    /// The seed for the next draws of `node`: a `fresh` one, unless one is being replayed.
    pub(crate) fn seed(node: &Arc<str>, fresh: impl FnOnce() -> u64) -> u64 {
        ACTIVE.with_borrow_mut(|active| {
            let Some(Self { seeds, is_replayed }) = active else { return fresh() };
            let seeds = seeds.entry(node.clone()).or_default();
            if *is_replayed {
                return seeds.pop_front().unwrap_or_else(fresh);
            }
            let seed = fresh();
            seeds.push_back(seed);
            seed
        })
    }
}
