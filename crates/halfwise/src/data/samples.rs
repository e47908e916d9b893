//! From paths to the feeds of one run each.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use halfwise_formats::{Format, is_named_as_input, npy};

use super::conform;
use super::photos::{self, PhotoOptions};
use crate::feeds::check_feeds;
use crate::value::quoted_names;
use crate::{Error, Model, Result, Strings, Tensor, Value, ValueInfo, ValueRef};

/// The inputs of one run.
#[derive(Clone, Debug)]
pub struct Sample {
    path: Option<PathBuf>,
    is_photo: bool,
    batch: Option<usize>,
    pub(crate) values: Vec<(String, Value)>,
}

impl Sample {
    /// The file that it came from, unless it is [seeded](Self::seeded).
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// Whether that file is an image.
    pub fn is_photo(&self) -> bool {
        self.is_photo
    }

    /// Which of that file's batches it is, if the file was cut into several.
    pub fn batch(&self) -> Option<usize> {
        self.batch
    }

    /// The runs that a `.npz` file with these arrays would give.
    pub(crate) fn from_arrays(model: &Model, arrays: Vec<(String, Value)>) -> Result<Vec<Self>> {
        let batches = batches(model, arrays)?;
        let is_stack = batches.len() > 1;
        let sample =
            |(index, values)| Ok(Self { batch: is_stack.then_some(index), ..Self::new(model, values)? });
        batches.into_iter().enumerate().map(sample).collect()
    }

    pub(super) fn new(model: &Model, values: Vec<(String, Value)>) -> Result<Self> {
        let sample = Self { path: None, is_photo: false, batch: None, values };
        check_feeds(model, &sample.feeds(), |_| false).map(|()| sample)
    }

    /// What to pass to [`Session::run`](crate::Session::run).
    pub fn feeds(&self) -> Vec<(&str, ValueRef<'_>)> {
        self.values.iter().map(|(name, value)| (name.as_str(), value.into())).collect()
    }
}

/// Reads images, `.npy` files, `.npz` files keyed by input name, and folders of them, one at a time.
///
/// Floats and integers take the width that the model declares, and a missing batch axis is added.
/// A stack of samples for a model with a fixed batch yields one sample for each batch.
pub fn samples<'a, P: AsRef<Path>>(
    model: &'a Model,
    paths: &[P],
    options: &'a PhotoOptions,
) -> Result<impl Iterator<Item = Result<Sample>> + use<'a, P>> {
    Ok(files(paths)?.into_iter().flat_map(move |path| {
        match model.within_limits(|| read(model, &path, options)) {
            Ok(samples) => samples.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error.context(path.display()))],
        }
    }))
}

/// The files that [`samples`] reads, in order: each path itself, or the images and arrays in its folder by name.
pub fn files(paths: &[impl AsRef<Path>]) -> Result<Vec<PathBuf>> {
    Ok(paths.iter().map(|path| files_at(path.as_ref())).collect::<Result<Vec<_>>>()?.concat())
}

fn files_at(path: &Path) -> Result<Vec<PathBuf>> {
    let failed = |error| Error::io(path, &error);
    if !fs::metadata(path).map_err(failed)?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = fs::read_dir(path).map_err(failed)?.map(|entry| Ok(entry?.path()));
    let mut files: Vec<_> = entries.collect::<io::Result<_>>().map_err(failed)?;
    files.retain(|file| is_named_as_input(file) && !file.is_dir());
    files.sort();
    if files.is_empty() {
        return Err(
            Error::wrong_value("the folder holds no image, .npy or .npz file").context(path.display())
        );
    }
    Ok(files)
}

fn read(model: &Model, path: &Path, options: &PhotoOptions) -> Result<Vec<Sample>> {
    let (file, format) = Format::open(path)?;
    let arrays = match format {
        Format::Photo => {
            let input = only_input(model)?;
            vec![(input.name().to_owned(), photos::prepare(file, model, input, options)?.into())]
        }
        Format::Npy => vec![(only_input(model)?.name().to_owned(), value(npy::read_npy(file)?))],
        Format::Npz => {
            let arrays = npy::read_npz(file)?.into_iter();
            with_lone_array_named(model, arrays.map(|(name, it)| (name, value(it))).collect())?
        }
    };
    let is_photo = format == Format::Photo;
    let samples = Sample::from_arrays(model, arrays)?.into_iter();
    Ok(samples.map(|sample| Sample { path: Some(path.to_owned()), is_photo, ..sample }).collect())
}

fn value(array: npy::Array) -> Value {
    match array {
        npy::Array::Numbers(tensor) => Tensor::from_inner(tensor).into(),
        npy::Array::Strings(strings) => Strings::from_inner(strings).into(),
    }
}

fn only_input(model: &Model) -> Result<&ValueInfo> {
    match model.inputs() {
        [input] => Ok(input),
        inputs => Err(Error::wrong_value(format!(
            "it holds one value, but the model's inputs are {}: give a .npz file keyed by input name",
            quoted_names(inputs)
        ))),
    }
}

/// `numpy.savez(path, x)` calls its array `arr_0`.
fn with_lone_array_named(model: &Model, mut arrays: Vec<(String, Value)>) -> Result<Vec<(String, Value)>> {
    if let [(name, _)] = &mut arrays[..]
        && name == "arr_0"
        && model.input(name).is_none()
    {
        only_input(model)?.name().clone_into(name);
    }
    Ok(arrays)
}

/// The arrays for each run. One that is not a stack goes into every run.
fn batches(model: &Model, arrays: Vec<(String, Value)>) -> Result<Vec<Vec<(String, Value)>>> {
    let mut stacks = Vec::new();
    for (name, value) in arrays {
        let pieces = match model.input(&name) {
            Some(input) => {
                let typed = match value {
                    Value::Tensor(tensor) => conform::to_declared_type(tensor, input)?.into(),
                    other => other,
                };
                typed.rearranged(|tensor| {
                    conform::split_stack(conform::with_batch_axis(tensor, input)?, input)
                })?
            }
            None => vec![value],
        };
        stacks.push((name, pieces));
    }
    let count = stacks.iter().map(|(_, pieces)| pieces.len()).max().unwrap_or(1);
    if let Some((name, pieces)) = stacks.iter().find(|(_, pieces)| ![1, count].contains(&pieces.len())) {
        let cause = format!("array {name:?} holds {} samples, but another holds {count}", pieces.len());
        return Err(Error::wrong_value(cause));
    }
    let batch = |index: usize| {
        stacks.iter().map(move |(name, pieces)| (name.clone(), pieces[index % pieces.len()].clone()))
    };
    Ok((0..count).map(|index| batch(index).collect()).collect())
}
