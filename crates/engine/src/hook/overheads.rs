//! Timing what runs do beside their steps.

use std::time::{Duration, Instant};

use super::{Hook, hooked, tell};

/// Work that only some runs do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overhead {
    /// Making a plan for new shapes.
    Planning,
    /// Comparing a run with float32, and any repair that follows.
    Check,
}

impl Overhead {
    /// Does `work`, and tells the hooks.
    pub fn timed<R>(self, work: impl FnOnce() -> R) -> R {
        let (start, result) = (Instant::now(), work());
        tell(|hook| hook.overhead(self, start));
        result
    }
}

/// When each overhead began, and how long it took.
#[derive(Debug, Default)]
pub struct Overheads(Vec<(Overhead, Instant, Duration)>);

impl Overheads {
    /// Does `work`, and notes the overheads of this thread's runs meanwhile.
    pub fn during<R>(work: impl FnOnce() -> R) -> (R, Self) {
        hooked(Self::default(), work)
    }

    /// The time that each of one kind took.
    pub fn of(&self, kind: Overhead) -> Vec<Duration> {
        self.0.iter().filter(|entry| entry.0 == kind).map(|entry| entry.2).collect()
    }
}

impl Hook for Overheads {
    fn overhead(&mut self, kind: Overhead, start: Instant) {
        // The plans that a check makes for itself count as part of it.
        self.0.truncate(self.0.partition_point(|entry| entry.1 < start));
        self.0.push((kind, start, start.elapsed()));
    }
}
