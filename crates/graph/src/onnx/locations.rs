//! Which other files a model needs, found without opening them.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::external::DataReference;
use super::parse::parse;
use crate::Error;

/// The external data files of the model in `bytes`, each with the least size that it must have.
/// The paths are as the model gives them, so they may lead out of its folder.
pub fn external_files(bytes: &Bytes) -> Result<BTreeMap<String, u64>, Error> {
    let mut files = BTreeMap::new();
    parse(bytes)?.for_each_tensor(&mut |tensor| {
        if let Some(DataReference { location, offset, length }) = DataReference::take(tensor)? {
            let size = files.entry(location).or_insert(0);
            *size = (offset.saturating_add(length.unwrap_or(0)) as u64).max(*size);
        }
        Ok(())
    })?;
    Ok(files)
}
