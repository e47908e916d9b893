//! What an operator answers when it is planned.

use halfwise_graph::Tensor;
use halfwise_kernels::activation::Activation;
use halfwise_kernels::epilogue::Epilogue;
use halfwise_kernels::strided::View;
use halfwise_kernels::{Cpu, Slice, SliceMut};
use smallvec::SmallVec;

use super::{Layout, Role};
use crate::Result;
use crate::backend::Work;

/// A node's output shapes, and how to compute the outputs.
pub(crate) struct Planned {
    /// There may be more than the node has outputs.
    pub shapes: Vec<Vec<usize>>,
    pub kernel: Kernel,
    /// The layout of the outputs.
    pub layout: Layout,
    /// The inputs that the kernel reads in a layout other than the plain one.
    pub input_layouts: Vec<(usize, Layout)>,
    /// Floating-point operations, for profiles.
    pub flops: u64,
}

pub(crate) enum Kernel {
    /// The output is the first input's memory.
    Alias,
    /// The output follows from shapes alone.
    Known(Tensor),
    Product(Product),
    Run(Box<RunFn>, Role, Option<Box<Work>>),
}

type RunFn = dyn Fn(&mut Io) -> Result<()> + Send + Sync;
type MultiplyFn = dyn Fn(&mut Io, Epilogue) + Send + Sync;

/// A convolution or matrix product, whose epilogue can take over the steps after it.
pub(crate) struct Product {
    pub multiply: Box<MultiplyFn>,
    /// One for each channel, which is the output's innermost axis.
    pub scale: Vec<f32>,
    pub bias: Vec<f32>,
    /// The input that is added.
    pub residual: Option<usize>,
    pub activation: Option<Activation>,
    /// What the sums are, before the epilogue.
    pub role: Role,
    pub work: Option<Box<Work>>,
}

impl Product {
    /// Runs with `bias` in place of its own.
    pub fn run(&self, io: &mut Io, bias: &[f32]) {
        let residual = self.residual.map(|index| io.input(index));
        (self.multiply)(io, Epilogue { scale: &self.scale, bias, residual, activation: self.activation });
    }
}

impl Planned {
    fn new(shapes: Vec<Vec<usize>>, kernel: Kernel) -> Self {
        Self { shapes, kernel, layout: Layout::Plain, input_layouts: Vec::new(), flops: 0 }
    }

    /// Computes the outputs with `run`, which must write every element. It is not called if all
    /// the outputs are empty.
    pub fn run(
        shapes: impl IntoIterator<Item = impl AsRef<[usize]>>,
        run: impl Fn(&mut Io) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::new(
            shapes.into_iter().map(|shape| shape.as_ref().to_vec()).collect(),
            Kernel::Run(Box::new(run), Role::Opaque, None),
        )
    }

    /// The first input's elements under another shape.
    pub fn alias(shape: &[usize]) -> Self {
        Self::new(vec![shape.to_vec()], Kernel::Alias)
    }

    /// The elements of the first input that `view` picks. There are `input_len` in all.
    pub fn view(shape: &[usize], view: View, input_len: usize) -> Self {
        if view.is_dense() && halfwise_graph::element_count(shape) == Some(input_len) {
            return Self::alias(shape);
        }
        let role = Role::Views(vec![view.clone()]);
        let planned = Self::run([shape], move |io| {
            view.copy(io.cpu, io.input(0), io.output(0));
            Ok(())
        });
        planned.with_role(role)
    }

    pub fn known(tensor: Tensor) -> Self {
        Self::new(vec![tensor.shape().to_vec()], Kernel::Known(tensor))
    }

    /// Sums of `depth` products each, to be scaled and biased by channel.
    pub fn product(
        shape: &[usize],
        depth: usize,
        [scale, bias]: [Vec<f32>; 2],
        multiply: impl Fn(&mut Io, Epilogue) + Send + Sync + 'static,
    ) -> Self {
        let product = Product {
            multiply: Box::new(multiply),
            scale,
            bias,
            residual: None,
            activation: None,
            role: Role::Opaque,
            work: None,
        };
        let flops = shape.iter().fold(2 * depth as u64, |flops, &len| flops.saturating_mul(len as u64));
        Self { flops, ..Self::new(vec![shape.to_vec()], Kernel::Product(product)) }
    }

    /// Says that the outputs and the given inputs are in `layout`. An input with fewer axes than
    /// the first output is arranged as if it had been broadcast.
    pub fn in_layout(self, layout: Layout, inputs: impl IntoIterator<Item = usize>) -> Self {
        Self { layout, input_layouts: inputs.into_iter().map(|input| (input, layout)).collect(), ..self }
    }

    pub fn with_role(mut self, new_role: Role) -> Self {
        if let Kernel::Run(_, role, _) | Kernel::Product(Product { role, .. }) = &mut self.kernel {
            *role = new_role;
        }
        self
    }

    /// Tells a back end what the kernel computes. Activations, arithmetic, selections and views say so
    /// by their role.
    pub fn with_work(mut self, new_work: impl Into<Option<Work>>) -> Self {
        if let Kernel::Run(.., work) | Kernel::Product(Product { work, .. }) = &mut self.kernel {
            *work = new_work.into().map(Box::new);
        }
        self
    }
}

impl Kernel {
    pub fn role(&self) -> &Role {
        match self {
            Self::Run(_, role, _) | Self::Product(Product { role, .. }) => role,
            _ => &Role::Opaque,
        }
    }

    pub fn work(&self) -> Option<&Work> {
        match self {
            Self::Run(.., work) | Self::Product(Product { work, .. }) => work.as_deref(),
            _ => None,
        }
    }

    pub fn run(&self, io: &mut Io) -> Result<()> {
        if !io.outputs.is_empty() && io.outputs.iter().flatten().all(SliceMut::is_empty) {
            return Ok(());
        }
        match self {
            Self::Run(run, ..) => return run(io),
            Self::Product(product) => product.run(io, &product.bias),
            Self::Alias | Self::Known(_) => unreachable!("planning makes no step of these"),
        }
        Ok(())
    }
}

/// The memory of one call of a kernel. All of it is aligned.
pub(crate) struct Io<'a> {
    pub cpu: &'a Cpu,
    pub inputs: SmallVec<[Option<Slice<'a>>; 8]>,
    pub outputs: SmallVec<[Option<SliceMut<'a>>; 4]>,
}

impl<'a> Io<'a> {
    pub fn optional_input(&self, index: usize) -> Option<Slice<'a>> {
        *self.inputs.get(index)?
    }

    pub fn input(&self, index: usize) -> Slice<'a> {
        self.optional_input(index).expect("the input was there when planning")
    }

    /// Takes an output, unless the node leaves it out.
    pub fn optional_output(&mut self, index: usize) -> Option<SliceMut<'a>> {
        self.outputs.get_mut(index)?.take()
    }

    /// Takes an output that the operator's schema requires.
    pub fn output(&mut self, index: usize) -> SliceMut<'a> {
        self.optional_output(index).expect("loading checked that required outputs are named")
    }
}
