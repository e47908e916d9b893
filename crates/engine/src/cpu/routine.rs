//! A rare operator's kernel, for one set of input shapes.

use std::sync::Arc;

use halfwise_kernels::epilogue::Epilogue;

use super::Frame;
use super::call::{Call, Io, RunFn};
use super::chain::after_product;
use crate::Result;
use crate::ir::{self, BufferId, Description, Layout, Lengths};

/// What a list of steps leaves open.
#[derive(Default)]
pub(crate) struct Binding {
    pub lengths: Lengths,
    /// For each [opaque](ir::Op::Opaque) op.
    pub routines: Vec<Arc<Routine>>,
}

/// A node's output shapes, and how to compute the outputs.
pub(crate) struct Routine {
    /// There may be more than the node has outputs.
    pub shapes: Vec<Vec<usize>>,
    pub body: Body,
    /// The layout of the outputs.
    pub layout: Layout,
    /// The inputs that it reads in a layout other than the plain one.
    pub input_layouts: Vec<(usize, Layout)>,
    /// Floating-point operations, for profiles.
    pub flops: u64,
    /// Whether each input and output of a vector type could just as well be of another.
    pub takes_any_vector_types: bool,
    /// Only a device other than the CPU calls it.
    pub describe: Option<Box<dyn Fn() -> Description + Send + Sync>>,
}

type MultiplyFn = dyn Fn(&mut Io, Epilogue) + Send + Sync;

pub(crate) enum Body {
    /// The output is the first input's memory.
    Alias,
    Run(Box<RunFn>),
    /// Sums, with a scale and a bias for each channel, to which fusion may add.
    Product(Box<MultiplyFn>, [Vec<f32>; 2]),
}

impl Routine {
    fn of(shapes: Vec<Vec<usize>>, body: Body) -> Self {
        let (layout, input_layouts) = Default::default();
        Self { shapes, body, layout, input_layouts, flops: 0, takes_any_vector_types: false, describe: None }
    }

    /// Computes the outputs with `run`, which must write every element. It is not called if all
    /// the outputs are empty.
    pub fn new(
        shapes: impl IntoIterator<Item = impl AsRef<[usize]>>,
        run: impl Fn(&mut Io) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::of(owned(shapes), Body::Run(Box::new(run)))
    }

    /// The first input's elements under another shape.
    pub fn alias(shape: &[usize]) -> Self {
        Self::of(vec![shape.to_vec()], Body::Alias)
    }

    /// Sums of `depth` products each, to be scaled and biased by channel. `multiply` must mind the epilogue's gaps.
    pub fn product(
        shape: &[usize],
        depth: usize,
        affine: [Vec<f32>; 2],
        multiply: impl Fn(&mut Io, Epilogue) + Send + Sync + 'static,
    ) -> Self {
        let flops = shape.iter().fold(2 * depth as u64, |flops, &len| flops.saturating_mul(len as u64));
        Self { flops, ..Self::of(vec![shape.to_vec()], Body::Product(Box::new(multiply), affine)) }
    }

    /// Says that the outputs and the given inputs are in `layout`. An input with fewer axes than
    /// the first output is arranged as if it had been broadcast.
    pub fn in_layout(self, layout: Layout, inputs: impl IntoIterator<Item = usize>) -> Self {
        Self { layout, input_layouts: inputs.into_iter().map(|input| (input, layout)).collect(), ..self }
    }

    pub fn with_any_vector_types(self) -> Self {
        Self { takes_any_vector_types: true, ..self }
    }

    pub fn described(self, describe: impl Fn() -> Description + Send + Sync + 'static) -> Self {
        Self { describe: Some(Box::new(describe)), ..self }
    }

    pub fn is_alias(&self) -> bool {
        matches!(self.body, Body::Alias)
    }

    /// What it makes of its sums, if it is a product.
    pub fn epilogue(&self) -> Option<ir::Epilogue> {
        let Body::Product(_, [scale, bias]) = &self.body else { return None };
        Some(ir::Epilogue {
            scale: scale[..].into(),
            bias: bias[..].into(),
            residual: None,
            activation: None,
            tail: None,
        })
    }

    /// Whether a step that was made for `other` serves it too, lengths aside.
    pub fn is_like(&self, other: &Self) -> bool {
        let same_bits =
            |a: &Vec<f32>, b: &Vec<f32>| a.iter().map(|it| it.to_bits()).eq(b.iter().map(|it| it.to_bits()));
        let same_body = match (&self.body, &other.body) {
            (Body::Alias, Body::Alias) | (Body::Run(_), Body::Run(_)) => true,
            (Body::Product(_, own), Body::Product(_, other)) => {
                own.iter().zip(other).all(|(a, b)| same_bits(a, b))
            }
            _ => false,
        };
        same_body
            && self.shapes.iter().map(Vec::len).eq(other.shapes.iter().map(Vec::len))
            && (self.layout, &self.input_layouts) == (other.layout, &other.input_layouts)
            && self.takes_any_vector_types == other.takes_any_vector_types
            && self.describe.is_some() == other.describe.is_some()
    }

    pub(super) fn into_call(
        self: Arc<Self>,
        inputs: &[Option<BufferId>],
        epilogue: Option<ir::Epilogue>,
        frame: Frame,
    ) -> Call {
        match epilogue {
            Some(epilogue) => after_product(inputs, epilogue, frame, move |io, epilogue| {
                let Body::Product(multiply, _) = &self.body else {
                    unreachable!("only a product has an epilogue")
                };
                multiply(io, epilogue);
            }),
            None => Call::fallible(inputs.iter().copied(), move |io| {
                let Body::Run(run) = &self.body else { unreachable!("an alias is no step") };
                run(io)
            }),
        }
    }
}

/// Apart from `Routine::new`, so that it is not compiled again for each operator's closure.
#[inline(never)]
fn owned(shapes: impl IntoIterator<Item = impl AsRef<[usize]>>) -> Vec<Vec<usize>> {
    shapes.into_iter().map(|shape| shape.as_ref().to_vec()).collect()
}
