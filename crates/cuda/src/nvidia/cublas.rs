//! Matrix products by cuBLASLt.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatmulPreferenceAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatrixLayoutAttribute_t::*;
use cudarc::cublaslt::sys::{self, *};
use halfwise_kernels::DType;

use super::search::Library;
use super::{Address, Handle, Status, Stream, pointer, string};
use crate::Result;

type Layout = cublasLtMatrixLayout_t;

functions! { sys;
    cublasLtCreate(*mut cublasLtHandle_t);
    cublasLtMatmulDescCreate(*mut cublasLtMatmulDesc_t, cublasComputeType_t, cudaDataType_t);
    cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t, cublasLtMatmulDescAttributes_t, *const c_void, usize);
    cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t);
    cublasLtMatrixLayoutCreate(*mut Layout, cudaDataType_t, u64, u64, i64);
    cublasLtMatrixLayoutSetAttribute(Layout, cublasLtMatrixLayoutAttribute_t, *const c_void, usize);
    cublasLtMatrixLayoutDestroy(Layout);
    cublasLtMatmulPreferenceCreate(*mut cublasLtMatmulPreference_t);
    cublasLtMatmulPreferenceSetAttribute(
        cublasLtMatmulPreference_t, cublasLtMatmulPreferenceAttributes_t, *const c_void, usize
    );
    cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t);
    cublasLtMatmulAlgoGetHeuristic(
        cublasLtHandle_t, cublasLtMatmulDesc_t, Layout, Layout, Layout, Layout, cublasLtMatmulPreference_t, c_int,
        *mut cublasLtMatmulHeuristicResult_t, *mut c_int
    );
    cublasLtMatmul(
        cublasLtHandle_t, cublasLtMatmulDesc_t, *const c_void, *const c_void, Layout, *const c_void, Layout,
        *const c_void, *const c_void, Layout, *mut c_void, Layout, *const cublasLtMatmulAlgo_t, *mut c_void, usize,
        cudaStream_t
    );
}

const MAX_WORKSPACE: u64 = 32 << 20;

pub struct Cublas {
    functions: Functions,
    /// `cublasLtGetStatusString`, for any status.
    describe: unsafe extern "system" fn(Status) -> *const c_char,
    handle: Handle<cublasLtContext>,
}

/// A batch of row-major matrices, as they are stored.
#[derive(Clone, Copy)]
pub struct Stored {
    pub address: Address,
    pub dtype: DType,
    pub size: [usize; 2],
    /// The elements between rows, and between matrices.
    pub strides: [usize; 2],
    /// Whether the product takes their transposes.
    pub is_transposed: bool,
}

/// `output = scale · left × right + bias + residual`, summed in float32.
///
/// The factors have one type, and the rest have that type or float32.
#[derive(Clone, Copy)]
pub struct Product {
    pub count: usize,
    pub left: Stored,
    pub right: Stored,
    pub output: Stored,
    pub scale: f32,
    /// One value for each column.
    pub bias: Option<Address>,
    pub residual: Option<Address>,
}

/// A descriptor and the function that destroys it.
struct Owned<T>(Handle<T>, unsafe extern "system" fn(*mut T) -> Status);

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: it is ours, and this is its last use.
        unsafe { self.1(self.0.0) };
    }
}

/// A product with its algorithm chosen.
pub struct Matmul {
    cublas: &'static Cublas,
    product: Product,
    operation: Owned<cublasLtMatmulDescOpaque_t>,
    /// cuBLASLt is column-major, so it computes the transposed output: the right factor comes first.
    layouts: [Owned<cublasLtMatrixLayoutOpaque_t>; 3],
    algorithm: cublasLtMatmulAlgo_t,
    pub workspace: usize,
}

/// Sets an attribute of an [`Owned`], in a block that is `unsafe`.
macro_rules! set {
    ($cublas:expr, $function:ident, $owned:expr, $($attribute:ident: $type:ty = $value:expr),*) => {$({
        let value: $type = $value;
        $cublas.check(($cublas.functions.$function)($owned.0.0, $attribute, (&raw const value).cast(), size_of::<$type>()))?;
    })*};
}

impl Cublas {
    pub fn load(cuda: i32) -> Result<Self> {
        let files = [format!("libcublasLt.so.{cuda}"), format!("cublasLt64_{cuda}.dll")];
        let library = Library::open(
            "cuBLASLt",
            files,
            if cuda == 12 { "nvidia-cublas-cu12" } else { "nvidia-cublas" },
        )?;
        // SAFETY: that is its type in `cublasLt.h`, and the other call writes one handle.
        unsafe {
            let (functions, describe) =
                (Functions::of(library)?, library.function("cublasLtGetStatusString")?);
            let mut cublas = Self { functions, describe, handle: Handle(null_mut()) };
            let status = (cublas.functions.cublasLtCreate)(&mut cublas.handle.0);
            cublas
                .check(status)
                .map_err(|error| error!("{error}; check that the driver runs CUDA {cuda}"))?;
            Ok(cublas)
        }
    }

    fn check(&self, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it returns a static string.
        let text = unsafe { string((self.describe)(status)) };
        Err(error!("cuBLASLt failed: {text}"))
    }

