//! A pool of threads for running many short parallel loops back to back.
//!
//! A network's layers take tens of microseconds each, about as long as waking a thread. So the
//! caller works too, and the others spin briefly between loops before they go to sleep.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::runtime::halt;
use crate::runtime::split::even_part;

/// How long a thread stays awake for the next loop.
const PATIENCE: Duration = Duration::from_micros(300);

/// Threads that help whoever calls [`for_each`](Self::for_each). They end when this is dropped.
#[derive(Debug)]
pub(crate) struct Workers {
    shared: Arc<Shared>,
    threads: Vec<Thread>,
    in_use: AtomicBool,
}

#[derive(Debug, Default)]
struct Shared {
    /// Counts the loops, and once more when the pool ends.
    generation: OwnLine<AtomicUsize>,
    /// The loop that may be joined, if any.
    open: AtomicPtr<Loop<'static>>,
    /// Threads that may be looking at the loop.
    joined: OwnLine<AtomicUsize>,
    /// For each thread, how many tasks of its share have been taken.
    taken: Vec<OwnLine<AtomicUsize>>,
    /// Whether a task of the open loop has halted or panicked, so that the others should stop.
    stopping: OwnLine<AtomicBool>,
    ended: AtomicBool,
}

/// Keeps a value out of the cache lines that other threads write.
#[derive(Debug, Default)]
#[repr(align(128))]
struct OwnLine<T>(T);

struct Loop<'a> {
    count: usize,
    task: &'a (dyn Fn(usize) + Sync),
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Workers {
    /// Starts enough threads to make `count` with the caller, or as many as the system allows.
    pub fn start(count: usize) -> Self {
        let shared =
            Arc::new(Shared { taken: (0..count).map(|_| OwnLine::default()).collect(), ..Shared::default() });
        let spawn = |index: usize| {
            let (shared, watched) = (shared.clone(), shared.clone());
            let spawned = thread::Builder::new().name(format!("halfwise-{index}")).spawn(move || {
                let should_stop = Box::new(move || watched.stopping.0.load(Relaxed));
                halt::permit(should_stop, || halt::catch(|| shared.serve(index)))
            });
            spawned.ok().map(|handle| handle.thread().clone())
        };
        Self { threads: (1..count).map_while(spawn).collect(), shared, in_use: AtomicBool::new(false) }
    }

    /// Calls `task` with each index below `count`. While the pool serves one loop, the caller of
    /// another, nested or not, does its own work.
    pub fn for_each(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        if self.in_use.swap(true, SeqCst) {
            return (0..count).for_each(task);
        }
        let (shared, work) = (&*self.shared, Loop { count, task, panic: Mutex::default() });
        shared.taken.iter().for_each(|taken| taken.0.store(0, Relaxed));
        shared.stopping.0.store(false, Relaxed);
        shared.open.store((&raw const work).cast_mut().cast(), SeqCst);
        shared.generation.0.fetch_add(1, SeqCst);
        self.threads.iter().take(count - 1).for_each(Thread::unpark);
        shared.work(&work, 0);
        // A thread that has not joined by now finds the loop closed, so a slow one holds nobody up.
        shared.open.store(null_mut(), SeqCst);
        while !spin_until(|| shared.joined.0.load(SeqCst) == 0) {
            // Only this thread can ask whether to stop, and another's task may be long.
            shared.attempt(&work, halt::checkpoint);
        }
        self.in_use.store(false, SeqCst);
        if let Some(panic) = work.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            resume_unwind(panic);
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.shared.ended.store(true, SeqCst);
        self.shared.generation.0.fetch_add(1, SeqCst);
        self.threads.iter().for_each(Thread::unpark);
    }
}

