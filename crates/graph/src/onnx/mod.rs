//! Reading and writing ONNX files.
//!
//! Reading takes the fields that it understands out of each protobuf message and keeps what is left
//! as the item's [`Extra`](crate::Extra). Writing starts from that and puts them back.

mod diagnose;
mod external;
mod locations;
mod proto;
mod read;
mod save;
mod tensor;
#[cfg(test)]
mod tests;
mod value_info;
mod write;

use std::path::Path;

use buffa::{DecodeOptions, Message};
use bytes::Bytes;

pub use self::diagnose::{other_kind, stand_in};
use self::external::DataFiles;
pub use self::locations::external_files;
use self::proto::ModelProto;
pub use self::save::{save, save_sparing};
use crate::{Error, Model, OpenFiles, limits, map_file, validate};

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

/// The model with all its weights inside it, which the format allows up to 2 GB.
pub fn to_bytes(model: &Model) -> Result<Vec<u8>, Error> {
    write::model(model).try_encode_to_vec().map_err(|_| too_large())
}

fn too_large() -> Error {
    Error::new("the model is over 2 GB, which is more than one ONNX file can hold")
}

fn parse(bytes: &Bytes) -> Result<ModelProto, Error> {
    // A subgraph takes three levels of messages, and a declared type a few more.
    let depth = u32::try_from(limits::current().nesting.saturating_mul(3).saturating_add(16));
    // Two bytes of a file can stand for a whole message, so the memory they may claim is bounded.
    let memory = bytes.len().saturating_mul(8).saturating_add(256 << 20);
    let options = DecodeOptions::new().with_recursion_limit(depth.unwrap_or(u32::MAX));
    match options.with_element_memory_limit(memory).decode::<ModelProto>(&mut bytes.clone()) {
        Ok(proto) if proto.graph.is_set() => Ok(proto),
        outcome => Err(diagnose::not_a_model(bytes, outcome.err())),
    }
}

fn decode(bytes: Bytes, mut files: DataFiles) -> Result<Model, Error> {
    let mut proto = parse(&bytes)?;
    proto.for_each_tensor(&mut |tensor| files.attach(tensor))?;
    let mut model = Model { external_data: files.any(), ..read::model(proto)? };
    validate(&mut model)?;
    Ok(model)
}
