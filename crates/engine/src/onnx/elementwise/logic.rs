//! Comparisons, truth values and bits.

use halfwise_graph::{DType, Tensor};
use halfwise_kernels::Bool;
use halfwise_kernels::binary::Comparison;

use crate::Result;
use crate::cpu::loops::{map, zip};
use crate::cpu::numeric::wide_dtype;
use crate::ir::{IntegerFunction, Op};
use crate::onnx::support::broadcast::{broadcast_as, elementwise, in_any_layout, on_integers};
use crate::onnx::support::types::{Kind, common_dtype};
use crate::operator::{Io, Loader, Operator};

pub fn compare(node: &mut Loader, relation: Comparison) -> Result<Operator> {
    common_dtype(node, 0..2, Kind::Any)?;
    Operator::traced(move |tracer| {
        let values = [0, 1].map(|index| tracer.input(index));
        elementwise(tracer, values, |[left, right], shape| Op::Compare { relation, left, right, shape })
    })
}

pub fn select(node: &mut Loader) -> Result<Operator> {
    common_dtype(node, 0..1, Kind::Bool)?;
    let (yes, no) = (node.dtype(1)?, node.dtype(2)?);
    ensure!(yes == no, "input 1 is {yes}, but input 2 is {no}");
    Operator::traced(|tracer| {
        let values = [0, 1, 2].map(|index| tracer.input(index));
        elementwise(tracer, values, |[condition, yes, no], shape| Op::Select { condition, yes, no, shape })
    })
}

/// And and Or, as choices: where the first input is `decisive` so is the result, which is otherwise the second input.
pub fn connective(node: &mut Loader, decisive: bool) -> Result<Operator> {
    common_dtype(node, 0..2, Kind::Bool)?;
    Operator::traced(move |tracer| {
        let decided = tracer.literal(Tensor::scalar(Bool::from(decisive)));
        elementwise(
            tracer,
            [tracer.input(0), tracer.input(1), &decided],
            |[condition, open, decided], shape| {
                let [yes, no] = if decisive { [decided, open] } else { [open, decided] };
                Op::Select { condition, yes, no, shape }
            },
        )
    })
}

pub fn xor(node: &mut Loader) -> Result<Operator> {
    common_dtype(node, 0..2, Kind::Bool)?;
    broadcast_as(Some(IntegerFunction::Xor), |io, walk| {
        zip(io, walk, |a: Bool, b| Bool::from(bool::from(a) != bool::from(b)));
        Ok(())
    })
}

pub fn not(node: &mut Loader) -> Result<Operator> {
    common_dtype(node, 0..1, Kind::Bool)?;
    inversion(|io| map(io, |x: Bool| Bool::from(!bool::from(x))))
}

fn inversion(run: fn(&mut Io)) -> Result<Operator> {
    Operator::opaque(move |site| Ok(on_integers(site, in_any_layout(site, run), Some(IntegerFunction::Not))))
}

pub fn is_nan(node: &mut Loader) -> Result<Operator> {
    common_dtype(node, 0..1, Kind::Floats)?;
    Operator::traced(|tracer| {
        let input = tracer.input(0);
        tracer.step(Op::IsNan { input: input.buffer }, &[&input.shape], input.layout)
    })
}

pub fn is_inf(node: &mut Loader) -> Result<Operator> {
    let mut detects = |name| node.int(name).map(|flag| flag != Some(0));
    let (negative, positive) = (detects("detect_negative")?, detects("detect_positive")?);
    let holds = move |x: f64| (negative & (x == f64::NEG_INFINITY)) | (positive & (x == f64::INFINITY));
    let dtype = common_dtype(node, 0..1, Kind::Floats)?;
    Operator::opaque(move |site| {
        Ok(in_any_layout(site, move |io| match dtype {
            DType::F64 => map(io, |x| Bool::from(holds(x))),
            _ => map(io, |x: f32| Bool::from(holds(x.into()))),
        }))
    })
}

/// An operator on the bits of two integers, which are extended to 64 as their type requires.
pub fn bitwise(
    node: &mut Loader,
    function: Option<IntegerFunction>,
    combine: impl Fn(u64, u64) -> u64 + Copy + Send + Sync + 'static,
) -> Result<Operator> {
    common_dtype(node, 0..2, Kind::Integers)?;
    broadcast_as(function, move |io, walk| {
        zip(io, walk, combine);
        Ok(())
    })
}

pub fn bitwise_not(node: &mut Loader) -> Result<Operator> {
    common_dtype(node, 0..1, Kind::Integers)?;
    inversion(|io| map(io, |bits: u64| !bits))
}

/// A count that is negative or too large shifts every bit out.
pub fn bit_shift(node: &mut Loader) -> Result<Operator> {
    ensure!(node.attribute("direction").is_some(), "the attribute \"direction\" is missing");
    let leftwards = node.choice("direction", &[("LEFT", true), ("RIGHT", false)])?;
    let is_signed = wide_dtype(node.dtype(0)?) == DType::I64;
    bitwise(node, None, move |bits, count| match count.min(64) as u32 {
        count if leftwards => bits.unbounded_shl(count),
        count if is_signed => bits.cast_signed().unbounded_shr(count).cast_unsigned(),
        count => bits.unbounded_shr(count),
    })
}
