//! `-o OUT.npz`

use std::path::Path;

use halfwise::{FilesInUse, Model, Tensor, data};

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

/// Saves the outputs of one or more runs, joined along their first axis.
pub fn save(path: &Path, runs: &[NamedOutputs]) -> Result<()> {
    let failed =
        |cause| Failure::new(format!("cannot write {}: {cause}; run one input at a time", path.display()));
    let first = &runs[0];
    if runs.iter().any(|run| !run.iter().map(|it| &it.0).eq(first.iter().map(|it| &it.0))) {
        return Err(failed("a sequence's length differs between inputs".to_owned()));
    }
    let join = |(index, (name, _)): (usize, &(String, Tensor))| {
        let parts: Vec<_> = runs.iter().map(|run| &run[index].1).collect();
        match parts.iter().find(|part| part.shape().get(1..) != parts[0].shape().get(1..)) {
            Some(part) => {
                Err(failed(format!("output {name:?} is both {:?} and {:?}", parts[0].shape(), part.shape())))
            }
            None => concatenate(&parts),
        }
    };
    let joined: Vec<_> = first.iter().enumerate().map(join).collect::<Result<_>>()?;
    Ok(data::write_npz(path, first.iter().zip(&joined).map(|((name, _), it)| (name.as_str(), it.view())))?)
}

/// Scalars count as rows of one.
fn concatenate(parts: &[&Tensor]) -> Result<Tensor> {
    if let [only] = parts {
        return Ok((*only).clone());
    }
    let rows = parts.iter().map(|part| part.shape().first().unwrap_or(&1)).sum();
    let shape = [&[rows], parts[0].shape().get(1..).unwrap_or_default()].concat();
    let mut joined = Tensor::zeros(parts[0].dtype(), &shape)?;
    let mut rest = joined.view_mut().into_bytes();
    parts.iter().try_for_each(|part| std::io::Write::write_all(&mut rest, part.view().as_bytes()))?;
    Ok(joined)
}
