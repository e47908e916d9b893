//! Values that are known when a model is loaded.

use std::any::Any;
use std::sync::{Arc, Mutex, OnceLock};

use halfwise_graph::{DType, Tensor};
use halfwise_kernels::{Cpu, cast};

use crate::Result;

/// A constant whose conversion to `dtype` is put off, so that weights can go from a mapped file
/// to their packed form with no copy in between.
#[derive(Clone, Debug)]
pub struct Constant {
    /// Perhaps mapped and unaligned, and perhaps of another vector type than `dtype`.
    pub source: Tensor,
    pub dtype: DType,
    /// The shape of a tensor of 4-bit integers, which only an operator that asks for them can take. `source` is its bytes.
    pub nibbles: Option<Vec<usize>>,
    /// Whether it stands for the transpose of `source`. Only a [table that stays in its file](Self::transposed) does.
    pub is_transposed: bool,
    converted: Arc<OnceLock<Tensor>>,
    /// Every packed form of `source` so far, each with its type and key.
    packed: Arc<Mutex<Vec<Box<dyn Any + Send>>>>,
}

impl Constant {
    pub fn new(source: Tensor) -> Self {
        Self {
            dtype: source.dtype(),
            source,
            nibbles: None,
            is_transposed: false,
            converted: Arc::default(),
            packed: Arc::default(),
        }
    }

    pub fn of_stored(stored: &halfwise_graph::Constant) -> Result<Self> {
        match stored.nibbles()? {
            Some((shape, bytes)) => Ok(Self { nibbles: Some(shape), ..Self::new(bytes) }),
            None => stored.to_dense().map(Self::new),
        }
    }

    /// Whether `source` has the very values of this constant.
    pub fn is_unrounded(&self) -> bool {
        self.dtype == self.source.dtype() || self.dtype == DType::F32
    }

    /// This constant in another vector type, if that can be put off too.
    pub fn cast(&self, dtype: DType) -> Option<Self> {
        let can_wait = self.dtype.is_vectorised() && dtype.is_vectorised() && self.is_unrounded();
        can_wait.then(|| Self { dtype, converted: Arc::default(), ..self.clone() })
    }

    /// The transpose of a matrix, for readers that all pick their rows from its file.
    pub fn transposed(&self) -> Self {
        Self { is_transposed: true, ..self.clone() }
    }

    /// What `pack` makes of this constant. Nodes that give the same `key` share one copy, so weights
    /// that are tied, or read by both branches of an `If`, are packed and stored once.
    pub fn packed<K, T>(&self, key: K, pack: impl FnOnce() -> T) -> Arc<T>
    where
        K: PartialEq + Send + 'static,
        T: Send + Sync + 'static,
    {
        let (key, mut forms) = ((self.dtype, key), self.packed.lock().expect("packing does not panic"));
        let mut alike = forms.iter().filter_map(|form| form.downcast_ref::<((DType, K), Arc<T>)>());
        if let Some((_, form)) = alike.find(|(other, _)| *other == key) {
            return form.clone();
        }
        let form = Arc::new(pack());
        self.source.release_pages();
        forms.push(Box::new((key, form.clone())));
        form
    }

    pub fn shape(&self) -> &[usize] {
        self.source.shape()
    }

    /// The value itself, in memory that depends on no file. All its readers share one copy.
    pub fn tensor(&self, cpu: &Cpu) -> Result<Tensor> {
        ensure_supported!(
            self.nibbles.is_none(),
            "int4 and uint4 tensors are supported only by GatherBlockQuantized"
        );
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packs_once_for_each_type_and_key() {
        let weights = Constant::new(Tensor::vector(&[1f32, 2.0]));
        let half = || weights.cast(DType::F16).unwrap();
        assert_eq!(*weights.packed(false, || 1), 1);
        assert_eq!(*weights.clone().packed(false, || 2), 1);
        assert_eq!(*weights.packed(true, || 3), 3);
        assert_eq!(*half().packed(false, || 4), 4);
        assert_eq!(*half().packed(false, || 5), 4);
    }
}
