//! Values that are known when a model is loaded.

use std::sync::{Arc, OnceLock};

use halfwise_graph::{DType, Tensor};
use halfwise_kernels::{Cpu, cast};

use crate::Result;

/// A constant whose conversion to `dtype` is put off, so that weights can go from a mapped file
/// to their packed form with no copy in between.
#[derive(Clone, Debug)]
pub(crate) struct Constant {
    /// Perhaps mapped and unaligned, and perhaps float32 although `dtype` is a half type.
    pub source: Tensor,
    pub dtype: DType,
    converted: Arc<OnceLock<Tensor>>,
}

impl Constant {
    pub fn new(source: Tensor) -> Self {
        Self { dtype: source.dtype(), source, converted: Arc::default() }
    }

    /// This constant rounded to a half type, if that can be put off too.
    pub fn narrowed(&self, dtype: DType) -> Option<Self> {
        (self.dtype == DType::F32 && dtype.is_half())
            .then(|| Self { dtype, ..Self::new(self.source.clone()) })
    }

    pub fn shape(&self) -> &[usize] {
        self.source.shape()
    }

    /// The value itself, in memory that depends on no file. All its readers share one copy.
    pub fn tensor(&self, cpu: &Cpu) -> Result<Tensor> {
        if self.dtype == self.source.dtype() {
            return Ok(self.converted.get_or_init(|| self.source.detached()).clone());
        }
        if let Some(converted) = self.converted.get() {
            return Ok(converted.clone());
        }
        let mut converted = Tensor::zeros(self.dtype, self.shape())?;
        cast::cast(cpu, self.source.data(), converted.data_mut(), false);
        self.source.release_pages();
        Ok(self.converted.get_or_init(|| converted).clone())
    }
}
