//! What state is before the first run, and whether it fits a later one.

use halfwise_engine::{Sequence, Value, ValueRef};
use halfwise_graph::{Dim, Tensor, Type, ValueInfo};
use halfwise_report::{Error, Result};

use crate::interface::Interface;

/// The lengths that one run's feeds give to the axes that the model names.
pub(super) struct NamedLengths<'a> {
    /// Each with the input that it was seen in.
    named: Vec<(&'a str, usize, &'a str)>,
    /// The length of the first input's first axis.
    batch: Option<usize>,
}

impl<'a> NamedLengths<'a> {
    /// `fed` has the inputs that are no state.
    pub fn of(fed: impl Iterator<Item = (&'a ValueInfo, ValueRef<'a>)>) -> Self {
        let (mut named, mut batch) = (Vec::new(), None);
        for (input, shape) in fed.filter_map(|(input, value)| Some((input, value.tensor().ok()?.shape()))) {
            batch = batch.or(shape.first().copied());
            let axes = input.shape.iter().flatten().zip(shape);
            named.extend(axes.filter_map(|(dim, &len)| Some((name_of(dim)?, len, &*input.name))));
        }
        Self { named, batch }
    }

    fn find(&self, dim: &Dim) -> Option<(&'a str, usize, &'a str)> {
        self.named.iter().find(|(name, ..)| name_of(dim) == Some(name)).copied()
    }

    /// Zeros, and empty along an axis that grows.
    pub fn first_value(&self, interface: &Interface, input: &ValueInfo) -> Result<Value> {
        let must_be_fed = |why: &str| {
            Error::wrong_value(format!(
                "the state {:?} must be fed in the first run, since {why}",
                input.name
            ))
        };
        let (dtype, dims) = match (input.ty, input.ty.and_then(Type::dtype), &input.shape) {
            (Some(Type::Sequence(_)), Some(dtype), _) => {
                return Ok(Value::Sequence(Sequence { dtype, tensors: Vec::new() }));
            }
            (_, Some(dtype), Some(dims)) => (dtype, dims),
            _ => return Err(must_be_fed("the model does not declare its shape")),
        };
        let growing = interface.growing_axis(&input.name, dims.len());
        let length = |(axis, dim): (usize, &Dim)| match dim {
            Dim::Fixed(len) => Some(*len),
            _ if growing == Some(axis) => Some(0),
            _ => self.find(dim).map(|(_, len, _)| len),
        };
        let mut shape = Vec::from_iter(dims.iter().enumerate().map(length));
        // An axis that nothing explains is the batch, unless another is. If there is no element, the rest do not count.
        let has_batch = dims.iter().any(|dim| self.find(dim).is_some());
        if let Some(open) = shape.iter_mut().find(|len| len.is_none()).filter(|_| !has_batch) {
            *open = self.batch;
        }
        let rest = shape.contains(&Some(0)).then_some(1);
        let known = |(axis, len): (usize, Option<usize>)| {
            len.or(rest).ok_or_else(|| must_be_fed(&format!("the length of its axis {axis} is open")))
        };
        let shape: Vec<usize> = shape.into_iter().enumerate().map(known).collect::<Result<_>>()?;
        Ok(Tensor::zeros(dtype, &shape)?.into())
    }

    /// How state of `shape` disagrees with the feeds, if it does. Exporters reuse names, so it only explains a failure.
    pub fn misfit(&self, interface: &Interface, input: &ValueInfo, shape: &[usize]) -> Option<String> {
        let growing = interface.growing_axis(&input.name, shape.len());
        let mut axes =
            input.shape.iter().flatten().zip(shape).enumerate().filter(|(axis, _)| growing != Some(*axis));
        axes.find_map(|(_, (dim, &own))| {
            let (name, len, fed) = self.find(dim).filter(|&(_, len, _)| len != own)?;
            Some(format!("{name} is {own} in the state {:?}, but {len} in input {fed:?}", input.name))
        })
    }
}

fn name_of(dim: &Dim) -> Option<&str> {
    if let Dim::Named(name) = dim { Some(name) } else { None }
}

/// Whether `shape` has the rank and the fixed axes that an input declares.
pub(super) fn admits(input: &ValueInfo, shape: &[usize]) -> bool {
    let fits = |(dim, len): (&Dim, &usize)| !matches!(dim, Dim::Fixed(fixed) if fixed != len);
    input.shape.as_ref().is_none_or(|dims| dims.len() == shape.len() && dims.iter().zip(shape).all(fits))
}
