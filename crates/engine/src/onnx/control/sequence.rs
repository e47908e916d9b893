//! Lists of tensors.

use halfwise_graph::{Tensor, TensorView, limits};
use halfwise_kernels::strided::View;
use halfwise_kernels::{Cpu, Slice};

use crate::cpu::movement::interleave;
use crate::cpu::movement::position;
use crate::cpu::numeric::read;
use crate::ir::{Symbols, examples, fixed};
use crate::onnx::movement::concat::{joined_shape, same_dtype};
use crate::onnx::movement::slice::check_sum;
use crate::onnx::movement::{lengths, spliced};
use crate::onnx::support::eager::{Inputs, optional_scalar, optional_tensor, sequence, tensor};
use crate::operator::{Loader, Operator, axis_index};
use crate::{Result, Sequence, Value};

pub fn empty(node: &mut Loader) -> Result<Operator> {
    // Type inference has read it.
    node.attribute("dtype");
    let dtype = node.output_dtype(0)?;
    Operator::eager(move |_, _| Ok(vec![Value::Sequence(Sequence { dtype, tensors: Vec::new() })]))
}

pub fn construct(node: &mut Loader) -> Result<Operator> {
    let dtype = node.output_dtype(0)?;
    Operator::eager(move |_, inputs| {
        let tensors = (0..inputs.len()).map(|index| tensor(inputs, index).map(TensorView::to_tensor));
        let tensors = tensors.collect::<Result<Vec<_>>>()?;
        same_dtype(tensors.iter().map(Tensor::dtype))?;
        grown(Sequence { dtype, tensors })
    })
}

/// The only output, unless it has grown past the limits.
fn grown(sequence: Sequence) -> Result<Vec<Value>> {
    let bytes = sequence.tensors.iter().map(|tensor| tensor.data().bytes().len()).sum();
    limits::check_sequence(sequence.tensors.len(), bytes)?;
    Ok(vec![Value::Sequence(sequence)])
}

pub fn length(_: &mut Loader) -> Result<Operator> {
    Operator::eager(|_, inputs| Ok(vec![Tensor::scalar(sequence(inputs, 0)?.tensors.len() as i64).into()]))
}

pub fn at(_: &mut Loader) -> Result<Operator> {
    Operator::eager(|cpu, inputs| Ok(vec![sequence(inputs, 0)?.tensors[chosen(cpu, inputs)?].clone().into()]))
}

pub fn erase(_: &mut Loader) -> Result<Operator> {
    Operator::eager(|cpu, inputs| {
        let mut sequence = sequence(inputs, 0)?.clone();
        sequence.tensors.remove(chosen(cpu, inputs)?);
        Ok(vec![Value::Sequence(sequence)])
    })
}

/// The place in the first input that the second names, which by default is the last.
fn chosen(cpu: &Cpu, inputs: &Inputs) -> Result<usize> {
    position(optional_scalar(cpu, inputs, 1, "position")?.unwrap_or(-1), sequence(inputs, 0)?.tensors.len())
}

pub fn insert(node: &mut Loader) -> Result<Operator> {
    same_dtype([node.dtype(0)?, node.dtype(1)?])?;
    Operator::eager(|cpu, inputs| {
        let mut sequence = sequence(inputs, 0)?.clone();
        let len = sequence.tensors.len();
        let index = optional_scalar::<i64>(cpu, inputs, 2, "position")?.filter(|&index| index != len as i64);
        let index = index.map_or(Ok(len), |index| position(index, len))?;
        sequence.tensors.insert(index, tensor(inputs, 1)?.to_tensor());
        grown(sequence)
    })
}

