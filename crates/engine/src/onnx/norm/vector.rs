//! Normalising along any axes, with no parameters.

use super::{Array, reduced};
use crate::Result;
use crate::onnx::support::types::all_vectorised;
use crate::operator::{Loader, Operator, Routine, Site, axis_index, distinct_axes};

pub fn mean_variance_normalization(node: &mut Loader) -> Result<Operator> {
    all_vectorised(node)?;
    let axes = node.ints("axes")?.unwrap_or(vec![0, 2, 3]);
    let epsilon = f64::from(node.float("epsilon")?.unwrap_or(1e-9));
    Operator::opaque(move |site| {
        let axes = distinct_axes(&axes, site.shape(0).len())?;
        let groups = reduced(site.shape(0), |axis| axes.is_empty() || axes.contains(&axis));
        Ok(in_float64(site, move |input| {
            let [centred, _, variance] = input.centred(&groups);
            centred.zip(&variance, |value, variance| value / (variance.sqrt() + epsilon))
        }))
    })
}

pub fn lp_normalization(node: &mut Loader) -> Result<Operator> {
    all_vectorised(node)?;
    let (axis, order) = (node.int("axis")?.unwrap_or(-1), node.int("p")?.unwrap_or(2));
    ensure!(matches!(order, 1 | 2), "p is {order}, but must be 1 or 2");
    Operator::opaque(move |site| {
        let axis = axis_index(axis, site.shape(0).len())?;
        let groups = reduced(site.shape(0), |other| other == axis);
        Ok(in_float64(site, move |input| {
            // Dividing by the largest first keeps the squares in range.
            let largest = input.fold(&groups, 0.0, |largest, value| largest.max(value.abs()));
            let input = input
                .zip(&largest, |value, largest| if largest.is_normal() { value / largest } else { value });
            let norm = match order {
                1 => input.fold(&groups, 0.0, |sum, value| sum + value.abs()),
                _ => input.fold(&groups, 0.0, |sum, value| sum + value * value).map(f64::sqrt),
            };
            input.zip(&norm, |value, norm| if norm == 0.0 { 0.0 } else { value / norm })
        }))
    })
}

/// A step that writes `function` of the first input, which it leaves the same shape.
pub fn in_float64(site: &Site, function: impl Fn(Array) -> Array + Send + Sync + 'static) -> Routine {
    let shape = site.shape(0).to_vec();
    Routine::new([site.shape(0)], move |io| {
        function(Array::read(io.cpu, io.input(0), &shape)).write(io.cpu, io.optional_output(0));
        Ok(())
    })
}
