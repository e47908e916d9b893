//! Neg and Abs of integers, as arithmetic that passes and every device know.

use halfwise_graph::{DType, Tensor};
use halfwise_kernels::binary::Arithmetic;

use crate::Result;
use crate::cpu::numeric::wide_dtype;
use crate::ir::Op;
use crate::onnx::support::broadcast::elementwise;
use crate::operator::{Outputs, Traced, Tracer};

pub fn negate(tracer: &mut Tracer) -> Result<Outputs> {
    let zero = tracer.literal(Tensor::zeros(tracer.input(0).dtype, &[])?);
    with_input(tracer, &zero, Arithmetic::Sub)
}

pub fn magnitude(tracer: &mut Tracer) -> Result<Outputs> {
    let input = tracer.input(0);
    if wide_dtype(input.dtype) == DType::U64 {
        return tracer.alias(&input.shape, input.layout);
    }
    let negated = negate(tracer)?.remove(0).expect("the node has an output");
    with_input(tracer, &negated, Arithmetic::Max)
}

fn with_input(tracer: &mut Tracer, left: &Traced, op: Arithmetic) -> Result<Outputs> {
    elementwise(tracer, [left, tracer.input(0)], |[left, right], shape| Op::Arithmetic {
        op,
        left,
        right,
        shape,
    })
}
