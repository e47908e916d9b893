//! Tensors in ONNX Runtime's memory.

use halfwise_graph::{DType, ElemType, Tensor};

use super::call::{Owned, api, get, list};
use super::status::{Code, Failure, Result};
use super::sys::{OrtApi, OrtKernelContext, OrtTensorTypeAndShapeInfo, OrtValue};

/// Its elements need not be aligned.
pub struct Borrowed<'a> {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub bytes: &'a [u8],
}

impl Borrowed<'_> {
    pub fn is_aligned(&self) -> bool {
        self.bytes.as_ptr().addr().is_multiple_of(self.dtype.size())
    }

    pub fn to_owned(&self) -> Result<Tensor> {
        let mut copy = Tensor::zeros(self.dtype, &self.shape).map_err(halfwise_graph::Error::from)?;
        copy.data_mut().bytes().copy_from_slice(self.bytes);
        Ok(copy)
    }
}

impl OrtTensorTypeAndShapeInfo {
    pub(super) fn elem(&self) -> Result<ElemType> {
        // SAFETY: it writes a number, which is ONNX's for the type.
        unsafe { get(|out| api().GetTensorElementType(self, out)) }.map(ElemType::from_code)
    }

    /// A length that is not known is negative.
    pub(super) fn lengths(&self) -> Result<Vec<i64>> {
        // SAFETY: these count and write numbers.
        unsafe {
            list(
                |out| api().GetDimensionsCount(self, out),
                |out, count| api().GetDimensions(self, out, count),
            )
        }
    }
}

impl OrtValue {
    pub fn tensor(&self) -> Result<Borrowed<'_>> {
        // SAFETY: it makes a new description.
        let info = unsafe {
            Owned::new(|out| api().GetTensorTypeAndShape(self, out), OrtApi::ReleaseTensorTypeAndShapeInfo)
        }?;
        let (elem, shape) =
            (info.elem()?, Vec::from_iter(info.lengths()?.into_iter().map(|len| len as usize)));
        let dtype = elem.dtype().ok_or_else(|| {
            Failure::new(Code::Provider, format_args!("it takes no {elem} tensors from ONNX Runtime"))
        })?;
        let bytes = match shape.iter().product::<usize>() * dtype.size() {
            0 => bytemuck::cast_slice::<u64, u8>(&[]),
            // SAFETY: the provider declares no memory of its own, so the value keeps that many bytes in ordinary memory.
            len => unsafe { std::slice::from_raw_parts(get(|out| api().GetTensorData(self, out))?, len) },
        };
        Ok(Borrowed { dtype, shape, bytes })
    }
}

impl OrtKernelContext {
    pub fn input(&self, index: usize) -> Result<Borrowed<'_>> {
        // SAFETY: it writes null, or a value that lives until the kernel returns.
        let value = unsafe { get(|out| api().KernelContext_GetInput(self, index, out))?.as_ref() };
        value
            .ok_or_else(|| Failure::new(Code::InvalidArgument, format_args!("input {index} is missing")))?
            .tensor()
    }

    /// Fills an output, which may be a buffer of the user's.
    ///
    /// # Safety
    /// No input is still borrowed, since the user may have bound one buffer as both.
    pub unsafe fn write_output(&self, index: usize, tensor: halfwise::TensorView) -> Result<()> {
        let (shape, source) =
            (Vec::from_iter(tensor.shape().iter().map(|&len| len as i64)), tensor.as_bytes());
        // SAFETY: the value is null or lives until the kernel returns, and it is seen to be as long as the source.
        unsafe {
            let value =
                get(|out| api().KernelContext_GetOutput(self, index, shape.as_ptr(), shape.len(), out))?;
            let Some(Borrowed { dtype, bytes, .. }) = value.as_ref().map(OrtValue::tensor).transpose()?
            else {
                return Ok(());
            };
            if (dtype, bytes.len()) != (tensor.dtype().inner(), source.len()) {
                return Err(Failure::new(
                    Code::Provider,
                    format_args!("output {index} is {tensor:?}, but ONNX Runtime expects {dtype}"),
                ));
            }
            if !source.is_empty() {
                get(|out| api().GetTensorMutableData(value, out))?
                    .copy_from_nonoverlapping(source.as_ptr(), source.len());
            }
        }
        Ok(())
    }
}
