//! Which other files a model needs, found without opening them.

use std::collections::BTreeMap;

use buffa::DecodeOptions;
use bytes::Bytes;

use super::proto::ModelProto;
use super::{MAX_MESSAGE_DEPTH, diagnose};
use crate::Error;

/// The external data files of the model in `bytes`, each with the least size that it must have.
/// The paths are as the model gives them, so they may lead out of its folder.
pub fn external_files(bytes: &Bytes) -> Result<BTreeMap<String, u64>, Error> {
    let options = DecodeOptions::new().with_recursion_limit(MAX_MESSAGE_DEPTH);
    let options = options.with_element_memory_limit(bytes.len().saturating_mul(8).saturating_add(256 << 20));
    let proto = options.decode::<ModelProto>(&mut bytes.clone()).map_err(Some);
    let proto = proto.and_then(|proto| if proto.graph.is_set() { Ok(proto) } else { Err(None) });
    let mut files = BTreeMap::new();
    proto.map_err(|error| diagnose::not_a_model(bytes, error))?.for_each_tensor(&mut |tensor| {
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
