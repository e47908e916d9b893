//! What a 1×1 convolution can do to its input while it widens it, so that the result is never stored.

use std::ops::Range;

use super::filter::Call;
use crate::access::matrix::Matrix;
use crate::elementwise::chain::{Block, Formula};
use crate::{Scratch, Slice, vectorized};

#[derive(Clone, Copy, Debug)]
pub enum Prologue<'a> {
    /// Multiplies by a factor for each channel of each image, given as `[batch, inputs]`.
    Gate(Slice<'a>),
    /// A chain that is given the input and has no sources, such as batch norm and then a ReLU.
    Chain(&'a Formula),
}

impl Prologue<'_> {
    /// Changes some channels of `pixels`, which are in rows `stride` apart.
    pub(super) fn apply(
        self,
        call: Call,
        pixels: Range<usize>,
        channels: Range<usize>,
        rows: &mut [f32],
        stride: usize,
    ) {
        let (isa, len) = (call.cpu.isa(), channels.len());
        match self {
            Self::Gate(gate) => {
                let (gate, mut factors) = (Matrix::row_major(gate, call.filter.inputs), Scratch::new(len));
                let image_pixels = call.window.input_pixels() / call.window.batch;
                for image in pixels.start / image_pixels..pixels.end.div_ceil(image_pixels) {
                    gate.read(isa, image..image + 1, channels.clone(), &mut factors, 0);
                    let own =
                        pixels.start.max(image * image_pixels)..pixels.end.min((image + 1) * image_pixels);
                    let factors = &*factors;
                    vectorized!(isa, _simd => for pixel in own {
                        let row = &mut rows[(pixel - pixels.start) * stride..];
                        row.iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
                    });
                }
            }
            Self::Chain(formula) if len > 0 => {
                formula.apply(
                    isa,
                    &Block { rows: pixels, columns: channels, width: call.filter.inputs, stride },
                    rows,
                );
            }
            Self::Chain(_) => {}
        }
    }
}
