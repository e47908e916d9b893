//! The inputs on which a model is measured.

use std::fmt;
use std::path::{Path, PathBuf};

use halfwise_convert::{Calibration, NamedTensors, SampleReader};
use halfwise_graph::text::Codebook;

use crate::data::{self, PhotoOptions, Sample};
use crate::{Error, Model, Result, Tensor, Value, ValueRef};

type Arrays = Vec<(String, Value)>;

/// The inputs on which a model is measured. They are read once, one at a time.
pub struct Samples<'a>(SampleOrigin<'a>);

enum SampleOrigin<'a> {
    Files(Vec<PathBuf>, PhotoOptions),
    Arrays(Box<dyn Iterator<Item = Arrays> + Send + 'a>),
}

impl<'a> Samples<'a> {
    /// Images, `.npy` files, `.npz` files and folders of them, read as by [`data::samples`](crate::data::samples).
    pub fn files(paths: impl IntoIterator<Item = impl AsRef<Path>>, photos: PhotoOptions) -> Self {
        Self(SampleOrigin::Files(paths.into_iter().map(|path| path.as_ref().to_owned()).collect(), photos))
    }

    /// Sets of tensors by input name. Each is taken as the contents of a `.npz` file would be.
    pub fn arrays(samples: impl IntoIterator<Item = Vec<(String, Tensor)>, IntoIter: Send + 'a>) -> Self {
        Self::values(
            samples.into_iter().map(|set| set.into_iter().map(|(name, it)| (name, it.into())).collect()),
        )
    }

    /// Like [`arrays`](Self::arrays), for a model that also takes [`Strings`](crate::Strings).
    pub fn values(samples: impl IntoIterator<Item = Vec<(String, Value)>, IntoIter: Send + 'a>) -> Self {
        Self(SampleOrigin::Arrays(Box::new(samples.into_iter())))
    }

    pub(super) fn for_model(self, model: &'a Model) -> Calibration<'a> {
        Calibration::Given(Box::new(SamplesFor { origin: self.0, model }))
    }
}

impl fmt::Debug for Samples<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Samples").finish_non_exhaustive()
    }
}

/// Samples, and the model whose inputs they are made to fit.
struct SamplesFor<'a> {
    origin: SampleOrigin<'a>,
    model: &'a Model,
}

impl SampleReader for SamplesFor<'_> {
    fn files(&self) -> Result<Vec<PathBuf>> {
        match &self.origin {
            SampleOrigin::Files(paths, _) => data::files(paths),
            SampleOrigin::Arrays(_) => Ok(Vec::new()),
        }
    }

    fn read(&mut self, each: &mut dyn FnMut(String, NamedTensors) -> Result<()>) -> Result<()> {
        let mut add = |label: String, sample: Sample| {
            let tensors = as_tensors(self.model, &sample).map_err(|error| error.context(&label))?;
            each(label, tensors)
        };
        match &mut self.origin {
            SampleOrigin::Files(paths, photos) => {
                for sample in data::samples(self.model, paths, photos)? {
                    let sample = sample?;
                    add(sample.path().map(|path| path.display().to_string()).unwrap_or_default(), sample)?;
                }
            }
            SampleOrigin::Arrays(sets) => {
                for (index, arrays) in sets.enumerate() {
                    let label = format!("sample {index}");
                    let samples =
                        Sample::from_arrays(self.model, arrays).map_err(|error| error.context(&label))?;
                    samples.into_iter().try_for_each(|sample| add(label.clone(), sample))?;
                }
            }
        }
        Ok(())
    }
}

/// With codes in place of strings.
fn as_tensors(model: &Model, sample: &Sample) -> Result<NamedTensors> {
    let (mut codebook, mut tensors) = (Codebook::new(model.vocabulary()), Vec::new());
    for (name, value) in &sample.values {
        let tensor = match value {
            Value::Tensor(tensor) => tensor.clone().into_inner(),
            Value::Strings(strings) => codebook.encode(&strings.0)?,
            other => {
                let kind = ValueRef::from(other).kind();
                return Err(Error::wrong_type(format!(
                    "input {name:?} is {kind}, but a sample holds only tensors"
                )));
            }
        };
        tensors.push((name.clone(), tensor));
    }
    Ok(tensors)
}
