//! Telling the user what the guard found, once for each kind of finding.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use halfwise_report::{Error, ErrorKind};

const NODES_NAMED: usize = 6;

/// Where a session's warnings go. Each has the kind of error that it would be under [`Guard::Raise`](crate::Guard::Raise).
#[derive(Clone)]
pub struct Listener(pub Arc<dyn Fn(&Error) + Send + Sync>);

impl Default for Listener {
    fn default() -> Self {
        use std::io::Write;
        // If even this fails, nobody is left to tell.
        Self(Arc::new(|warning| _ = writeln!(std::io::stderr(), "warning: {warning}")))
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Topic {
    Overflow,
    Miss,
    Unchecked,
}

pub(super) struct Warnings {
    listener: Listener,
    /// For each topic.
    was_told: [AtomicBool; 3],
}

impl Warnings {
    pub fn new(listener: Listener) -> Self {
        Self { listener, was_told: Default::default() }
    }

    pub fn has_told_of_overflow(&self) -> bool {
        self.was_told[Topic::Overflow as usize].load(Relaxed)
    }

    pub fn tell(&self, topic: Topic, message: impl Display) {
        if !self.was_told[topic as usize].swap(true, Relaxed) {
            let kind = if topic == Topic::Overflow { ErrorKind::Overflow } else { ErrorKind::Precision };
            self.listener.0(&Error::new(kind, message));
        }
    }

    /// `is_declared` says that the model itself has a float16 result that cannot hold its values.
    pub fn tell_of_repair(&self, fault: &Error, moved: &[String], is_declared: bool) {
        let named: Vec<_> = moved.iter().take(NODES_NAMED).map(|name| format!("\"{name}\"")).collect();
        let consequence = match (named.join(", "), moved.len() - named.len()) {
            _ if moved.is_empty() => "the values concerned now stay in float32".to_owned(),
            (name, _) if moved.len() == 1 => format!("{name} now runs in float32"),
            (names, 0) => format!("{names} now run in float32"),
            (names, rest) => format!("{names} and {rest} more now run in float32"),
        };
        let caveat =
            if is_declared { ", but the model declares a float16 result that is still infinite" } else { "" };
        let topic = if fault.kind() == ErrorKind::Overflow { Topic::Overflow } else { Topic::Miss };
        self.tell(topic, format_args!("{fault}; {consequence}{caveat}"));
    }
}
