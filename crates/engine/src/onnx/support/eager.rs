//! Reading the inputs of an eager operator.

use halfwise_graph::{Element, TensorView};
use halfwise_kernels::Cpu;

use crate::cpu::numeric::read;
use crate::{Result, Sequence, ValueRef};

pub type Inputs<'a> = [Option<ValueRef<'a>>];

pub fn value<'a>(inputs: &Inputs<'a>, index: usize) -> Result<ValueRef<'a>> {
    let Some(&Some(value)) = inputs.get(index) else { bail!("input {index} is missing") };
    Ok(value)
}

pub fn tensor<'a>(inputs: &Inputs<'a>, index: usize) -> Result<TensorView<'a>> {
    value(inputs, index)?.tensor()
}

pub fn optional_tensor<'a>(inputs: &Inputs<'a>, index: usize) -> Result<Option<TensorView<'a>>> {
    inputs.get(index).copied().flatten().map(ValueRef::tensor).transpose()
}

pub fn sequence<'a>(inputs: &Inputs<'a>, index: usize) -> Result<&'a Sequence> {
    match value(inputs, index)? {
        ValueRef::Sequence(sequence) => Ok(sequence),
        ValueRef::Tensor(_) => bail!("input {index} is a tensor, but must be a sequence"),
    }
}

/// The one element of an input, cast to `T`, unless it is left out. `name` is for the error.
pub fn optional_scalar<T: Element>(
    cpu: &Cpu,
    inputs: &Inputs,
    index: usize,
    name: &str,
) -> Result<Option<T>> {
    optional_tensor(inputs, index)?.map(|tensor| scalar(cpu, tensor, name)).transpose()
}

/// The one element of `tensor`, cast to `T`. `name` is for the error.
pub fn scalar<T: Element>(cpu: &Cpu, tensor: TensorView, name: &str) -> Result<T> {
    ensure!(tensor.data().len() == 1, "{name} must be one value, but has the shape {:?}", tensor.shape());
    Ok(read(cpu, tensor.data())[0])
}
