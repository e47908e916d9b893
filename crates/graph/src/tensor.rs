//! Dense row-major arrays.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use halfwise_kernels::{AlignedVec, DType, Element, Slice, SliceMut};

use crate::recycled::Recycled;
use crate::{TensorError, element_count, limits};

fn check_size(dtype: DType, shape: &[usize], bytes: usize) -> Result<(), TensorError> {
    match element_count(shape).and_then(|count| count.checked_mul(dtype.size())) {
        Some(expected) if expected == bytes => Ok(()),
        _ => Err(TensorError::WrongSize { dtype, shape: shape.to_vec(), bytes }),
    }
}

/// A dense row-major array. Clones share the elements until one is written to.
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    storage: Storage,
}

#[derive(Clone)]
enum Storage {
    Owned(Arc<AlignedVec<u8>>),
    Recycled(Arc<Recycled>),
    /// Part of a file, with no alignment promised.
    Borrowed(Bytes),
}

impl Tensor {
    /// Fails if the tensor is over the [`limits`] or does not fit in memory.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self, TensorError> {
        let bytes = AlignedVec::try_zeroed(limits::tensor_bytes(dtype, shape)?)
            .ok_or_else(|| TensorError::TooLarge { dtype, shape: shape.to_vec() })?;
        Ok(Self { dtype, shape: shape.to_vec(), storage: Storage::Owned(Arc::new(bytes)) })
    }

    /// Like [`zeros`](Self::zeros), for a result of which every element is about to be written.
    pub fn unwritten(dtype: DType, shape: &[usize]) -> Result<Self, TensorError> {
        match Recycled::new(limits::tensor_bytes(dtype, shape)?) {
            Some(bytes) => {
                Ok(Self { dtype, shape: shape.to_vec(), storage: Storage::Recycled(bytes.into()) })
            }
            None => Self::zeros(dtype, shape),
        }
    }

    /// Copies `elements`.
    pub fn new<T: Element>(shape: &[usize], elements: &[T]) -> Result<Self, TensorError> {
        TensorView::new(shape, elements.into()).map(TensorView::to_tensor)
    }

    pub fn scalar<T: Element>(value: T) -> Self {
        TensorView { shape: &[], data: [value][..].into() }.to_tensor()
    }

    pub fn vector<T: Element>(elements: &[T]) -> Self {
        TensorView { shape: &[elements.len()], data: elements.into() }.to_tensor()
    }

    /// Shares little-endian `bytes`, which need not be aligned.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: Bytes) -> Result<Self, TensorError> {
        check_size(dtype, shape, bytes.len())?;
        limits::tensor_bytes(dtype, shape)?;
        Ok(Self { dtype, shape: shape.to_vec(), storage: Storage::Borrowed(bytes) })
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn len(&self) -> usize {
        self.data().len()
    }

    pub fn is_empty(&self) -> bool {
        self.data().is_empty()
    }

    /// The elements. They are aligned once the tensor is [`detached`](Self::detached).
    pub fn data(&self) -> Slice<'_> {
        match &self.storage {
            Storage::Owned(bytes) => Slice::from_bytes(self.dtype, bytes),
            Storage::Recycled(bytes) => Slice::from_bytes(self.dtype, bytes.bytes()),
            Storage::Borrowed(bytes) => Slice::from_bytes(self.dtype, bytes),
        }
    }

    /// The elements, copied first if a file or another tensor shares them.
    pub fn data_mut(&mut self) -> SliceMut<'_> {
        if let Storage::Borrowed(_) = self.storage {
            *self = self.detached();
        }
        if matches!(&self.storage, Storage::Recycled(bytes) if Arc::strong_count(bytes) > 1) {
            *self = self.view().to_tensor();
        }
        let bytes = match &mut self.storage {
            Storage::Owned(bytes) => Arc::<AlignedVec<u8>>::make_mut(bytes),
            Storage::Recycled(bytes) => {
                Arc::get_mut(bytes).expect("it was copied if it was shared").bytes_mut()
            }
            Storage::Borrowed(_) => unreachable!("it was just detached"),
        };
        SliceMut::from_bytes(self.dtype, bytes)
    }

    pub fn view(&self) -> TensorView<'_> {
        TensorView { shape: &self.shape, data: self.data() }
    }

    /// A copy of the elements, if they are of type `T`. They need not be aligned.
    pub fn to_vec<T: Element>(&self) -> Option<Vec<T>> {
        (self.dtype == T::DTYPE).then(|| bytemuck::pod_collect_to_vec(self.data().bytes()))
    }

    /// The same tensor in aligned memory that depends on no file.
    pub fn detached(&self) -> Self {
        match self.storage {
            Storage::Owned(_) | Storage::Recycled(_) => self.clone(),
            Storage::Borrowed(_) => {
                let copy = self.view().to_tensor();
                self.release_pages();
                copy
            }
        }
    }

    /// Lets the system take back the pages of a mapped file. The elements stay readable.
    pub fn release_pages(&self) {
        if let Storage::Borrowed(bytes) = &self.storage {
            crate::release_pages(bytes);
        }
    }

    /// The elements as little-endian bytes, shared rather than copied.
    pub(crate) fn to_bytes(&self) -> Bytes {
        struct Owner(Tensor);
        impl AsRef<[u8]> for Owner {
            fn as_ref(&self) -> &[u8] {
                self.0.data().bytes()
            }
        }
        Bytes::from_owner(Owner(self.clone()))
    }

    /// The same elements under another shape.
    pub fn reshaped(self, shape: &[usize]) -> Result<Self, TensorError> {
        check_size(self.dtype, shape, self.data().bytes().len())?;
        Ok(Self { shape: shape.to_vec(), ..self })
    }
}

/// Tensors are equal when their types, shapes and bits are.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.dtype == other.dtype && self.shape == other.shape && self.data().bytes() == other.data().bytes()
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({} {:?})", self.dtype, self.shape)
    }
}

/// A borrowed tensor.
#[derive(Clone, Copy, Debug)]
pub struct TensorView<'a> {
    shape: &'a [usize],
    data: Slice<'a>,
}

impl<'a> TensorView<'a> {
    pub fn new(shape: &'a [usize], data: Slice<'a>) -> Result<Self, TensorError> {
        check_size(data.dtype(), shape, data.bytes().len())?;
        Ok(Self { shape, data })
    }

    pub fn dtype(self) -> DType {
        self.data.dtype()
    }

    pub fn shape(self) -> &'a [usize] {
        self.shape
    }

    pub fn data(self) -> Slice<'a> {
        self.data
    }

    /// Copies the elements.
    pub fn to_tensor(self) -> Tensor {
        let mut bytes = AlignedVec::zeroed(self.data.bytes().len());
        bytes.copy_from_slice(self.data.bytes());
        Tensor { dtype: self.dtype(), shape: self.shape.to_vec(), storage: Storage::Owned(Arc::new(bytes)) }
    }
}
