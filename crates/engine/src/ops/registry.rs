//! Every operator that the engine runs, by domain and family.

use super::*;

type Family = &'static [(&'static str, Load)];

pub(super) const DOMAINS: &[(&str, &[Family])] =
    &[("", &[PRODUCTS, POOLS, NORMS, ELEMENTWISE, SHAPES, MOVES, INDICES, SOURCES])];

const PRODUCTS: Family = &[("Conv", conv::conv), ("Gemm", matmul::gemm), ("MatMul", matmul::matmul)];

const POOLS: Family = &[
    ("AveragePool", pool::average_pool),
    ("GlobalAveragePool", pool::global_average_pool),
    ("GlobalMaxPool", pool::global_max_pool),
    ("MaxPool", pool::max_pool),
];

const NORMS: Family = &[
    ("BatchNormalization", batch_norm::batch_normalization),
    ("LogSoftmax", softmax::log_softmax),
    ("Softmax", softmax::softmax),
];

const ELEMENTWISE: Family = &[
    ("Add", arithmetic::add),
    ("Cast", cast::cast),
    ("Clip", activation::clip),
    ("Div", arithmetic::div),
    ("Mul", arithmetic::mul),
    ("Relu", activation::relu),
    ("Sigmoid", activation::sigmoid),
    ("Sub", arithmetic::sub),
];

const SHAPES: Family = &[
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
    ("Pad", movement::pad::pad),
    ("Slice", movement::slice::slice),
    ("SpaceToDepth", movement::rearrange::space_to_depth),
    ("Split", movement::slice::split),
    ("Tile", movement::rearrange::tile),
    ("Transpose", movement::rearrange::transpose),
];

const INDICES: Family = &[("Gather", index::gather::gather)];

const SOURCES: Family = &[
    ("ConstantOfShape", generate::constant_of_shape),
    ("Dropout", random::dropout),
    ("Range", generate::range),
];
