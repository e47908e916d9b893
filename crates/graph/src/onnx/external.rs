//! Tensors whose bytes lie in other files.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::iter::successors;
use std::mem::take;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;

use super::diagnose::stand_in;
use super::proto::{StringStringEntryProto, TensorProto};
use super::tensor::byte_len;
use crate::{Error, OpenFiles, map_file};

const EXTERNAL: i32 = 1;
/// As many as Linux follows.
const MOST_LINKS: usize = 40;

/// Where a tensor says that its bytes are.
pub struct DataReference {
    pub location: String,
    pub offset: usize,
    pub length: Option<usize>,
}

impl DataReference {
    /// Takes it out of the tensor, if that is external.
    pub fn take(tensor: &mut TensorProto) -> Result<Option<Self>, Error> {
        let entries = take(&mut tensor.external_data);
        if tensor.data_location.take() != Some(EXTERNAL) {
            return Ok(None);
        }
        let entry = |key| entries.iter().find(|entry| entry.key.as_deref() == Some(key))?.value.as_deref();
        let number = |key| {
            let bad = |text| Error::new(format!("its external data has the {key} \"{text}\""));
            entry(key).map(|text| text.parse::<usize>().map_err(|_| bad(text))).transpose()
        };
        let location = entry("location").ok_or_else(|| Error::new("its external data names no file"))?;
        let length = number("length")?.filter(|&length| length > 0).or_else(|| byte_len(tensor));
        Ok(Some(Self { location: location.to_owned(), offset: number("offset")?.unwrap_or(0), length }))
    }
}

/// The data files of one model, each mapped once.
pub struct DataFiles<'a> {
    model: Option<&'a Path>,
    open: &'a OpenFiles,
    mapped: HashMap<String, Bytes>,
}

impl<'a> DataFiles<'a> {
    pub fn beside(model: Option<&'a Path>, open: &'a OpenFiles) -> Self {
        Self { model, open, mapped: HashMap::new() }
    }

    pub fn any(&self) -> bool {
        !self.mapped.is_empty()
    }

    /// Turns an external tensor into one that holds its bytes.
    pub fn attach(&mut self, tensor: &mut TensorProto) -> Result<(), Error> {
        let Some(DataReference { location, offset, length }) = DataReference::take(tensor)? else {
            return Ok(());
        };
        let file = self.open(&location)?;
        let length = length.unwrap_or(file.len().saturating_sub(offset));
        let end = offset.checked_add(length).filter(|&end| end <= file.len()).ok_or_else(|| {
            let cause = stand_in(file).map_or(format!("ends at {}", file.len()), |kind| format!("is {kind}"));
            Error::new(format!("it needs {length} bytes at offset {offset} of \"{location}\", which {cause}"))
        })?;
        tensor.raw_data = Some(file.slice(offset..end));
        Ok(())
    }

    fn open(&mut self, location: &str) -> Result<&Bytes, Error> {
        let model = self.model.ok_or_else(|| {
            Error::new(format!(
                "its data is in the file \"{location}\", so the model must be loaded by its path"
            ))
        })?;
        Ok(match self.mapped.entry(location.to_owned()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let held = self.open.map(&model.with_file_name(location));
                entry.insert(held.unwrap_or_else(|| map_file(resolve(model, location)?))?)
            }
        })
    }
}

/// Makes `tensor` point at `length` bytes of the file `location`.
pub fn point_to(tensor: &mut TensorProto, location: &str, offset: usize, length: usize) {
    let entry = StringStringEntryProto::new;
    tensor.data_location = Some(EXTERNAL);
    tensor.external_data =
        [("location", location.into()), ("offset", offset.to_string()), ("length", length.to_string())]
            .map(|(key, value)| entry(key, value))
            .into();
}

/// The folder that holds `file`.
pub fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The real path of a data file, unless that is outside the model's folder.
fn resolve(model: &Path, location: &str) -> Result<PathBuf, Error> {
    let outside = || Error::new(format!("its data file \"{location}\" is outside the model's folder"));
    if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
    {
        return Err(outside());
    }
    let path = folder_of(model).join(location);
    let real = path.canonicalize().map_err(|error| Error::from(error).within(path.display()))?;
    let is_inside = real.starts_with(folder_of(model).canonicalize()?) || is_among_blobs(model, &real);
    if is_inside { Ok(real) } else { Err(outside()) }
}

/// In a Hugging Face cache, a model and its data are links into their repository's folder of blobs.
/// Those may in turn be links into a store that the repositories share: `blobs/PREFIX/HASH` beside them.
fn is_among_blobs(model: &Path, real: &Path) -> bool {
    let follow = |link: &Path| Some(folder_of(link).join(link.read_link().ok()?));
    let targets = successors(follow(model), |link| follow(link)).take(MOST_LINKS);
    targets.filter_map(|target| folder_of(&target).canonicalize().ok()).any(|blobs| {
        let store = folder_of(folder_of(&blobs)).join("blobs");
        blobs.ends_with("blobs") && (folder_of(real) == blobs || folder_of(folder_of(real)) == store)
    })
}
