//! A safetensors file, from which each weight is taken once.

use std::collections::BTreeMap;
use std::path::Path;

use halfwise_graph::{Bytes, DType, OpenFiles, Tensor, map_file, onnx};
use halfwise_kernels::{Isa, staging};
use safetensors::tensor::TensorInfo;
use safetensors::{Dtype, SafeTensorError, SafeTensors};

use crate::{Error, Result};

/// A message lists no more names than this.
const NAMES_SHOWN: usize = 4;

pub(super) struct Checkpoint {
    data: Bytes,
    unused: BTreeMap<String, TensorInfo>,
}

impl Checkpoint {
    pub fn open(path: &Path, open: &OpenFiles) -> Result<Self> {
        let file = open.map(path).unwrap_or_else(|| map_file(path))?;
        Self::parse(file).map_err(|cause| Error::bad_model(cause).context(path.display()))
    }

    fn parse(file: Bytes) -> Result<Self, String> {
        let (header_len, header) =
            SafeTensors::read_metadata(&file).map_err(|error| diagnose(&file, &error))?;
        let tensors =
            header.tensors().into_iter().filter(|(name, _)| !name.ends_with(".num_batches_tracked"));
        let unused = tensors.map(|(name, info)| (name, info.clone())).collect();
        Ok(Self { data: file.slice(size_of::<u64>() + header_len..), unused })
    }

    /// The weight `name` in float32, which for a float32 file is a slice of the map.
    pub fn take(&mut self, name: &str) -> Result<Tensor> {
        let info = self.unused.remove(name);
        let info = info.ok_or_else(|| Error::bad_model(format!("the weight {name:?} is missing")))?;
        let dtype = match info.dtype {
            Dtype::F32 => DType::F32,
            Dtype::F16 => DType::F16,
            Dtype::BF16 => DType::BF16,
            other => {
                return Err(Error::bad_model(format!(
                    "the weight {name:?} is {other}, not F32, F16 or BF16"
                )));
            }
        };
        let (start, end) = info.data_offsets;
        let stored = Tensor::from_bytes(dtype, &info.shape, self.data.slice(start..end))?;
        if dtype == DType::F32 {
            return Ok(stored);
        }
        // As in timm, the network is float32 however its weights were saved. Widening is exact.
        let mut wide = Tensor::zeros(DType::F32, &info.shape)?;
        staging::widen(Isa::selected()?, stored.data(), wide.data_mut().typed());
        stored.release_pages();
        Ok(wide)
    }

    pub fn refuse_unused(&self) -> Result<()> {
        let shown: Vec<_> = self.unused.keys().take(NAMES_SHOWN).map(|name| format!("{name:?}")).collect();
        let rest = match self.unused.len() - shown.len() {
            _ if shown.is_empty() => return Ok(()),
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        Err(Error::bad_model(format!("these weights have no place in it: {}{rest}", shown.join(", "))))
    }
}

fn diagnose(file: &[u8], error: &SafeTensorError) -> String {
    match onnx::other_kind(file).filter(|_| file.get(8) != Some(&b'{')) {
        Some(kind) => format!("it is not a safetensors file but {kind}"),
        None => format!("it is cut off, or not a safetensors file ({error})"),
    }
}

/// Whether a download is a whole safetensors file.
pub(crate) fn check_weights(file: Bytes) -> Result<(), String> {
    Checkpoint::parse(file).map(drop)
}
