//! Random numbers. Each node has a generator of its own, which goes on from one run to the next.

use std::sync::Arc;

use fastrand::Rng;
use halfwise_graph::{Attribute, Bool, DType, Tensor};
use halfwise_kernels::fork::Lock;
use halfwise_kernels::{Cpu, halt};

use crate::constant::Constant;
use crate::cpu::loops::fill_with;
use crate::cpu::movement::fill;
use crate::cpu::numeric::{copy, read};
use crate::onnx::movement::lengths;
use crate::onnx::movement::reshape::identity;
use crate::onnx::support::eager::{Inputs, optional_scalar, tensor};
use crate::operator::{Loader, Operator, Routine};
use crate::{Result, hook};

pub fn uniform(node: &mut Loader) -> Result<Operator> {
    let [low, high] = [node.float("low")?.unwrap_or(0.0), node.float("high")?.unwrap_or(1.0)].map(f64::from);
    independent(node, move |rng| low + (high - low) * rng.f64())
}

pub fn normal(node: &mut Loader) -> Result<Operator> {
    let [mean, scale] =
        [node.float("mean")?.unwrap_or(0.0), node.float("scale")?.unwrap_or(1.0)].map(f64::from);
    independent(node, move |rng| {
        // Box and Muller's transform.
        let radius = (-2.0 * (1.0 - rng.f64()).ln()).sqrt();
        mean + scale * radius * (std::f64::consts::TAU * rng.f64()).cos()
    })
}

/// A tensor of draws, shaped like the input or else by the attribute `shape`.
fn independent(
    node: &mut Loader,
    draw: impl Fn(&mut Rng) -> f64 + Send + Sync + 'static,
) -> Result<Operator> {
    let shape = match node.has_input(0) {
        true => None,
        false => Some(lengths(&node.ints("shape")?.unwrap_or_default(), "the shape")?),
    };
    random(node, move |cpu, inputs, dtype, rng| {
        let mut output = match &shape {
            Some(shape) => Tensor::zeros(dtype, shape)?,
            None => Tensor::zeros(dtype, tensor(inputs, 0)?.shape())?,
        };
        fill_with(cpu, output.data_mut(), |_| draw(rng));
        Ok(vec![output])
    })
}

pub fn bernoulli(node: &mut Loader) -> Result<Operator> {
    random(node, |cpu, inputs, dtype, rng| {
        let input = tensor(inputs, 0)?;
        let (chances, mut output) = (read::<f64>(cpu, input.data()), Tensor::zeros(dtype, input.shape())?);
        fill_with(cpu, output.data_mut(), |index| Bool::from(rng.f64() < chances[index]));
        Ok(vec![output])
    })
}

pub fn multinomial(node: &mut Loader) -> Result<Operator> {
    let samples = lengths(&[node.int("sample_size")?.unwrap_or(1)], "sample_size")?[0];
    random(node, move |cpu, inputs, dtype, rng| {
        let input = tensor(inputs, 0)?;
        let &[batch, classes @ (1..)] = input.shape() else {
            bail!("the input {:?} must be a matrix with at least one class", input.shape())
        };
        let mut cumulative = copy::<f64>(cpu, input.data());
        for (index, row) in cumulative.chunks_exact_mut(classes).enumerate() {
            let (largest, mut sum) = (row.iter().copied().fold(f64::NEG_INFINITY, f64::max), 0.0);
            for value in row {
                sum += (*value - largest).exp();
                *value = sum;
            }
            ensure!(!sum.is_nan(), "row {index} holds NaN or infinity, or gives no class a chance");
        }
        let mut output = Tensor::zeros(dtype, &[batch, samples])?;
        fill_with(cpu, output.data_mut(), |index| {
            let row = &cumulative[index / samples * classes..][..classes];
            let drawn = rng.f64() * row[classes - 1];
            row.partition_point(|&sum| sum <= drawn) as i64
        });
        Ok(vec![output])
    })
}

pub fn dropout(node: &mut Loader) -> Result<Operator> {
    let is_off = |flag: &Constant| flag.source.data().bytes() == [0];
    if node.has_input(2) && !node.constant(2).is_some_and(is_off) {
        return random(node, training_dropout);
    }
    node.float("ratio")?;
    node.int("seed")?;
    if !node.has_output(1) {
        return identity(node);
    }
    Operator::opaque(|site| {
        let routine = Routine::new([site.shape(0); 2], |io| {
            io.output(0).bytes().copy_from_slice(io.input(0).bytes());
            fill(io.cpu, [Bool::from(true)][..].into(), io.output(1));
            Ok(())
        });
        Ok(routine.in_layout(site.input(0).layout, [0]))
    })
}

fn training_dropout(cpu: &Cpu, inputs: &Inputs, dtype: DType, rng: &mut Rng) -> Result<Vec<Tensor>> {
    let is_training = optional_scalar::<Bool>(cpu, inputs, 2, "training_mode")?.is_some_and(bool::from);
    let ratio = if is_training { optional_scalar(cpu, inputs, 1, "ratio")?.unwrap_or(0.5f64) } else { 0.0 };
    ensure!((0.0..1.0).contains(&ratio), "ratio {ratio} must be at least 0 and below 1");
    let input = tensor(inputs, 0)?;
    let (values, mut output) = (read::<f64>(cpu, input.data()), Tensor::zeros(dtype, input.shape())?);
    let mask = halt::collected(values.iter().map(|_| Bool::from(rng.f64() >= ratio)));
    fill_with(cpu, output.data_mut(), |index| {
        values[index] * f64::from(bool::from(mask[index])) / (1.0 - ratio)
    });
    Ok(vec![output, Tensor::new(input.shape(), &mask)?])
}

/// `draw` gets the type of the first output, and the node's generator.
fn random(
    node: &mut Loader,
    draw: impl Fn(&Cpu, &Inputs, DType, &mut Rng) -> Result<Vec<Tensor>> + Send + Sync + 'static,
) -> Result<Operator> {
    // Type inference has read it.
    node.attribute("dtype");
    let dtype = node.output_dtype(0)?;
    let generator = Lock::new(match node.attribute("seed") {
        None => Rng::new(),
        Some(&Attribute::Int(seed)) => Rng::with_seed(seed as u64),
        Some(&Attribute::Float(seed)) => Rng::with_seed(seed.to_bits().into()),
        Some(_) => bail!("the attribute \"seed\" must be a number"),
    });
    let name: Arc<str> = node.node.display_name().into();
    Operator::eager(move |cpu, inputs| {
        let (fresh, mut seed) = (|| generator.with(Rng::fork).get_seed(), None);
        hook::tell(|hook| seed = seed.or_else(|| hook.seed(&name, &fresh)));
        let mut rng = Rng::with_seed(seed.unwrap_or_else(fresh));
        Ok(draw(cpu, inputs, dtype, &mut rng)?.into_iter().map(Into::into).collect())
    })
}
