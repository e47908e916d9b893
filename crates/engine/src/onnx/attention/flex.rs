//! Attention whose scores and probabilities may pass through subgraphs, which see them whole.

use halfwise_graph::{DType, Tensor, TensorView};
use halfwise_kernels::attention::{Inputs, Scores, Zeroed};
use halfwise_kernels::gemm::Matrix;
use halfwise_kernels::softmax::{self, Form};
use halfwise_kernels::{Cpu, SliceMut};

use super::heads::Heads;
use super::{Problem, converted};
use crate::onnx::control::body::Body;
use crate::onnx::matrix::multiply;
use crate::onnx::norm::Array;
use crate::onnx::support::eager::{self, tensor};
use crate::onnx::support::types::Kind;
use crate::onnx::support::types::common_dtype;
use crate::operator::{Loader, Operator};
use crate::{Result, ValueRef};

pub fn flex_attention(node: &mut Loader) -> Result<Operator> {
    let dtype = common_dtype(node, 0..3, Kind::Floats)?;
    // The softmax is float32 or wider, and each subgraph declares its own type.
    node.int("softmax_precision")?;
    let scale = node.float("scale")?;
    let mut modifier =
        |name| node.node.attributes.contains_key(name).then(|| Body::load(node, name, 1, 1)).transpose();
    let (score_mod, prob_mod) = (modifier("score_mod")?, modifier("prob_mod")?);
    Operator::eager(move |cpu, inputs| {
        let [query, key, value] = [tensor(inputs, 0)?, tensor(inputs, 1)?, tensor(inputs, 2)?];
        let of = |name, input: TensorView| Heads::of(name, input.shape(), None);
        let heads = [of("query", query)?, of("key", key)?, of("value", value)?];
        let Problem { mut kernel, scores: shape @ [batch, count, queries, keys], .. } =
            Problem::new(heads, None, scale, Heads::apart)?;
        kernel.zeroed = Zeroed::Never;
        let operands =
            Inputs { slices: &[query, key, value].map(|input| Some(input.data())), visible: &|_, _| 0..keys };
        let mut output = Tensor::zeros(dtype, &[batch, count, queries, kernel.sizes.value_depth])?;
        match (&score_mod, &prob_mod) {
            _ if keys == 0 || output.is_empty() => {}
            (None, None) => kernel.run(cpu, operands, output.data_mut()),
            _ => {
                let mut scores = Tensor::zeros(if dtype == DType::F64 { dtype } else { DType::F32 }, &shape)?;
                kernel.scores(cpu, operands, Scores::Adjusted, scores.data_mut());
                let scores = modified(cpu, score_mod.as_ref(), scores, inputs)?;
                let weights = modified(cpu, prob_mod.as_ref(), normalised(cpu, &scores)?, inputs)?;
                weigh(cpu, &weights, value, output.data_mut());
            }
        }
        Ok(vec![output.into()])
    })
}

/// What `body` makes of `values`, in their type.
fn modified(cpu: &Cpu, body: Option<&Body>, values: Tensor, inputs: &eager::Inputs) -> Result<Tensor> {
    let Some(body) = body else { return Ok(values) };
    let (shape, dtype) = (values.shape().to_vec(), values.dtype());
    let argument = converted(cpu, values.data(), body.outputs[0].0)?.unwrap_or(values).reshaped(&shape)?;
    let result = body.run([ValueRef::Tensor(argument.view())], inputs)?.remove(0).into_tensor()?;
    ensure!(result.shape() == shape, "a subgraph changed the scores from {shape:?} to {:?}", result.shape());
    Ok(converted(cpu, result.data(), dtype)?.unwrap_or(result).reshaped(&shape)?)
}

fn normalised(cpu: &Cpu, scores: &Tensor) -> Result<Tensor> {
    let (mut weights, keys) = (Tensor::zeros(scores.dtype(), scores.shape())?, scores.shape()[3]);
    if scores.dtype() == DType::F64 {
        let rows = scores.len() / keys;
        let scores = Array::read(cpu, scores.data(), &[rows, keys]);
        crate::onnx::norm::softmax::plain(scores, &[rows, 1], Form::Probability)
            .write(cpu, Some(weights.data_mut()));
    } else {
        softmax::softmax(cpu, Form::Probability, keys, 1, scores.data(), weights.data_mut());
    }
    Ok(weights)
}

/// The heads that share a value follow each other, so their weights are one tall matrix.
fn weigh(cpu: &Cpu, weights: &Tensor, value: TensorView, mut output: SliceMut) {
    let [batch, heads, keys, depth] = [0, 1, 2, 3].map(|axis| value.shape()[axis]);
    let rows = weights.len() / (batch * heads * keys);
    for head in 0..batch * heads {
        let left = Matrix::row_major(weights.data(), keys).offset(head * rows * keys);
        let right = Matrix::row_major(value.data(), depth).offset(head * keys * depth);
        let output = output.range(head * rows * depth..(head + 1) * rows * depth);
        multiply(cpu, [left, right], [rows, keys, depth], None, output);
    }
}
