//! Convolutions and linear layers whose weights change at every step, and their gradients.
//!
//! Nothing is kept between calls, so the cost of packing counts in each choice of an algorithm.
//! Data is channels-last, and so are the weights: `[outputs, taps, inputs / groups]`.

mod depthwise;
mod passes;
mod weight_gradient;

use crate::Cpu;
use crate::access::window::Window;
use crate::conv::Filter;

/// Rounding an operand to int16 pays only if this many rows are then multiplied by it.
const LEAST_INT16_ROWS: usize = 64;

/// A convolution over one size of input. A linear layer is one with a pixel for each row.
#[derive(Clone, Copy, Debug)]
pub struct Layer {
    pub filter: Filter,
    pub window: Window,
}

/// How to pack an operand that only these many `rows` will meet.
fn packing_for(cpu: &Cpu, rows: usize) -> Cpu {
    if rows < LEAST_INT16_ROWS { cpu.clone().without_int16() } else { cpu.clone() }
}
