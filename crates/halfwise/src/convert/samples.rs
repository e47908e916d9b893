//! The inputs on which a model is measured.

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};

use halfwise_graph as graph;
use halfwise_kernels::{Cpu, Magnitude};

use super::options::Reporter;
use super::outputs::as_f64;
use super::spool::{Named, Spool};
use crate::data::{self, PhotoOptions, Sample};
use crate::verified::RowRanges;
use crate::{Error, FilesInUse, Model, Result, Tensor};

type Arrays = Vec<(String, Tensor)>;

/// The inputs on which a model is measured. They are read once, one at a time.
pub struct Samples<'a>(Origin<'a>);

enum Origin<'a> {
    Files(Vec<PathBuf>, PhotoOptions),
    Arrays(Box<dyn Iterator<Item = Arrays> + Send + 'a>),
    AsFed(Vec<Named>),
}

impl<'a> Samples<'a> {
    /// Images, `.npy` files, `.npz` files and folders of them, read as by [`data::samples`](crate::data::samples).
    pub fn files(paths: impl IntoIterator<Item = impl AsRef<Path>>, photos: PhotoOptions) -> Self {
        Self(Origin::Files(paths.into_iter().map(|path| path.as_ref().to_owned()).collect(), photos))
    }

    /// Sets of tensors by input name. Each is taken as the contents of a `.npz` file would be.
    pub fn arrays(samples: impl IntoIterator<Item = Vec<(String, Tensor)>, IntoIter: Send + 'a>) -> Self {
        Self(Origin::Arrays(Box::new(samples.into_iter())))
    }

    /// Inputs that a session has run, which need no adjusting and may hold NaN.
    pub(crate) fn as_fed(runs: Vec<Named>) -> Self {
        Self(Origin::AsFed(runs))
    }

    /// The files that will be read.
    pub(super) fn files_in_use(&self) -> Result<FilesInUse> {
        let Origin::Files(paths, _) = &self.0 else { return Ok(FilesInUse::default()) };
        Ok(FilesInUse::default().with("a sample", data::files(paths)?))
    }
}

impl fmt::Debug for Samples<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Samples").finish_non_exhaustive()
    }
}

/// Samples that have been checked, and can be run any number of times.
pub(super) struct StoredSamples {
    pub spool: Spool,
    /// How a message names each.
    pub labels: Vec<String>,
    /// The optional inputs that some sample feeds.
    pub fed_defaults: HashSet<String>,
    pub ranges: RowRanges,
}

impl StoredSamples {
    pub fn new(samples: Samples, model: &Model, cpu: &Cpu, reporter: &mut Reporter) -> Result<Self> {
        let mut stored = Self {
            spool: Spool::new()?,
            labels: Vec::new(),
            fed_defaults: HashSet::new(),
            ranges: RowRanges::default(),
        };
        let mut add = |label: String, sample: Sample| {
            reporter.tell("reading samples", stored.labels.len(), None)?;
            let record = without_nan(cpu, sample).map_err(|error| error.context(&label))?;
            stored.push(label, &record, model, cpu)
        };
        match samples.0 {
            Origin::Files(paths, photos) => {
                for sample in data::samples(model, &paths, &photos)? {
                    let sample = sample?;
                    add(sample.path().map(|path| path.display().to_string()).unwrap_or_default(), sample)?;
                }
            }
            Origin::Arrays(sets) => {
                for (index, arrays) in sets.enumerate() {
                    let label = format!("sample {index}");
                    let samples =
                        Sample::from_arrays(model, arrays).map_err(|error| error.context(&label))?;
                    samples.into_iter().try_for_each(|sample| add(label.clone(), sample))?;
                }
            }
            Origin::AsFed(runs) => {
                runs.iter().try_for_each(|run| stored.push("a checked run".into(), run, model, cpu))?;
            }
        }
        reporter.tell("reading samples", stored.labels.len(), Some(stored.labels.len()))?;
        if stored.labels.is_empty() {
            return Err(Error::wrong_value("the set of samples is empty"));
        }
        Ok(stored)
    }

    fn push(&mut self, label: String, record: &Named, model: &Model, cpu: &Cpu) -> Result<()> {
        let mut ranges = RowRanges::default();
        for (name, tensor) in record {
            ranges.add(cpu, name, tensor.view(), tensor.shape());
            if model.optional_inputs().iter().any(|input| input.name() == name) {
                self.fed_defaults.insert(name.clone());
            }
        }
        self.ranges.widen(&ranges);
        self.labels.push(label);
        self.spool.push(record)
    }
}

fn without_nan(cpu: &Cpu, sample: Sample) -> Result<Named> {
    let checked = |(name, tensor): (String, graph::Tensor)| match first_nan(cpu, &tensor) {
        Some(index) => Err(Error::wrong_value(format!("input {name:?} holds a NaN at {index:?}"))),
        None => Ok((name, tensor)),
    };
    sample.tensors.into_iter().map(|(name, tensor)| checked((name, tensor.into_inner()))).collect()
}

/// An infinity is let through, since masks are made of them.
fn first_nan(cpu: &Cpu, tensor: &graph::Tensor) -> Option<Vec<usize>> {
    let dtype = tensor.dtype();
    if !dtype.is_float() || dtype.is_vectorised() && Magnitude::of(cpu, tensor.data(), 0.0).not_finite == 0 {
        return None;
    }
    let mut place = as_f64(cpu, tensor).position(f64::is_nan)?;
    let mut index = tensor.shape().to_vec();
    for len in index.iter_mut().rev() {
        (place, *len) = (place / *len, place % *len);
    }
    Some(index)
}
