//! Building an operator from the steps of others.

use halfwise_graph::DType;
use halfwise_kernels::binary::Arithmetic;

use crate::Result;
use crate::ir::Op;
use crate::onnx::elementwise::arithmetic::binary;
use crate::operator::{Loader, Outputs, Traced, Tracer};

/// The type of the values between the parts of a node whose result is of `dtype`.
///
/// The passes merge the parts best if they look like separate nodes. Without passes, only float32 lets the node
/// round once.
pub fn between_parts(node: &Loader, dtype: DType) -> DType {
    if dtype.is_vectorised() && !node.scope.options.fuse { DType::F32 } else { dtype }
}

/// What `operator` makes of `inputs`, as one value of `dtype`.
pub fn part(
    tracer: &mut Tracer,
    inputs: &[Option<Traced>],
    dtype: DType,
    operator: impl FnOnce(&mut Tracer) -> Result<Outputs>,
) -> Result<Traced> {
    Ok(tracer.part(inputs, &[Some(dtype)], operator)?.swap_remove(0).expect("it has a type"))
}

pub fn add(tracer: &mut Tracer, terms: [&Traced; 2], dtype: DType) -> Result<Traced> {
    part(tracer, &[], dtype, |tracer| binary(tracer, Arithmetic::Add, terms))
}

pub fn cast(tracer: &mut Tracer, value: &Traced, dtype: DType) -> Result<Traced> {
    if value.dtype == dtype {
        return Ok(value.clone());
    }
    let op = Op::Cast { input: value.buffer };
    part(tracer, &[], dtype, |tracer| tracer.step(op, &[&value.shape], value.layout))
}
