//! The DLPack tensors that NumPy cannot import: bfloat16 ones, and those on a GPU.

use std::ffi::c_void;

use halfwise::DType;
use halfwise::cuda::{DeviceTensor, device_type};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

const SIGNED: u8 = 0;
const UNSIGNED: u8 = 1;
const FLOAT: u8 = 2;
const BFLOAT: u8 = 4;
const BOOL: u8 = 6;

/// `DLTensor`, which is also how `DLManagedTensor` starts.
#[repr(C)]
struct DlTensor {
    data: *mut c_void,
    device: [i32; 2],
    rank: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// The first fields of `DLManagedTensorVersioned` in major version 1.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: *mut c_void,
    flags: u64,
    tensor: DlTensor,
}

/// Relabels a freshly exported bfloat16 tensor as uint16, and says whether it was one.
#[pyfunction]
pub fn relabel_bfloat16(capsule: &Bound<PyCapsule>) -> PyResult<bool> {
    // SAFETY: by the DLPack protocol, the capsule's name says which structure it points to, and that
    // structure belongs to the consumer. Only the version may be read before it is known.
    let header = unsafe {
        match capsule.pointer_checked(Some(c"dltensor_versioned")) {
            Ok(pointer) if pointer.cast::<u32>().read() != 1 => return Ok(false),
            Ok(pointer) => &mut pointer.cast::<Versioned>().as_mut().tensor,
            Err(_) => capsule.pointer_checked(Some(c"dltensor"))?.cast::<DlTensor>().as_mut(),
        }
    };
    let is_bfloat16 = (header.type_code, header.bits) == (BFLOAT, 16);
    if is_bfloat16 {
        header.type_code = UNSIGNED;
    }
    Ok(is_bfloat16)
}

/// The tensor in an unversioned capsule from a GPU. It is not taken over, so it lives as long as the capsule.
pub fn device_tensor(capsule: &Bound<PyCapsule>) -> PyResult<DeviceTensor> {
    // SAFETY: by the DLPack protocol, a capsule of this name points to that structure.
    let header = unsafe { capsule.pointer_checked(Some(c"dltensor"))?.cast::<DlTensor>().as_ref() };
    let per_axis = |values: *const i64| {
        // SAFETY: each list has a value for each axis.
        (0..header.rank.max(0) as usize).map(move |axis| unsafe { values.add(axis).read() })
    };
    let shape = per_axis(header.shape).map(|len| len as usize).collect();
    let strides =
        (!header.strides.is_null()).then(|| per_axis(header.strides).map(|it| it as isize).collect());
    let (address, dtype) = (header.data.addr() as u64 + header.byte_offset, device_type(header.dtype()?));
    // SAFETY: the exporter vouches for the memory, and either frees it in the order of the call's
    // stream or has that stream waited for.
    let tensor = unsafe { DeviceTensor::new(header.device[1] as usize, address, dtype, shape, strides) };
    tensor.map_err(|error| PyValueError::new_err(error.to_string()))
}

impl DlTensor {
    fn dtype(&self) -> PyResult<DType> {
        let name = match self.type_code {
            SIGNED => format!("int{}", self.bits),
            UNSIGNED => format!("uint{}", self.bits),
            FLOAT => format!("float{}", self.bits),
            BFLOAT => format!("bfloat{}", self.bits),
            BOOL => "bool".to_owned(),
            code => format!("with the DLPack code {code}"),
        };
        let found = DType::ALL.iter().copied().find(|dtype| dtype.name() == name && self.lanes == 1);
        found.ok_or_else(|| PyTypeError::new_err(format!("halfwise has no type {name}")))
    }
}
