//! NumPy arrays as tensors and back, without copying.

use std::ops::Range;
use std::ptr::{self, NonNull};

use halfwise::{DType, Tensor, TensorView, TensorViewMut};
use numpy::npyffi::{self, NPY_ARRAY_CARRAY, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, npy_intp};
use numpy::prelude::*;
use numpy::{PyArrayDescr, PyUntypedArray};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::error::Result;

/// NumPy's description of each of [`DType::ALL`].
fn descriptions(py: Python<'_>) -> PyResult<impl Iterator<Item = (DType, &Bound<'_, PyArrayDescr>)>> {
    static DESCRIPTIONS: PyOnceLock<Vec<Py<PyArrayDescr>>> = PyOnceLock::new();
    let descriptions = DESCRIPTIONS.get_or_try_init(py, || {
        // This teaches NumPy the name "bfloat16".
        py.import("ml_dtypes")?;
        DType::ALL.iter().map(|dtype| PyArrayDescr::new(py, dtype.name()).map(Bound::unbind)).collect()
    })?;
    Ok(DType::ALL.iter().copied().zip(descriptions.iter().map(move |description| description.bind(py))))
}

pub fn to_dtype(description: &Bound<PyArrayDescr>) -> PyResult<DType> {
    let found = descriptions(description.py())?.find(|(_, known)| known.is_equiv_to(description));
    found.map(|(dtype, _)| dtype).ok_or_else(|| {
        PyTypeError::new_err(format!(
            "halfwise has no type {description}; it has bool, the integers and the floats"
        ))
    })
}

/// Raises `TypeError` unless tensors can have this type.
#[pyfunction]
pub fn check_dtype(description: &Bound<PyArrayDescr>) -> PyResult<()> {
    to_dtype(description).map(drop)
}

pub fn from_dtype(py: Python<'_>, dtype: DType) -> PyResult<Bound<'_, PyArrayDescr>> {
    let found = descriptions(py)?.find(|&(known, _)| known == dtype);
    Ok(found.expect("every type is described").1.clone())
}

/// A C-contiguous NumPy array, whose memory lives as long as this does.
///
/// As with NumPy's own functions, Python code must not write to it from another thread meanwhile.
pub struct Array<'py> {
    _owner: Bound<'py, PyUntypedArray>,
    dtype: DType,
    shape: Vec<usize>,
    bytes: NonNull<[u8]>,
    writable: bool,
}

impl<'py> FromPyObject<'_, 'py> for Array<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let array = object.cast::<PyUntypedArray>()?.to_owned();
        if !array.is_c_contiguous() {
            return Err(PyValueError::new_err("the array is not contiguous"));
        }
        let dtype = to_dtype(&array.dtype())?;
        // SAFETY: the pointer is that of a live array, and the interpreter is attached.
        let (data, flags) =
            unsafe { ((*array.as_array_ptr()).fields.data, (*array.as_array_ptr()).fields.flags) };
        let data = NonNull::new(data.cast()).unwrap_or(NonNull::dangling());
        let bytes = NonNull::slice_from_raw_parts(data, array.len() * dtype.size());
        let (shape, writable) = (array.shape().to_vec(), flags & NPY_ARRAY_WRITEABLE != 0);
        Ok(Self { _owner: array, dtype, shape, bytes, writable })
    }
}

impl Array<'_> {
    pub fn view(&self) -> Result<TensorView<'_>> {
        // SAFETY: the owner keeps the bytes alive, and callers of `view_mut` rule out a mutable view.
        Ok(TensorView::from_bytes(self.dtype, &self.shape, unsafe { self.bytes.as_ref() })?)
    }

    /// # Safety
    /// No view of an array that [overlaps](Self::overlaps) this one is in use while the result is.
    pub unsafe fn view_mut(&mut self) -> Result<TensorViewMut<'_>> {
        if !self.writable {
            return Err(PyValueError::new_err("out is read-only").into());
        }
        // SAFETY: the owner keeps the bytes alive, and the caller vouches that they are not shared.
        Ok(TensorViewMut::from_bytes(self.dtype, &self.shape, unsafe { self.bytes.as_mut() })?)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.addresses(), other.addresses());
        ours.start.max(theirs.start) < ours.end.min(theirs.end)
    }

    /// Whether the two have the same elements at the same places.
    pub fn is_same(&self, other: &Self) -> bool {
        (self.addresses(), self.dtype, &self.shape) == (other.addresses(), other.dtype, &other.shape)
    }

    fn addresses(&self) -> Range<usize> {
        let start = self.bytes.addr().get();
        start..start + self.bytes.len()
    }
}

/// Keeps a tensor alive for the array that uses its memory.
#[pyclass(frozen, module = "halfwise._native")]
struct Owner {
    _tensor: Tensor,
}

/// Hands a tensor's memory over to a new NumPy array.
pub fn to_numpy(py: Python<'_>, mut tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    let description = from_dtype(py, tensor.dtype())?;
    let mut shape: Vec<_> = tensor.shape().iter().map(|&len| len as npy_intp).collect();
    let data = tensor.view_mut().into_bytes().as_mut_ptr();
    let owner = Bound::new(py, Owner { _tensor: tensor })?;
    // SAFETY: `data` holds `shape` elements as described. They lie on the heap, where `view_mut` made
    // them this tensor's alone, until the array lets its owner go. Both calls take over a reference.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            description.into_dtype_ptr(),
            shape.len().try_into()?,
            shape.as_mut_ptr(),
            ptr::null_mut(),
            data.cast(),
            NPY_ARRAY_CARRAY,
            ptr::null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), owner.into_ptr()) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
}
