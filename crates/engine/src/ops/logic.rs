//! Comparisons, truth values and bits.

use halfwise_graph::DType;
use halfwise_kernels::binary::{self, Comparison};
use halfwise_kernels::{Bool, select};

use super::elementwise::{Broadcasting, Kind, broadcast, common_dtype, in_any_layout, map, zip};
use super::numeric::{wide_dtype, with_wide};
use crate::Result;
use crate::backend::Work;
use crate::operator::{Loader, Operator, Role};

pub fn compare(node: &mut Loader, comparison: Comparison) -> Result<Operator> {
    let dtype = common_dtype(node, 0..2, Kind::Any)?;
    let [if_less, if_equal, if_greater] = match comparison {
        Comparison::Equal => [false, true, false],
        Comparison::Less => [true, false, false],
        Comparison::LessEqual => [true, true, false],
        Comparison::Greater => [false, false, true],
        Comparison::GreaterEqual => [false, true, true],
        Comparison::NotEqual => unreachable!("ONNX has no such operator"),
    };
    if dtype.is_vectorised() {
        return Operator::planned(move |site| {
            let broadcasting = Broadcasting::new(site)?;
            let work = Work::Compare(comparison, broadcasting.views());
            let planned = broadcasting.plan(move |io, walk| {
                binary::compare(io.cpu, comparison, walk, io.input(0), io.input(1), io.output(0));
                Ok(())
            });
            Ok(planned.with_work(work))
        });
    }
    broadcast(move |io, walk| {
        with_wide!(dtype, T => zip(io, walk, |a: T, b| {
            Bool::from((if_less & (a < b)) | (if_equal & (a == b)) | (if_greater & (a > b)))
        }));
        Ok(())
    })
}

pub fn select(node: &mut Loader) -> Result<Operator> {
    common_dtype(node, 0..1, Kind::Bool)?;
    let (yes, no) = (node.dtype(1)?, node.dtype(2)?);
    ensure!(yes == no, "input 1 is {yes}, but input 2 is {no}");
    Operator::planned(|site| {
        let broadcasting = Broadcasting::new(site)?;
        let role = Role::Select(broadcasting.views());
        let planned = broadcasting.plan(|io, walk| {
            select::select(io.cpu, walk, [0, 1, 2].map(|index| io.input(index)), io.output(0));
            Ok(())
        });
        Ok(planned.with_role(role))
    })
}

/// And, Or and Xor.
pub fn connective(
    node: &mut Loader,
    holds: impl Fn(bool, bool) -> bool + Copy + Send + Sync + 'static,
) -> Result<Operator> {
    common_dtype(node, 0..2, Kind::Bool)?;
    broadcast(move |io, walk| {
        zip(io, walk, |a: Bool, b| Bool::from(holds(a.into(), b.into())));
        Ok(())
    })
}

pub fn not(node: &mut Loader) -> Result<Operator> {
    common_dtype(node, 0..1, Kind::Bool)?;
    Operator::planned(|site| Ok(in_any_layout(site, |io| map(io, |x: Bool| Bool::from(!bool::from(x))))))
}

pub fn is_nan(node: &mut Loader) -> Result<Operator> {
    classify(node, Role::IsNan, f32::is_nan, f64::is_nan)
}

pub fn is_inf(node: &mut Loader) -> Result<Operator> {
    let mut detects = |name| node.int(name).map(|flag| flag != Some(0));
    let (negative, positive) = (detects("detect_negative")?, detects("detect_positive")?);
    let holds = move |x: f64| (negative & (x == f64::NEG_INFINITY)) | (positive & (x == f64::INFINITY));
    classify(node, Role::Opaque, move |x| holds(x.into()), holds)
}

fn classify(
    node: &mut Loader,
    role: Role,
    single: impl Fn(f32) -> bool + Copy + Send + Sync + 'static,
    double: impl Fn(f64) -> bool + Copy + Send + Sync + 'static,
) -> Result<Operator> {
    let dtype = common_dtype(node, 0..1, Kind::Floats)?;
    Operator::planned(move |site| {
        let planned = in_any_layout(site, move |io| match dtype {
            DType::F64 => map(io, |x| Bool::from(double(x))),
            _ => map(io, |x| Bool::from(single(x))),
        });
        Ok(planned.with_role(role.clone()))
    })
}

/// An operator on the bits of two integers, which are extended to 64 as their type requires.
pub fn bitwise(
    node: &mut Loader,
    function: impl Fn(u64, u64) -> u64 + Copy + Send + Sync + 'static,
) -> Result<Operator> {
    common_dtype(node, 0..2, Kind::Integers)?;
    broadcast(move |io, walk| {
        zip(io, walk, function);
        Ok(())
    })
}

pub fn bitwise_not(node: &mut Loader) -> Result<Operator> {
    common_dtype(node, 0..1, Kind::Integers)?;
    Operator::planned(|site| Ok(in_any_layout(site, |io| map(io, |bits: u64| !bits))))
}

/// A count that is negative or too large shifts every bit out.
pub fn bit_shift(node: &mut Loader) -> Result<Operator> {
    ensure!(node.attribute("direction").is_some(), "the attribute \"direction\" is missing");
    let leftwards = node.choice("direction", &[("LEFT", true), ("RIGHT", false)])?;
    let is_signed = wide_dtype(node.dtype(0)?) == DType::I64;
    bitwise(node, move |bits, count| match count.min(64) as u32 {
        count if leftwards => bits.unbounded_shl(count),
        count if is_signed => bits.cast_signed().unbounded_shr(count).cast_unsigned(),
        count => bits.unbounded_shr(count),
    })
}
