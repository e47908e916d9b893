//! A session's log.

use std::fmt::Display;

use halfwise_graph::Escaped;

use super::call::{api, check};
use super::status::c_text;
use super::sys::constant::{ORT_LOGGING_LEVEL_INFO, ORT_LOGGING_LEVEL_WARNING};
use super::sys::{OrtLogger, PathUnit};

#[derive(Clone, Copy)]
pub struct Log(*const OrtLogger);

// SAFETY: ONNX Runtime logs through one logger from all of a session's threads.
unsafe impl Send for Log {}
// SAFETY: as above.
unsafe impl Sync for Log {}

#[derive(Clone, Copy)]
#[repr(i32)]
pub enum Severity {
    Info = ORT_LOGGING_LEVEL_INFO,
    Warning = ORT_LOGGING_LEVEL_WARNING,
}

impl Log {
    /// # Safety
    /// No copy of it is used after the logger's session has gone.
    pub unsafe fn new(logger: *const OrtLogger) -> Self {
        Self(logger)
    }

    pub fn say(self, severity: Severity, message: impl Display) {
        let (message, file): (_, [PathUnit; 1]) = (c_text(&Escaped(&message.to_string()).to_string()), [0]);
        // SAFETY: the logger is alive, and the strings end in zeros. If logging fails, nobody is left to tell.
        _ = unsafe {
            check(api().Logger_LogMessage(
                self.0,
                severity as i32,
                message.as_ptr(),
                file.as_ptr().cast(),
                0,
                c"".as_ptr(),
            ))
        };
    }
}