pub fn split(node: &mut Loader) -> Result<Operator> {
    let axis = node.int("axis")?.unwrap_or(0);
    let keeps_axis = node.int("keepdims")? != Some(0) || node.has_input(1);
    Operator::eager(move |cpu, inputs| {
        let input = tensor(inputs, 0)?;
        let axis = axis_index(axis, input.shape().len())?;
        let len = input.shape()[axis];
        let given = optional_tensor(inputs, 1)?;
        let mut sizes = given.map_or(Ok(vec![1]), |sizes| lengths(&read(cpu, sizes.data()), "the sizes"))?;
        if given.is_none_or(|sizes| sizes.shape().is_empty()) {
            let size = sizes[0];
            ensure!(size > 0, "the size of the parts must not be zero");
            limits::check_sequence(len.div_ceil(size), 0)?;
            sizes = (0..len).step_by(size).map(|start| size.min(len - start)).collect();
        }
        limits::check_sequence(sizes.len(), 0)?;
        let tensors = cut(cpu, input, axis, &sizes, keeps_axis)?;
        Ok(vec![Value::Sequence(Sequence { dtype: input.dtype(), tensors })])
    })
}

/// Copies of the parts of `input` along `axis`. Unless `keeps_axis`, the sizes are all 1.
pub fn cut(
    cpu: &Cpu,
    input: TensorView,
    axis: usize,
    sizes: &[usize],
    keeps_axis: bool,
) -> Result<Vec<Tensor>> {
    check_sum(sizes, axis, input.shape())?;
    let [rows, inner] =
        [&input.shape()[..axis], &input.shape()[axis + 1..]].map(|lens| lens.iter().product());
    let (mut parts, mut start, row_len) = (Vec::new(), 0, input.shape()[axis] * inner);
    for &size in sizes {
        let shape = spliced(input.shape(), axis, &[size][..keeps_axis.into()]);
        let mut part = Tensor::zeros(input.dtype(), &shape)?;
        View::new(start, [(rows, row_len as isize), (size * inner, 1)]).copy(
            cpu,
            input.data(),
            part.data_mut(),
        );
        start += size * inner;
        parts.push(part);
    }
    Ok(parts)
}

pub fn concat(node: &mut Loader) -> Result<Operator> {
    let Some(axis) = node.int("axis")? else { bail!("the attribute \"axis\" is missing") };
    let adds_axis = node.flag("new_axis")?;
    Operator::eager(move |cpu, inputs| {
        let tensors = &sequence(inputs, 0)?.tensors;
        ensure!(!tensors.is_empty(), "the sequence is empty");
        Ok(vec![if adds_axis { stack(cpu, tensors, axis) } else { join(cpu, tensors, axis) }?.into()])
    })
}

/// One or more tensors of one type and shape, along a new axis.
pub fn stack(cpu: &Cpu, tensors: &[Tensor], axis: i64) -> Result<Tensor> {
    let mut shape = tensors[0].shape().to_vec();
    if let Some(other) = tensors.iter().find(|tensor| tensor.shape() != shape) {
        bail!("the shapes {shape:?} and {:?} cannot be stacked", other.shape())
    }
    let axis = axis_index(axis, shape.len() + 1)?;
    shape.insert(axis, tensors.len());
    interleaved(cpu, tensors, axis, &shape)
}

fn join(cpu: &Cpu, tensors: &[Tensor], axis: i64) -> Result<Tensor> {
    let shapes = Vec::from_iter(tensors.iter().map(|tensor| fixed(tensor.shape())));
    let (axis, shape) =
        joined_shape(&Symbols::default(), &Vec::from_iter(shapes.iter().map(Vec::as_slice)), axis)?;
    interleaved(cpu, tensors, axis, &examples(&shape))
}

fn interleaved(cpu: &Cpu, tensors: &[Tensor], axis: usize, shape: &[usize]) -> Result<Tensor> {
    let mut output = Tensor::zeros(tensors[0].dtype(), shape)?;
    let inputs: Vec<Slice> = tensors.iter().map(Tensor::data).collect();
    interleave(cpu, &inputs, shape[..axis].iter().product(), output.data_mut());
    Ok(output)
}
