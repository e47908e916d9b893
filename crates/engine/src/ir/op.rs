//! What one step computes.

use std::sync::Arc;

use halfwise_graph::Tensor;
use halfwise_kernels::activation::Activation;
use halfwise_kernels::batch_norm::Affine;
use halfwise_kernels::binary::{Arithmetic, Comparison};
use halfwise_kernels::pooling::Pooling;
use halfwise_kernels::reduce::Reducer;
use halfwise_kernels::softmax::Form;
use smallvec::SmallVec;

use super::BufferId;
use super::attention::{Adjustment, Attention};
use super::chain::Chain;
use super::layout::Layout;
use super::len::{Len, volume};
use super::product::{ByteProduct, Convolution, Epilogue, MatMul, Prologue, Weights};
use super::view::View;
use super::window::Window;

/// An operation on the elements in memory, whatever shapes and layouts they were spoken of in.
///
/// Types are those of the buffers. From `Activation` down to `Attention` they are the vector types: float16,
/// bfloat16 and float32.
#[derive(Clone, Debug)]
pub enum Op {
    /// Integers that follow from shapes.
    Lengths(Vec<Len>),
    /// Consecutive integers, from this one on.
    Count(i64),
    /// A weight that is read from its file at the moment that it is needed.
    Fetch(Tensor),
    /// Shows a value to the [hook](crate::Hook). It has no output, and is never left out.
    Show {
        input: BufferId,
        shape: Vec<Len>,
        layout: Layout,
    },

    /// Each output is a view of the input.
    Views {
        input: BufferId,
        views: Vec<View>,
    },
    /// Each of the output's `rows` is the same row of every input in turn.
    Concat {
        inputs: Vec<BufferId>,
        /// The length of each input's rows.
        widths: Vec<Len>,
        rows: Len,
    },
    /// Adds zeros before and after each axis of an input of `shape`, which is not empty.
    Pad {
        input: BufferId,
        shape: Vec<Len>,
        borders: Vec<[usize; 2]>,
    },
    /// The table's rows of `run` elements that the keys name, and zeros for a key that names none.
    Lookup {
        table: BufferId,
        keys: BufferId,
        run: usize,
    },
    /// From every `len` runs of `run` elements in the table, those that the indices name.
    Gather {
        table: BufferId,
        indices: BufferId,
        len: Len,
        run: Len,
    },

    Cast {
        input: BufferId,
    },
    /// The float32 values of a [compact](halfwise_kernels::attention::compact) cache.
    Expand {
        input: BufferId,
        run: Len,
    },
    IsNan {
        input: BufferId,
    },
    Arithmetic {
        op: Arithmetic,
        left: Operand,
        right: Operand,
        shape: Vec<Len>,
    },
    Compare {
        relation: Comparison,
        left: Operand,
        right: Operand,
        shape: Vec<Len>,
    },
    Select {
        condition: Operand,
        yes: Operand,
        no: Operand,
        shape: Vec<Len>,
    },

    Activation {
        function: Activation,
        input: BufferId,
    },
    /// Its sources may also be of the few other types that [it takes](halfwise_kernels::chain::Source::takes).
    Chain(Chain),
    /// Of `[outer, channels, inner]`, with frozen statistics.
    BatchNorm {
        input: BufferId,
        outer: Len,
        inner: Len,
        affine: Arc<Affine>,
    },
    /// Layer or RMS normalisation of each `len` elements. The outputs are the result, the means and the
    /// inverse deviations. The result is also written to `copy`, which may have another type.
    RowNorm {
        input: BufferId,
        scale: Option<BufferId>,
        bias: Option<BufferId>,
        copy: Option<BufferId>,
        len: Len,
        centres: bool,
        epsilon: f32,
    },
    /// The sizes are `[images, groups, channels of a group, pixels]`. The scale and the bias are of each
    /// group or of each channel.
    GroupNorm {
        input: BufferId,
        scale: BufferId,
        bias: BufferId,
        sizes: [Len; 4],
        layout: Layout,
        epsilon: f32,
    },
    /// Along the middle axis of `[_, len, inner]`.
    Softmax {
        form: Form,
        input: BufferId,
        len: Len,
        inner: Len,
    },
    Reduce(Reduce),
    /// Of channels-last images.
    Pool {
        pooling: Pooling,
        input: BufferId,
        window: Window,
        channels: Len,
    },
    Convolution(Box<Convolution>),
    MatMul(Box<MatMul>),
    Attention(Box<Attention>),