    /// Takes the algorithm that cuBLASLt expects to be fastest.
    pub fn plan(&'static self, product: Product) -> Result<Matmul> {
        let (operation, preference) = (self.operation(&product)?, self.preference(&product)?);
        let layout = |matrix| self.layout(matrix, product.count);
        let layouts = [layout(product.right)?, layout(product.left)?, layout(product.output)?];
        let ([a, b, d], mut found) = (layouts.each_ref().map(|layout| layout.0.0), 0);
        let (search, mut result) = (self.functions.cublasLtMatmulAlgoGetHeuristic, MaybeUninit::zeroed());
        // SAFETY: the descriptors are alive, and there is room for the one result that is asked for.
        let result = unsafe {
            let (handle, result) = (self.handle.0, result.as_mut_ptr());
            self.check(search(handle, operation.0.0, a, b, d, d, preference.0.0, 1, result, &mut found))?;
            ((*result).algo, (*result).workspaceSize)
        };
        if found == 0 {
            return Err(error!("cuBLASLt has no algorithm for this {} product", product.left.dtype));
        }
        Ok(Matmul { cublas: self, product, operation, layouts, algorithm: result.0, workspace: result.1 })
    }

    fn operation(&self, product: &Product) -> Result<Owned<cublasLtMatmulDescOpaque_t>> {
        let (mut raw, sums) = (null_mut(), cublasComputeType_t::CUBLAS_COMPUTE_32F);
        // SAFETY: each attribute has the type that `cublasLt.h` gives. `CUBLAS_OP_T` is 1.
        unsafe {
            self.check((self.functions.cublasLtMatmulDescCreate)(&mut raw, sums, data_type(DType::F32)))?;
            let operation = Owned(Handle(raw), self.functions.cublasLtMatmulDescDestroy);
            set!(self, cublasLtMatmulDescSetAttribute, operation,
                CUBLASLT_MATMUL_DESC_TRANSA: i32 = product.right.is_transposed.into(),
                CUBLASLT_MATMUL_DESC_TRANSB: i32 = product.left.is_transposed.into());
            if let Some(bias) = product.bias {
                set!(self, cublasLtMatmulDescSetAttribute, operation,
                    CUBLASLT_MATMUL_DESC_EPILOGUE: u32 = cublasLtEpilogue_t::CUBLASLT_EPILOGUE_BIAS as u32,
                    CUBLASLT_MATMUL_DESC_BIAS_POINTER: *mut c_void = pointer(bias));
            }
            Ok(operation)
        }
    }

    fn layout(&self, matrix: Stored, count: usize) -> Result<Owned<cublasLtMatrixLayoutOpaque_t>> {
        let ([rows, columns], [pitch, step]) =
            (matrix.size.map(|len| len as u64), matrix.strides.map(|it| it as i64));
        let mut raw = null_mut();
        // SAFETY: each attribute has the type that `cublasLt.h` gives.
        unsafe {
            self.check((self.functions.cublasLtMatrixLayoutCreate)(
                &mut raw,
                data_type(matrix.dtype),
                columns,
                rows,
                pitch,
            ))?;
            let layout = Owned(Handle(raw), self.functions.cublasLtMatrixLayoutDestroy);
            if count > 1 {
                set!(self, cublasLtMatrixLayoutSetAttribute, layout,
                    CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: i32 = count as i32,
                    CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: i64 = step);
            }
            Ok(layout)
        }
    }

    fn preference(&self, product: &Product) -> Result<Owned<cublasLtMatmulPreferenceOpaque_t>> {
        let alignment = |matrix: Stored| {
            let step = if product.count > 1 { matrix.strides[1] * matrix.dtype.size() } else { 0 };
            1u32 << (matrix.address | step as u64 | 256).trailing_zeros()
        };
        let residual =
            Stored { address: product.residual.unwrap_or(product.output.address), ..product.output };
        // The other schemes round the partial sums of a split depth to the output's type.
        let reductions = cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
        let mut raw = null_mut();
        // SAFETY: each attribute has the type that `cublasLt.h` gives.
        unsafe {
            self.check((self.functions.cublasLtMatmulPreferenceCreate)(&mut raw))?;
            let preference = Owned(Handle(raw), self.functions.cublasLtMatmulPreferenceDestroy);
            set!(self, cublasLtMatmulPreferenceSetAttribute, preference,
                CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: u64 = MAX_WORKSPACE,
                CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: u32 = reductions as u32,
                CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: u32 = alignment(product.right),
                CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: u32 = alignment(product.left),
                CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: u32 = alignment(residual),
                CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: u32 = alignment(product.output));
            Ok(preference)
        }
    }
}

impl Matmul {
    /// The workspace starts on a multiple of 256 bytes.
    pub fn launch(&self, workspace: Address, stream: Stream) -> Result<()> {
        let Product { left, right, output, scale, residual, .. } = self.product;
        let ([a, b, d], beta) =
            (self.layouts.each_ref().map(|layout| layout.0.0), f32::from(residual.is_some()));
        // SAFETY: the descriptors are alive, and the two factors on the host are float32, as was declared.
        self.cublas.check(unsafe {
            (self.cublas.functions.cublasLtMatmul)(
                self.cublas.handle.0,
                self.operation.0.0,
                (&raw const scale).cast(),
                pointer(right.address),
                a,
                pointer(left.address),
                b,
                (&raw const beta).cast(),
                pointer(residual.unwrap_or(output.address)),
                d,
                pointer(output.address),
                d,
                &self.algorithm,
                pointer(workspace),
                self.workspace,
                stream.raw(),
            )
        })
    }
}

fn data_type(dtype: DType) -> cudaDataType_t {
    match dtype {
        DType::F16 => cudaDataType_t::CUDA_R_16F,
        DType::BF16 => cudaDataType_t::CUDA_R_16BF,
        _ => cudaDataType_t::CUDA_R_32F,
    }
}
