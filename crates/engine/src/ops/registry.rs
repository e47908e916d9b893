//! Every operator that the engine runs, by domain and family.

use super::*;

type Family = &'static [(&'static str, Load)];

pub(super) const DOMAINS: &[(&str, &[Family])] = &[("", &[PRODUCTS, POOLS, NORMS, ELEMENTWISE, SHAPES])];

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
    ("Flatten", reshape::flatten),
    ("Identity", reshape::identity),
    ("Reshape", reshape::reshape),
    ("Shape", reshape::shape),
];