    ByteProduct(Box<ByteProduct>),

    /// A rare operator, which the CPU's `routine` of this number computes. If it has an epilogue, it is a product.
    Opaque {
        routine: usize,
        inputs: Vec<Option<BufferId>>,
        epilogue: Option<Epilogue>,
        takes_any_vector_types: bool,
        only_copies: bool,
        /// Whether a plan has a [description](super::Description) of it for other devices.
        is_described: bool,
    },
}

/// An input that is broadcast to its operation's shape.
#[derive(Clone, Debug)]
pub struct Operand {
    pub buffer: BufferId,
    /// That shape, with ones along the axes where the input repeats.
    pub shape: Vec<Len>,
}

#[derive(Clone, Debug)]
pub struct Reduce {
    pub reducer: Reducer,
    pub input: BufferId,
    pub shape: Vec<Len>,
    /// For each axis.
    pub reduced: Vec<bool>,
}

impl Reduce {
    /// The `len` and `inner` of the input as `[_, len, inner]`, if it is reduced along that middle axis alone.
    pub fn middle(&self) -> Option<[Len; 2]> {
        let mut axes = self.shape.iter().zip(&self.reduced).rev().filter(|(len, _)| **len != 1).peekable();
        let mut take = |kind| volume(std::iter::from_fn(|| Some(axes.next_if(|axis| *axis.1 == kind)?.0)));
        let [inner, len] = [false, true].map(&mut take);
        let is_middle = axes.all(|(_, reduced)| !reduced);
        is_middle.then(|| if len == 1 { [len, Len::ONE] } else { [len, inner] })
    }
}

/// The buffers that an op reads, by name. They are shared or mutable references, as the op is.
macro_rules! operands {
    ($op:expr, $($mut:ident)?) => {{
        let mut all = SmallVec::<[_; 4]>::new();
        let mut add = |name, buffer| all.push((name, buffer));
        let epilogue = match $op {
            Op::Lengths(_) | Op::Count(_) | Op::Fetch(_) => None,
            Op::Show { input, .. }
            | Op::Views { input, .. }
            | Op::Pad { input, .. }
            | Op::Cast { input }
            | Op::Expand { input, .. }
            | Op::IsNan { input }
            | Op::Activation { input, .. }
            | Op::BatchNorm { input, .. }
            | Op::Softmax { input, .. }
            | Op::Reduce(Reduce { input, .. })
            | Op::Pool { input, .. } => {
                add("input", input);
                None
            }
            Op::Concat { inputs, .. } => {
                inputs.into_iter().for_each(|input| add("input", input));
                None
            }
            Op::Chain(Chain { sources, .. }) => {
                sources.into_iter().for_each(|source| add("source", &$($mut)? source.buffer));
                None
            }
            Op::Gather { table, indices, .. } | Op::Lookup { table, keys: indices, .. } => {
                add("table", table);
                add("indices", indices);
                None
            }
            Op::Arithmetic { left, right, .. } | Op::Compare { left, right, .. } => {
                add("left", &$($mut)? left.buffer);
                add("right", &$($mut)? right.buffer);
                None
            }
            Op::Select { condition, yes, no, .. } => {
                add("condition", &$($mut)? condition.buffer);
                add("yes", &$($mut)? yes.buffer);
                add("no", &$($mut)? no.buffer);
                None
            }
            Op::RowNorm { input, scale, bias, .. } => {
                add("input", input);
                scale.into_iter().for_each(|scale| add("scale", scale));
                bias.into_iter().for_each(|bias| add("bias", bias));
                None
            }
            Op::GroupNorm { input, scale, bias, .. } => {
                add("input", input);
                add("scale", scale);
                add("bias", bias);
                None
            }
            Op::Convolution(convolution) => {
                let Convolution { input, prologue, weights, epilogue, .. } = &$($mut)? **convolution;
                add("input", input);
                if let Some(Prologue::Gate(gate)) = prologue {
                    add("gate", gate);
                }
                if let Weights::Plain(weights) = weights {
                    add("weights", weights);
                }
                Some(epilogue)
            }
            Op::MatMul(product) => {
                let MatMul { left, right, epilogue, .. } = &$($mut)? **product;
                add("left", left);
                if let Weights::Plain(right) = right {
                    add("right", right);
                }
                Some(epilogue)
            }
            Op::Attention(attention) => {
                let Attention { query, key, value, past, sinks, adjustments, .. } = &$($mut)? **attention;
                add("query", &$($mut)? query.buffer);
                add("key", &$($mut)? key.buffer);
                add("value", &$($mut)? value.buffer);
                if let Some(past) = past {
                    add("past key", &$($mut)? past.key.buffer);
                    add("past value", &$($mut)? past.value.buffer);
                }
                sinks.into_iter().for_each(|sinks| add("sinks", &$($mut)? sinks.buffer));
                for adjustment in adjustments {
                    match adjustment {
                        Adjustment::Add(mask) => add("add", &$($mut)? mask.buffer),
                        Adjustment::Multiply(mask) => add("multiply", &$($mut)? mask.buffer),
                        Adjustment::Replace { mask, .. } => add("replace", &$($mut)? mask.buffer),
                        Adjustment::Scale(_) | Adjustment::Tanh => {}
                    }
                }
                None
            }
            Op::ByteProduct(product) => {
                let ByteProduct { left, zero, scaled, .. } = &$($mut)? **product;
                add("left", left);
                zero.into_iter().for_each(|zero| add("zero", zero));
                scaled.into_iter().next().map(|(factors, epilogue)| {
                    add("factors", factors);
                    epilogue
                })
            }
            Op::Opaque { inputs, epilogue, .. } => {
                inputs.into_iter().flatten().for_each(|input| add("input", input));
                epilogue.into_iter().next()
            }
        };
        if let Some(Epilogue { residual, tail, .. }) = epilogue {
            residual.into_iter().for_each(|residual| add("residual", residual));
            let sources = tail.into_iter().flat_map(|tail| &$($mut)? tail.sources);
            sources.for_each(|source| add("source", &$($mut)? source.buffer));
        }
        all
    }};
}

