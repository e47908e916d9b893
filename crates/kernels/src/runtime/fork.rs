//! Locks that survive `fork`.
//!
//! A child has only the thread that forked, so a lock that another thread held would stay locked for
//! ever. A fork therefore waits until no [`Lock`] is held, and a child ignores a [`Turn`] that was
//! taken in its parent.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use crate::runtime::halt;

/// The threads that are inside [`postponed`], and those that are forking.
static INSIDE: AtomicUsize = AtomicUsize::new(0);
static FORKING: AtomicUsize = AtomicUsize::new(0);
static GENERATION: AtomicUsize = AtomicUsize::new(1);

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    static HAS_TURN: Cell<bool> = const { Cell::new(false) };
}

/// A number that is greater in a child than in its parent, and never zero.
pub fn generation() -> usize {
    watch_forks();
    GENERATION.load(Relaxed)
}

/// Keeps every thread from forking during `work`, which must be brief and call no user's code.
pub fn postponed<R>(work: impl FnOnce() -> R) -> R {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            IS_INSIDE.set(false);
            INSIDE.fetch_sub(1, SeqCst);
        }
    }
    if IS_INSIDE.replace(true) {
        return work();
    }
    watch_forks();
    INSIDE.fetch_add(1, SeqCst);
    while FORKING.load(SeqCst) > 0 {
        INSIDE.fetch_sub(1, SeqCst);
        wait_for_none(&FORKING);
        INSIDE.fetch_add(1, SeqCst);
    }
    let _leave = Leave;
    work()
}

/// The value, which no child ever finds half made.
pub fn force<T>(lazy: &LazyLock<T>) -> &T {
    LazyLock::get(lazy).unwrap_or_else(|| postponed(|| LazyLock::force(lazy)))
}

fn wait_for_none(threads: &AtomicUsize) {
    while threads.load(SeqCst) > 0 {
        thread::yield_now();
    }
}

#[cfg(unix)]
fn watch_forks() {
    use std::sync::atomic::AtomicBool;

    extern "C" fn before() {
        FORKING.fetch_add(1, SeqCst);
        wait_for_none(&INSIDE);
    }
    extern "C" fn in_parent() {
        FORKING.fetch_sub(1, SeqCst);
    }
    extern "C" fn in_child() {
        FORKING.store(0, SeqCst);
        INSIDE.store(0, SeqCst);
        GENERATION.fetch_add(1, SeqCst);
    }
    // A `Once` is itself a lock. Threads that race here each add the handlers, which does no harm.
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    if !IS_WATCHING.load(SeqCst) {
        // SAFETY: the handlers use only atomics and yield, so they may run around any fork.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
        IS_WATCHING.store(true, SeqCst);
    }
}

#[cfg(not(unix))]
fn watch_forks() {}

/// A mutex for brief work, during which forks are [`postponed`].
#[derive(Debug, Default)]
pub struct Lock<T>(Mutex<T>);

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        postponed(|| work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}

/// Lets threads do long work one after another, to spare memory. It guards no data.
#[derive(Debug, Default)]
pub struct Turn {
    /// The [`generation`] of the process in which it was taken, or zero.
    taken_in: AtomicUsize,
}

impl Turn {
    /// Waits for the turn, which can be interrupted. It passes on when the result is dropped.
    #[must_use]
    pub fn take(&self) -> Option<Taken<'_>> {
        // A thread must not wait for itself, as it would if a signal handler ran a model.
        if HAS_TURN.get() {
            return None;
        }
        while self.taken_in.swap(generation(), SeqCst) == generation() {
            halt::checkpoint();
            thread::sleep(Duration::from_micros(500));
        }
        HAS_TURN.set(true);
        Some(Taken(self, PhantomData))
    }
}

/// A [`Turn`], which stays with the thread that took it.
pub struct Taken<'a>(&'a Turn, PhantomData<*const ()>);

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        HAS_TURN.set(false);
        self.0.taken_in.store(0, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn turns_do_not_overlap_and_may_nest() {
        let (turn, busy) = (Turn::default(), AtomicUsize::new(0));
        let work = |_| {
            let _turn = turn.take();
            assert_eq!(busy.fetch_add(1, SeqCst), 0);
            drop(turn.take());
            thread::yield_now();
            busy.fetch_sub(1, SeqCst);
        };
        thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| (0..20).for_each(work))));
    }

    #[test]
    fn a_turn_that_was_taken_in_a_parent_is_free() {
        assert!(Turn { taken_in: AtomicUsize::new(usize::MAX) }.take().is_some());
    }
}
