//! What a check found wrong.

use halfwise_report::{Error, ErrorKind};

use super::survey::{OverflowingNode, Survey};
use super::verdict::Verdict;

/// What is wrong with a run. If neither, a node has made an infinity or NaN that float32 makes too, as in a
/// division by zero. That is nothing to tell the user of, but it would set off the watch at every run.
pub(super) struct Finding {
    pub overflow: Option<OverflowingNode>,
    /// Whether it is too far off without an overflow.
    pub has_drifted: bool,
    pub verdict: Verdict,
    /// That of the reference, if one was needed.
    pub survey: Option<Survey>,
}

impl Finding {
    pub fn as_error(&self) -> Option<Error> {
        let overflow = self.overflow.as_ref().map(|it| Error::new(ErrorKind::Overflow, it));
        overflow.or_else(|| self.has_drifted.then(|| Error::new(ErrorKind::Precision, &self.verdict)))
    }
}
