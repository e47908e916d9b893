//! The inputs on which a model is measured.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::Tensor;
use crate::data::PhotoOptions;

type Arrays = Vec<(String, Tensor)>;

/// The inputs on which a model is measured. They are read once, one at a time.
#[allow(dead_code)]
pub struct Samples<'a>(Origin<'a>);

#[allow(dead_code)]
enum Origin<'a> {
    Files(Vec<PathBuf>, PhotoOptions),
    Arrays(Box<dyn Iterator<Item = Arrays> + 'a>),
}

impl<'a> Samples<'a> {
    /// Images, `.npy` files, `.npz` files and folders of them, read as by [`data::samples`](crate::data::samples).
    pub fn files(paths: impl IntoIterator<Item = impl AsRef<Path>>, photos: PhotoOptions) -> Self {
        Self(Origin::Files(paths.into_iter().map(|path| path.as_ref().to_owned()).collect(), photos))
    }

    /// Sets of tensors by input name. Each is taken as the contents of a `.npz` file would be.
    pub fn arrays(samples: impl IntoIterator<Item = Vec<(String, Tensor)>, IntoIter: 'a>) -> Self {
        Self(Origin::Arrays(Box::new(samples.into_iter())))
    }
}

impl fmt::Debug for Samples<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Samples").finish_non_exhaustive()
    }
}