impl Shared {
    fn serve(&self, index: usize) {
        let mut seen = 0;
        while !self.ended.load(SeqCst) {
            let is_new = || self.generation.0.load(SeqCst) != seen;
            let deadline = Instant::now() + PATIENCE;
            while !spin_until(is_new) {
                if Instant::now() > deadline {
                    thread::park();
                }
            }
            seen = self.generation.0.load(SeqCst);
            self.joined.0.fetch_add(1, SeqCst);
            // SAFETY: the loop was open after this thread joined, and its owner keeps it alive from
            // before it opens until it is closed and nobody is joined.
            if let Some(work) = unsafe { self.open.load(SeqCst).as_ref() } {
                self.work(work, index);
            }
            self.joined.0.fetch_sub(1, SeqCst);
        }
    }

    /// A thread starts on its own share, where it tends to meet the memory that it wrote in the
    /// loop before, and then helps with the others'.
    fn work(&self, work: &Loop, index: usize) {
        let threads = self.taken.len();
        self.attempt(work, || {
            for owner in (index..threads).chain(0..index) {
                let share = even_part(work.count, threads, owner);
                while let Some(task) = share.clone().nth(self.taken[owner].0.fetch_add(1, Relaxed)) {
                    if self.stopping.0.load(Relaxed) {
                        return;
                    }
                    (work.task)(task);
                }
            }
        });
    }

    /// Keeps the first panic or halt for the loop's owner, which must not unwind while others work.
    fn attempt(&self, work: &Loop, part: impl FnOnce()) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(part)) {
            work.panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(panic);
            self.stopping.0.store(true, Relaxed);
        }
    }
}

/// Waits a few microseconds for `ready`. If that is in vain, it lets another thread have the core.
fn spin_until(ready: impl Fn() -> bool) -> bool {
    for _ in 0..256 {
        if ready() {
            return true;
        }
        std::hint::spin_loop();
    }
    thread::yield_now();
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(workers: &Workers, count: usize) -> Vec<usize> {
        let calls: Vec<AtomicUsize> = (0..count).map(|_| AtomicUsize::new(0)).collect();
        workers.for_each(count, &|index| _ = calls[index].fetch_add(1, Relaxed));
        calls.into_iter().map(AtomicUsize::into_inner).collect()
    }

    #[test]
    fn overlapping_and_nested_loops_run_each_task_once() {
        let workers = Workers::start(3);
        thread::scope(|scope| {
            for _ in 0..3 {
                scope
                    .spawn(|| (1..200).for_each(|count| assert_eq!(counts(&workers, count), vec![1; count])));
            }
        });
        workers.for_each(4, &|_| assert_eq!(counts(&workers, 5), [1; 5]));
    }

    #[test]
    fn a_sleeping_thread_wakes_to_help() {
        let (workers, meeting) = (Workers::start(2), std::sync::Barrier::new(2));
        thread::sleep(10 * PATIENCE);
        let threads = Mutex::new(std::collections::HashSet::new());
        workers.for_each(2, &|_| {
            meeting.wait();
            threads.lock().unwrap().insert(thread::current().id());
        });
        assert_eq!(threads.into_inner().unwrap().len(), 2);
    }

    #[test]
    fn an_interruption_reaches_a_long_task_on_another_thread() {
        let (workers, meeting, caller) =
            (Workers::start(2), std::sync::Barrier::new(2), thread::current().id());
        let endless_elsewhere = |_| {
            meeting.wait();
            while thread::current().id() != caller {
                halt::checkpoint();
                thread::yield_now();
            }
        };
        let work = || halt::catch(|| workers.for_each(2, &endless_elsewhere));
        assert_eq!(halt::permit(Box::new(|| true), work), Err(halt::Halt::Interrupted));
        assert_eq!(counts(&workers, 8), [1; 8]);
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_lives_on() {
        let workers = Workers::start(2);
        assert!(
            catch_unwind(AssertUnwindSafe(|| workers.for_each(8, &|index| assert_ne!(index, 6)))).is_err()
        );
        assert_eq!(counts(&workers, 8), [1; 8]);
    }
}
