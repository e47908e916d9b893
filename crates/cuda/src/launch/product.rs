//! Matrix products by cuBLASLt.

use halfwise_kernels::gemm::Sizes;
use halfwise_kernels::strided::Matrices;
use halfwise_kernels::{DType, Float, Slice, with_float};

use super::{Array, Epilogue, Recorder};
use crate::Result;
use crate::nvidia::cublas::{Product, Stored};

/// A batch of matrices somewhere in a dense array.
#[derive(Clone, Copy)]
pub(crate) struct Factor<'a>(pub &'a Array, pub &'a Matrices);

impl Factor<'_> {
    /// The matrices as cuBLASLt takes them, if they are evenly spaced and their rows or columns lie together.
    fn stored(self, [rows, columns]: [usize; 2]) -> Option<Stored> {
        let Self(array, Matrices { origins, row_stride, column_stride }) = self;
        let step = match origins.axes().collect::<Vec<_>>()[..] {
            [] => 0,
            [(_, step)] => usize::try_from(step).ok()?,
            _ => return None,
        };
        let address = array.through(origins.clone()).start();
        let lying = |size: [usize; 2], [outer, inner]: [usize; 2], is_transposed| {
            let pitch = if size[0] == 1 { size[1] } else { outer };
            let stored = Stored { address, dtype: array.dtype, size, strides: [pitch, step], is_transposed };
            ((inner == 1 || size[1] == 1) && pitch >= size[1]).then_some(stored)
        };
        lying([rows, columns], [*row_stride, *column_stride], false)
            .or_else(|| lying([columns, rows], [*column_stride, *row_stride], true))
    }
}

fn dense(array: &Array, size: [usize; 2]) -> Stored {
    let strides = [size[1], size[0] * size[1]];
    Stored { address: array.start(), dtype: array.dtype, size, strides, is_transposed: false }
}

impl Recorder<'_> {
    /// The type in which cuBLASLt multiplies factors of these types. Widening them changes no sum.
    pub(super) fn product_type(&self, left: DType, right: DType) -> DType {
        if left == right && self.gpu.multiplies(left) { left } else { DType::F32 }
    }

    /// cuBLASLt applies the epilogue if it can do so exactly. If not, it leaves float32 sums for our kernel.
    pub fn product(
        &mut self,
        sizes: Sizes,
        factors: [Factor; 2],
        epilogue: Epilogue,
        output: &Array,
    ) -> Result<()> {
        let bare = self.bare_product(sizes, factors, output)?;
        let Epilogue { scale, bias, residual, activation } = epilogue;
        let (dtype, has_bias) = (bare.left.dtype, bias.iter().any(|&shift| shift != 0.0));
        // Its ReLU is not documented to let NaN through, and its bias has the output's type.
        let takes_bias = output.dtype == dtype
            && bare.count == 1
            && bias.iter().all(|&shift| rounded(shift, dtype) == shift);
        if activation.is_none()
            && scale.iter().all(|&factor| factor == scale[0])
            && [dtype, DType::F32].contains(&output.dtype)
            && (!has_bias || takes_bias)
        {
            let bias = has_bias.then(|| self.upload_as(bias, dtype)).transpose()?;
            let (bias, residual) = (bias.as_ref().map(Array::start), residual.map(Array::start));
            // Not every size has an algorithm with a bias.
            if self.multiply(Product { scale: scale[0], bias, residual, ..bare }).is_ok() {
                return self.scan(output);
            }
        }
        let sums =
            if output.dtype == DType::F32 { output.clone() } else { self.scratch(DType::F32, output.len())? };
        self.multiply(Product { output: dense(&sums, bare.output.size), ..bare })?;
        let coefficients = self.coefficients(epilogue)?;
        self.finish(&sums, epilogue, &coefficients, output)
    }

    fn bare_product(&mut self, sizes: Sizes, [left, right]: [Factor; 2], output: &Array) -> Result<Product> {
        let Sizes { products: mut count, mut rows, depth, columns } = sizes;
        let dtype = self.product_type(left.0.dtype, right.0.dtype);
        let mut left = self.readable(left, [rows, depth], dtype)?;
        let right = self.readable(right, [depth, columns], dtype)?;
        // With one right factor for the whole batch, the left ones may be one tall matrix.
        if right.strides[1] == 0 && !left.is_transposed && left.strides[1] == rows * left.strides[0] {
            (rows, count) = (rows * count, 1);
            left.size[0] = rows;
        }
        let output = dense(output, [rows, columns]);
        Ok(Product { count, left, right, output, scale: 1.0, bias: None, residual: None })
    }

    fn readable(&mut self, factor: Factor, size: [usize; 2], dtype: DType) -> Result<Stored> {
        let Factor(array, matrices) = factor;
        if array.dtype != dtype {
            let widened = self.dense(array, dtype)?;
            return self.readable(Factor(&widened, matrices), size, dtype);
        }
        match factor.stored(size) {
            Some(stored) => Ok(stored),
            None => Ok(dense(&self.dense(&array.through(matrices.view(size[0], size[1])), dtype)?, size)),
        }
    }

    pub(super) fn upload_as(&mut self, values: &[f32], dtype: DType) -> Result<Array> {
        self.upload(Slice::from_bytes(dtype, &narrowed(values, dtype)))
    }

    fn multiply(&mut self, product: Product) -> Result<()> {
        let matmul = self.gpu.libraries()?.1.plan(product)?;
        let workspace = self.scratch(DType::U8, matmul.workspace)?.start();
        self.push(move |stream| matmul.launch(workspace, stream));
        Ok(())
    }
}

/// The bytes of `values` as `dtype`.
pub(super) fn narrowed(values: &[f32], dtype: DType) -> Vec<u8> {
    with_float!(dtype, T => Slice::from(&Vec::from_iter(values.iter().copied().map(T::narrow))[..]).bytes().to_vec())
}

pub(super) fn rounded(value: f32, dtype: DType) -> f32 {
    with_float!(dtype, T => T::narrow(value).widen())
}
