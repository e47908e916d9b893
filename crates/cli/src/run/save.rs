//! `-o OUT.npz`

use std::path::Path;

use halfwise::{FilesInUse, Keys, Model, Strings, Tensor, Value, data};

use super::tensors::NamedOutputs;
use crate::args::RunArgs;
use crate::{Failure, Result};

/// Refuses a bad `-o` before the work. It can be asked before the model is downloaded, and again after.
pub fn check_target(args: &RunArgs, model: Option<&Model>) -> Result<()> {
    let Some(path) = &args.output else { return Ok(()) };
    let files = model
        .iter()
        .fold(FilesInUse::default(), |files, model| files.with_model("the model", &model.files()));
    let files =
        files.with("an input", data::files(&args.job.inputs)?).with("the list of labels", &args.labels);
    files.check_target(path)?;
    if path.extension().is_some_and(|extension| extension == "npy") {
        return Err(Failure::new(format!("cannot write {}: the outputs are saved as .npz", path.display())));
    }
    Ok(())
}

/// Saves the outputs of one or more runs, joined along their first axis. Maps become a matrix, with their keys
/// as `NAME.keys`.
pub fn save(path: &Path, runs: &[NamedOutputs]) -> Result<()> {
    let failed =
        |cause| Failure::new(format!("cannot write {}: {cause}; run one input at a time", path.display()));
    let first = &runs[0];
    if runs.iter().any(|run| !run.iter().map(|it| &it.0).eq(first.iter().map(|it| &it.0))) {
        return Err(failed("a sequence's length differs between inputs".to_owned()));
    }
    let mut joined = Vec::new();
    for (index, (name, value)) in first.iter().enumerate() {
        let parts: Vec<_> = runs.iter().map(|run| &run[index].1).collect();
        let shapes = parts.iter().copied().map(shape).collect::<Result<Vec<_>>>()?;
        if let Some(other) = shapes.iter().find(|shape| shape.get(1..) != shapes[0].get(1..)) {
            return Err(failed(format!("output {name:?} is both {:?} and {other:?}", shapes[0])));
        }
        joined.push((name.clone(), concatenate(&parts, &joined_shape(&shapes))?));
        if let Value::Maps(maps) = value {
            joined.push((format!("{name}.keys"), as_vector(maps.keys())?));
        }
    }
    Ok(data::write_npz(path, joined.iter().map(|(name, value)| (name.as_str(), value)))?)
}

fn numbers(value: &Value) -> Result<&Tensor> {
    Ok(if let Value::Maps(maps) = value { maps.values() } else { value.as_tensor()? })
}

fn shape(value: &Value) -> Result<&[usize]> {
    Ok(if let Value::Strings(strings) = value { strings.shape() } else { numbers(value)?.shape() })
}

/// Several scalars count as rows of one.
fn joined_shape(shapes: &[&[usize]]) -> Vec<usize> {
    if let [only] = shapes {
        return only.to_vec();
    }
    let rows = shapes.iter().map(|shape| shape.first().unwrap_or(&1)).sum();
    [&[rows], shapes[0].get(1..).unwrap_or_default()].concat()
}

fn concatenate(parts: &[&Value], shape: &[usize]) -> Result<Value> {
    match parts {
        [Value::Strings(_), ..] => {
            let elements = parts.iter().flat_map(|part| part.as_strings()).flat_map(Strings::as_slice);
            Ok(Strings::new(shape, elements)?.into())
        }
        [only] => Ok(numbers(only)?.clone().into()),
        _ => {
            let mut joined = Tensor::zeros(numbers(parts[0])?.dtype(), shape)?;
            let mut rest = joined.view_mut().into_bytes();
            for part in parts {
                std::io::Write::write_all(&mut rest, numbers(part)?.view().as_bytes())?;
            }
            Ok(joined.into())
        }
    }
}

fn as_vector(keys: &Keys) -> Result<Value> {
    Ok(match keys {
        Keys::Integers(keys) => Tensor::new(&[keys.len()], keys)?.into(),
        Keys::Strings(keys) => Strings::new(&[keys.len()], keys.iter())?.into(),
    })
}
