//! Every operator that the engine runs, by domain and family.

use halfwise_kernels::binary::{Arithmetic, Comparison};
use halfwise_kernels::reduce::Reducer;

use super::control::sequence;
use super::convolution::pool;
use super::elementwise::functions::{self, FUNCTIONS};
use super::elementwise::{arithmetic, cast, gated, logic};
use super::generate::{fill, random};
use super::matrix::{determinant, einsum, experts, matmul};
use super::ml::{categories, features, linear, ngrams};
use super::movement::reshape;
use super::norm::{lrn, softmax};
use super::quantized::packing;
use super::reduction::{cumulative, loss, ranking, reduce};
use super::sampling::suppression;
use super::{
    attention, control, convolution, fused, index, movement, norm, quantized, recurrent, sampling, signal,
};
use crate::ir::IntegerFunction;
use crate::operator::Family;

pub(super) const DOMAINS: &[(&str, &[Family])] = &[
    (
        "",
        &[
            PRODUCTS,
            CONVOLUTIONS,
            POOLS,
            SAMPLING,
            RECURRENT,
            NORMS,
            TRANSFORMERS,
            ELEMENTWISE,
            SIGNALS,
            QUANTIZED,
            LOSSES,
            ALGEBRA,
            RANKINGS,
            REDUCTIONS,
            LOGIC,
            FUNCTIONS,
            SHAPES,
            MOVES,
            INDICES,
            SOURCES,
            SEQUENCES,
            CONTROL,
        ],
    ),
    ("ai.onnx.ml", &[FEATURES]),
    ("ai.onnx.preview", &[PREVIEW]),
    ("com.microsoft", &[MICROSOFT]),
];

const PRODUCTS: Family =
    &[("Conv", convolution::plain::conv), ("Gemm", matmul::gemm), ("MatMul", matmul::matmul)];

const CONVOLUTIONS: Family = &[
    ("CausalConvWithState", convolution::causal::causal_conv_with_state),
    ("Col2Im", convolution::col2im::col2im),
    ("ConvInteger", convolution::quantized::conv_integer),
    ("ConvTranspose", convolution::transposed::conv_transpose),
    ("DeformConv", convolution::deformable::deform_conv),
    ("QLinearConv", convolution::quantized::qlinear_conv),
];

const SAMPLING: Family = &[
    ("AffineGrid", sampling::grid::affine_grid),
    ("GridSample", sampling::grid::grid_sample),
    ("MaxRoiPool", sampling::roi::max_roi_pool),
    ("NonMaxSuppression", suppression::non_max_suppression),
    ("Resize", sampling::resize::resize),
    ("RoiAlign", sampling::roi::roi_align),
    ("Upsample", sampling::resize::upsample),
];

const RECURRENT: Family = &[("GRU", recurrent::gru), ("LSTM", recurrent::lstm), ("RNN", recurrent::rnn)];

const POOLS: Family = &[
    ("AveragePool", pool::average_pool),
    ("GlobalAveragePool", pool::global_average_pool),
    ("GlobalLpPool", pool::global_lp_pool),
    ("GlobalMaxPool", pool::global_max_pool),
    ("LRN", lrn::lrn),
    ("LpPool", pool::lp_pool),
    ("MaxPool", pool::max_pool),
    ("MaxUnpool", pool::max_unpool),
];

const NORMS: Family = &[
    ("BatchNormalization", norm::batch::batch_normalization),
    ("GroupNormalization", norm::group::group_normalization),
    ("InstanceNormalization", norm::group::instance_normalization),
    ("LayerNormalization", norm::row::layer_normalization),
    ("LogSoftmax", softmax::log_softmax),
    ("LpNormalization", norm::vector::lp_normalization),
    ("MeanVarianceNormalization", norm::vector::mean_variance_normalization),
    ("RMSNormalization", norm::row::rms_normalization),
    ("SimplifiedLayerNormalization", norm::row::rms_normalization),
    ("Softmax", softmax::softmax),
];

const TRANSFORMERS: Family = &[
    ("Attention", attention::standard::attention),
    ("GeGLU", gated::geglu),
    ("GroupedMatMul", experts::grouped_matmul),
    ("LinearAttention", attention::linear::linear_attention),
    ("RotaryEmbedding", attention::rotary::rotary_embedding),
    ("SwiGLU", gated::swiglu),
];

const PREVIEW: Family = &[("FlexAttention", attention::flex::flex_attention)];

