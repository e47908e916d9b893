//! Folding batch norm, biases, a residual and an activation into the product before them.

use halfwise_kernels::Cpu;
use halfwise_kernels::binary::Arithmetic;

use super::Links;
use super::flow::Binary;
use crate::operator::{Kernel, Product, Role};
use crate::ops::numeric::read;
use crate::plan::step::{Buffer, Origin, Step, Steps};

pub(super) fn fuse(cpu: &Cpu, steps: &mut Steps) {
    let links = Links::new(steps);
    for index in 0..steps.steps.len() {
        let Some(mut head) = steps.steps[index].take_if(|step| matches!(step.kernel, Kernel::Product(_)))
        else {
            continue;
        };
        // The product moves to the place of the step that it absorbs, where all that step's inputs
        // are ready. The loop meets it again there.
        let place = absorb_next(cpu, &mut head, steps, &links).unwrap_or(index);
        steps.steps[place] = Some(head);
    }
}

/// Takes over the step after `head` if it can, and returns that step's place.
fn absorb_next(cpu: &Cpu, head: &mut Step, steps: &mut Steps, links: &Links) -> Option<usize> {
    let [place] = links.readers(head.output())?;
    let absorbed = steps.steps[place].take_if(|next| absorb(cpu, head, next, &steps.buffers).is_some())?;
    head.operations.extend(absorbed.operations);
    head.outputs = absorbed.outputs;
    Some(place)
}

fn absorb(cpu: &Cpu, head: &mut Step, next: &Step, buffers: &[Buffer]) -> Option<()> {
    let (sums, dtype) = (head.output(), buffers[next.writes().next()?].dtype);
    let Kernel::Product(product @ Product { activation: None, .. }) = &mut head.kernel else { return None };
    match (next.role(), product.residual) {
        // A residual has the output's type.
        (Role::Activation(activation), residual)
            if next.input() == sums && (residual.is_none() || dtype == buffers[sums].dtype) =>
        {
            product.activation = Some(*activation);
        }
        (Role::Affine { scale, bias }, None) if next.input() == sums => absorb_affine(product, scale, bias)?,
        (Role::Arithmetic(..), None) => {
            let binary = Binary::of(next, sums).filter(|binary| binary.own.is_whole())?;
            if absorb_constant(cpu, product, binary, buffers).is_none() {
                let Binary { op: Arithmetic::Add, other, .. } = binary else { return None };
                (other.is_whole() && buffers[other.id].dtype == dtype).then_some(())?;
                product.residual = Some(head.inputs.len());
                head.inputs.push(Some(other.id));
            }
        }
        _ => return None,
    }
    Some(())
}

/// Takes over arithmetic with a constant for each channel.
fn absorb_constant(cpu: &Cpu, product: &mut Product, binary: Binary, buffers: &[Buffer]) -> Option<()> {
    let Origin::Known(constants) = &buffers[binary.other.id].origin else { return None };
    let repeats = binary.other.is_per_column(constants.len(), buffers[binary.output].len());
    (repeats && constants.len() <= product.scale.len()).then_some(())?;
    let pair = |&constant: &f64| binary.affine(constant).map(|[scale, bias]| (scale as f32, bias as f32));
    let (scale, bias): (Vec<f32>, Vec<f32>) =
        read(cpu, constants.data()).iter().map(pair).collect::<Option<_>>()?;
    absorb_affine(product, &scale, &bias)
}

fn absorb_affine(product: &mut Product, scale: &[f32], bias: &[f32]) -> Option<()> {
    product.scale.len().is_multiple_of(scale.len()).then_some(())?;
    let (first, second) = (product.scale.iter().zip(&product.bias), scale.iter().zip(bias).cycle());
    let (scales, biases): (Vec<f32>, Vec<f32>) = first
        .zip(second)
        .map(|((scale, bias), (factor, shift))| (scale * factor, bias * factor + shift))
        .unzip();
    // Infinities do not distribute over a sum.
    let finite = scales.iter().chain(&biases).all(|value| value.is_finite());
    finite.then(|| (product.scale, product.bias) = (scales, biases))
}
