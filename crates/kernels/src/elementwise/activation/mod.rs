//! Functions of one number and their gradients, computed in float32 and rounded once.
//!
//! Inputs and outputs may each be float16, bfloat16 or float32.

mod bitwise;
mod catalogue;
mod define;
#[cfg(test)]
mod reference;
#[cfg(test)]
mod tests;

use bitwise::Table;
pub use catalogue::Activation;

use crate::access::operand::{Operand, for_each_block};
use crate::access::staging::{narrow, widen};
use crate::simd::map::{padded, padded_pair, zip_vectors};
use crate::simd::math::Piecewise;
use crate::{Cpu, DType, Isa, SliceMut};

impl Activation {
    /// Replaces `values` with their activations, on the calling thread.
    #[inline]
    pub fn apply(self, isa: Isa, values: &mut [f32]) {
        padded(values, |lanes| self.values(isa, lanes));
    }
}

/// Computes `y = activation(x)`.
pub fn forward(cpu: &Cpu, activation: Activation, x: Operand, y: SliceMut) {
    let (isa, input) = (cpu.isa(), x.or(y.as_slice()));
    assert_eq!(input.len(), y.len());
    if y.dtype().is_half() {
        if activation == Activation::Relu && input.dtype() == y.dtype() {
            return bitwise::relu(cpu, x, y);
        }
        if Table::pays(activation, input) {
            let table = Table::new(isa, input.dtype(), y.dtype(), |lanes| activation.values(isa, lanes));
            return table.forward(cpu, x, y);
        }
    }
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
    let (isa, input) = (cpu.isa(), x.or(dx.as_slice()));
    let to_slopes = |lanes: &mut [f32]| activation.slopes(isa, lanes);
    let table = Table::pays(activation, input).then(|| Table::new(isa, input.dtype(), DType::F32, to_slopes));
    for_each_block(cpu, dx, |range, dx, [slopes, gradients]| {
        let (slopes, gradients) = (slopes.floats(dx.len()), gradients.floats(dx.len()));
        let x = x.block(range.clone(), dx.as_slice());
        if let Some(table) = &table {
            table.look_up(x, slopes);
        } else {
            widen(isa, x, slopes);
            padded(slopes, to_slopes);
        }
        widen(isa, dy.block(range, dx.as_slice()), gradients);
        padded_pair(gradients, slopes, |dy, slopes| {
            zip_vectors!(isa, dy, slopes, |dy, slope| dy.gated(slope))
        });
        narrow(isa, gradients, dx);
    });
}
