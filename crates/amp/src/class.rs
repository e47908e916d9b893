//! What operators do to the size and the bits of their values. Which types they may take is for
//! the schemas to say.

use halfwise_graph::Node;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Sums of products: where the time and the weights are.
    Product,
    /// Copies elements unchanged.
    Move,
    /// Picks or averages elements, and is best done as part of the step before.
    Filter,
    /// Its results are small whatever comes in.
    Bounded,
    /// Its results are small, and its inputs after the first are parameters.
    Norm,
    Power,
    Sum,
    Exp,
    Log,
    /// A small change in its input can change its result altogether.
    Threshold,
    /// Its input is an angle, whose absolute error counts.
    Periodic,
    /// Takes coordinates in the type of its data.
    Sampler,
    Arithmetic,
}

impl Class {
    pub fn of(node: &Node) -> Self {
        match node.op_type.as_str() {
            "Conv" | "ConvTranspose" | "Gemm" | "MatMul" | "GroupedMatMul" | "Einsum" => Self::Product,
            "Attention" | "MultiHeadAttention" | "LSTM" | "GRU" | "RNN" => Self::Product,
            "Identity" | "Cast" | "CastLike" | "Dropout" | "Reshape" | "Flatten" | "Squeeze"
            | "Unsqueeze" | "Transpose" | "Expand" | "Tile" | "Concat" | "Split" | "Slice" | "Pad"
            | "Where" | "Trilu" | "Gather" | "GatherElements" | "GatherND" | "Compress" | "DepthToSpace"
            | "SpaceToDepth" => Self::Move,
            "Relu" | "LeakyRelu" | "PRelu" | "HardSwish" | "Clip" | "MaxPool" | "AveragePool"
            | "GlobalMaxPool" | "GlobalAveragePool" | "ReduceMax" | "ReduceMin" => Self::Filter,
            "Softmax" | "Sigmoid" | "HardSigmoid" | "Tanh" | "Erf" | "Softsign" | "Atan" => Self::Bounded,
            "BatchNormalization"
            | "InstanceNormalization"
            | "GroupNormalization"
            | "LayerNormalization"
            | "RMSNormalization"
            | "SkipLayerNormalization"
            | "LpNormalization"
            | "MeanVarianceNormalization" => Self::Norm,
            "Pow" | "Reciprocal" | "ReduceL2" | "ReduceSumSquare" => Self::Power,
            "Mul" if node.inputs.first() == node.inputs.get(1) => Self::Power,
            "ReduceSum" | "ReduceL1" | "ReduceProd" | "CumSum" | "CumProd" | "Det" | "DFT" | "STFT" => {
                Self::Sum
            }
            "Exp" | "Expm1" | "Sinh" | "Cosh" => Self::Exp,
            "Log" | "Log1p" | "ReduceLogSum" | "Atanh" => Self::Log,
            "Floor"
            | "Ceil"
            | "Round"
            | "Sign"
            | "Mod"
            | "Equal"
            | "Less"
            | "LessOrEqual"
            | "Greater"
            | "GreaterOrEqual"
            | "ThresholdedRelu"
            | "Shrink"
            | "TopK"
            | "ArgMax"
            | "ArgMin"
            | "Hardmax"
            | "NonZero"
            | "Unique"
            | "OneHot"
            | "NonMaxSuppression"
            | "QuantizeLinear"
            | "DynamicQuantizeLinear"
            | "BitCast"
            | "Bernoulli"
            | "Multinomial" => Self::Threshold,
            "Sin" | "Cos" | "Tan" => Self::Periodic,
            "RoiAlign" | "MaxRoiPool" | "DeformConv" | "AffineGrid" => Self::Sampler,
            _ => Self::Arithmetic,
        }
    }

    /// Whether its results have an ordinary size, however large its inputs.
    pub fn tames(self) -> bool {
        matches!(self, Self::Bounded | Self::Norm | Self::Periodic)
    }
}

/// Whether a node does more than store, convert or measure a value. The others take whatever type suits.
pub fn computes(node: &Node) -> bool {
    !["Cast", "CastLike", "Constant", "Identity", "Shape", "Size"].iter().any(|op_type| node.is(op_type))
}
