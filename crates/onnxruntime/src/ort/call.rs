//! Reaching ONNX Runtime's functions, and the ways in which they hand back results.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicU32};

use super::status::{Code, Failure, Result};
use super::sys::{OrtApi, OrtApiBase, OrtEpApi, Status, Text};

/// Version 23 has all the functions, but does not tell a provider that a graph is nested.
const LEAST_VERSION: u32 = 24;

static API: AtomicPtr<OrtApi> = AtomicPtr::new(ptr::null_mut());
static RELEASE: AtomicU32 = AtomicU32::new(0);

/// Takes the functions of the ONNX Runtime that loaded this library. If that fails, it gives the status to return.
pub fn connect(base: &OrtApiBase) -> Result<(), Status> {
    // SAFETY: a version that is too new gives null, and the first version, which can make a status, always exists.
    unsafe {
        let (api, version) = ((base.GetApi)(LEAST_VERSION).cast_mut(), text((base.GetVersionString)()));
        let refuse = |message: String| Err(Failure::new(Code::Fail, message).status_by(&*(base.GetApi)(1)));
        if api.is_null() {
            return refuse(format!(
                "halfwise needs ONNX Runtime 1.{LEAST_VERSION} or later, but this is {version}"
            ));
        }
        match API.compare_exchange(ptr::null_mut(), api, SeqCst, SeqCst) {
            Err(first) if first != api => {
                refuse("halfwise already serves another copy of ONNX Runtime in this process".into())
            }
            _ => {
                RELEASE.store(
                    version.split('.').nth(1).and_then(|it| it.parse().ok()).unwrap_or(LEAST_VERSION),
                    SeqCst,
                );
                Ok(())
            }
        }
    }
}

/// The N of ONNX Runtime 1.N.
pub fn release() -> u32 {
    RELEASE.load(SeqCst)
}

pub fn api() -> &'static OrtApi {
    // SAFETY: the table is static data of ONNX Runtime's.
    unsafe { API.load(SeqCst).as_ref() }.expect("ONNX Runtime calls nothing before the entry point")
}

pub fn provider_api() -> &'static OrtEpApi {
    // SAFETY: so is this one.
    unsafe { &*api().GetEpApi() }
}

/// # Safety
/// `status` was just returned by ONNX Runtime.
pub unsafe fn check(status: Status) -> Result<()> {
    if status.is_null() {
        return Ok(());
    }
    // SAFETY: the status is ours to read and then release.
    unsafe {
        let message = text(api().GetErrorMessage(status));
        api().ReleaseStatus(status);
        Err(Failure::new(Code::Fail, message))
    }
}

/// The result of a function that writes one through its last argument.
///
/// # Safety
/// `call` returns ONNX Runtime's status, and zeros are a value of `T`.
pub unsafe fn get<T>(call: impl FnOnce(*mut T) -> Status) -> Result<T> {
    let mut out = MaybeUninit::zeroed();
    // SAFETY: the contract is the caller's.
    unsafe { check(call(out.as_mut_ptr())).map(|()| out.assume_init()) }
}

/// The result of a pair of functions, of which one counts the items and the other writes them.
///
/// # Safety
/// As for [`get`].
pub unsafe fn list<T: Default + Clone>(
    count: impl FnOnce(*mut usize) -> Status,
    fill: impl FnOnce(*mut T, usize) -> Status,
) -> Result<Vec<T>> {
    // SAFETY: the contract is the caller's, and there is room for as many as were counted.
    unsafe {
        let mut items = vec![T::default(); get(count)?];
        if !items.is_empty() {
            check(fill(items.as_mut_ptr(), items.len()))?;
        }
        Ok(items)
    }
}

/// # Safety
/// `text` is null, which gives an empty string, or ends in a zero.
pub unsafe fn text(text: Text) -> String {
    // SAFETY: the contract is the caller's.
    unsafe { text.as_ref().map(|_| CStr::from_ptr(text).to_string_lossy().into_owned()).unwrap_or_default() }
}

/// An object that ONNX Runtime made for us, and that we must release.
pub struct Owned<T> {
    object: NonNull<T>,
    release: unsafe fn(&OrtApi, *mut T),
}

impl<T> Owned<T> {
    /// # Safety
    /// `create` returns ONNX Runtime's status, and `release` is the function for what it makes.
    pub unsafe fn new(
        create: impl FnOnce(*mut *mut T) -> Status,
        release: unsafe fn(&OrtApi, *mut T),
    ) -> Result<Self> {
        // SAFETY: the contract is the caller's.
        let object = NonNull::new(unsafe { get(create) }?);
        Ok(Self {
            object: object.ok_or_else(|| Failure::new(Code::Fail, "ONNX Runtime made no object"))?,
            release,
        })
    }

    pub fn as_ptr(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: it lives until this is dropped.
        unsafe { self.object.as_ref() }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `new` was promised the right function, and this is its one call.
        unsafe { (self.release)(api(), self.object.as_ptr()) }
    }
}