const MICROSOFT: Family = &[
    ("Attention", attention::microsoft::attention),
    ("BiasGelu", gated::bias_gelu),
    ("DynamicQuantizeMatMul", quantized::product::dynamic_quantize_matmul),
    ("EmbedLayerNormalization", norm::embedding::embed_layer_normalization),
    ("FastGelu", gated::fast_gelu),
    ("FusedConv", fused::fused_conv),
    ("FusedGemm", fused::fused_gemm),
    ("FusedMatMul", matmul::fused_matmul),
    ("GatherBlockQuantized", quantized::table::gather_block_quantized),
    ("Gelu", functions::gelu),
    ("GroupQueryAttention", attention::grouped::group_query_attention),
    ("MatMulIntegerToFloat", quantized::product::matmul_integer_to_float),
    ("MatMulNBits", quantized::blocks::matmul_nbits),
    ("MultiHeadAttention", attention::microsoft::multi_head_attention),
    ("QuickGelu", functions::quick_gelu),
    ("RotaryEmbedding", attention::rotary::microsoft_rotary_embedding),
    ("SkipLayerNormalization", norm::skip::skip_layer_normalization),
    ("SkipSimplifiedLayerNormalization", norm::skip::skip_simplified_layer_normalization),
];

const ELEMENTWISE: Family = &[
    ("Add", |node| arithmetic::arithmetic(node, Arithmetic::Add)),
    ("Div", |node| arithmetic::arithmetic(node, Arithmetic::Div)),
    ("Max", |node| arithmetic::arithmetic(node, Arithmetic::Max)),
    ("Mean", arithmetic::mean),
    ("Min", |node| arithmetic::arithmetic(node, Arithmetic::Min)),
    ("Mod", arithmetic::modulo),
    ("Mul", |node| arithmetic::arithmetic(node, Arithmetic::Mul)),
    ("PRelu", arithmetic::prelu),
    ("Pow", arithmetic::pow),
    ("Sub", |node| arithmetic::arithmetic(node, Arithmetic::Sub)),
    ("Sum", |node| arithmetic::arithmetic(node, Arithmetic::Add)),
    ("Cast", cast::cast),
    ("Clip", functions::clip),
    ("Gelu", functions::gelu),
];

const LOGIC: Family = &[
    ("And", |node| logic::connective(node, false)),
    ("BitShift", logic::bit_shift),
    ("BitwiseAnd", |node| logic::bitwise(node, Some(IntegerFunction::And), |a, b| a & b)),
    ("BitwiseNot", logic::bitwise_not),
    ("BitwiseOr", |node| logic::bitwise(node, Some(IntegerFunction::Or), |a, b| a | b)),
    ("BitwiseXor", |node| logic::bitwise(node, Some(IntegerFunction::Xor), |a, b| a ^ b)),
    ("Equal", |node| logic::compare(node, Comparison::Equal)),
    ("Greater", |node| logic::compare(node, Comparison::Greater)),
    ("GreaterOrEqual", |node| logic::compare(node, Comparison::GreaterEqual)),
    ("IsInf", logic::is_inf),
    ("IsNaN", logic::is_nan),
    ("Less", |node| logic::compare(node, Comparison::Less)),
    ("LessOrEqual", |node| logic::compare(node, Comparison::LessEqual)),
    ("Not", logic::not),
    ("Or", |node| logic::connective(node, true)),
    ("Where", logic::select),
    ("Xor", logic::xor),
];

const REDUCTIONS: Family = &[
    ("ReduceL1", |node| reduce::reduce(node, Reducer::L1)),
    ("ReduceL2", |node| reduce::reduce(node, Reducer::L2)),
    ("ReduceLogSum", |node| reduce::reduce(node, Reducer::LogSum)),
    ("ReduceLogSumExp", |node| reduce::reduce(node, Reducer::LogSumExp)),
    ("ReduceMax", |node| reduce::reduce(node, Reducer::Max)),
    ("ReduceMean", |node| reduce::reduce(node, Reducer::Mean)),
    ("ReduceMin", |node| reduce::reduce(node, Reducer::Min)),
    ("ReduceProd", |node| reduce::reduce(node, Reducer::Product)),
    ("ReduceSum", |node| reduce::reduce(node, Reducer::Sum)),
    ("ReduceSumSquare", |node| reduce::reduce(node, Reducer::SumSquare)),
];

const RANKINGS: Family = &[
    ("ArgMax", |node| ranking::arg_extreme(node, true)),
    ("ArgMin", |node| ranking::arg_extreme(node, false)),
    ("Hardmax", ranking::hardmax),
    ("TopK", ranking::top_k),
];

const ALGEBRA: Family = &[
    ("CumProd", cumulative::product),
    ("CumSum", cumulative::sum),
    ("Det", determinant::det),
    ("Einsum", einsum::einsum),
    ("LogCumSumExp", cumulative::log_sum_exp),
];

