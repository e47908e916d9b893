//! What an operator is written against.
//!
//! An operator is a function with three nested parts, each run as seldom as it can be:
//!
//! ```text
//! fn softmax(node: &mut Loader) -> Result<Operator> {        // once: attributes, types, weights
//!     let axis = node.int("axis")?.unwrap_or(-1);
//!     Operator::planned(move |site| {                        // once for each input shape
//!         let shape = site.shape(0);
//!         Ok(Planned::run([shape], move |io| { … }))         // each run
//!     })
//! }
//! ```

mod constant;
mod kernel;
mod layout;
mod loader;
mod role;
mod site;
mod weights;

use halfwise_kernels::Cpu;

pub(crate) use constant::Constant;
pub(crate) use kernel::{Io, Kernel, Planned, Product};
pub(crate) use layout::Layout;
pub(crate) use loader::{Loader, Scope, Setting};
pub(crate) use role::Role;
pub(crate) use site::{Fact, Site, axis_index, distinct_axes};
pub(crate) use weights::{Unpacked, Weights};

use crate::{Result, Value, ValueRef};

type PlanFn = dyn Fn(&Site) -> Result<Planned> + Send + Sync;
type EagerFn = dyn Fn(&Cpu, &[Option<ValueRef>]) -> Result<Vec<Value>> + Send + Sync;

/// A loaded node.
pub(crate) enum Operator {
    /// Takes and gives tensors, whose shapes follow from the inputs' shapes and its [`Setting`]s.
    Planned(Box<PlanFn>),
    /// Allocates its own outputs, because their shapes depend on data, they are sequences or they
    /// are random. It is never folded, and planning starts afresh after it.
    Eager(Box<EagerFn>),
}

impl Operator {
    pub fn planned(plan: impl Fn(&Site) -> Result<Planned> + Send + Sync + 'static) -> Result<Self> {
        Ok(Self::Planned(Box::new(plan)))
    }

    pub fn eager(
        run: impl Fn(&Cpu, &[Option<ValueRef>]) -> Result<Vec<Value>> + Send + Sync + 'static,
    ) -> Result<Self> {
        Ok(Self::Eager(Box::new(run)))
    }
}
