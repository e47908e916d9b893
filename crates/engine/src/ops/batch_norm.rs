//! Batch normalisation with frozen statistics.

use halfwise_kernels::batch_norm::{self, Affine};

use crate::Result;
use crate::operator::{Loader, Operator, Planned, Role};

pub fn batch_normalization(node: &mut Loader) -> Result<Operator> {
    node.vector_dtype(0)?;
    let epsilon = node.float("epsilon")?.unwrap_or(1e-5);
    node.float("momentum")?;
    ensure!(!node.flag("training_mode")?, "training_mode is not supported");
    ensure!(node.int("spatial")? != Some(0), "spatial = 0 is not supported");
    let parameters = [node.setting(1)?, node.setting(2)?, node.setting(3)?, node.setting(4)?];
    Operator::planned(move |site| {
        let input = site.input(0);
        let (shape, channels) = (&input.shape, input.shape.get(1).copied().unwrap_or(1));
        let [scale, bias, mean, var] =
            parameters.each_ref().map(|setting| site.values::<f32>(setting).unwrap_or_default());
        for (name, values) in [("scale", &scale), ("bias", &bias), ("mean", &mean), ("variance", &var)] {
            ensure!(
                values.len() == channels,
                "the input {shape:?} has {channels} channels, but the {name} has {} values",
                values.len()
            );
        }
        let affine = Affine::new(&scale, &bias, &mean, &var, epsilon);
        let inner = input.layout.strides(shape).get(1).copied().unwrap_or(1);
        let layout = batch_norm::Layout { outer: input.len() / (channels * inner).max(1), channels, inner };
        let role = if inner == 1 && channels > 0 { folded(&affine) } else { Role::Opaque };
        let planned = Planned::run([shape], move |io| {
            batch_norm::affine(io.cpu, layout, io.input(0), &affine, io.output(0));
            Ok(())
        });
        Ok(planned.in_layout(input.layout, [0]).with_role(role))
    })
}

/// A product's sums are still float32, so the mean can go into the bias at no cost in accuracy.
fn folded(affine: &Affine) -> Role {
    let [mean, factor, bias] = affine.coefficients();
    let bias =
        (0..bias.len()).map(|c| (f64::from(bias[c]) - f64::from(mean[c]) * f64::from(factor[c])) as f32);
    Role::Affine { input: 0, scale: factor.to_vec(), bias: bias.collect() }
}
