//! Functions of two or more numbers, with broadcasting.

use std::sync::Arc;

use halfwise_kernels::activation::Activation;
use halfwise_kernels::binary::Arithmetic;

use super::functions::activate;
use crate::Result;
use crate::cpu::elementwise::{check_divisors, plain};
use crate::cpu::loops::{fold, update, zip};
use crate::cpu::numeric::{Numeric, copy, with_wide};
use crate::ir::{IntegerFunction, Op};
use crate::onnx::support::broadcast::{broadcast, broadcast_as, broadcasting, check_fills, elementwise};
use crate::onnx::support::types::{Kind, common_dtype};
use crate::operator::{Loader, Operator, Outputs, RoutineFn, Traced, Tracer};

/// Add, Sub, Mul and Div, and Sum, Min and Max of any number of inputs.
pub fn arithmetic(node: &mut Loader, op: Arithmetic) -> Result<Operator> {
    let is_vectorised = common_dtype(node, 0..node.node.inputs.len(), Kind::Numbers)?.is_vectorised();
    match node.node.inputs.len() {
        1 => Operator::traced(|tracer| tracer.alias(tracer.shape(0), tracer.input(0).layout)),
        2 => Operator::traced(move |tracer| binary(tracer, op, [tracer.input(0), tracer.input(1)])),
        _ if is_vectorised => broadcast(move |io, walk| {
            let isa = io.cpu.isa();
            fold(io, walk, &|_, totals, values| op.apply(isa, totals, values));
            Ok(())
        }),
        _ => broadcast(move |io, walk| plain(io, walk, op)),
    }
}

/// Adds the step that makes the node's output of two values.
pub fn binary(tracer: &mut Tracer, op: Arithmetic, values: [&Traced; 2]) -> Result<Outputs> {
    elementwise(tracer, values, |[left, right], shape| Op::Arithmetic { op, left, right, shape })
}

pub fn prelu(node: &mut Loader) -> Result<Operator> {
    common_dtype(node, 0..2, Kind::Numbers)?;
    Operator::traced(|tracer| {
        let (shape, slope) = (tracer.shape(0), tracer.shape(1));
        let fits = check_fills(tracer.symbols, "slope", slope, shape).is_ok();
        ensure!(fits, "the slope {slope:?} cannot be broadcast to the input {shape:?}");
        match only_value(tracer, 1) {
            Some(alpha) => activate(tracer, Activation::LeakyRelu { alpha }),
            None => binary(tracer, Arithmetic::PRelu, [tracer.input(0), tracer.input(1)]),
        }
    })
}

/// The exponent may be of any type; the result has the base's.
pub fn pow(node: &mut Loader) -> Result<Operator> {
    let base = common_dtype(node, 0..1, Kind::Numbers)?;
    let exponent = common_dtype(node, 1..2, Kind::Numbers)?;
    let in_any_types: Arc<RoutineFn> = Arc::new(move |site| {
        broadcasting(site, move |io, walk| {
            if base.is_float() || !exponent.is_float() {
                return plain(io, walk, Arithmetic::Pow);
            }
            zip(io, walk, f64::powf);
            Ok(())
        })
    });
    Operator::traced(move |tracer| match only_value(tracer, 1) {
        Some(2.0) => activate(tracer, Activation::Square),
        Some(exponent) => activate(tracer, Activation::Pow { exponent }),
        None if base.is_vectorised() && exponent.is_vectorised() => {
            binary(tracer, Arithmetic::Pow, [tracer.input(0), tracer.input(1)])
        }
        None => tracer.opaque(&in_any_types),
    })
}

pub fn mean(node: &mut Loader) -> Result<Operator> {
    let count = node.node.inputs.len();
    common_dtype(node, 0..count, Kind::Floats)?;
    broadcast(move |io, walk| {
        fold::<f64>(io, walk, &|index, totals, values| {
            let divisor = if index + 1 == count { count as f64 } else { 1.0 };
            update(totals, values, |total, value| (total + value) / divisor);
        });
        Ok(())
    })
}

pub fn modulo(node: &mut Loader) -> Result<Operator> {
    let (dtype, truncates) = (common_dtype(node, 0..2, Kind::Numbers)?, node.flag("fmod")?);
    let function = if truncates { IntegerFunction::Remainder } else { IntegerFunction::Modulo };
    broadcast_as(Some(function), move |io, walk| {
        check_divisors(io.input(1))?;
        match dtype.is_float() {
            _ if truncates => with_wide!(dtype, T => zip(io, walk, T::remainder)),
            true => zip(io, walk, |a: f64, b| floored_remainder(a, b).copysign(b)),
            false => with_wide!(dtype, T => zip(io, walk, floored_remainder::<T>)),
        }
        Ok(())
    })
}

/// The remainder that has the sign of the divisor.
fn floored_remainder<T: Numeric>(dividend: T, divisor: T) -> T {
    let rest = dividend.remainder(divisor);
    if rest != T::ZERO && (rest < T::ZERO) != (divisor < T::ZERO) { rest.plus(divisor) } else { rest }
}

/// The value of an input that is one known float32 number, which leaves the first input a vector
/// kernel's to map.
fn only_value(tracer: &Tracer, index: usize) -> Option<f32> {
    let (data, known) = (tracer.input(0), tracer.constant(index)?);
    let maps = data.dtype.is_vectorised() && known.len() == 1 && known.shape().len() <= data.shape.len();
    let value = maps.then(|| copy::<f64>(tracer.cpu, known.data())[0])?;
    (f64::from(value as f32) == value).then_some(value as f32)
}
