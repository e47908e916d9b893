//! What another device is given, and what it gives back.
//!
//! Loading, tracing, layouts, fusion and the memory plan are the same for every device. A back end
//! gets each finished [`Plan`], whose steps say what they compute as [`Work`]. It may hand any step
//! back with [`Plan::run_step`].

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use halfwise_graph::{Tensor, TensorView};
use halfwise_kernels::activation::Activation;
use halfwise_kernels::attention::Attention;
use halfwise_kernels::batch_norm::{self, Affine};
use halfwise_kernels::binary::{Arithmetic, Comparison};
use halfwise_kernels::conv::Filter;
use halfwise_kernels::gemm::Sizes;
use halfwise_kernels::pooling::Pooling;
use halfwise_kernels::reduce::Reducer;
use halfwise_kernels::row_norm::RowNorm;
use halfwise_kernels::softmax::Form;
use halfwise_kernels::strided::{Matrices, View};
use halfwise_kernels::window::Window;

pub use crate::plan::{Buffer, BufferId, Place, Plan, Step};
pub use crate::program::Whole;
use crate::{Result, StepProfile};

/// A device other than the CPU.
///
/// With one, the weights of convolutions and products are not packed: they stay constant inputs.
/// Fusions that only the CPU has kernels for are off.
pub trait Backend: Debug + Send + Sync {
    fn prepare(&self, plan: &Plan) -> Result<Box<dyn Executable>>;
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

/// What a step computes, in terms of the elements in memory. Types are those of its buffers, and a
/// list of views says which element of each input goes with each element of the output.
#[derive(Clone, Debug)]
pub enum Work {
    Cast,
    /// Each output is a view of the first input.
    Views(Vec<View>),
    /// Each of the output's `rows` is the same row of every input in turn.
    Concat {
        rows: usize,
    },
    /// From every `len` runs of `run` elements in the first input, those that the second names.
    Gather {
        len: usize,
        run: usize,
    },
    Select([View; 3]),
    Activation(Activation),
    Arithmetic(Arithmetic, [View; 2]),
    Compare(Comparison, [View; 2]),
    BatchNorm(batch_norm::ChannelShape, Arc<Affine>),
    /// The inputs are the data, the scale and the bias. The outputs are the result, two statistics,
    /// and the result again.
    RowNorm(RowNorm),
    /// The sizes are `[images, groups, channels of a group, pixels]`. The second and third inputs are
    /// the scale and the bias, of each group or each channel.
    GroupNorm {
        sizes: [usize; 4],
        channels_last: bool,
        epsilon: f32,
    },
    /// Along the middle axis of `[_, len, inner]`, as is a reduction.
    Softmax {
        form: Form,
        len: usize,
        inner: usize,
    },
    Reduce {
        reducer: Reducer,
        len: usize,
        inner: usize,
    },
    Pool(Pooling, Window),
    /// Of channels-last images with the second input, which is as ONNX has it. It has an [`Epilogue`].
    Convolution(Window, Filter),
    /// Of the first two inputs. It has an [`Epilogue`].
    MatMul(Sizes, [Matrices; 2]),
    /// With every key visible.
    Attention(Attention),
}

/// What a product makes of its sums: `activation(sum × scale + bias + residual)`.
#[derive(Clone, Copy, Debug)]
pub struct Epilogue<'a> {
    /// One for each channel, which is the output's innermost axis.
    pub scale: &'a [f32],
    pub bias: &'a [f32],
    pub residual: Option<BufferId>,
    pub activation: Option<Activation>,
}
