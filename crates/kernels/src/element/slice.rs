//! Slices whose element type is known at run time.

use std::ops::Range;

use bytemuck::Pod;

use super::dtype::{DType, Element};

/// Borrowed elements of one type.
///
/// The bytes need no alignment, because weights in a mapped file have none. Casts, measurements and
/// the weight packers accept such a slice; [`typed`](Self::typed) does not.
#[derive(Clone, Copy, Debug)]
pub struct Slice<'a> {
    dtype: DType,
    bytes: &'a [u8],
}

impl<'a> Slice<'a> {
    /// Views `bytes` as elements of `dtype`.
    pub fn from_bytes(dtype: DType, bytes: &'a [u8]) -> Self {
        assert!(bytes.len().is_multiple_of(dtype.size()));
        Self { dtype, bytes }
    }

    #[inline]
    pub fn dtype(self) -> DType {
        self.dtype
    }

    #[inline]
    pub fn len(self) -> usize {
        self.bytes.len() >> self.dtype.size().ilog2()
    }

    pub fn is_empty(self) -> bool {
        self.bytes.is_empty()
    }

    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// The elements, which must be of type `T` and aligned.
    #[inline]
    pub fn typed<T: Element>(self) -> &'a [T] {
        if self.dtype != T::DTYPE {
            mismatch::<T>(self.dtype);
        }
        self.bits()
    }

    /// The elements as any type of the same width.
    #[inline]
    pub fn bits<T: Pod>(self) -> &'a [T] {
        if self.dtype.size() != size_of::<T>() {
            mismatch::<T>(self.dtype);
        }
        if self.bytes.is_empty() {
            return &[];
        }
        bytemuck::try_cast_slice(self.bytes).unwrap_or_else(|_| mismatch::<T>(self.dtype))
    }

    /// The elements in `range`.
    #[inline]
    pub fn range(self, range: Range<usize>) -> Self {
        let size = self.dtype.size();
        let bytes = &self.bytes[range.start.saturating_mul(size)..range.end.saturating_mul(size)];
        Self { dtype: self.dtype, bytes }
    }
}

impl<'a, T: Element> From<&'a [T]> for Slice<'a> {
    #[inline]
    fn from(elements: &'a [T]) -> Self {
        Self { dtype: T::DTYPE, bytes: bytemuck::cast_slice(elements) }
    }
}

/// Mutably borrowed, aligned elements of one type.
#[derive(Debug)]
pub struct SliceMut<'a> {
    dtype: DType,
    bytes: &'a mut [u8],
}

impl<'a> SliceMut<'a> {
    /// Views `bytes` as elements of `dtype`.
    pub fn from_bytes(dtype: DType, bytes: &'a mut [u8]) -> Self {
        assert!(bytes.len().is_multiple_of(dtype.size()));
        Self { dtype, bytes }
    }

    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.as_slice().len()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    #[inline]
    pub fn as_slice(&self) -> Slice<'_> {
        Slice { dtype: self.dtype, bytes: self.bytes }
    }

    /// A shorter-lived view of the same elements, to pass on without giving this one up.
    #[inline]
    pub fn reborrow(&mut self) -> SliceMut<'_> {
        SliceMut { dtype: self.dtype, bytes: self.bytes }
    }

    #[inline]
    pub fn bytes(self) -> &'a mut [u8] {
        self.bytes
    }

    /// The elements, which must be of type `T`.
    #[inline]
    pub fn typed<T: Element>(self) -> &'a mut [T] {
        if self.dtype != T::DTYPE {
            mismatch::<T>(self.dtype);
        }
        self.bits()
    }

    /// The elements as any type of the same width.
    #[inline]
    pub fn bits<T: Pod>(self) -> &'a mut [T] {
        if self.dtype.size() != size_of::<T>() {
            mismatch::<T>(self.dtype);
        }
        if self.bytes.is_empty() {
            return &mut [];
        }
        bytemuck::try_cast_slice_mut(self.bytes).unwrap_or_else(|_| mismatch::<T>(self.dtype))
    }

    /// The elements in `range`.
    #[inline]
    pub fn range(&mut self, range: Range<usize>) -> SliceMut<'_> {
        let size = self.dtype.size();
        SliceMut { dtype: self.dtype, bytes: &mut self.bytes[range.start * size..range.end * size] }
    }
}

impl<'a, T: Element> From<&'a mut [T]> for SliceMut<'a> {
    #[inline]
    fn from(elements: &'a mut [T]) -> Self {
        Self { dtype: T::DTYPE, bytes: bytemuck::cast_slice_mut(elements) }
    }
}

/// Out of line, because every kernel would otherwise hold several copies of the message's formatting.
#[cold]
#[inline(never)]
fn mismatch<T>(dtype: DType) -> ! {
    panic!("a slice of {dtype} is not aligned elements of {}", std::any::type_name::<T>())
}
