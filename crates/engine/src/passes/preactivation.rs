//! Batch norm and a ReLU left to the 1×1 convolution after them, as DenseNets and pre-activation
//! ResNets have them.

use halfwise_kernels::activation::Activation;

use super::flow::{Flow, activation};
use crate::ir::{Convolution, Op, Prologue, Step};

pub(super) fn absorb_previous(flow: Flow, step: &Step) -> Option<Step> {
    let Op::Convolution(convolution) = &step.op else { return None };
    let relu = flow.feeding_only(convolution.input).filter(|_| convolution.prologue.is_none())?;
    let (Activation::Relu, normal) = activation(relu)? else { return None };
    let norm = flow.feeding_only(normal)?;
    let Op::BatchNorm { input, ref inner, ref affine, .. } = norm.op else { return None };
    // A narrowing that the ReLU took over must still round.
    let is_one_type = flow.dtype(input) == flow.dtype(convolution.input);
    (affine.coefficients()[0].len() == convolution.filter.inputs && *inner == 1 && is_one_type)
        .then_some(())?;

    let prologue = Some(Prologue::NormRelu(affine.clone()));
    Some(Step {
        name: norm.name.clone(),
        operations: [&norm.operations[..], &relu.operations, &step.operations].concat(),
        op: Op::Convolution(Convolution { input, prologue, ..*convolution.clone() }.into()),
        outputs: step.outputs.clone(),
    })
}
