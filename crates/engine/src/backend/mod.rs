//! What a device is asked, and what it is given.
//!
//! Loading, tracing, passes and the memory plan are the same for every device. A back end may hand any
//! step back to the CPU with [`Plan::run_step`].

mod host;

use std::any::Any;
use std::fmt::Debug;

use halfwise_graph::{Tensor, TensorView};
use halfwise_kernels::conv::{Algorithm, Filter};
use halfwise_kernels::window::Window;
pub use host::Host;

use crate::Result;
pub use crate::constant::Constant;
use crate::ir::{Buffer, Packed, Step};
use crate::plan::StepProfile;
pub use crate::plan::{Place, Plan};

pub trait Backend: Debug + Send + Sync {
    /// Puts weights in a form of the device's own. If it declines, they stay a constant operand.
    fn pack(&self, weights: &Constant, purpose: Purpose) -> Option<Packed>;

    /// Whether the device has a kernel for a step. A pass makes no step that it does not.
    fn supports(&self, step: &Step, buffers: &[Buffer]) -> bool;

    fn prepare(&self, plan: &Plan) -> Result<Box<dyn Executable>>;

    /// Frees any working memory of the host that it keeps between runs.
    fn release_memory(&self) {}
}

/// What weights are for.
#[derive(Clone, Copy, Debug)]
pub enum Purpose<'a> {
    /// The right operand of a matrix product. It has two axes and is not empty.
    Matrix { transposed: bool },
    /// A convolution, with the algorithm that should suit its inputs best on a CPU.
    Filter(Filter, Algorithm),
    /// A transposed convolution, with its window over an empty input.
    TransposedFilter(Filter, &'a Window),
}

/// A plan, made ready for a device.
pub trait Executable: Any + Send + Sync {
    /// Computes the outputs of the plan that it was prepared from.
    fn run(
        &self,
        plan: &Plan,
        inputs: &[TensorView],
        profile: Option<&mut Vec<StepProfile>>,
    ) -> Result<Vec<Tensor>>;
}

/// A plan, and what a back end made of it.
pub struct Prepared {
    pub plan: Plan,
    pub(crate) executable: Box<dyn Executable>,
}

impl Prepared {
    /// What the back end made, if that is an `E`.
    pub fn executable<E: Any>(&self) -> Option<&E> {
        (&*self.executable as &dyn Any).downcast_ref()
    }
}
