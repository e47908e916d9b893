//! A convolution and its epilogue as cuDNN's operations.

use std::sync::Arc;

use cudarc::cudnn::sys::cudnnBackendAttributeName_t::*;
use cudarc::cudnn::sys::cudnnBackendDescriptorType_t::*;
use cudarc::cudnn::sys::cudnnPointwiseMode_t::*;
use cudarc::cudnn::sys::*;
use halfwise_kernels::DType;

use super::descriptor::Descriptor;
use super::graph::{FIRST_VIRTUAL, FLOAT, Port};
use super::{Cudnn, Graph};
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

/// `relu(sums + residual + bias)`, with a bias of the convolution's own type.
///
/// Precompiled engines match nothing else: no other order, no scale, no float32 bias beside half
/// precision, no ReLU without a bias, and none with a ceiling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tail {
    pub residual: bool,
    pub relu: bool,
}

impl Cudnn {
    pub fn convolution(&'static self, conv: &Convolution, tail: Option<Tail>) -> Result<Graph> {
        let tensor = |id, dtype, shape @ [_, channels, height, width]: [i64; 4]| {
            self.tensor(id, dtype, shape, [height * width * channels, 1, width * channels, channels])?
                .finish()
        };
        let stored = |port: Port, shape| tensor(port as i64, conv.dtype, shape);
        let mut stages = Vec::new();
        if let Some(Tail { residual, relu }) = tail {
            if residual {
                stages.push((CUDNN_POINTWISE_ADD, Some(stored(Port::Residual, conv.output)?)));
            }
            stages.push((CUDNN_POINTWISE_ADD, Some(stored(Port::Bias, [1, conv.output[1], 1, 1])?)));
            stages.extend(relu.then_some((CUDNN_POINTWISE_RELU_FWD, None)));
        }
        let result = |stage: usize| match stage == stages.len() {
            true => stored(Port::Output, conv.output),
            false => tensor(FIRST_VIRTUAL + stage as i64, DType::F32, conv.output),
        };
        let mut value = result(0)?;
        let convolve = Descriptor::new(self, CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)?
            .set_parts(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, &[&stored(Port::Input, conv.input)?])?
            .set_parts(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, &[&stored(Port::Weights, conv.weights)?])?
            .set_parts(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, &[&value])?
            .set_parts(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, &[&self.geometry(conv)?])?
            .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, &[1f32])?
            .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, &[0f32])?;
        let mut operations = vec![convolve.finish()?];
        for (mode, operand) in &stages {
            let input = std::mem::replace(&mut value, result(operations.len())?);
            operations.push(self.pointwise(*mode, &input, operand.as_ref(), &value)?);
        }
        Graph::new(self, &operations, conv.dtype)
    }

    fn geometry(&'static self, conv: &Convolution) -> Result<Arc<Descriptor>> {
        Descriptor::new(self, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)?
            .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, &[FLOAT])?
            .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, &[cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION])?
            .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, &[2i64])?
            .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, &conv.padding[0])?
            .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, &conv.padding[1])?
            .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, &conv.dilations)?
            .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, &conv.strides)?
            .finish()
    }
}
