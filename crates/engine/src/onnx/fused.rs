//! ONNX Runtime's products with an activation. Their parts are separate steps, which the passes merge again.

use halfwise_kernels::activation::Activation;

use super::convolution::plain::conv;
use super::elementwise::functions::{Function, activate};
use super::matrix::matmul::gemm;
use super::support::parts::{add, between_parts, part};
use super::support::types::all_vectorised;
use crate::operator::{Load, Loader, Operator};
use crate::{Error, Result};

/// A convolution's input that is added before the activation.
const RESIDUAL: usize = 3;

pub fn fused_conv(node: &mut Loader) -> Result<Operator> {
    let given = node.floats("activation_params")?.unwrap_or_default();
    let (name, mut rest) = (node.string("activation")?, given.iter().copied());
    let mut next = |wanted: &str| match rest.next() {
        Some(value) => Ok(value),
        None => bail!("activation_params {given:?} lacks the activation's {wanted}"),
    };
    let activation = match name.as_deref() {
        None => None,
        Some("Clip") => Some(Activation::Clip { min: next("min")?, max: next("max")? }),
        Some(name) => Some(named(name, &mut |wanted| next(wanted).map(Some))?),
    };
    load(node, conv, activation)
}

pub fn fused_gemm(node: &mut Loader) -> Result<Operator> {
    let mut attribute = |name: &str| node.float(&format!("activation_{name}"));
    // An activation that has no use for one of them may still be given it.
    ["alpha", "beta", "gamma"].into_iter().try_for_each(|name| attribute(name).map(drop))?;
    let name = node.string("activation")?;
    let activation = name.map(|name| named(&name, &mut |it| node.float(&format!("activation_{it}"))));
    load(node, gemm, activation.transpose()?)
}

fn named(name: &str, attribute: &mut dyn FnMut(&str) -> Result<Option<f32>>) -> Result<Activation> {
    let function = Function::named(name, attribute)?;
    function.vector.ok_or_else(|| Error::unsupported(format!("the activation {name:?} is not supported")))
}

fn load(node: &mut Loader, product: Load, activation: Option<Activation>) -> Result<Operator> {
    ensure_supported!(all_vectorised(node)?, "float64 is not supported");
    let Operator::Traced(product) = product(node)? else { unreachable!("a product's shape needs no data") };
    let dtype = node.output_dtype(0)?;
    let before_activation = if activation.is_some() { between_parts(node, dtype) } else { dtype };
    let before_residual =
        if node.has_input(RESIDUAL) { between_parts(node, dtype) } else { before_activation };
    Operator::traced(move |tracer| {
        let mut sums = part(tracer, tracer.inputs, before_residual, &product)?;
        if let Some(residual) = tracer.optional(RESIDUAL) {
            let (own, shape) = (&residual.shape, &sums.shape);
            ensure!(tracer.symbols.all_equal(own, shape), "Z is {own:?}, but the output is {shape:?}");
            sums = add(tracer, [&sums, residual], before_activation)?;
        }
        match activation {
            Some(function) => tracer.part(&[Some(sums)], &[Some(dtype)], |tracer| activate(tracer, function)),
            None => Ok(vec![Some(sums)]),
        }
    })
}
