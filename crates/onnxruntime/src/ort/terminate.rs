//! Seeing that a run has been asked to terminate.
//!
//! ONNX Runtime looks at that flag only between nodes, and a whole model may be one node of ours. The interface can set
//! the flag but not read it. So this sets it in options of its own, and sees which byte changes.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use super::call::{Owned, api, check};
use super::sys::{OrtApi, OrtRunOptions};

/// The flag follows two integers and a string, and is followed by a hash table, so the options are longer than this.
const SEARCHED: usize = 56;

/// None if the options are not laid out as expected. A run then ends only after our node.
static OFFSET: LazyLock<Option<usize>> = LazyLock::new(|| {
    // SAFETY: the options are ours, and only bytes within them are read.
    let [before, after] = unsafe {
        let options = Owned::new(|out| api().CreateRunOptions(out), OrtApi::ReleaseRunOptions).ok()?;
        let bytes = || options.as_ptr().cast::<[u8; SEARCHED]>().read_volatile();
        [bytes(), check(api().RunOptionsSetTerminate(options.as_ptr())).ok().map(|()| bytes())?]
    };
    let changed = Vec::from_iter((0..SEARCHED).filter(|&at| before[at] != after[at]));
    changed.first().copied().filter(|&at| changed.len() == 1 && (before[at], after[at]) == (0, 1))
});

thread_local! {
    static FLAG: Cell<*const AtomicU8> = const { Cell::new(std::ptr::null()) };
}

/// Follows the run that this thread begins.
///
/// # Safety
/// `options` lives until this thread calls [`forget`].
pub unsafe fn follow(options: *const OrtRunOptions) {
    FLAG.set(
        OFFSET
            .filter(|_| !options.is_null())
            .map_or(std::ptr::null(), |at| options.wrapping_byte_add(at).cast()),
    );
}

pub fn forget() {
    FLAG.set(std::ptr::null());
}

pub fn is_asked() -> bool {
    // SAFETY: the flag lies in options that are being followed.
    unsafe { FLAG.get().as_ref() }.is_some_and(|flag| flag.load(Relaxed) != 0)
}
