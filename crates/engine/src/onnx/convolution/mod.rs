//! Conv, pooling and their relatives.

pub mod causal;
pub mod col2im;
pub mod deformable;
mod float64;
pub mod plain;
pub mod pool;
pub mod quantized;
pub mod transposed;

use halfwise_graph::Element;
use halfwise_kernels::conv::{Algorithm, Convolution, Filter};
use halfwise_kernels::window::Window;
use halfwise_kernels::{Cpu, DType, Slice, halt};

use crate::Result;
use crate::onnx::support::window::{Sliding, output_shape, size, spatial};
use crate::operator::{Loader, Packing, Unpacked};

/// The attributes that all convolutions have.
#[derive(Clone)]
struct Geometry {
    sliding: Sliding,
    groups: usize,
}

/// A weight's shape, known to suit the attributes.
#[derive(Clone)]
struct Kernel {
    shape: Vec<usize>,
    filter: Filter,
    /// Over an empty input, which is enough to pack the weight.
    window: Window,
}

/// The second input of a node whose first two are of the vector types: checked by `measure`, and packed.
fn weights<P: Send + Sync + 'static>(
    node: &mut Loader,
    measure: impl Fn(&[usize]) -> Result<Kernel> + Send + Sync + 'static,
    pack: fn(&Cpu, &Kernel, Unpacked) -> P,
) -> Result<Packing<Kernel, P, 1>> {
    node.vector_dtype(0)?;
    node.vector_dtype(1)?;
    let measure = move |[shape]: [Option<&[usize]>; 1]| measure(shape.unwrap_or_default());
    Packing::load(node, [1], measure, move |cpu, kernel, [given]| {
        pack(cpu, kernel, given.expect("it is required"))
    })
}

impl Geometry {
    fn read(node: &mut Loader) -> Result<Self> {
        Ok(Self { sliding: Sliding::read(node)?, groups: size(node, "group", 1)?.unwrap_or(1) })
    }

    /// Checks a weight of shape `[outputs, inputs / groups, …]`.
    fn kernel(&self, shape: &[usize]) -> Result<Kernel> {
        let [outputs, group_inputs, ref lens @ ..] = *shape else {
            bail!("the weight {shape:?} must have at least 3 axes")
        };
        let (declared, groups) = (&self.sliding.kernel, self.groups);
        ensure!(
            declared.is_empty() || declared == lens,
            "kernel_shape is {declared:?}, but the weight is {shape:?}"
        );
        ensure!(
            groups <= outputs.max(1) && outputs % groups == 0,
            "the weight {shape:?} cannot be split into {groups} groups"
        );
        let window = Window::new(0, &self.sliding.axes(lens)?);
        let filter = Filter { inputs: group_inputs * groups, outputs, groups, taps: window.taps() };
        Ok(Kernel { shape: shape.to_vec(), filter, window })
    }

    /// The kernel's window over an input, and the output's shape.
    fn place(&self, kernel: &Kernel, input: &[usize]) -> Result<(Window, Vec<usize>)> {
        kernel.check_input(input)?;
        let window = self.sliding.place(input, &kernel.shape[2..])?;
        Ok((window, output_shape(&window, kernel.filter.outputs, input.len())))
    }
}

impl Kernel {
    fn check_input(&self, input: &[usize]) -> Result<()> {
        let (weight, expected) = (&self.shape, self.filter.inputs);
        spatial(input, &weight[2..])?;
        ensure!(
            input[1] == expected,
            "the input has {} channels, but the weight {weight:?} expects {expected}",
            input[1]
        );
        Ok(())
    }

    /// Zeros if the node has no bias.
    fn bias<T: Element>(&self, bias: Option<Vec<T>>) -> Result<Vec<T>> {
        let (weight, outputs) = (&self.shape, self.filter.outputs);
        let bias = bias.unwrap_or_else(|| halt::filled(T::default(), outputs));
        ensure!(
            bias.len() == outputs,
            "the bias has {} values, but the weight {weight:?} has {outputs} outputs",
            bias.len()
        );
        Ok(bias)
    }

    fn pack(&self, cpu: &Cpu, weights: Slice, dtype: DType) -> Convolution {
        Convolution::new(cpu, Algorithm::literal(&self.filter, &self.window), self.filter, weights, dtype)
    }
}
