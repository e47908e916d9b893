//! When to try again, and how long to wait first.

use std::thread;
use std::time::{Duration, Instant};

use halfwise_kernels::halt;

use crate::{Error, Result};

const RETRIES: u32 = 5;
/// A machine without a network should say so at once.
const RETRIES_IF_UNREACHABLE: u32 = 2;
const FIRST_WAIT: Duration = Duration::from_millis(250);
/// The hub counts requests over five minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
pub const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Why one attempt failed.
pub enum Setback {
    /// Another attempt would end the same way.
    Lasting(Error),
    /// No server has answered yet.
    Unreachable(Error),
    Passing(Error),
    /// The server said how long to wait.
    Busy(Error, Duration),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Lasting(error)
    }
}

impl Setback {
    pub fn into_error(self) -> Error {
        let (Self::Lasting(error) | Self::Unreachable(error) | Self::Passing(error) | Self::Busy(error, _)) =
            self;
        error
    }
}

/// Counts the failures in a row.
#[derive(Default)]
pub struct Backoff {
    retries: u32,
}

impl Backoff {
    /// How long to wait before the next attempt, or the error to give up with.
    pub fn after(&mut self, failure: Setback) -> Result<Duration> {
        let doubled = FIRST_WAIT * (1 << self.retries);
        self.retries += 1;
        match failure {
            Setback::Unreachable(_) if self.retries <= RETRIES_IF_UNREACHABLE => Ok(doubled),
            Setback::Passing(_) if self.retries <= RETRIES => Ok(doubled),
            Setback::Busy(_, wait) if self.retries <= RETRIES && wait <= LONGEST_WAIT => Ok(wait),
            _ => Err(failure.into_error()),
        }
    }
}

pub fn persist<T>(mut attempt: impl FnMut() -> Result<T, Setback>) -> Result<T> {
    let mut backoff = Backoff::default();
    loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(failure) => pause(backoff.after(failure)?),
        }
    }
}

/// A sleep that Ctrl-C ends.
pub fn pause(wait: Duration) {
    let start = Instant::now();
    halt::checkpoint();
    while let Some(left) = wait.checked_sub(start.elapsed()) {
        thread::sleep(left.min(POLL_INTERVAL));
        halt::checkpoint();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_until_the_retries_run_out() {
        let waits = |failure: fn(Error) -> Setback| {
            let mut backoff = Backoff::default();
            let next = || backoff.after(failure(Error::wrong_value("failed"))).ok();
            std::iter::from_fn(next).map(|wait| wait.as_millis()).collect::<Vec<_>>()
        };
        assert_eq!(waits(Setback::Passing), [250, 500, 1000, 2000, 4000]);
        assert_eq!(waits(Setback::Unreachable), [250, 500]);
        assert_eq!(waits(|error| Setback::Busy(error, Duration::from_secs(7))), [7000; 5]);
        assert!(waits(Setback::Lasting).is_empty());
    }

    #[test]
    fn a_pause_can_be_interrupted() {
        let mut answers = [false, false].into_iter();
        let should_stop = move || answers.next().unwrap_or(true);
        let outcome = crate::interruptible(should_stop, || halt::catch(|| pause(LONGEST_WAIT)));
        assert_eq!(outcome, Err(halt::Halt::Interrupted));
    }
}
