//! Reading a model's output as a classification.

use crate::{DType, Error, ErrorKind, Model, Result, Value, ops};

/// The probability of each class for each row of the first output, if that holds class scores:
/// floats of shape `[classes]` or `[batch, classes]`, perhaps with more axes of length 1.
///
/// Scores go through a softmax unless the model ends in a Softmax or a Sigmoid.
pub fn probabilities(model: &Model, outputs: &[Value]) -> Result<Option<Vec<Vec<f64>>>> {
    let (Some(Value::Tensor(scores)), Some(output)) = (outputs.first(), model.outputs().first()) else {
        return Ok(None);
    };
    let is_classifier = scores.dtype().inner().is_float() && model.config().is_none_or(|it| it.classes > 0);
    let Some(classes) = class_count(scores.shape()).filter(|_| is_classifier) else {
        return Ok(None);
    };
    let scores = ops::cast(scores, DType::F64)?;
    let rows = scores.as_slice::<f64>()?.chunks(classes);
    let rows: Vec<_> =
        rows.map(|row| if model.yields_probabilities() { row.to_vec() } else { softmax(row) }).collect();
    if rows.iter().flatten().any(|probability| !probability.is_finite()) {
        let cause = format!("output {:?} holds NaN or infinity, so it ranks no classes", output.name());
        return Err(Error::new(ErrorKind::Run, cause));
    }
    Ok(Some(rows))
}

fn class_count(shape: &[usize]) -> Option<usize> {
    let row = if shape.len() > 1 { &shape[1..] } else { shape };
    let mut long_axes = row.iter().copied().filter(|&len| len != 1);
    long_axes.next().filter(|&classes| classes > 0 && long_axes.next().is_none())
}

fn softmax(scores: &[f64]) -> Vec<f64> {
    let highest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let weights = scores.iter().map(|score| (score - highest).exp());
    let total: f64 = weights.clone().sum();
    weights.map(|weight| weight / total).collect()
}
