//! Folding batch norm, biases, a residual and an activation into the product before them.

use halfwise_kernels::batch_norm::Affine;
use halfwise_kernels::binary::Arithmetic;

use super::flow::Flow;
use super::operands::Binary;
use crate::cpu::numeric::read;
use crate::ir::{Epilogue, Len, Op, Step};

pub(super) fn absorb_following(flow: Flow, product: &Step) -> Option<Step> {
    let mut fused = None;
    loop {
        let so_far = fused.as_ref().unwrap_or(product);
        let Some((next, longer)) = absorb_next(flow, so_far).filter(|(_, longer)| flow.supports(longer))
        else {
            return fused;
        };
        let mut operations = fused.map_or_else(|| product.operations.clone(), |so_far| so_far.operations);
        operations.extend(&next.operations);
        fused = Some(Step { operations, ..longer });
    }
}

/// The step after `product`, and the two as one, but for the list of their operators.
fn absorb_next<'a>(flow: Flow<'a>, product: &Step) -> Option<(&'a Step, Step)> {
    let epilogue = product.op.epilogue().filter(|it| it.activation.is_none())?;
    let (sums, channels) = (product.output(), product.op.channels()?);
    let [next] = flow.readers(sums)?;
    let longer = match (&next.op, epilogue.residual) {
        // A residual has the output's type.
        (Op::Activation { function, .. }, residual)
            if residual.is_none() || flow.dtype(next.output()) == flow.dtype(sums) =>
        {
            Epilogue { activation: Some(*function), ..epilogue.clone() }
        }
        (Op::BatchNorm { inner, affine, .. }, None) if *inner == 1 => {
            followed_by(flow, epilogue, &channels, folded(affine))?
        }
        (Op::Arithmetic { .. }, None) => {
            let binary = Binary::of(next, sums).filter(|binary| binary.own.is_whole())?;
            let affine =
                constants(flow, binary).and_then(|affine| followed_by(flow, epilogue, &channels, affine));
            affine.or_else(|| with_residual(flow, epilogue, binary))?
        }
        _ => return None,
    };
    let mut op = product.op.clone();
    *op.epilogue_mut()? = longer;
    Some((
        next,
        Step { name: product.name.clone(), operations: Vec::new(), op, outputs: next.outputs.clone() },
    ))
}

fn with_residual(
    flow: Flow,
    epilogue: &Epilogue,
    Binary { op, other, output, .. }: Binary,
) -> Option<Epilogue> {
    let is_residual = op == Arithmetic::Add && other.is_whole() && flow.dtype(other.id) == flow.dtype(output);
    is_residual.then(|| Epilogue { residual: Some(other.id), ..epilogue.clone() })
}

/// A scale and a bias for each of some channels, which repeat.
type Pairs = Vec<(f32, f32)>;

/// A product's sums are still float32, so the mean can go into the bias at no cost in accuracy.
fn folded(affine: &Affine) -> Pairs {
    let [mean, factor, bias] = affine.coefficients();
    let shift = |c: usize| (f64::from(bias[c]) - f64::from(mean[c]) * f64::from(factor[c])) as f32;
    (0..bias.len()).map(|channel| (factor[channel], shift(channel))).collect()
}

/// What arithmetic with a constant for each channel comes to.
fn constants(flow: Flow, binary: Binary) -> Option<Pairs> {
    let constants = flow.steps.buffers[binary.other.id].constant()?;
    flow.is_per_column(binary.other, &constants.len().into(), &flow.len(binary.output)).then_some(())?;
    let pair = |&constant: &f64| binary.affine(constant).map(|[scale, bias]| (scale as f32, bias as f32));
    read(flow.context.cpu, constants.data()).iter().map(pair).collect()
}

fn followed_by(flow: Flow, epilogue: &Epilogue, channels: &Len, pairs: Pairs) -> Option<Epilogue> {
    let period = match (pairs.len(), channels.fixed()) {
        (0, _) => return None,
        (1, _) => epilogue.scale.len(),
        (len, Some(channels)) => Some(channels as usize).filter(|channels| channels.is_multiple_of(len))?,
        (len, None) => flow.equal(channels, &len.into()).then_some(len)?,
    };
    let Epilogue { scale, bias, .. } = epilogue.for_channels(period);
    let both = scale.iter().zip(&*bias).zip(pairs.into_iter().cycle());
    let (scale, bias): (Vec<f32>, Vec<f32>) =
        both.map(|((scale, bias), (factor, shift))| (scale * factor, bias * factor + shift)).unzip();
    // Infinities do not distribute over a sum.
    let is_finite = scale.iter().chain(&bias).all(|value| value.is_finite());
    is_finite.then(|| Epilogue { scale: scale.into(), bias: bias.into(), ..epilogue.clone() })
}
