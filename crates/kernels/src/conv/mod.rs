//! Convolution of channels-last data, in one to three dimensions.

mod depthwise;
mod direct;
#[cfg(test)]
mod tests;

use crate::epilogue::Epilogue;
use crate::window::Window;
use crate::{Cpu, DType, Slice, SliceMut};

/// The sizes of a convolution's weights, which are `[outputs, inputs / groups, taps]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Filter {
    pub inputs: usize,
    pub outputs: usize,
    pub groups: usize,
    pub taps: usize,
}

impl Filter {
    /// Weights for each output channel.
    pub fn depth(&self) -> usize {
        self.inputs / self.groups * self.taps
    }
}

/// A way to compute a convolution. Each packs the weights differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    /// A matrix product over patches that are gathered block by block. It takes any convolution.
    Direct,
    /// One filter for each channel, in one or two dimensions.
    Depthwise,
}

impl Algorithm {
    /// The fastest for windows like this one. It will serve any with the same kernel, strides and
    /// dilations.
    pub fn choose(filter: &Filter, window: &Window) -> Self {
        if depthwise::suits(filter, window) { Self::Depthwise } else { Self::Direct }
    }
}

/// Weights packed for one algorithm and instruction set.
#[derive(Debug)]
pub struct Convolution {
    filter: Filter,
    weights: Weights,
}

#[derive(Debug)]
enum Weights {
    Direct(direct::Weights),
    Depthwise(depthwise::Weights),
}

impl Convolution {
    /// Rounds `weights`, which need not be aligned, to `dtype` and packs them.
    pub fn new(cpu: &Cpu, algorithm: Algorithm, filter: Filter, weights: Slice, dtype: DType) -> Self {
        assert_eq!(weights.len(), filter.outputs * filter.depth());
        let weights = match algorithm {
            Algorithm::Direct => Weights::Direct(direct::Weights::new(cpu, &filter, weights, dtype)),
            Algorithm::Depthwise => {
                Weights::Depthwise(depthwise::Weights::new(cpu.isa(), &filter, weights, dtype))
            }
        };
        Self { filter, weights }
    }

    pub fn algorithm(&self) -> Algorithm {
        match self.weights {
            Weights::Direct(_) => Algorithm::Direct,
            Weights::Depthwise(_) => Algorithm::Depthwise,
        }
    }

    /// Convolves `input` into `output`. Their types may differ from each other and the weights'.
    pub fn run(&self, cpu: &Cpu, window: &Window, input: Slice, epilogue: Epilogue, output: SliceMut) {
        let filter = &self.filter;
        assert_eq!((window.taps(), epilogue.scale.len()), (filter.taps, filter.outputs));
        assert_eq!(input.len(), window.input_pixels() * filter.inputs);
        assert_eq!(output.len(), window.output_pixels() * filter.outputs);
        if output.is_empty() {
            return;
        }
        let call = Call { cpu, filter, window, input };
        match &self.weights {
            Weights::Direct(weights) => weights.run(call, epilogue, output),
            Weights::Depthwise(weights) => weights.run(call, epilogue, output),
        }
    }
}

/// What every algorithm is given to work on.
#[derive(Clone, Copy)]
struct Call<'a> {
    cpu: &'a Cpu,
    filter: &'a Filter,
    window: &'a Window,
    input: Slice<'a>,
}
