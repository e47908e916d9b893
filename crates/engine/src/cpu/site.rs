//! A node as a rare operator meets it: with every shape a number.

use halfwise_graph::{DType, Element, Tensor, limits};
use halfwise_kernels::Cpu;

use super::numeric;
use super::routine::Routine;
use crate::Result;
use crate::ir::Layout;

/// Makes an operator's routine for each new set of shapes.
pub(crate) type RoutineFn = dyn Fn(&Site) -> Result<Routine> + Send + Sync;

/// A small input whose contents decide what is computed, such as a shape, some axes or a bound.
#[derive(Clone, Debug)]
pub(crate) enum Setting {
    Absent,
    Fixed(Tensor),
    Input(usize),
}

/// What is known of a tensor before a run.
#[derive(Clone, Debug)]
pub(crate) struct Fact {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub layout: Layout,
    /// The elements, if they are a [`Setting`] or lead to one.
    pub contents: Option<Tensor>,
}

impl Fact {
    pub fn new(dtype: DType, shape: &[usize]) -> Self {
        Self { dtype, shape: shape.to_vec(), layout: Layout::Plain, contents: None }
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }
}

pub(crate) struct Site<'a> {
    pub cpu: &'a Cpu,
    /// Absent where the node leaves one out or the operator took it while loading.
    pub inputs: &'a [Option<Fact>],
}

impl<'a> Site<'a> {
    pub fn optional(&self, index: usize) -> Option<&'a Fact> {
        self.inputs.get(index)?.as_ref()
    }

    /// An input that the operator's schema requires.
    pub fn input(&self, index: usize) -> &'a Fact {
        self.optional(index).expect("loading checked that required inputs are given")
    }

    pub fn shape(&self, index: usize) -> &'a [usize] {
        &self.input(index).shape
    }

    /// The contents of a setting, unless it is left out.
    pub fn tensor<'s>(&self, setting: &'s Setting) -> Option<&'s Tensor>
    where
        'a: 's,
    {
        match setting {
            Setting::Absent => None,
            Setting::Fixed(tensor) => Some(tensor),
            Setting::Input(index) => {
                Some(self.input(*index).contents.as_ref().expect("a setting comes with its contents"))
            }
        }
    }

    /// The elements of a setting, cast to `T`, unless it is left out.
    pub fn values<T: Element>(&self, setting: &Setting) -> Option<Vec<T>> {
        self.tensor(setting).map(|tensor| self.elements(tensor))
    }

    /// Like [`values`](Self::values), for a setting that has at most one for each axis.
    pub fn per_axis(&self, setting: &Setting) -> Result<Option<Vec<i64>>> {
        limits::check_rank(self.tensor(setting).map_or(0, Tensor::len))?;
        Ok(self.values(setting))
    }

    /// The one element of a setting, cast to `T`, unless it is left out. `name` is for the error.
    pub fn scalar<T: Element>(&self, setting: &Setting, name: &str) -> Result<Option<T>> {
        match self.values(setting).as_deref() {
            None => Ok(None),
            Some(&[value]) => Ok(Some(value)),
            Some(values) => bail!("{name} must be one value, but has {}", values.len()),
        }
    }

    /// The elements of `tensor`, cast to `T`.
    pub fn elements<T: Element>(&self, tensor: &Tensor) -> Vec<T> {
        numeric::copy(self.cpu, tensor.data())
    }
}