impl Op {
    /// The buffers that it reads, with their names.
    #[inline(never)]
    pub fn operands(&self) -> impl Iterator<Item = (&'static str, BufferId)> {
        operands!(self,).into_iter().map(|(name, &buffer)| (name, buffer))
    }

    pub fn operands_mut(&mut self) -> impl Iterator<Item = &mut BufferId> {
        operands!(self, mut).into_iter().map(|(_, buffer)| buffer)
    }

    pub fn epilogue(&self) -> Option<&Epilogue> {
        match self {
            Self::Convolution(convolution) => Some(&convolution.epilogue),
            Self::MatMul(product) => Some(&product.epilogue),
            Self::ByteProduct(product) => product.scaled.as_ref().map(|it| &it.1),
            Self::Opaque { epilogue, .. } => epilogue.as_ref(),
            _ => None,
        }
    }

    /// The length of the innermost axis of a product's output.
    pub fn channels(&self) -> Option<Len> {
        if let Self::MatMul(product) = self {
            Some(product.columns.clone())
        } else {
            Some(self.epilogue()?.scale.len().into())
        }
    }

    pub fn epilogue_mut(&mut self) -> Option<&mut Epilogue> {
        match self {
            Self::Convolution(convolution) => Some(&mut convolution.epilogue),
            Self::MatMul(product) => Some(&mut product.epilogue),
            Self::ByteProduct(product) => product.scaled.as_mut().map(|it| &mut it.1),
            Self::Opaque { epilogue, .. } => epilogue.as_mut(),
            _ => None,
        }
    }

    /// Whether each input and output of a vector type could just as well be of another.
    pub fn takes_any_vector_types(&self) -> bool {
        use Op::*;
        matches!(
            self,
            Activation { .. }
                | Arithmetic { .. }
                | Chain(_)
                | RowNorm { .. }
                | Softmax { .. }
                | MatMul(_)
                | Attention(_)
                | Opaque { takes_any_vector_types: true, .. }
        )
    }

    /// Whether it only copies, picks or fills in elements, and so cannot overflow.
    pub fn only_copies(&self) -> bool {
        use Op::*;
        matches!(
            self,
            Views { .. }
                | Concat { .. }
                | Pad { .. }
                | Lookup { .. }
                | Gather { .. }
                | Select { .. }
                | Pool { pooling: Pooling::Max, .. }
                | Opaque { only_copies: true, .. }
        )
    }
}
