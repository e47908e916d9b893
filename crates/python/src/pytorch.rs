//! Running the operators on PyTorch's threads.
//!
//! Those spin for milliseconds after each of PyTorch's operators, and would take half the time of our own.

use std::ffi::c_void;
use std::sync::OnceLock;

use halfwise::ops;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

type Task<'a> = &'a (dyn Fn(usize) + Sync);
type Callback = unsafe extern "C" fn(begin: i64, end: i64, context: *mut c_void);
/// `torch_parallel_for`, of PyTorch's stable C interface.
type ParallelFor = unsafe extern "C" fn(begin: i64, end: i64, grain: i64, Callback, *mut c_void) -> i32;

static PARALLEL_FOR: OnceLock<ParallelFor> = OnceLock::new();

/// Takes the address of `torch_parallel_for`, in a library that stays loaded.
#[pyfunction]
pub fn borrow_pytorch_threads(address: std::num::NonZeroUsize) {
    // SAFETY: `halfwise.torch` looked the address up by that name.
    PARALLEL_FOR.get_or_init(|| unsafe { std::mem::transmute::<usize, ParallelFor>(address.get()) });
}

/// Calls `function`, whose operators use this many threads: PyTorch's, if they have been borrowed.
#[pyfunction]
pub fn with_threads<'py>(
    threads: usize,
    function: Bound<'py, PyAny>,
    arguments: Bound<'py, PyTuple>,
) -> PyResult<Bound<'py, PyAny>> {
    ops::with_threads(threads, PARALLEL_FOR.get().map(|_| lend as _), || function.call1(arguments))
}

/// If PyTorch fails to call a task, the kernel's own thread does that work afterwards.
fn lend(count: usize, task: Task) {
    unsafe extern "C" fn run(begin: i64, end: i64, context: *mut c_void) {
        // SAFETY: the context is the `task` below, which outlives the loop.
        let task = unsafe { *context.cast::<Task>() };
        (begin as usize..end as usize).for_each(task);
    }
    if let Some(parallel_for) = PARALLEL_FOR.get() {
        // SAFETY: it returns only when every call of `run` has.
        unsafe { parallel_for(0, count as i64, 1, run, (&raw const task).cast_mut().cast()) };
    }
}
