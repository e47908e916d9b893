//! Folding batch norm, biases, a residual and an activation into the product before them.

use halfwise_kernels::activation::Activation;
use halfwise_kernels::binary::Arithmetic;

use super::Readers;
use crate::operator::{Kernel, Product, Role};
use crate::plan::step::{Buffer, BufferId, Step, Steps};

pub(super) fn fuse(steps: &mut Steps) {
    let readers = Readers::new(steps);
    for index in 0..steps.steps.len() {
        let Some(mut head) = steps.steps[index].take_if(|step| matches!(step.kernel, Kernel::Product(_)))
        else {
            continue;
        };
        // The product moves to the place of the step that it absorbs, where all that step's inputs
        // are ready. The loop meets it again there.
        let place = absorb_next(&mut head, steps, &readers).unwrap_or(index);
        steps.steps[place] = Some(head);
    }
}

/// Takes over the step after `head` if it can, and returns that step's place.
fn absorb_next(head: &mut Step, steps: &mut Steps, readers: &Readers) -> Option<usize> {
    let sums = head.writes().next()?;
    let place = match readers.exactly(sums) {
        Some([next]) => absorb(head, steps.steps[next].as_ref()?, sums, &steps.buffers).then_some(next)?,
        None => absorb_silu(head, steps, readers, sums)?,
    };
    let absorbed = steps.steps[place].take()?;
    head.operations.extend(absorbed.operations);
    head.outputs = absorbed.outputs;
    Some(place)
}

fn absorb(head: &mut Step, next: &Step, sums: BufferId, buffers: &[Buffer]) -> bool {
    let Kernel::Product(product @ Product { activation: None, .. }) = &mut head.kernel else { return false };
    let Some(output) = next.writes().next().map(|id| &buffers[id]) else { return false };
    match next.kernel.role() {
        Role::Activation(activation) if next.inputs[0] == Some(sums) => {
            product.activation = Some(*activation);
            true
        }
        Role::Affine { input, scale, bias }
            if next.inputs[*input] == Some(sums) && product.residual.is_none() =>
        {
            absorb_affine(product, scale, bias)
        }
        Role::Elementwise(Arithmetic::Add) if product.residual.is_none() => {
            let Some(other) = next.reads().find(|&id| id != sums && buffers[id].dtype == output.dtype) else {
                return false;
            };
            product.residual = Some(head.inputs.len());
            head.inputs.push(Some(other));
            true
        }
        _ => false,
    }
}

fn absorb_affine(product: &mut Product, scale: &[f32], bias: &[f32]) -> bool {
    if !product.scale.len().is_multiple_of(scale.len()) {
        return false;
    }
    let (scale, bias) = (scale.iter().cycle(), bias.iter().cycle());
    let scales: Vec<f32> =
        product.scale.iter().zip(scale.clone()).map(|(first, second)| first * second).collect();
    let biases: Vec<f32> = product
        .bias
        .iter()
        .zip(scale)
        .zip(bias)
        .map(|((first, scale), second)| first * scale + second)
        .collect();
    // Infinities do not distribute over a sum.
    let finite = scales.iter().chain(&biases).all(|value| value.is_finite());
    if finite {
        (product.scale, product.bias) = (scales, biases);
    }
    finite
}

/// Exporters write SiLU as `x * Sigmoid(x)`.
fn absorb_silu(head: &mut Step, steps: &mut Steps, readers: &Readers, sums: BufferId) -> Option<usize> {
    let Kernel::Product(product @ Product { activation: None, .. }) = &mut head.kernel else { return None };
    let [gate, multiply] = readers.exactly(sums)?;
    let (sigmoid, gated) = (steps.steps[gate].as_ref()?, steps.steps[multiply].as_ref()?);
    let is_silu = *sigmoid.kernel.role() == Role::Activation(Activation::Sigmoid)
        && *gated.kernel.role() == Role::Elementwise(Arithmetic::Mul)
        && readers.exactly(sigmoid.writes().next()?) == Some([multiply])
        && (product.residual.is_none()
            || steps.buffers[gated.writes().next()?].dtype == steps.buffers[sums].dtype);
    is_silu.then(|| {
        product.activation = Some(Activation::Silu);
        head.operations.extend(steps.steps[gate].take().into_iter().flat_map(|step| step.operations));
        multiply
    })
}
