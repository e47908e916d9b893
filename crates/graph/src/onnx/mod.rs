//! Reading and writing ONNX files.
//!
//! Reading takes the fields that it understands out of each protobuf message and keeps what is left
//! as the item's [`Extra`](crate::Extra). Writing starts from that and puts them back.

mod diagnose;
mod external;
mod locations;
mod metadata;
mod parse;
mod proto;
mod read;
mod save;
pub(crate) mod tensor;
#[cfg(test)]
mod tests;
mod value_info;
mod write;

use std::path::Path;

use bytes::Bytes;

pub use self::diagnose::{other_kind, stand_in};
use self::external::DataFiles;
pub use self::locations::external_files;
pub use self::metadata::Metadata;
use self::parse::parse;
pub use self::save::{save, save_sparing, to_bytes};
use crate::{Error, Model, OpenFiles, map_file, validate};

/// Reads and [`validate`]s a model. Its weights are slices of the mapped files.
pub fn load(path: impl AsRef<Path>) -> Result<Model, Error> {
    load_from(path.as_ref(), &OpenFiles::default())
}

/// Like [`load`], reading the files that are `open` rather than whatever has their paths now.
pub fn load_from(path: &Path, open: &OpenFiles) -> Result<Model, Error> {
    let bytes = open.map(path).unwrap_or_else(|| map_file(path))?;
    decode(bytes, DataFiles::beside(Some(path), open)).map_err(|error| error.within(path.display()))
}

/// Like [`load`], for a model in memory. It has no folder, so it cannot have external data.
pub fn from_bytes(bytes: Bytes) -> Result<Model, Error> {
    decode(bytes, DataFiles::beside(None, &OpenFiles::default()))
}

fn decode(bytes: Bytes, mut files: DataFiles) -> Result<Model, Error> {
    let mut proto = parse(&bytes)?;
    proto.for_each_tensor(&mut |tensor| files.attach(tensor))?;
    let mut model = Model { external_data: files.any(), ..read::model(proto)? };
    validate(&mut model)?;
    Ok(model)
}
