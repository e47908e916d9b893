//! A convolution and its epilogue as cuDNN's operations.

use std::sync::Arc;

use cudarc::cudnn::sys::cudnnBackendAttributeName_t::*;
use cudarc::cudnn::sys::cudnnBackendDescriptorType_t::*;
use cudarc::cudnn::sys::cudnnPointwiseMode_t::*;
use cudarc::cudnn::sys::*;
use halfwise_kernels::DType;

use super::Cudnn;
use super::descriptor::Descriptor;
use crate::Result;

/// A convolution of channels-last images. The weights are channels-last too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    pub dtype: DType,
    /// Each in ONNX's order of axes.
    pub input: [i64; 4],
    pub weights: [i64; 4],
    pub output: [i64; 4],
    pub strides: [i64; 2],
    pub dilations: [i64; 2],
    /// Before and after.
    pub padding: [[i64; 2]; 2],
}

/// What is applied to the float32 sums, in this order. The scale and the bias are float32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tail {
    pub scale: bool,
    pub bias: bool,
    pub residual: bool,
    /// The bits of the float32 at which a ReLU is cut off.
    pub relu: Option<u32>,
}

/// Names the tensors that are in memory.
#[derive(Clone, Copy)]
pub enum Port {
    Input = 1,
    Weights,
    Output,
    Scale,
    Bias,
    Residual,
}

const FIRST_VIRTUAL: i64 = 100;
const FLOAT: cudnnDataType_t = cudnnDataType_t::CUDNN_DATA_FLOAT;

/// The operations, in running order.
pub(super) fn operations(
    cudnn: &'static Cudnn,
    conv: &Convolution,
    tail: Tail,
) -> Result<Vec<Arc<Descriptor>>> {
    let stored = |port: Port, dtype, shape| tensor(cudnn, port as i64, dtype, shape);
    let by_channel = |port| stored(port, DType::F32, [1, conv.output[1], 1, 1]).map(Some);
    let stages = [
        tail.scale.then(|| (CUDNN_POINTWISE_MUL, by_channel(Port::Scale))),
        tail.bias.then(|| (CUDNN_POINTWISE_ADD, by_channel(Port::Bias))),
        tail.residual
            .then(|| (CUDNN_POINTWISE_ADD, stored(Port::Residual, conv.dtype, conv.output).map(Some))),
        tail.relu.map(|_| (CUDNN_POINTWISE_RELU_FWD, Ok(None))),
    ];
    let count = stages.iter().flatten().count();
    let result = |stage: usize| match stage == count {
        true => stored(Port::Output, conv.dtype, conv.output),
        false => tensor(cudnn, FIRST_VIRTUAL + stage as i64, DType::F32, conv.output),
    };
    let mut value = result(0)?;
    let convolve = Descriptor::new(cudnn, CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)?
        .set_parts(
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
            &[&stored(Port::Input, conv.dtype, conv.input)?],
        )?
        .set_parts(
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
            &[&stored(Port::Weights, conv.dtype, conv.weights)?],
        )?
        .set_parts(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, &[&value])?
        .set_parts(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, &[&geometry(cudnn, conv)?])?
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, &[1f32])?
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, &[0f32])?;
    let mut operations = vec![convolve.finish()?];
    for (mode, operand) in stages.into_iter().flatten() {
        let input = std::mem::replace(&mut value, result(operations.len())?);
        let mut operation = Descriptor::new(cudnn, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)?
            .set_parts(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, &[&function(cudnn, mode, tail)?])?
            .set_parts(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, &[&input])?
            .set_parts(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, &[&value])?;
        if let Some(operand) = operand? {
            operation = operation.set_parts(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, &[&operand])?;
        }
        operations.push(operation.finish()?);
    }
    Ok(operations)
}

fn tensor(cudnn: &'static Cudnn, id: i64, dtype: DType, shape: [i64; 4]) -> Result<Arc<Descriptor>> {
    let [_, channels, height, width] = shape;
    let data_type = match dtype {
        DType::F16 => cudnnDataType_t::CUDNN_DATA_HALF,
        DType::BF16 => cudnnDataType_t::CUDNN_DATA_BFLOAT16,
        _ => FLOAT,
    };
    Descriptor::new(cudnn, CUDNN_BACKEND_TENSOR_DESCRIPTOR)?
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, &[data_type])?
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, &shape)?
        .set(CUDNN_ATTR_TENSOR_STRIDES, &[height * width * channels, 1, width * channels, channels])?
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, &[id])?
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, &[16i64])?
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, &[id >= FIRST_VIRTUAL])?
        .finish()
}

fn geometry(cudnn: &'static Cudnn, conv: &Convolution) -> Result<Arc<Descriptor>> {
    Descriptor::new(cudnn, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)?
        .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, &[FLOAT])?
        .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, &[cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION])?
        .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, &[2i64])?
        .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, &conv.padding[0])?
        .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, &conv.padding[1])?
        .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, &conv.dilations)?
        .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, &conv.strides)?
        .finish()
}

fn function(cudnn: &'static Cudnn, mode: cudnnPointwiseMode_t, tail: Tail) -> Result<Arc<Descriptor>> {
    let function = Descriptor::new(cudnn, CUDNN_BACKEND_POINTWISE_DESCRIPTOR)?
        .set(CUDNN_ATTR_POINTWISE_MODE, &[mode])?
        .set(CUDNN_ATTR_POINTWISE_MATH_PREC, &[FLOAT])?;
    match tail.relu.filter(|_| mode == CUDNN_POINTWISE_RELU_FWD) {
        Some(ceiling) => function
            .set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, &[cudnnNanPropagation_t::CUDNN_PROPAGATE_NAN])?
            .set(CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP, &[f64::from(f32::from_bits(ceiling))])?
            .finish(),
        None => function.finish(),
    }
}
