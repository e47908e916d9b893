//! Choosing by value, so that the output's shape depends on data.

use halfwise_graph::{Bool, DType, Tensor, TensorView};
use halfwise_kernels::strided::{View, dense_strides};
use halfwise_kernels::{Cpu, Slice, halt};

use super::integers;
use crate::Result;
use crate::cpu::movement::position;
use crate::cpu::movement::take;
use crate::cpu::numeric::read;
use crate::onnx::movement::spliced;
use crate::onnx::support::eager::tensor;
use crate::operator::{Loader, Operator, axis_index};

pub fn non_zero(_: &mut Loader) -> Result<Operator> {
    Operator::eager(|cpu, inputs| {
        let input = tensor(inputs, 0)?;
        let (shape, found) = (input.shape(), true_positions(cpu, input.data()));
        let mut output = Tensor::zeros(DType::I64, &[shape.len(), found.len()])?;
        let rows = output.data_mut().typed::<i64>().chunks_exact_mut(found.len().max(1));
        for ((row, len), stride) in rows.zip(shape).zip(dense_strides(shape)) {
            row.iter_mut()
                .zip(&found)
                .for_each(|(index, position)| *index = (position / stride % len) as i64);
        }
        Ok(vec![output.into()])
    })
}

pub fn compress(node: &mut Loader) -> Result<Operator> {
    let axis = node.int("axis")?;
    Operator::eager(move |cpu, inputs| {
        let (input, condition) = (Slices::new(tensor(inputs, 0)?, axis)?, tensor(inputs, 1)?);
        ensure!(condition.shape().len() == 1, "the condition {:?} must have one axis", condition.shape());
        let kept = true_positions(cpu, condition.data());
        if let Some(&last) = kept.last() {
            position(last as i64, input.len())?;
        }
        Ok(vec![input.take(cpu, &kept)?.into()])
    })
}

pub fn unique(node: &mut Loader) -> Result<Operator> {
    let (axis, is_sorted) = (node.int("axis")?, node.int("sorted")? != Some(0));
    Operator::eager(move |cpu, inputs| {
        let input = Slices::new(tensor(inputs, 0)?, axis)?;
        let keys = input.keys(cpu)?;
        let width = keys.len() / input.len().max(1);
        let key = |index: usize| &keys[index * width..][..width];
        let mut order = halt::collected(0..input.len());
        order.sort_by_key(|&index| key(index));
        let mut groups = halt::collected(order.chunk_by(|&a, &b| key(a) == key(b)));
        if !is_sorted {
            groups.sort_by_key(|group| group[0]);
        }
        let mut inverse = halt::filled(0, input.len());
        for (number, group) in groups.iter().enumerate() {
            group.iter().for_each(|&index| inverse[index] = number);
        }
        let firsts = halt::collected(groups.iter().map(|group| group[0]));
        let counts = halt::collected(groups.iter().map(|group| group.len()));
        let vector =
            |values: &[usize]| Tensor::vector(&halt::collected(values.iter().map(|&value| value as i64)));
        Ok([input.take(cpu, &firsts)?, vector(&firsts), vector(&inverse), vector(&counts)]
            .map(Into::into)
            .into())
    })
}

fn true_positions(cpu: &Cpu, values: Slice) -> Vec<usize> {
    let truths = read::<Bool>(cpu, values);
    let found = (0..truths.len()).filter(|&position| truths[position].into());
    let mut positions = halt::room(found.clone().count());
    positions.extend(found);
    positions
}

/// A tensor as a list of its slices along an axis or, without one, of its elements.
struct Slices<'a> {
    data: Slice<'a>,
    shape: Vec<usize>,
    axis: usize,
}

impl<'a> Slices<'a> {
    fn new(tensor: TensorView<'a>, axis: Option<i64>) -> Result<Self> {
        let shape = if axis.is_some() { tensor.shape().to_vec() } else { vec![tensor.data().len()] };
        Ok(Self { data: tensor.data(), axis: axis_index(axis.unwrap_or(0), shape.len())?, shape })
    }

    fn len(&self) -> usize {
        self.shape[self.axis]
    }

    fn take(&self, cpu: &Cpu, positions: &[usize]) -> Result<Tensor> {
        let mut output =
            Tensor::zeros(self.data.dtype(), &spliced(&self.shape, self.axis, &[positions.len()]))?;
        let run = self.shape[self.axis + 1..].iter().product();
        take(cpu, self.data, self.len(), run, positions, output.data_mut());
        Ok(output)
    }

    /// Slice after slice, integers that order as the elements do. NaNs are equal, and come last.
    fn keys(&self, cpu: &Cpu) -> Result<Vec<i128>> {
        let mut order: Vec<usize> = (0..self.shape.len()).collect();
        order[..=self.axis].rotate_right(1);
        let mut slices = Tensor::zeros(self.data.dtype(), &[self.data.len()])?;
        View::permuted(&self.shape, &order).copy(cpu, self.data, slices.data_mut());
        if !slices.dtype().is_float() {
            return Ok(integers(cpu, slices.data()));
        }
        let key = |value: f64| match i128::from(value.abs().to_bits()) {
            _ if value.is_nan() => i128::MAX,
            magnitude if value < 0.0 => -magnitude,
            magnitude => magnitude,
        };
        Ok(halt::collected(read(cpu, slices.data()).iter().copied().map(key)))
    }
}
