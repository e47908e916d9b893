//! Writes a model to disk whole or not at all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use buffa::{Message, Rope};
use halfwise_kernels::halt;

use super::external::{folder_of, point_to};
use super::locations::external_files;
use super::proto::ModelProto;
use super::write;
use crate::{DType, Draft, ElemType, Error, Model, draft, map_file, release_pages};

/// Smaller tensors stay in the model, where other tools' shape inference can read them.
const SMALLEST_EXTERNAL: usize = 1024;
/// The sizes of a `Split` and the indices of a sparse tensor are read too, and can be longer.
const SMALLEST_EXTERNAL_INDICES: usize = 16 << 20;
/// Lets other runtimes map each tensor.
const EXTERNAL_ALIGNMENT: usize = 4096;

/// Writes `model` to `path`. If that fails, the file that was there stays whole.
///
/// The weights go to `<path>.data` if the model asks for that or is over 2 GB. Two files cannot
/// be replaced at once, so if that name is taken the next free `<path>.N.data` is used. Once the new
/// model is in place, the old one's data file goes, unless another model in the folder may need it.
pub fn save(model: &Model, path: impl AsRef<Path>) -> Result<(), Error> {
    save_sparing(model, path.as_ref(), Vec::new()).map(drop)
}

/// As [`save`], but the files among `others` stay, and so does what the models among them need.
/// Returns the files that were written.
pub fn save_sparing(model: &Model, path: &Path, others: Vec<PathBuf>) -> Result<Vec<PathBuf>, Error> {
    write_files(model, path, others).map_err(|error| error.within(format!("cannot write {}", path.display())))
}

fn write_files(model: &Model, path: &Path, others: Vec<PathBuf>) -> Result<Vec<PathBuf>, Error> {
    let mut file = draft(path)?;
    let mut proto = write::model(model);
    let is_split = model.external_data || proto.try_encoded_len().is_err();
    let location = free_data_name(path);
    let in_data_file = |error: Error| error.within(format!("its data file {location}"));
    let data = is_split.then(|| move_out_weights(&mut proto, folder_of(path), &location));
    let data = data.transpose().map_err(in_data_file)?.flatten();

    // A rope shares the weights' bytes, so the file is never built in memory.
    let mut rope = Rope::new();
    proto.try_encode(&mut rope).map_err(|_| too_large())?;
    rope.into_segments().iter().try_for_each(|segment| stream(file.as_file_mut(), segment))?;
    file.as_file().sync_all()?;

    let old_data = own_data_files(path);
    let mut written = vec![path.to_owned()];
    if let Some(data) = data {
        data.commit().map_err(|error| in_data_file(error.into()))?;
        written.push(folder_of(path).join(&location));
    }
    file.commit()?;
    // The model is saved. At worst a file that nothing needs is left beside it.
    _ = remove_unneeded(old_data, folder_of(path), others);
    Ok(written)
}

/// The data files that the model at `path` needs.
fn data_files(path: &Path) -> Result<Vec<PathBuf>, Error> {
    let locations = external_files(&map_file(path)?)?;
    Ok(locations.into_keys().map(|location| folder_of(path).join(location)).collect())
}

/// Those that are named as [`save`] names them.
fn own_data_files(path: &Path) -> Vec<PathBuf> {
    let is_own = |file: &PathBuf| {
        let stem = file.with_extension("");
        let is_numbered = stem.extension().is_some_and(|it| it.to_string_lossy().parse::<u32>().is_ok());
        let model = if is_numbered { stem.with_extension("") } else { stem };
        file.extension().is_some_and(|it| it == "data")
            && folder_of(file) == folder_of(path)
            && model.file_name() == path.file_name()
    };
    data_files(path).unwrap_or_default().into_iter().filter(is_own).collect()
}

fn remove_unneeded(mut files: Vec<PathBuf>, folder: &Path, mut others: Vec<PathBuf>) -> io::Result<()> {
    files.retain(|file| !others.iter().any(|other| is_one_file(file, other)));
    if files.is_empty() {
        return Ok(());
    }
    for entry in fs::read_dir(folder)? {
        others.push(entry?.path());
    }
    for other in others {
        let needs = data_files(&other);
        if needs.is_err() && other.extension().is_some_and(|it| it == "onnx") {
            files.retain(|file| !may_name(&other, file));
        }
        for needed in needs.unwrap_or_default() {
            files.retain(|file| !is_one_file(file, &needed));
        }
    }
    files.iter().try_for_each(fs::remove_file)
}

fn is_one_file(a: &Path, b: &Path) -> bool {
    a.canonicalize().ok() == b.canonicalize().ok()
}

/// Whether a model that cannot be parsed here might still need `file`.
fn may_name(model: &Path, file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().as_encoded_bytes();
    map_file(model).map_or(true, |bytes| bytes.windows(name.len()).any(|text| text == name))
}

/// Returns the data file, unless every tensor is small.
fn move_out_weights(proto: &mut ModelProto, folder: &Path, location: &str) -> Result<Option<Draft>, Error> {
    let mut file = draft(&folder.join(location))?;
    let mut end = 0usize;
    proto.for_each_tensor(&mut |tensor| {
        let holds_indices = tensor.data_type == Some(ElemType::Plain(DType::I64).code());
        let smallest = if holds_indices { SMALLEST_EXTERNAL_INDICES } else { SMALLEST_EXTERNAL };
        if let Some(bytes) = tensor.raw_data.take_if(|bytes| bytes.len() >= smallest) {
            let offset = end.next_multiple_of(EXTERNAL_ALIGNMENT);
            stream(file.as_file_mut(), &[0; EXTERNAL_ALIGNMENT][..offset - end])?;
            stream(file.as_file_mut(), &bytes)?;
            point_to(tensor, location, offset, bytes.len());
            end = offset + bytes.len();
        }
        Ok(())
    })?;
    Ok((end > 0).then_some(file))
}

fn free_data_name(path: &Path) -> String {
    let stem = path.file_name().unwrap_or_default().to_string_lossy();
    let mut name = format!("{stem}.data");
    for number in 1.. {
        if folder_of(path).join(&name).symlink_metadata().is_err() {
            break;
        }
        name = format!("{stem}.{number}.data");
    }
    name
}

fn stream(file: &mut File, bytes: &[u8]) -> io::Result<()> {
    for chunk in bytes.chunks(16 << 20) {
        halt::checkpoint();
        file.write_all(chunk)?;
        release_pages(chunk);
    }
    Ok(())
}

/// The model with all its weights inside it, which the format allows up to 2 GB.
pub fn to_bytes(model: &Model) -> Result<Vec<u8>, Error> {
    write::model(model).try_encode_to_vec().map_err(|_| too_large())
}

fn too_large() -> Error {
    Error::new("the model is over 2 GB, which is more than one ONNX file can hold")
}
