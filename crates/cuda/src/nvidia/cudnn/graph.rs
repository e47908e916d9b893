//! The tensors and pointwise operations that all our graphs are made of.

use std::sync::Arc;

use cudarc::cudnn::sys::cudnnBackendAttributeName_t::*;
use cudarc::cudnn::sys::cudnnBackendDescriptorType_t::*;
use cudarc::cudnn::sys::*;
use halfwise_kernels::DType;

use super::Cudnn;
use super::descriptor::Descriptor;
use crate::Result;

/// Names the tensors that are in memory. Attention's query is its input, and its mask is its bias.
#[derive(Clone, Copy)]
pub enum Port {
    Input = 1,
    Weights,
    Output,
    Bias,
    Residual,
    Key,
    Value,
    Scale,
    Fill,
}

/// The tensors from this number on are in no memory.
pub(super) const FIRST_VIRTUAL: i64 = 100;
pub(super) const FLOAT: cudnnDataType_t = cudnnDataType_t::CUDNN_DATA_FLOAT;

impl Cudnn {
    /// It is left unfinished.
    pub(super) fn tensor(
        &'static self,
        id: i64,
        dtype: DType,
        shape: [i64; 4],
        strides: [i64; 4],
    ) -> Result<Descriptor> {
        let data_type = match dtype {
            DType::F16 => cudnnDataType_t::CUDNN_DATA_HALF,
            DType::BF16 => cudnnDataType_t::CUDNN_DATA_BFLOAT16,
            _ => FLOAT,
        };
        Descriptor::new(self, CUDNN_BACKEND_TENSOR_DESCRIPTOR)?
            .set(CUDNN_ATTR_TENSOR_DATA_TYPE, &[data_type])?
            .set(CUDNN_ATTR_TENSOR_DIMENSIONS, &shape)?
            .set(CUDNN_ATTR_TENSOR_STRIDES, &strides)?
            .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, &[id])?
            .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, &[16i64])?
            .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, &[id >= FIRST_VIRTUAL])
    }

    /// An operation in float32, on one tensor or two.
    pub(super) fn pointwise(
        &'static self,
        mode: cudnnPointwiseMode_t,
        input: &Arc<Descriptor>,
        operand: Option<&Arc<Descriptor>>,
        output: &Arc<Descriptor>,
    ) -> Result<Arc<Descriptor>> {
        let mut function = Descriptor::new(self, CUDNN_BACKEND_POINTWISE_DESCRIPTOR)?
            .set(CUDNN_ATTR_POINTWISE_MODE, &[mode])?
            .set(CUDNN_ATTR_POINTWISE_MATH_PREC, &[FLOAT])?;
        if mode == cudnnPointwiseMode_t::CUDNN_POINTWISE_RELU_FWD {
            function = function
                .set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, &[cudnnNanPropagation_t::CUDNN_PROPAGATE_NAN])?;
        }
        let operation = Descriptor::new(self, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)?
            .set_parts(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, &[&function.finish()?])?
            .set_parts(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, &[input])?
            .set_parts(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, &[output])?;
        match operand {
            Some(operand) => operation.set_parts(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, &[operand])?.finish(),
            None => operation.finish(),
        }
    }
}
