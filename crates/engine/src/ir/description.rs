//! What an [opaque](super::Op::Opaque) op computes for one set of shapes, for a device that has a kernel for it.

use halfwise_graph::Tensor;
use halfwise_kernels::conv::Filter;
use halfwise_kernels::resample::Taps;
use halfwise_kernels::strided::View;
use halfwise_kernels::window::Window;

/// Inputs are numbered as the op has them.
pub enum Description {
    /// `Resize` and `Pad`.
    Resampling {
        /// Each axis of the input in the order of memory: its length, and its taps if it changes.
        axes: Vec<(usize, Option<Taps>)>,
        /// The value wherever an axis has no tap. Without it, that is the third input.
        fill: Option<Tensor>,
    },
    /// Of channels-last data, by weights of `[inputs, outputs of a group, taps]`. The window is that of the
    /// convolution which is transposed, so it slides over the output.
    TransposedConvolution(Window, Filter),
    Rotation(Rotation),
    /// Of integers or bools, each seen through its view.
    Elementwise(IntegerFunction, Vec<View>),
    /// The ones in each row of the second input, or zeros if that is left out.
    CountOfOnes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IntegerFunction {
    And,
    Or,
    Xor,
    Not,
    Sign,
    /// It has the sign of the dividend.
    Remainder,
    /// It has the sign of the divisor.
    Modulo,
}

/// A rotary embedding. Its inputs are the heads, the cosines, the sines and the positions.
#[derive(Clone, Copy, Debug)]
pub struct Rotation {
    pub tokens: usize,
    pub depth: usize,
    /// The elements between neighbouring sequences, and between neighbouring tokens.
    pub strides: [usize; 2],
    pub pairs: usize,
    /// Whether a pair is two neighbours, rather than one element from each half.
    pub is_interleaved: bool,
    /// The rows of each table.
    pub angles: usize,
    pub positions: Positions,
}

/// What a rotation's last input says. It repeats if all the sequences have the same.
#[derive(Clone, Copy, Debug)]
pub enum Positions {
    /// Each token's, which may count from the end. If it is left out, the tables have a row for each token.
    Standard,
    Each,
    /// That of each sequence's first token.
    First,
}
