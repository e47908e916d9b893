//! NVIDIA's libraries.
//!
//! The types, constants and signatures are `cudarc`'s. The functions are looked up here, because its
//! own lookup takes the first library of any version, and panics when something is missing.

/// Declares a table of a library's functions, each checked against its declaration in `$sys`.
///
/// A status is returned as a number, since a newer library has codes that the enum lacks.
macro_rules! functions {
    ($sys:ident; $($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        #[expect(non_snake_case)]
        struct Functions {
            $($name: unsafe extern "system" fn($($argument),*) -> functions!(@result $($result)?),)*
        }

        impl Functions {
            fn of(library: super::search::Library) -> crate::Result<Self> {
                $(let _: unsafe fn($($argument),*) -> _ = $sys::$name;)*
                // SAFETY: each field has the type of the C function of its name.
                Ok(unsafe { Self { $($name: library.function(stringify!($name))?,)* } })
            }
        }
    };
    (@result) => { super::Status };
    (@result $result:ty) => { $result };
}

pub mod cublas;
pub mod cudnn;
pub mod driver;
pub mod nvrtc;
mod search;

use std::ffi::{CStr, c_char, c_void};

pub use driver::Stream;
pub use search::search_python_packages;

/// Zero is success in every library.
type Status = u32;

/// A place in a GPU's memory.
pub type Address = u64;

/// A library's opaque pointer.
#[derive(Debug)]
struct Handle<T>(*mut T);

// SAFETY: NVIDIA's handles belong to no thread. Those that are not thread-safe are kept under a lock.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

/// An address, as the libraries above the driver take it.
fn pointer(address: Address) -> *mut c_void {
    std::ptr::without_provenance_mut(address as usize)
}

/// # Safety
/// `text` is null or ends in a zero.
unsafe fn string(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}
