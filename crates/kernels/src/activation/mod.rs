//! Functions of one number and their gradients, computed in float32 and rounded once.
//!
//! Inputs and outputs may each be float16, bfloat16 or float32.

mod catalogue;
mod formulas;
#[cfg(test)]
mod reference;
#[cfg(test)]
mod tests;

pub use catalogue::Activation;

use crate::convert::{narrow, widen};
use crate::lanes::{padded, padded_pair, zip_lanes};
use crate::math::Piecewise;
use crate::operand::{Operand, for_each_block};
use crate::{Cpu, Isa, SliceMut};

impl Activation {
    /// Replaces `values` with their activations, on the calling thread.
    #[inline]
    pub fn apply(self, isa: Isa, values: &mut [f32]) {
        padded(values, |lanes| self.values(isa, lanes));
    }
}

/// Computes `y = activation(x)`.
pub fn forward(cpu: &Cpu, activation: Activation, x: Operand, y: SliceMut) {
    assert_eq!(x.or(y.as_slice()).len(), y.len());
    let isa = cpu.isa();
    for_each_block(cpu, y, |range, y, [values]| {
        let values = values.floats(y.len());
        widen(isa, x.block(range, y.as_slice()), values);
        activation.apply(isa, values);
        narrow(isa, values, y);
    });
}

/// Computes `dx = dy · activation′(x)`. Where the slope is zero so is `dx`, whatever `dy` is.
pub fn backward(cpu: &Cpu, activation: Activation, dy: Operand, x: Operand, dx: SliceMut) {
    assert_eq!([dy, x].map(|operand| operand.or(dx.as_slice()).len()), [dx.len(); 2]);
    let isa = cpu.isa();
    for_each_block(cpu, dx, |range, dx, [values, gradients]| {
        let (values, gradients) = (values.floats(dx.len()), gradients.floats(dx.len()));
        widen(isa, x.block(range.clone(), dx.as_slice()), values);
        widen(isa, dy.block(range, dx.as_slice()), gradients);
        padded_pair(values, gradients, |values, gradients| {
            activation.slopes(isa, values);
            zip_lanes!(isa, values, gradients, |slope, dy| dy.gated(slope));
        });
        narrow(isa, values, dx);
    });
}
