//! An activation together with the addition before it or the multiplication after it.

use std::sync::Arc;

use halfwise_kernels::DType;
use halfwise_kernels::binary::Arithmetic;

use super::arithmetic::binary;
use super::functions::Function;
use crate::Result;
use crate::cpu::loops::{fold, update};
use crate::ir::{Op, Operand};
use crate::onnx::support::broadcast::{Aligned, broadcasting, check_fills};
use crate::onnx::support::types::{Kind, common_dtype};
use crate::operator::{Layout, Loader, Operator, RoutineFn};

pub fn bias_gelu(node: &mut Loader) -> Result<Operator> {
    load(node, Function::gelu(false), Form::Biased)
}

pub fn fast_gelu(node: &mut Loader) -> Result<Operator> {
    let function = Function::gelu(true);
    if node.has_input(1) { load(node, function, Form::Biased) } else { function.load(node) }
}

pub fn geglu(node: &mut Loader) -> Result<Operator> {
    let function = Function::chosen_gelu(node)?;
    load(node, function, Form::Gate)
}

pub fn swiglu(node: &mut Loader) -> Result<Operator> {
    let alpha = node.float("alpha")?.unwrap_or(1.0);
    load(node, Function::swish(alpha), Form::Gate)
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// `function(a + b)`
    Biased,
    /// `function(a) · b`
    Gate,
}

fn load(node: &mut Loader, function: Function, form: Form) -> Result<Operator> {
    let dtype = common_dtype(node, 0..2, Kind::Floats)?;
    let vector = function.vector.filter(|_| dtype.is_vectorised());
    let in_float64: Arc<RoutineFn> = Arc::new(move |site| {
        let float = function.float.clone();
        broadcasting(site, move |io, walk| {
            fold::<f64>(io, walk, &|_, a, b| {
                update(a, b, |a, b| if form == Form::Biased { float(a + b) } else { float(a) * b })
            });
            Ok(())
        })
    });
    Operator::traced(move |tracer| {
        let (a, b) = (tracer.shape(0), tracer.shape(1));
        ensure!(
            form == Form::Biased || tracer.symbols.all_equal(a, b),
            "the gate {a:?} and the value {b:?} must have the same shape"
        );
        check_fills(tracer.symbols, "bias", b, a)?;
        let Some(function) = vector else { return tracer.opaque(&in_float64) };

        // The value between the two steps is float32, so the node still rounds once.
        let input = tracer.buffer(0, Layout::Plain)?;
        if form == Form::Gate {
            let gate = tracer.intermediate(Op::Activation { function, input }, DType::F32, a)?;
            return binary(tracer, Arithmetic::Mul, [&gate, tracer.input(1)]);
        }
        let Aligned { shape, mut own } =
            Aligned::new(tracer.symbols, &[a, b]).expect("the bias fills the input");
        let left = Operand { buffer: input, shape: shape.clone() };
        let right = Operand { buffer: tracer.buffer(1, Layout::Plain)?, shape: own.remove(1) };
        let sum =
            tracer.intermediate(Op::Arithmetic { op: Arithmetic::Add, left, right, shape }, DType::F32, a)?;
        tracer.step(Op::Activation { function, input: sum.buffer }, &[a], Layout::Plain)
    })
}
