//! Which other files a model needs, found without opening them.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::parse;
use crate::Error;

/// The external data files of the model in `bytes`, each with the least size that it must have.
/// The paths are as the model gives them, so they may lead out of its folder.
pub fn external_files(bytes: &Bytes) -> Result<BTreeMap<String, u64>, Error> {
    let mut files = BTreeMap::new();
    parse(bytes)?.for_each_tensor(&mut |tensor| {
        let entry =
            |key| tensor.external_data.iter().find(|it| it.key.as_deref() == Some(key))?.value.as_ref();
        let number = |key| entry(key).and_then(|text| text.parse::<u64>().ok()).unwrap_or(0);
        if let Some(location) = entry("location") {
            let size = files.entry(location.clone()).or_insert(0);
            *size = number("offset").saturating_add(number("length")).max(*size);
        }
        Ok(())
    })?;
    Ok(files)
}
