//! Errors on their way to ONNX Runtime.

use std::ffi::CString;
use std::fmt::{self, Display};
use std::panic::{AssertUnwindSafe, catch_unwind};

use halfwise::ErrorKind;

use super::sys::constant::{ORT_EP_FAIL, ORT_FAIL, ORT_INVALID_ARGUMENT};
use super::sys::{OrtApi, Status};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub struct Failure {
    code: Code,
    message: String,
}

#[derive(Clone, Copy, Debug)]
#[repr(i32)]
pub enum Code {
    Fail = ORT_FAIL,
    InvalidArgument = ORT_INVALID_ARGUMENT,
    /// Another provider might succeed. ONNX Runtime's Python package then tries its own.
    Provider = ORT_EP_FAIL,
}

impl Failure {
    pub fn new(code: Code, message: impl Display) -> Self {
        Self { code, message: message.to_string() }
    }

    pub(super) fn status_by(&self, api: &OrtApi) -> Status {
        // SAFETY: the message is copied.
        unsafe { api.CreateStatus(self.code as i32, c_text(&self.message).as_ptr()) }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<halfwise::Error> for Failure {
    fn from(error: halfwise::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Type | ErrorKind::Value => Code::InvalidArgument,
            ErrorKind::Model | ErrorKind::Device | ErrorKind::Io(_) => Code::Provider,
            _ if error.is_unsupported() => Code::Provider,
            _ => Code::Fail,
        };
        Self::new(code, error)
    }
}

impl From<halfwise_graph::Error> for Failure {
    fn from(error: halfwise_graph::Error) -> Self {
        halfwise::Error::from(error).into()
    }
}

pub(super) fn c_text(message: &str) -> CString {
    CString::new(format!("halfwise: {}", message.replace('\0', "\\0"))).expect("it has no zero")
}

/// Does the work of a function that ONNX Runtime calls, so that no panic unwinds into it.
pub fn boundary(work: impl FnOnce() -> Result<()>) -> Status {
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Err(Failure::new(Code::Provider, format_args!("internal error: {}", cause.unwrap_or("unknown"))))
    });
    outcome.map_or_else(|failure| failure.status_by(super::api()), |()| std::ptr::null_mut())
}
