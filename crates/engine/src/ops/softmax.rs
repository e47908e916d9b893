//! Softmax and LogSoftmax.

use halfwise_kernels::softmax::{self, Form};

use crate::Result;
use crate::operator::{Loader, Operator, Planned, axis_index};

pub fn softmax(node: &mut Loader) -> Result<Operator> {
    load(node, Form::Probability)
}

pub fn log_softmax(node: &mut Loader) -> Result<Operator> {
    load(node, Form::Logarithm)
}

fn load(node: &mut Loader, form: Form) -> Result<Operator> {
    node.vector_dtype(0)?;
    // Before opset 13, the axis and all those after it count as one.
    let flattens = node.opset() < 13;
    let axis = node.int("axis")?.unwrap_or(if flattens { 1 } else { -1 });
    Operator::planned(move |site| {
        let shape = site.shape(0);
        let axis = axis_index(axis, shape.len())?;
        let after: usize = shape[axis + 1..].iter().product();
        let (len, inner) = if flattens { (shape[axis] * after, 1) } else { (shape[axis], after) };
        Ok(Planned::run([shape], move |io| {
            softmax::softmax(io.cpu, form, len, inner, io.input(0), io.output(0));
            Ok(())
        }))
    })
}
