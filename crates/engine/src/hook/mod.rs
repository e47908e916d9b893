//! The one way for a caller to see into a run.
//!
//! A hook belongs to the calling thread, so it also covers the programs of subgraphs.

mod noise;
mod overheads;
mod watch;

use std::any::Any;
use std::cell::RefCell;
use std::sync::Arc;
use std::time::Instant;

use halfwise_kernels::Slice;
pub use noise::Noise;
pub use overheads::{Overhead, Overheads};
pub use watch::Watch;

/// Is told what the programs on its thread do, while it is [hooked].
pub trait Hook: Any {
    /// Whether each step's float16 outputs should be scanned.
    fn awaits_overflow(&self) -> bool {
        false
    }

    /// A step has made a float16 infinity or NaN of its own.
    fn overflow(&mut self, _: &Sighting) {}

    /// Each tensor that a graph or subgraph takes or computes, if its program [shows values](crate::Options::shows_values).
    /// What follows from constants alone comes once, while loading. Stored constants and their casts never do.
    fn value(&mut self, _: Shown) {}

    /// Work beside the steps, which began at `start`, has just ended.
    fn overhead(&mut self, _: Overhead, _start: Instant) {}

    /// The seed that a random node is to draw from, if the hook has a say. `fresh` moves the node's own generator on.
    fn seed(&mut self, _node: &Arc<str>, _fresh: &dyn Fn() -> u64) -> Option<u64> {
        None
    }
}

/// A step that has overflowed.
#[derive(Clone, Debug)]
pub struct Sighting {
    /// The first of the nodes that the step computes, and its operator.
    pub name: Arc<str>,
    pub op_type: &'static str,
}

/// One value, as it streams by.
#[derive(Clone, Copy)]
pub struct Shown<'a> {
    pub name: &'a str,
    pub data: Slice<'a>,
    pub shape: &'a [usize],
    /// The elements between neighbours along each axis. Only floats come in another order than row-major.
    pub strides: &'a [usize],
}

thread_local! {
    /// The innermost comes last.
    static HOOKS: RefCell<Vec<Box<dyn Hook>>> = const { RefCell::new(Vec::new()) };
}

/// Does `work` with `hook` in place, beside any that are already, and gives the hook back.
pub fn hooked<H: Hook, R>(hook: H, work: impl FnOnce() -> R) -> (R, H) {
    // Work that halts must lose its hook too.
    struct Unhook(usize);
    impl Drop for Unhook {
        fn drop(&mut self) {
            HOOKS.with_borrow_mut(|hooks| hooks.truncate(self.0));
        }
    }
    let _unhook = Unhook(HOOKS.with_borrow(Vec::len));
    HOOKS.with_borrow_mut(|hooks| hooks.push(Box::new(hook)));
    let result = work();
    let hook: Box<dyn Any> = HOOKS.with_borrow_mut(Vec::pop).expect("it was pushed");
    (result, *hook.downcast().expect("inner hooks are gone"))
}

/// Whether a hook of this thread has yet to see the overflow that it waits for.
pub fn awaits_overflow() -> bool {
    HOOKS.with_borrow(|hooks| hooks.iter().any(|hook| hook.awaits_overflow()))
}

/// Calls each hook, from the outermost in.
pub(crate) fn tell(mut event: impl FnMut(&mut dyn Hook)) {
    // A hook may be interrupted by a signal handler that runs another program, so none is borrowed meanwhile.
    struct Taken(Vec<Box<dyn Hook>>);
    impl Drop for Taken {
        fn drop(&mut self) {
            HOOKS.set(std::mem::take(&mut self.0));
        }
    }
    Taken(HOOKS.take()).0.iter_mut().for_each(|hook| event(&mut **hook));
}
