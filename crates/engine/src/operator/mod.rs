//! What an operator is written against.
//!
//! An operator is a function that reads its node once, and returns what adds the node's steps to a trace:
//!
//! ```text
//! fn softmax(node: &mut Loader) -> Result<Operator> {        // once: attributes, types, weights
//!     let axis = node.int("axis")?.unwrap_or(-1);
//!     Operator::traced(move |tracer| {                       // once too, with lengths that may be symbols
//!         let (input, shape) = (tracer.buffer(0, Layout::Plain)?, tracer.shape(0));
//!         tracer.step(Op::Softmax { input, … }, &[shape], Layout::Plain)
//!     })
//! }
//! ```
//!
//! A rare operator needs no [`Op`](crate::ir::Op) of its own, and need not know of symbols:
//!
//! ```text
//!     Operator::opaque(move |site| {                         // once for each input shape
//!         Ok(Routine::new([site.shape(0)], move |io| { … })) // each run
//!     })
//! ```

mod axes;
mod loader;
mod packing;

use std::sync::Arc;

pub(crate) use axes::{axis_index, distinct_axes};
use halfwise_kernels::Cpu;
pub(crate) use loader::{Loader, Scope, Subgraph};
pub(crate) use packing::{Packing, Unpacked};

pub(crate) use crate::cpu::{Fact, Io, Routine, RoutineFn, Setting, Site};
pub(crate) use crate::ir::Layout;
use crate::trace::TraceFn;
pub(crate) use crate::trace::{Outputs, Traced, Tracer};
use crate::{Result, Value, ValueRef};

type EagerFn = dyn Fn(&Cpu, &[Option<ValueRef>]) -> Result<Vec<Value>> + Send + Sync;

/// Reads a node.
pub(crate) type Load = fn(&mut Loader) -> Result<Operator>;

/// Operators by name.
pub(crate) type Family = &'static [(&'static str, Load)];

/// A loaded node.
pub(crate) enum Operator {
    /// Takes and gives tensors, whose shapes follow from the inputs' shapes and its [`Setting`]s.
    Traced(Box<TraceFn>),
    /// Allocates its own outputs, because their shapes depend on data, they are sequences or they
    /// are random. It is never folded, and a new stage starts after it.
    Eager(Box<EagerFn>),
}

impl Operator {
    pub fn traced(trace: impl Fn(&mut Tracer) -> Result<Outputs> + Send + Sync + 'static) -> Result<Self> {
        Ok(Self::Traced(Box::new(trace)))
    }

    pub fn opaque(routine: impl Fn(&Site) -> Result<Routine> + Send + Sync + 'static) -> Result<Self> {
        let routine: Arc<RoutineFn> = Arc::new(routine);
        Self::traced(move |tracer| tracer.opaque(&routine))
    }

    pub fn eager(
        run: impl Fn(&Cpu, &[Option<ValueRef>]) -> Result<Vec<Value>> + Send + Sync + 'static,
    ) -> Result<Self> {
        Ok(Self::Eager(Box::new(run)))
    }
}
