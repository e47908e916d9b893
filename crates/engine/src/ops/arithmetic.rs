//! Functions of two or more numbers, with broadcasting.

use std::sync::OnceLock;

use halfwise_kernels::activation::Activation;
use halfwise_kernels::binary::{self, Arithmetic, Broadcast};
use halfwise_kernels::{Slice, with_bits};

use super::activation;
use super::elementwise::{Broadcasting, Kind, broadcast, common_dtype, fold, zip};
use super::numeric::{Numeric, with_wide};
use crate::Result;
use crate::operator::{Io, Loader, Operator, Planned, Role, Site};

/// Add, Sub, Mul and Div, and Sum, Min and Max of any number of inputs.
pub fn arithmetic(node: &mut Loader, op: Arithmetic) -> Result<Operator> {
    common_dtype(node, 0..node.node.inputs.len(), Kind::Numbers)?;
    Operator::planned(move |site| plan(site, op))
}

pub fn prelu(node: &mut Loader) -> Result<Operator> {
    common_dtype(node, 0..2, Kind::Numbers)?;
    Operator::planned(|site| {
        let (shape, slope) = (site.shape(0), site.shape(1));
        let fits = Broadcasting::new(site)?.shape == shape;
        ensure!(fits, "the slope {slope:?} cannot be broadcast to the input {shape:?}");
        match only_value(site, 1) {
            Some(alpha) => Ok(activation::plan(site, Activation::LeakyRelu { alpha })),
            None => plan(site, Arithmetic::PRelu),
        }
    })
}

/// The exponent may be of any type; the result has the base's.
pub fn pow(node: &mut Loader) -> Result<Operator> {
    let base = common_dtype(node, 0..1, Kind::Numbers)?;
    let exponent = common_dtype(node, 1..2, Kind::Numbers)?;
    Operator::planned(move |site| match only_value(site, 1) {
        Some(2.0) => Ok(activation::plan(site, Activation::Square)),
        Some(exponent) => Ok(activation::plan(site, Activation::Pow { exponent })),
        None if exponent.is_float() && !base.is_float() => Ok(Broadcasting::new(site)?.plan(|io, walk| {
            zip(io, walk, f64::powf);
            Ok(())
        })),
        None => plan(site, Arithmetic::Pow),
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
    broadcast(move |io, walk| {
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
fn only_value(site: &Site, index: usize) -> Option<f32> {
    let (data, known) = (site.input(0), site.input(index).known.as_ref()?);
    let maps = data.dtype.is_vectorised() && known.len() == 1 && known.shape().len() <= data.shape.len();
    let value = maps.then(|| site.elements::<f64>(known)[0])?;
    (f64::from(value as f32) == value).then_some(value as f32)
}

fn plan(site: &Site, op: Arithmetic) -> Result<Planned> {
    let (broadcasting, first) = (Broadcasting::new(site)?, site.input(0));
    let is_vectorised = site.inputs.iter().flatten().all(|input| input.dtype.is_vectorised());
    Ok(match site.inputs.len() {
        1 => Planned::alias(&first.shape).in_layout(first.layout, [0]),
        2 if is_vectorised => {
            let role = Role::Arithmetic(op, broadcasting.views());
            let planned = broadcasting.plan(move |io, walk| {
                binary::arithmetic(io.cpu, op, walk, io.input(0).into(), io.input(1).into(), io.output(0));
                Ok(())
            });
            planned.with_role(role)
        }
        _ if is_vectorised => broadcasting.plan(move |io, walk| {
            let isa = io.cpu.isa();
            fold(io, walk, &|_, totals, values| op.apply(isa, totals, values));
            Ok(())
        }),
        _ => broadcasting.plan(move |io, walk| plain(io, walk, op)),
    })
}

fn plain(io: &mut Io, walk: &Broadcast, op: Arithmetic) -> Result<()> {
    let dtype = io.input(0).dtype();
    if op == Arithmetic::Div {
        check_divisors(io.input(1))?;
    }
    let undefined = OnceLock::new();
    with_wide!(dtype, T => fold::<T>(io, walk, &|_, left, right| {
        if op == Arithmetic::Pow && !dtype.is_float() && divides_by_zero(left, right) {
            _ = undefined.set(());
        }
        apply(op, left, right);
    }));
    ensure!(undefined.get().is_none(), "the integer 0 is raised to a negative power");
    Ok(())
}

fn divides_by_zero<T: Numeric>(bases: &[T], exponents: &[T]) -> bool {
    bases.iter().zip(exponents).any(|(&base, &exponent)| base == T::ZERO && exponent < T::ZERO)
}

fn apply<T: Numeric>(op: Arithmetic, left: &mut [T], right: &[T]) {
    match op {
        Arithmetic::Add => update(left, right, T::plus),
        Arithmetic::Sub => update(left, right, T::minus),
        Arithmetic::Mul => update(left, right, T::times),
        Arithmetic::Div => update(left, right, T::over),
        Arithmetic::Pow => update(left, right, T::power),
        Arithmetic::Min => update(left, right, T::least),
        Arithmetic::Max => update(left, right, T::greatest),
        Arithmetic::PRelu => update(left, right, |x, slope| if x < T::ZERO { x.times(slope) } else { x }),
    }
}

fn update<T: Copy>(left: &mut [T], right: &[T], function: impl Fn(T, T) -> T) {
    left.iter_mut().zip(right).for_each(|(left, &right)| *left = function(*left, right));
}

fn check_divisors(divisors: Slice) -> Result<()> {
    let dtype = divisors.dtype();
    let has_zero = !dtype.is_float() && with_bits!(dtype, T => divisors.bits::<T>().contains(&0));
    ensure!(!has_zero, "integer division by zero: the {dtype} divisor holds a 0");
    Ok(())
}
