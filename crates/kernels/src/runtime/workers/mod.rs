//! A pool of threads for running many short parallel loops back to back, for any number of callers.
//!
//! A network's layers take tens of microseconds each, about as long as waking a thread. So each caller
//! works too, and keeps a [`team`] of workers that spin briefly between its loops. Workers go back
//! to the [`roster`] when the loops stop coming, or when other callers are owed their share.

mod roster;
mod team;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use roster::{Roster, Staffed};
use team::Team;

use crate::runtime::cpu::Lender;
use crate::runtime::fork;

/// How long a caller reckons with others that it has met, since they are not in a loop at every moment.
const MEMORY: Duration = Duration::from_millis(2);

/// Threads that help whoever calls [`for_each`](Self::for_each). They start when they are first needed,
/// and end when this is dropped.
#[derive(Debug)]
#[repr(align(128))]
pub(crate) struct Workers {
    roster: Arc<Roster>,
    cores: usize,
    /// The [generation](fork::generation) of the process that has the threads.
    process: usize,
    /// The threads that all open loops have asked for.
    demand: AtomicUsize,
}

/// What a thread keeps between the loops that it calls.
struct Caller {
    roster: Weak<Roster>,
    staffed: Arc<Staffed>,
    /// The most threads that others have lately asked for, and when.
    rivals: Option<(usize, Instant)>,
}

thread_local! {
    /// It is borrowed throughout a loop.
    static CALLER: RefCell<Option<Caller>> = const { RefCell::new(None) };
}

/// From now on, this thread counts as being inside a loop.
fn become_worker() {
    CALLER.with(|caller| std::mem::forget(caller.borrow_mut()));
}

impl Workers {
    /// Callers that overlap share this many `cores`.
    pub fn new(cores: usize) -> Self {
        Self { roster: Arc::default(), cores, process: fork::generation(), demand: 0.into() }
    }

    pub fn are_of_this_process(&self) -> bool {
        self.process == fork::generation()
    }

    /// Calls `task` with each index below `count`, on at most `threads` threads. A loop inside another
    /// stays on its thread.
    pub fn for_each(&self, threads: usize, count: usize, task: &(dyn Fn(usize) + Sync)) {
        let lead = |caller: &RefCell<_>| {
            caller.try_borrow_mut().map(|mut it| self.lead(&mut it, threads, count, task)).is_ok()
        };
        if CALLER.try_with(lead) != Ok(true) {
            (0..count).for_each(task);
        }
    }

    fn lead(&self, caller: &mut Option<Caller>, threads: usize, count: usize, task: &(dyn Fn(usize) + Sync)) {
        struct Withdraw<'a>(&'a AtomicUsize, usize);
        impl Drop for Withdraw<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(self.1, Relaxed);
            }
        }
        caller.take_if(|it| {
            it.roster.as_ptr() != Arc::as_ptr(&self.roster) || it.staffed.team.seats() < threads
        });
        let caller = caller.get_or_insert_with(|| Caller {
            roster: Arc::downgrade(&self.roster),
            staffed: Arc::new(Staffed::new(threads)),
            rivals: None,
        });
        let demand = threads + caller.recent_rivals(self.demand.fetch_add(threads, Relaxed));
        let (_withdraw, staffed) = (Withdraw(&self.demand, threads), &caller.staffed);
        let summon = |seats| {
            if staffed.lacks(seats) {
                self.roster.hire(staffed, seats, self.cores.max(threads) - 1);
            }
        };
        // SAFETY: only this thread leads this team, and it has its `Caller` borrowed.
        unsafe { staffed.team.lead(fair_share(threads, demand, self.cores), count, task, summon) };
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        if self.are_of_this_process() {
            self.roster.end();
        }
    }
}

impl Caller {
    /// The threads that others ask for, given those that they ask for at this moment.
    fn recent_rivals(&mut self, present: usize) -> usize {
        self.rivals.take_if(|(most, when)| *most <= present || when.elapsed() > MEMORY);
        if present > 0 {
            self.rivals.get_or_insert_with(|| (present, Instant::now()));
        }
        self.rivals.map_or(0, |(most, _)| most)
    }
}

/// Like [`Workers::for_each`], with a team of borrowed threads that lasts for this one loop.
pub(crate) fn for_each_on_loan(lender: Lender, threads: usize, count: usize, task: &(dyn Fn(usize) + Sync)) {
    let team = Team::new(threads);
    // SAFETY: nobody else has the team, and all help has ended when the lender returns.
    unsafe { team.lead(threads, count, task, |seats| lender(seats, &|seat| team.help(seat))) };
}

/// The threads for a caller that asks for `threads`, when all callers together ask for `demand`.
fn fair_share(threads: usize, demand: usize, cores: usize) -> usize {
    let cores = cores.max(threads);
    if demand <= cores { threads } else { (threads * cores / demand).max(1) }
}
