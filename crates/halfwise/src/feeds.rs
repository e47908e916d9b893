//! Checks feeds against what a model declares.

use halfwise_graph::limits;

use crate::ops::TensorForm;
use crate::value::quoted_names;
use crate::{Error, Model, Result, ValueInfo, ValueRef};

/// An input may be missing if it `is_supplied` in another way.
pub(crate) fn check_feeds(
    model: &Model,
    feeds: &[(&str, ValueRef)],
    is_supplied: impl Fn(&str) -> bool,
) -> Result<()> {
    check_names(model, feeds, is_supplied, check_value)
}

/// Checks that the feeds are the model's inputs, and has `check_value` look at each.
pub(crate) fn check_names<V: Copy>(
    model: &Model,
    feeds: &[(&str, V)],
    is_supplied: impl Fn(&str) -> bool,
    check_value: impl Fn(&ValueInfo, V) -> Result<()>,
) -> Result<()> {
    for (index, &(name, value)) in feeds.iter().enumerate() {
        let input = model.input(name).ok_or_else(|| {
            let names = quoted_names(model.inputs());
            Error::wrong_value(format!("the model has no input {name:?}; its inputs are {names}"))
        })?;
        if find(&feeds[..index], name).is_some() {
            return Err(Error::wrong_value(format!("input {name:?} is given twice")));
        }
        check_value(input, value)?;
    }
    match model
        .inputs()
        .iter()
        .find(|input| find(feeds, input.name()).is_none() && !is_supplied(input.name()))
    {
        Some(input) => {
            Err(Error::wrong_value(format!("input {:?} is missing; it takes {input}", input.name())))
        }
        None => Ok(()),
    }
}

pub(crate) fn find<V: Copy>(feeds: &[(&str, V)], name: &str) -> Option<V> {
    feeds.iter().find(|(fed, _)| *fed == name).map(|&(_, value)| value)
}

fn check_value(input: &ValueInfo, value: ValueRef) -> Result<()> {
    match (value, input.is_sequence()) {
        (ValueRef::Tensor(tensor), false) => check_tensor(input, tensor.into()),
        (ValueRef::Sequence(tensors), true) => {
            tensors.iter().try_for_each(|it| check_tensor(input, it.view().into()))
        }
        (ValueRef::Strings(strings), _) if input.is_strings() => match input.admits(strings.shape()) {
            true => Ok(()),
            false => Err(Error::wrong_value(mismatch(input, &format!("string {:?}", strings.shape())))),
        },
        _ => Err(Error::wrong_type(mismatch(input, value.kind()))),
    }
}

pub(crate) fn check_tensor(input: &ValueInfo, tensor: TensorForm) -> Result<()> {
    let message = || mismatch(input, &format!("{} {:?}", tensor.dtype, tensor.shape));
    if input.is_strings() || input.dtype().is_some_and(|dtype| dtype != tensor.dtype) {
        Err(Error::wrong_type(message()))
    } else if !input.admits(tensor.shape) {
        Err(Error::wrong_value(message()))
    } else {
        let bytes = limits::tensor_bytes(tensor.dtype.inner(), tensor.shape);
        bytes.map(drop).map_err(|error| Error::from(error).context(format!("input {:?}", input.name())))
    }
}

pub(crate) fn mismatch(input: &ValueInfo, given: &str) -> String {
    format!("input {:?} takes {input}, but was given {given}", input.name())
}
