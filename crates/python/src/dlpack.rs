//! Letting NumPy import a bfloat16 DLPack tensor, whose type code it does not know.

use std::ffi::c_void;

use pyo3::prelude::*;
use pyo3::types::PyCapsule;

const UNSIGNED: u8 = 1;
const BFLOAT: u8 = 4;

/// The first fields of `DLTensor`, which is also how `DLManagedTensor` starts.
#[repr(C)]
struct Header {
    data: *mut c_void,
    device: [i32; 2],
    rank: i32,
    type_code: u8,
    bits: u8,
}

/// The first fields of `DLManagedTensorVersioned` in major version 1.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: *mut c_void,
    flags: u64,
    tensor: Header,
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
            Err(_) => capsule.pointer_checked(Some(c"dltensor"))?.cast::<Header>().as_mut(),
        }
    };
    let is_bfloat16 = (header.type_code, header.bits) == (BFLOAT, 16);
    if is_bfloat16 {
        header.type_code = UNSIGNED;
    }
    Ok(is_bfloat16)
}
