//! Stopping work from deep inside it, when the caller asks for that or memory runs out.
//!
//! Either can happen in any loop of any kernel, so neither is a return value. A halt unwinds to the
//! nearest [`catch`] as a panic would, but prints nothing.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// Why work was abandoned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Halt {
    #[error("interrupted")]
    Interrupted,
    #[error("{bytes} more bytes do not fit in memory")]
    OutOfMemory { bytes: usize },
}

impl Halt {
    #[cold]
    fn raise(self) -> ! {
        resume_unwind(Box::new(self))
    }

    /// For want of `len` values of `T`.
    pub(crate) fn lacking<T>(len: usize) -> ! {
        Self::OutOfMemory { bytes: len.saturating_mul(size_of::<T>()) }.raise()
    }
}

type Question = Box<dyn FnMut() -> bool>;

thread_local! {
    static SHOULD_STOP: Cell<Option<Question>> = const { Cell::new(None) };
    /// Nothing is interrupted that has nowhere to unwind to.
    static IS_CAUGHT: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`. If that halts, whatever it was writing is unfinished.
pub fn catch<R>(work: impl FnOnce() -> R) -> Result<R, Halt> {
    let outer = IS_CAUGHT.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(work));
    IS_CAUGHT.set(outer);
    outcome.map_err(|payload| *payload.downcast().unwrap_or_else(|panic| resume_unwind(panic)))
}

/// Runs `work`, in which this thread calls `should_stop` before each task and at each [`checkpoint`].
pub fn permit<R>(should_stop: Question, work: impl FnOnce() -> R) -> R {
    struct Restore(Option<Question>);
    impl Drop for Restore {
        fn drop(&mut self) {
            SHOULD_STOP.set(self.0.take());
        }
    }
    let _outer = Restore(SHOULD_STOP.replace(Some(should_stop)));
    work()
}

fn is_asked() -> bool {
    // It is taken out meanwhile, because a Python signal handler may itself call a kernel.
    IS_CAUGHT.get()
        && SHOULD_STOP.take().is_some_and(|mut should_stop| {
            let answer = should_stop();
            SHOULD_STOP.set(Some(should_stop));
            answer
        })
}

/// Halts if the caller asks for that. It is for long loops, inside a task or outside.
pub fn checkpoint() {
    if is_asked() {
        Halt::Interrupted.raise()
    }
}

/// `Vec::with_capacity`, which halts where that would end the process.
pub fn room<T>(len: usize) -> Vec<T> {
    let mut room = Vec::new();
    room.try_reserve_exact(len).unwrap_or_else(|_| Halt::lacking::<T>(len));
    room
}

/// `values.push(value)`, likewise.
#[inline]
pub fn push<T>(values: &mut Vec<T>, value: T) {
    values.try_reserve(1).unwrap_or_else(|_| Halt::lacking::<T>(values.len()));
    values.push(value);
}

/// `vec![value; len]`, likewise.
pub fn filled<T: Clone>(value: T, len: usize) -> Vec<T> {
    let mut values = room(len);
    values.resize(len, value);
    values
}

/// `values.collect()`, likewise.
pub fn collected<T>(values: impl IntoIterator<Item = T>) -> Vec<T> {
    let values = values.into_iter();
    let (least, most) = values.size_hint();
    let mut collected = room(most.unwrap_or(least));
    match most {
        Some(_) => collected.extend(values),
        None => values.for_each(|value| push(&mut collected, value)),
    }
    collected
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;
    use crate::Cpu;

    #[test]
    #[cfg(target_pointer_width = "64")]
    fn memory_that_cannot_be_had_halts_any_thread() {
        let (cpu, lack) = (Cpu::new(Some(2)).unwrap(), Err(Halt::OutOfMemory { bytes: 1 << 62 }));
        assert_eq!(catch(|| drop(filled(0u16, 1 << 61))), lack);
        assert_eq!(catch(|| cpu.for_each(4, |_| drop(crate::AlignedVec::<u8>::zeroed(1 << 62)))), lack);
    }

    #[test]
    fn an_interruption_skips_the_remaining_tasks() {
        let (cpu, done) = (Cpu::new(Some(1)).unwrap(), AtomicUsize::new(0));
        let mut answers = [false, false, true].into_iter();
        let work = || catch(|| cpu.for_each(100, |_| _ = done.fetch_add(1, Relaxed)));
        assert_eq!(permit(Box::new(move || answers.next().unwrap()), work), Err(Halt::Interrupted));
        assert_eq!((work(), done.load(Relaxed)), (Ok(()), 102));
    }

    #[test]
    #[should_panic = "a bug"]
    fn a_panic_is_no_halt() {
        _ = catch(|| panic!("a bug"));
    }
}
