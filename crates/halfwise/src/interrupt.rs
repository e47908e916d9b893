//! Stopping long work.

use halfwise_kernels::halt;

/// Runs `work`, during which all work on models, and the CPU's [operators](crate::ops), can be stopped.
///
/// They call `should_stop` on this thread, between pieces of work that mostly take microseconds to
/// milliseconds, so it must be quick. Once it says yes, though it may be asked again, they fail with
/// [`Interrupted`](crate::ErrorKind::Interrupted). No file is left half written under its own name, and
/// a session stays usable. Stopping unwinds the stack inside halfwise, so it needs Cargo's default
/// `panic = "unwind"`.
///
/// ```
/// use std::time::{Duration, Instant};
///
/// use halfwise::{Result, Session, Value, ValueRef};
///
/// fn run_for_a_second(session: &Session, feeds: &[(&str, ValueRef)]) -> Result<Vec<Value>> {
///     let deadline = Instant::now() + Duration::from_secs(1);
///     halfwise::interruptible(move || Instant::now() > deadline, || session.run(feeds))
/// }
/// ```
pub fn interruptible<R>(should_stop: impl FnMut() -> bool + 'static, work: impl FnOnce() -> R) -> R {
    halt::permit(Box::new(should_stop), work)
}
