//! A 1×1 convolution left to the depthwise one after it, which computes each line as it needs it.
//! The widest value of an inverted residual block then never leaves the cache.

use std::sync::Arc;

use halfwise_kernels::conv::Convolution;
use halfwise_kernels::epilogue::Epilogue;
use halfwise_kernels::window::Window;

use super::Links;
use crate::operator::{Kernel, Product, Role};
use crate::plan::step::{Step, Steps};

pub(super) fn absorb_previous(steps: &mut Steps, links: &Links, place: usize) -> Option<()> {
    let step = steps.steps[place].as_ref()?;
    let (_, window, depthwise) = convolution(step)?;
    let (between, window, depthwise) = (step.input(), *window, depthwise.clone());
    let (earlier, previous) = links.feeding_only(step, steps)?;
    let (product, pixels, pointwise) = convolution(previous)?;
    let is_bare = product.residual.is_none() && !previous.is_gated();
    (is_bare && pixels.is_pointwise() && pointwise.can_expand_for(&depthwise)).then_some(())?;

    let (pointwise, dtype) = (pointwise.clone(), steps.buffers[between].dtype);
    let previous = steps.steps[earlier].take()?;
    let step = steps.steps[place].as_mut()?;
    step.inputs[0] = previous.inputs[0];
    step.name = previous.name;
    step.operations.splice(..0, previous.operations);
    step.flops = step.flops.saturating_add(previous.flops);
    let (Kernel::Product(Product { scale, bias, activation, .. }), Kernel::Product(product)) =
        (previous.kernel, &mut step.kernel)
    else {
        unreachable!("convolutions are products")
    };
    product.role = Role::Opaque;
    product.multiply = Box::new(move |io, epilogue| {
        let expansion =
            pointwise.expansion(Epilogue { scale: &scale, bias: &bias, residual: None, activation }, dtype);
        depthwise.run_expanded(io.cpu, &window, io.input(0), expansion, epilogue, io.output(0));
    });
    Some(())
}

/// A step that convolves with constant weights.
fn convolution(step: &Step) -> Option<(&Product, &Window, &Arc<Convolution>)> {
    let Kernel::Product(product @ Product { role: Role::Convolution { window, packed, .. }, .. }) =
        &step.kernel
    else {
        return None;
    };
    Some((product, window, packed.as_ref()?))
}
