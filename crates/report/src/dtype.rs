//! Element types.

use std::fmt;

use halfwise_kernels as kernels;

/// A Rust type that a tensor can hold: [`Bool`](kernels::Bool), an integer or a float.
///
/// It is not for implementing, and its supertrait is no part of the API.
pub trait Element: kernels::Element {}

impl<T: kernels::Element> Element for T {}

macro_rules! dtypes {
    ($($variant:ident: $doc:literal),* $(,)?) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = $doc] $variant),*
        }

        impl DType {
            /// Every element type.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            #[doc(hidden)]
            pub const fn inner(self) -> kernels::DType {
                match self {
                    $(Self::$variant => kernels::DType::$variant),*
                }
            }

            #[doc(hidden)]
            pub const fn from_inner(dtype: kernels::DType) -> Self {
                match dtype {
                    $(kernels::DType::$variant => Self::$variant),*
                }
            }
        }
    };
}

dtypes! {
    Bool: "A truth value in one byte.",
    U8: "An unsigned 8-bit integer.",
    U16: "An unsigned 16-bit integer.",
    U32: "An unsigned 32-bit integer.",
    U64: "An unsigned 64-bit integer.",
    I8: "A signed 8-bit integer.",
    I16: "A signed 16-bit integer.",
    I32: "A signed 32-bit integer.",
    I64: "A signed 64-bit integer.",
    F16: "IEEE half precision: 11 significant bits, up to 65504.",
    BF16: "bfloat16: 8 significant bits, with the range of float32.",
    F32: "IEEE single precision.",
    F64: "IEEE double precision.",
}

impl DType {
    /// The type that `T` stores.
    pub const fn of<T: Element>() -> Self {
        Self::from_inner(T::DTYPE)
    }

    /// Bytes per element.
    pub const fn size(self) -> usize {
        self.inner().size()
    }

    /// The type's name in NumPy, such as `float16`.
    pub const fn name(self) -> &'static str {
        self.inner().name()
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