const LOSSES: Family = &[
    ("NegativeLogLikelihoodLoss", loss::negative_log_likelihood),
    ("SoftmaxCrossEntropyLoss", loss::softmax_cross_entropy),
];

const QUANTIZED: Family = &[
    ("DequantizeLinear", quantized::linear::dequantize),
    ("DynamicQuantizeLinear", quantized::linear::dynamic_quantize),
    ("MatMulInteger", quantized::product::matmul_integer),
    ("QLinearMatMul", quantized::product::qlinear_matmul),
    ("QuantizeLinear", quantized::linear::quantize),
];

const SIGNALS: Family = &[
    ("BlackmanWindow", signal::tables::blackman),
    ("DFT", signal::fourier::dft),
    ("HammingWindow", signal::tables::hamming),
    ("HannWindow", signal::tables::hann),
    ("MelWeightMatrix", signal::tables::mel_weight_matrix),
    ("STFT", signal::fourier::stft),
];

const SHAPES: Family = &[
    ("BitCast", cast::bit_cast),
    ("CastLike", cast::cast_like),
    ("Flatten", reshape::flatten),
    ("Identity", reshape::identity),
    ("Reshape", reshape::reshape),
    ("Shape", reshape::shape),
    ("Size", reshape::size),
    ("Squeeze", reshape::squeeze),
    ("Unsqueeze", reshape::unsqueeze),
];

const MOVES: Family = &[
    ("CenterCropPad", movement::pad::center_crop_pad),
    ("Concat", movement::concat::concat),
    ("DepthToSpace", movement::rearrange::depth_to_space),
    ("Expand", movement::rearrange::expand),
    ("Pack", packing::pack),
    ("Pad", movement::pad::pad),
    ("Slice", movement::slice::slice),
    ("SpaceToDepth", movement::rearrange::space_to_depth),
    ("Split", movement::slice::split),
    ("Tile", movement::rearrange::tile),
    ("Transpose", movement::rearrange::transpose),
    ("Unpack", packing::unpack),
];

const INDICES: Family = &[
    ("Compress", index::select::compress),
    ("EyeLike", index::mask::eye_like),
    ("Gather", index::gather::gather),
    ("GatherElements", index::gather::gather_elements),
    ("GatherND", index::gather::gather_nd),
    ("NonZero", index::select::non_zero),
    ("OneHot", index::mask::one_hot),
    ("ReverseSequence", index::gather::reverse_sequence),
    ("Scatter", index::scatter::scatter_elements),
    ("ScatterElements", index::scatter::scatter_elements),
    ("ScatterND", index::scatter::scatter_nd),
    ("TensorScatter", index::scatter::tensor_scatter),
    ("TfIdfVectorizer", ngrams::tf_idf_vectorizer),
    ("Trilu", index::mask::trilu),
    ("Unique", index::select::unique),
];

const SOURCES: Family = &[
    ("Bernoulli", random::bernoulli),
    ("ConstantOfShape", fill::constant_of_shape),
    ("Dropout", random::dropout),
    ("Multinomial", random::multinomial),
    ("RandomNormal", random::normal),
    ("RandomNormalLike", random::normal),
    ("RandomUniform", random::uniform),
    ("RandomUniformLike", random::uniform),
    ("Range", fill::range),
];

const SEQUENCES: Family = &[
    ("ConcatFromSequence", sequence::concat),
    ("OptionalGetElement", reshape::identity),
    ("OptionalHasElement", reshape::optional_has_element),
    ("SequenceAt", sequence::at),
    ("SequenceConstruct", sequence::construct),
    ("SequenceEmpty", sequence::empty),
    ("SequenceErase", sequence::erase),
    ("SequenceInsert", sequence::insert),
    ("SequenceLength", sequence::length),
    ("SplitToSequence", sequence::split),
];

const CONTROL: Family = &[
    ("If", control::branch),
    ("Loop", control::repeat::repeat),
    ("Scan", control::scan::scan),
    ("SequenceMap", control::sequence_map),
];

const FEATURES: Family = &[
    ("ArrayFeatureExtractor", features::array_feature_extractor),
    ("Binarizer", features::binarizer),
    ("CategoryMapper", categories::category_mapper),
    ("Imputer", features::imputer),
    ("LabelEncoder", categories::label_encoder),
    ("LinearClassifier", linear::linear_classifier),
    ("LinearRegressor", linear::linear_regressor),
    ("Normalizer", features::normalizer),
    ("OneHotEncoder", categories::one_hot_encoder),
    ("Scaler", features::scaler),
    ("ZipMap", categories::zip_map),
];
