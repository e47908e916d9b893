//! The one table of what operators do to their values. Which types they may take is for the schemas to say.

use crate::Node;

/// An attribute by which a session lets a float32 `MatMulNBits` round its rows as a half-precision one does.
pub const ROUNDS_ROWS: &str = "halfwise_rounds_rows";

/// What an operator does to the size and the bits of its values. Each has one class.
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
        let is_square = node.op_type == "Mul" && node.inputs.first() == node.inputs.get(1);
        if is_square { Self::Power } else { row(&node.op_type).0 }
    }

    /// Whether its results have an ordinary size, however large its inputs.
    pub fn tames(self) -> bool {
        matches!(self, Self::Bounded | Self::Norm | Self::Periodic)
    }
}

/// What some standard operators have in common, whatever their classes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Property {
    /// It only copies, picks or fills in elements, and so cannot overflow.
    OnlyCopies,
    /// It only stores, converts or measures a value, and so takes whatever type suits.
    Passive,
    /// Each element of its result comes from the same place in its first input.
    KeepsOrder,
    /// Each element of its result is one of its first input's, up to rounding.
    KeepsValues,
    /// It converts elements to another type.
    Casts,
    /// Its result depends on its input's shape alone.
    Measures,
    /// It yields a tensor that is stored in an attribute.
    Stores,
    /// It draws random numbers, from a seed that is a float.
    Draws,
    /// It tells which of two values is the larger.
    Compares,
    /// Its inputs' absolute errors add up in its result.
    Adds,
    /// It takes the mean over whole axes.
    Averages,
}

impl Node {
    /// Whether this is a standard operator with `property`.
    pub fn has(&self, property: Property) -> bool {
        self.domain.is_empty() && row(&self.op_type).1.contains(&property)
    }
}

/// Whether a node [only copies](Property::OnlyCopies), picks or fills in elements. A cast does not.
pub fn only_copies(node: &Node) -> bool {
    node.has(Property::OnlyCopies)
}

/// Whether a node does more than store, convert or measure a value.
pub fn computes(node: &Node) -> bool {
    !node.has(Property::Passive)
}

fn row(op_type: &str) -> (Class, &'static [Property]) {
    use Class::*;
    use Property::*;
    match op_type {
        "Conv" | "ConvTranspose" | "Gemm" | "MatMul" | "GroupedMatMul" | "Einsum" => (Product, &[]),
        "FusedConv" | "FusedGemm" | "FusedMatMul" => (Product, &[]),
        "Attention" | "MultiHeadAttention" | "LSTM" | "GRU" | "RNN" => (Product, &[]),
        "GroupQueryAttention" | "MatMulNBits" => (Product, &[]),

        "Identity" => (Move, &[OnlyCopies, KeepsOrder, KeepsValues, Passive]),
        "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" => (Move, &[OnlyCopies, KeepsOrder, KeepsValues]),
        "Transpose" | "Slice" | "Gather" => (Move, &[OnlyCopies, KeepsValues]),
        "Expand" | "Tile" | "Split" | "Pad" => (Move, &[OnlyCopies]),
        "Concat" => (Move, &[OnlyCopies, Adds]),
        "Cast" => (Move, &[Casts, KeepsOrder, KeepsValues, Passive]),
        "CastLike" => (Move, &[Casts, Passive]),
        "Dropout" => (Move, &[KeepsValues]),
        "Where" | "Trilu" | "GatherElements" | "GatherND" | "Compress" => (Move, &[]),
        "DepthToSpace" | "SpaceToDepth" => (Move, &[]),

        "MaxPool" => (Filter, &[OnlyCopies]),
        "GlobalAveragePool" => (Filter, &[Averages]),
        "Relu" | "LeakyRelu" | "PRelu" | "HardSwish" | "Clip" => (Filter, &[]),
        "AveragePool" | "GlobalMaxPool" | "ReduceMax" | "ReduceMin" => (Filter, &[]),

        "Softmax" | "Sigmoid" | "HardSigmoid" | "Tanh" | "Erf" | "Softsign" | "Atan" => (Bounded, &[]),

        "BatchNormalization" | "InstanceNormalization" | "GroupNormalization" => (Norm, &[]),
        "LayerNormalization" | "RMSNormalization" | "SkipLayerNormalization" => (Norm, &[]),
        "SimplifiedLayerNormalization" | "SkipSimplifiedLayerNormalization" => (Norm, &[]),
        "LpNormalization" | "MeanVarianceNormalization" | "EmbedLayerNormalization" => (Norm, &[]),

        "Pow" | "Reciprocal" | "ReduceL2" | "ReduceSumSquare" => (Power, &[]),
        "ReduceSum" | "ReduceL1" | "ReduceProd" | "CumSum" | "CumProd" | "Det" | "DFT" | "STFT" => (Sum, &[]),
        "Exp" | "Expm1" | "Sinh" | "Cosh" => (Exp, &[]),
        "Log" | "Log1p" | "ReduceLogSum" | "Atanh" => (Log, &[]),

        "Less" | "LessOrEqual" | "Greater" | "GreaterOrEqual" => (Threshold, &[Compares]),
        "OneHot" => (Threshold, &[OnlyCopies]),
        "Bernoulli" | "Multinomial" => (Threshold, &[Draws]),
        "Floor" | "Ceil" | "Round" | "Sign" | "Mod" | "Equal" | "ThresholdedRelu" | "Shrink" => {
            (Threshold, &[])
        }
        "TopK" | "ArgMax" | "ArgMin" | "Hardmax" | "NonZero" | "Unique" | "NonMaxSuppression" => {
            (Threshold, &[])
        }
        "QuantizeLinear" | "DynamicQuantizeLinear" | "BitCast" => (Threshold, &[]),
        "LinearClassifier" | "OneHotEncoder" | "LabelEncoder" | "Binarizer" => (Threshold, &[]),

        "Sin" | "Cos" | "Tan" => (Periodic, &[]),
        "RoiAlign" | "MaxRoiPool" | "DeformConv" | "AffineGrid" => (Sampler, &[]),

        "Add" | "Sub" | "Sum" | "Mean" => (Arithmetic, &[Adds]),
        "ReduceMean" => (Arithmetic, &[Averages]),
        "Not" => (Arithmetic, &[KeepsOrder]),
        "Shape" | "Size" => (Arithmetic, &[Measures, Passive]),
        "Constant" => (Arithmetic, &[Stores, Passive]),
        "ConstantOfShape" => (Arithmetic, &[Stores, OnlyCopies]),
        "RandomNormal" | "RandomNormalLike" | "RandomUniform" | "RandomUniformLike" => (Arithmetic, &[Draws]),
        _ => (Arithmetic, &[]),
    }
}
