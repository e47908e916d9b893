//! Convolutions and matrix products, with what they do before and after their sums.

use std::any::Any;
use std::sync::Arc;

use halfwise_graph::DType;
use halfwise_kernels::activation::Activation;
use halfwise_kernels::chain::Formula;
use halfwise_kernels::conv::Filter;
use halfwise_kernels::gemm::Sizes;
use halfwise_kernels::quantized::PackedBytes;

use super::BufferId;
use super::chain::Chain;
use super::len::{Len, Lengths};
use super::view::{Matrices, View};
use super::window::Window;

/// A convolution of channels-last images.
#[derive(Clone, Debug)]
pub struct Convolution {
    pub input: BufferId,
    pub prologue: Option<Prologue>,
    pub weights: Weights,
    pub filter: Filter,
    pub window: Window,
    pub epilogue: Epilogue,
}

/// A batch of `products`, each of `[rows, depth]` by `[depth, columns]`.
#[derive(Clone, Debug)]
pub struct MatMul {
    pub left: BufferId,
    pub right: Weights,
    pub products: Len,
    pub rows: Len,
    pub depth: Len,
    pub columns: Len,
    /// Of the left operand and of the right.
    pub matrices: [Matrices; 2],
    pub epilogue: Epilogue,
}

/// An exact product of `rows` of bytes and constant bytes, each less its zero points.
#[derive(Clone, Debug)]
pub struct ByteProduct {
    pub left: BufferId,
    /// One for all the rows.
    pub zero: Option<BufferId>,
    pub rows: Len,
    pub weights: Arc<PackedBytes>,
    /// One for each column, or one for all.
    pub column_zeros: Arc<[i32]>,
    /// Float32 factors, as many, if the sums are made floats and multiplied by those before an epilogue.
    pub scaled: Option<(BufferId, Epilogue)>,
}

/// The second operand of a product.
#[derive(Clone, Debug)]
pub enum Weights {
    /// In the order that the model has them.
    Plain(BufferId),
    Packed(Packed),
}

/// Constant weights, in a form that only the back end that packed them knows.
pub type Packed = Arc<dyn Any + Send + Sync>;

/// What a convolution makes of its input first, with no store in between.
#[derive(Clone, Debug)]
pub enum Prologue {
    /// Multiplies by a factor for each channel of each image.
    Gate(BufferId),
    /// A chain with no sources, such as batch norm and then a ReLU.
    Chain(Arc<Formula>),
    /// A 1×1 convolution that reads no other tensor, whose result would have been of `dtype`.
    Expansion { weights: Packed, filter: Filter, epilogue: Epilogue, dtype: DType },
}

/// What a product makes of its sums: `tail(activation(sum × scale + bias + residual))`.
#[derive(Clone, Debug)]
pub struct Epilogue {
    /// Equally many of each, which repeat along the output's innermost axis.
    pub scale: Arc<[f32]>,
    pub bias: Arc<[f32]>,
    /// It has the output's type.
    pub residual: Option<BufferId>,
    pub activation: Option<Activation>,
    pub tail: Option<Chain>,
}

impl Epilogue {
    /// `sum × scale + bias`
    pub fn affine(scale: f32, bias: impl Into<Arc<[f32]>>) -> Self {
        let bias = bias.into();
        Self {
            scale: bias.iter().map(|_| scale).collect(),
            bias,
            residual: None,
            activation: None,
            tail: None,
        }
    }

    /// Whether it leaves the sums as they are.
    pub fn is_empty(&self) -> bool {
        self.factor() == Some(1.0)
    }

    /// What it multiplies every sum by, if that is all it does.
    pub fn factor(&self) -> Option<f32> {
        let factor = self.scale.first().copied().unwrap_or(1.0);
        let is_affine = self.residual.is_none() && self.tail.is_none() && self.activation.is_none();
        (is_affine && self.scale.iter().zip(&*self.bias).all(|pair| pair == (&factor, &0.0)))
            .then_some(factor)
    }

    /// Whether it reads a tensor.
    pub fn has_operands(&self) -> bool {
        self.residual.is_some() || self.tail.as_ref().is_some_and(|tail| !tail.sources.is_empty())
    }

    /// The same with a scale and a bias for each of the `channels`, as kernels take them.
    pub fn for_channels(&self, channels: usize) -> Self {
        let spread = |values: &Arc<[f32]>| match values.len() == channels {
            true => values.clone(),
            false => (0..channels).map(|channel| values[channel % values.len()]).collect(),
        };
        Self { scale: spread(&self.scale), bias: spread(&self.bias), ..self.clone() }
    }
}

impl Convolution {
    /// The channels of the tensor that it reads.
    pub fn input_channels(&self) -> usize {
        if let Some(Prologue::Expansion { filter, .. }) = &self.prologue {
            filter.inputs
        } else {
            self.filter.inputs
        }
    }
}

impl Weights {
    pub fn packed(&self) -> Option<&Packed> {
        if let Self::Packed(packed) = self { Some(packed) } else { None }
    }

    pub fn buffer(&self) -> Option<BufferId> {
        if let Self::Plain(buffer) = *self { Some(buffer) } else { None }
    }
}

impl MatMul {
    pub fn sizes(&self, lengths: &Lengths) -> Sizes {
        let [products, rows, depth, columns] =
            [&self.products, &self.rows, &self.depth, &self.columns].map(|it| it.bind(lengths));
        Sizes { products, rows, depth, columns }
    }

    /// The operands as `[products, rows, depth]` and `[products, depth, columns]`.
    pub fn views(&self) -> [View; 2] {
        [
            self.matrices[0].view([&self.rows, &self.depth]),
            self.matrices[1].view([&self.depth, &self.columns]),
        ]
    }

    /// Whether it is really one tall matrix times one other.
    pub fn is_one_product(&self) -> bool {
        let [left, right] = &self.matrices;
        right.is_one_matrix() && left.column_stride == 1 && left.row_stride == self.depth
    }
}
