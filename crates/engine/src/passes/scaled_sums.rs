//! The cast and the scale that turn a quantised layer's sums into floats, done while those are in cache.
//!
//! The product then has an epilogue, into which later passes fold what follows.

use halfwise_kernels::DType;
use halfwise_kernels::binary::Arithmetic;

use super::flow::Flow;
use super::operands::Binary;
use crate::ir::{ByteProduct, Epilogue, Op, Step};

pub(super) fn absorb_following(flow: Flow, step: &Step) -> Option<Step> {
    let Op::ByteProduct(product) = &step.op else { return None };
    let [cast] = flow.readers(step.output()).filter(|_| product.scaled.is_none())?;
    (matches!(cast.op, Op::Cast { .. }) && flow.dtype(cast.output()) == DType::F32).then_some(())?;
    let ([scaling], columns) = (flow.readers(cast.output())?, product.weights.shape()[1]);
    let Binary { op, own, other: factors, output, .. } = Binary::of(scaling, cast.output())?;
    let fits = flow.len(factors.id) == 1 || flow.is_per_column(factors, &columns.into(), &flow.len(output));
    (op == Arithmetic::Mul && own.is_whole() && fits && flow.dtype(factors.id) == DType::F32).then_some(())?;

    // Adding a negative zero changes no bit.
    let scaled = Some((factors.id, Epilogue::affine(1.0, vec![-0.0; columns])));
    Some(Step {
        name: step.name.clone(),
        operations: [step, cast, scaling].iter().flat_map(|step| step.operations.clone()).collect(),
        op: Op::ByteProduct(ByteProduct { scaled, ..*product.clone() }.into()),
        outputs: scaling.outputs.clone(),
    })
}
