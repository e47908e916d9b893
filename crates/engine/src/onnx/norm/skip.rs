//! ONNX Runtime's norms of `input + skip + bias`, whose last output is that sum.

use halfwise_graph::DType;

use super::row::Normalisation;
use crate::Result;
use crate::onnx::support::broadcast::check_fills;
use crate::onnx::support::parts::{add, between_parts, cast};
use crate::onnx::support::types::all_vectorised;
use crate::operator::{Loader, Operator};

const SUM: usize = 3;

pub fn skip_layer_normalization(node: &mut Loader) -> Result<Operator> {
    load(node, true)
}

pub fn skip_simplified_layer_normalization(node: &mut Loader) -> Result<Operator> {
    load(node, false)
}

/// The additions are steps of their own, so that they join the product before them.
fn load(node: &mut Loader, centres: bool) -> Result<Operator> {
    ensure!(all_vectorised(node)?, "float64 is not supported");
    let norm = Normalisation::new(-1, centres, node.float("epsilon")?.unwrap_or(1e-12), true);
    let sum_dtype = node.has_output(SUM).then(|| node.output_dtype(SUM)).transpose()?;
    let between = sum_dtype.map_or(DType::F32, |dtype| between_parts(node, dtype));
    Operator::traced(move |tracer| {
        let shape = tracer.shape(0);
        ensure!(shape.last().is_some_and(|len| *len != 0), "the input {shape:?} has no channels");
        let [shift, bias] =
            if centres { [3, 4].map(|it| tracer.optional(it)) } else { [None, tracer.optional(3)] };
        check_fills(tracer.symbols, "skip", tracer.shape(1), shape)?;
        let mut sum = add(tracer, [tracer.input(0), tracer.input(1)], between)?;
        if let Some(bias) = bias {
            check_fills(tracer.symbols, "bias", &bias.shape, shape)?;
            sum = add(tracer, [&sum, bias], between)?;
        }
        let inputs = [Some(&sum), tracer.optional(2), shift].map(|input| input.cloned());
        let dtypes = &tracer.dtypes()[..tracer.dtypes().len().min(SUM)];
        let mut outputs = tracer.part(&inputs, dtypes, |tracer| norm.trace(tracer))?;
        outputs.push(sum_dtype.map(|dtype| cast(tracer, &sum, dtype)).transpose()?);
        Ok(outputs)
    })
}
