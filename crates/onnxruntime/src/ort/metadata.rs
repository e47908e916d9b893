//! Pairs of strings: a session's settings, and a model's metadata.

use std::ptr::null;

use super::call::{Owned, api, check, get, text};
use super::status::Result;
use super::sys::{OrtApi, OrtGraph, OrtSessionOptions};

impl OrtSessionOptions {
    pub fn entries(&self) -> Result<Vec<(String, String)>> {
        let (mut keys, mut values, mut count) = (null(), null(), 0);
        // SAFETY: both arrays have `count` strings, which live as long as `pairs`.
        unsafe {
            let pairs = Owned::new(
                |out| api().GetSessionOptionsConfigEntries(self, out),
                OrtApi::ReleaseKeyValuePairs,
            )?;
            api().GetKeyValuePairs(&pairs, &mut keys, &mut values, &mut count);
            Ok((0..count).map(|index| (text(*keys.add(index)), text(*values.add(index)))).collect())
        }
    }
}

impl OrtGraph {
    pub fn metadata(&self) -> Result<Vec<(String, String)>> {
        let (mut keys, mut count, mut entries) = (null(), 0, Vec::new());
        // SAFETY: the array has `count` keys. It and each string come from the allocator, and are freed once, after they are read.
        unsafe {
            let metadata =
                Owned::new(|out| api().Graph_GetModelMetadata(self, out), OrtApi::ReleaseModelMetadata)?;
            let allocator = get(|out| api().GetAllocatorWithDefaultOptions(out))?;
            check(api().ModelMetadataGetCustomMetadataMapKeys(&metadata, allocator, &mut keys, &mut count))?;
            for key in (0..count as usize).map(|index| *keys.add(index)) {
                let value =
                    get(|out| api().ModelMetadataLookupCustomMetadataMap(&metadata, allocator, key, out))?;
                entries.push((text(key), text(value)));
                [key, value]
                    .into_iter()
                    .try_for_each(|it| check(api().AllocatorFree(allocator, it.cast_mut().cast())))?;
            }
            check(api().AllocatorFree(allocator, keys.cast_mut().cast()))?;
        }
        Ok(entries)
    }
}
