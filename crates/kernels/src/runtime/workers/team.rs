//! A calling thread and the workers that help it, going through one parallel loop after another.
//!
//! Nothing here takes a lock, and no cache line is written by more than a few threads.

use std::any::Any;
use std::iter::successors;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Mutex, PoisonError};
use std::thread;

use crate::runtime::halt;
use crate::runtime::split::even_part;

#[derive(Debug)]
pub(super) struct Team {
    call: Call,
    /// The first is the caller's.
    seats: Box<[Seat]>,
}

/// What the caller writes and its helpers watch.
#[derive(Debug, Default)]
#[repr(align(128))]
struct Call {
    /// Counts the loops.
    number: AtomicUsize,
    /// The loop that may be joined, if any.
    open: AtomicPtr<Loop<'static>>,
    /// The seats that the latest loop was allowed.
    allowed: AtomicUsize,
    /// Whether a task of the open loop has halted or panicked, so that the others should stop.
    stopping: AtomicBool,
}

#[derive(Debug, Default)]
#[repr(align(128))]
struct Seat {
    /// How many tasks of this seat's share have been taken.
    taken: AtomicUsize,
    /// Whether its worker may be looking at the loop.
    is_busy: AtomicBool,
}

struct Loop<'a> {
    count: usize,
    shares: usize,
    task: &'a (dyn Fn(usize) + Sync),
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Team {
    pub fn new(seats: usize) -> Self {
        Self { call: Call::default(), seats: (0..seats).map(|_| Seat::default()).collect() }
    }

    pub fn seats(&self) -> usize {
        self.seats.len()
    }

    /// How many loops have been opened.
    pub fn loops(&self) -> usize {
        self.call.number.load(SeqCst)
    }

    pub fn allowed(&self) -> usize {
        self.call.allowed.load(Relaxed)
    }

    pub fn is_stopping(&self) -> bool {
        self.call.stopping.load(Relaxed)
    }

    /// Calls `task` with each index below `count`, helped by whoever has one of the `allowed` seats.
    /// Once the loop is open, `summon` is told how many seats have work.
    ///
    /// # Safety
    /// No other call of this method on this team overlaps with it.
    pub unsafe fn lead(
        &self,
        allowed: usize,
        count: usize,
        task: &(dyn Fn(usize) + Sync),
        summon: impl FnOnce(usize),
    ) {
        let work = Loop { count, shares: allowed.min(count), task, panic: Mutex::default() };
        self.seats[..work.shares].iter().for_each(|seat| seat.taken.store(0, Relaxed));
        self.call.stopping.store(false, Relaxed);
        self.call.allowed.store(allowed, Relaxed);
        self.call.open.store((&raw const work).cast_mut().cast(), Release);
        self.call.number.fetch_add(1, SeqCst);
        // The caller visits every share, so the loop ends even if nobody comes.
        self.attempt(&work, || {
            summon(work.shares);
            (0..work.shares).for_each(|share| _ = self.drain(&work, share));
        });
        // A worker that has not joined by now finds the loop closed, so a slow one holds nobody up.
        self.call.open.store(null_mut(), SeqCst);
        for seat in &self.seats[1..] {
            while !spin_until(|| !seat.is_busy.load(SeqCst)) {
                // Only this thread can ask whether to stop, and another's task may be long.
                self.attempt(&work, halt::checkpoint);
            }
        }
        if let Some(panic) = work.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            resume_unwind(panic);
        }
    }

    /// Takes part in the open loop, if there is one.
    ///
    /// # Safety
    /// This thread alone has `seat`, which is not the caller's. Or else the loop's `summon` waits for this call.
    pub unsafe fn help(&self, seat: usize) {
        self.seats[seat].is_busy.store(true, SeqCst);
        // SAFETY: the loop was open after this seat became busy, and its caller keeps it alive from
        // before it opens until it is closed and no seat is busy.
        if let Some(work) = unsafe { self.call.open.load(SeqCst).as_ref() }.filter(|it| seat < it.shares) {
            self.attempt(work, || self.work_from(work, seat));
        }
        self.seats[seat].is_busy.store(false, Release);
    }

    /// A worker starts on its own share, where it tends to meet the memory that it wrote in the loop
    /// before. Then it helps those 1, 2, 4 … seats on, so that each share has few thieves. Only if one
    /// of those had not even begun are workers missing, and all shares worth a visit.
    fn work_from(&self, work: &Loop, seat: usize) {
        self.drain(work, seat);
        let distances = successors(Some(1), |distance| Some(2 * distance)).take_while(|&it| it < work.shares);
        let drain_at = |distance| self.drain(work, (seat + distance) % work.shares);
        if distances.map(drain_at).any(|first| first == Some(0)) {
            (1..work.shares).for_each(|distance| _ = drain_at(distance));
        }
    }

    /// Does what is left of a share, and says at which of its tasks it began.
    fn drain(&self, work: &Loop, share: usize) -> Option<usize> {
        let (tasks, taken) = (even_part(work.count, work.shares, share), &self.seats[share].taken);
        let mut first = None;
        // Looking first leaves a finished share's cache line shared.
        while taken.load(Relaxed) < tasks.len() && !self.is_stopping() {
            let next = taken.fetch_add(1, Relaxed);
            if next < tasks.len() {
                first.get_or_insert(next);
                (work.task)(tasks.start + next);
            }
        }
        first
    }

    /// Keeps the first panic or halt for the caller, which must not unwind while others work.
    fn attempt(&self, work: &Loop, part: impl FnOnce()) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(part)) {
            work.panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(panic);
            self.call.stopping.store(true, Relaxed);
        }
    }
}

/// Waits a few microseconds for `ready`. If that is in vain, it lets another thread have the core.
pub(super) fn spin_until(ready: impl Fn() -> bool) -> bool {
    for _ in 0..256 {
        if ready() {
            return true;
        }
        std::hint::spin_loop();
    }
    thread::yield_now();
    false
}
