//! Functions of one number.

use halfwise_kernels::activation::{self, Activation};

use crate::Result;
use crate::operator::{Loader, Operator, Planned, Role, Site};

pub fn relu(node: &mut Loader) -> Result<Operator> {
    pointwise(node, Activation::Relu)
}

pub fn sigmoid(node: &mut Loader) -> Result<Operator> {
    pointwise(node, Activation::Sigmoid)
}

pub fn clip(node: &mut Loader) -> Result<Operator> {
    node.vector_dtype(0)?;
    let (min, max) = (node.setting_or_attribute(1, "min")?, node.setting_or_attribute(2, "max")?);
    Operator::planned(move |site| {
        let min = site.scalar(&min, "min")?.unwrap_or(f32::NEG_INFINITY);
        let max = site.scalar(&max, "max")?.unwrap_or(f32::INFINITY);
        Ok(plan(site, Activation::Clip { min, max }))
    })
}

fn pointwise(node: &mut Loader, activation: Activation) -> Result<Operator> {
    node.vector_dtype(0)?;
    Operator::planned(move |site| Ok(plan(site, activation)))
}

fn plan(site: &Site, activation: Activation) -> Planned {
    let input = site.input(0);
    Planned::run([&input.shape], move |io| {
        activation::forward(io.cpu, activation, io.input(0).into(), io.output(0));
        Ok(())
    })
    .in_layout(input.layout, [0])
    .with_role(Role::Activation(activation))
}
