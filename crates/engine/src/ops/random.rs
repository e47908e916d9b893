//! Dropout.

use halfwise_graph::Bool;

use super::movement::fill;
use super::reshape::identity;
use crate::Result;
use crate::operator::{Loader, Operator, Planned};

pub fn dropout(node: &mut Loader) -> Result<Operator> {
    node.float("ratio")?;
    node.int("seed")?;
    let is_off = |flag: &crate::operator::Constant| flag.source.data().bytes() == [0];
    ensure!(!node.has_input(2) || node.constant(2).is_some_and(is_off), "training_mode is not supported");
    if !node.has_output(1) {
        return identity(node);
    }
    Operator::planned(|site| {
        let planned = Planned::run([site.shape(0); 2], |io| {
            io.output(0).bytes().copy_from_slice(io.input(0).bytes());
            fill(io.cpu, [Bool::from(true)][..].into(), io.output(1));
            Ok(())
        });
        Ok(planned.in_layout(site.input(0).layout, [0]))
    })
}
