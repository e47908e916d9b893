//! Preparing features, as scikit-learn pipelines do in front of a network.

use halfwise_graph::{Element, Tensor};
use halfwise_kernels::cast;

use super::list::List;
use crate::Result;
use crate::cpu::movement::positions;
use crate::cpu::movement::take;
use crate::cpu::numeric::copy;
use crate::onnx::index::check_indices;
use crate::onnx::support::types::{Kind, common_dtype};
use crate::operator::{Io, Loader, Operator, Routine};

pub fn scaler(node: &mut Loader) -> Result<Operator> {
    let offset = node.floats("offset")?.unwrap_or(vec![0.0]);
    let scale = node.floats("scale")?.unwrap_or(vec![1.0]);
    Operator::opaque(move |site| {
        let (shape, offset, scale) = (site.shape(0), offset.clone(), scale.clone());
        for (name, len) in [("offset", offset.len()), ("scale", scale.len())] {
            ensure!(
                len == 1 || shape.last() == Some(&len),
                "{name} has {len} values, but the input is {shape:?}"
            );
        }
        Ok(rows(shape, move |row| {
            for ((value, &offset), &scale) in
                row.iter_mut().zip(offset.iter().cycle()).zip(scale.iter().cycle())
            {
                *value = (*value - f64::from(offset)) * f64::from(scale);
            }
        }))
    })
}

pub fn normalizer(node: &mut Loader) -> Result<Operator> {
    type Norm = fn(&[f64]) -> f64;
    let max: Norm = |row| row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let l1: Norm = |row| row.iter().map(|value| value.abs()).sum();
    let l2: Norm = |row| row.iter().map(|value| value * value).sum::<f64>().sqrt();
    let norm = node.choice("norm", &[("MAX", max), ("L1", l1), ("L2", l2)])?;
    Operator::opaque(move |site| {
        ensure!(site.shape(0).len() <= 2, "the input {:?} must have at most 2 axes", site.shape(0));
        Ok(rows(site.shape(0), move |row| {
            let norm = norm(row);
            if norm != 0.0 {
                row.iter_mut().for_each(|value| *value /= norm);
            }
        }))
    })
}

/// Changes each row along the last axis in float64.
pub(super) fn rows(shape: &[usize], change: impl Fn(&mut [f64]) + Send + Sync + 'static) -> Routine {
    let len = shape.last().copied().unwrap_or(1);
    Routine::new([shape], move |io| {
        let mut values = copy::<f64>(io.cpu, io.input(0));
        values.chunks_exact_mut(len).for_each(&change);
        cast::cast(io.cpu, values[..].into(), io.output(0), false);
        Ok(())
    })
}

pub fn binarizer(node: &mut Loader) -> Result<Operator> {
    let threshold = f64::from(node.float("threshold")?.unwrap_or(0.0));
    Operator::opaque(move |site| {
        Ok(rows(site.shape(0), move |row| {
            row.iter_mut().for_each(|value| *value = f64::from(*value > threshold))
        }))
    })
}

pub fn imputer(node: &mut Loader) -> Result<Operator> {
    let fills = List::required(node, "imputed values", &["imputed_value_floats", "imputed_value_int64s"])?;
    let dtype = common_dtype(node, 0..1, Kind::Numbers)?;
    ensure!(
        dtype.is_float() == fills.is_float(),
        "the input is {dtype}, but the imputed values are {}",
        fills.elem
    );
    let float = f64::from(node.float("replaced_value_float")?.unwrap_or(0.0));
    let integer = node.int("replaced_value_int64")?.unwrap_or(0);
    Operator::opaque(move |site| {
        let (shape, fills, len) = (site.shape(0), fills.values.clone(), fills.values.len());
        ensure!(
            len == 1 || shape.last() == Some(&len),
            "there are {len} imputed values, but the input is {shape:?}"
        );
        Ok(Routine::new([shape], move |io| {
            match dtype.is_float() {
                true => impute(io, &fills, |value: f64| value == float || value.is_nan() && float.is_nan()),
                false => impute(io, &fills, |value: i64| value == integer),
            }
            Ok(())
        }))
    })
}

fn impute<T: Element>(io: &mut Io, fills: &Tensor, is_missing: impl Fn(T) -> bool) {
    let mut values = copy::<T>(io.cpu, io.input(0));
    for (value, &fill) in values.iter_mut().zip(copy::<T>(io.cpu, fills.data()).iter().cycle()) {
        *value = if is_missing(*value) { fill } else { *value };
    }
    cast::cast(io.cpu, values[..].into(), io.output(0), false);
}

pub fn array_feature_extractor(node: &mut Loader) -> Result<Operator> {
    check_indices(node, 1)?;
    Operator::opaque(|site| {
        let Some((&len, outer)) = site.shape(0).split_last() else { bail!("the input must not be a scalar") };
        let shape = [if outer.is_empty() { &[1] } else { outer }, &[site.input(1).len()]].concat();
        Ok(Routine::new([shape], move |io| {
            take(io.cpu, io.input(0), len, 1, &positions(io.input(1), &[len])?, io.output(0));
            Ok(())
        }))
    })
}
