//! The CUDA driver: devices, memory, kernels, streams and graphs.

use std::ffi::{CString, c_char, c_int, c_uint, c_void};
use std::marker::PhantomData;
use std::ptr::{null, null_mut, without_provenance_mut};
use std::sync::OnceLock;
use std::time::Duration;

use cudarc::driver::sys::{self, CUdevice_attribute::*, *};

use super::search::Library;
use super::{Address, Handle, Status, string};
use crate::Result;

functions! { sys;
    cuInit(c_uint);
    cuDriverGetVersion(*mut c_int);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGet(*mut CUdevice, c_int);
    cuDeviceGetName(*mut c_char, c_int, CUdevice);
    cuDeviceGetAttribute(*mut c_int, CUdevice_attribute, CUdevice);
    cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
    cuCtxPushCurrent_v2(CUcontext);
    cuCtxPopCurrent_v2(*mut CUcontext);
    cuMemAlloc_v2(*mut CUdeviceptr, usize);
    cuMemFree_v2(CUdeviceptr);
    cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
    cuMemFreeHost(*mut c_void);
    cuMemGetInfo_v2(*mut usize, *mut usize);
    cuMemcpyHtoDAsync_v2(CUdeviceptr, *const c_void, usize, CUstream);
    cuMemcpyDtoHAsync_v2(*mut c_void, CUdeviceptr, usize, CUstream);
    cuMemsetD8Async(CUdeviceptr, u8, usize, CUstream);
    cuStreamCreate(*mut CUstream, c_uint);
    cuStreamDestroy_v2(CUstream);
    cuStreamSynchronize(CUstream);
    cuStreamIsCapturing(CUstream, *mut CUstreamCaptureStatus);
    cuStreamBeginCapture_v2(CUstream, CUstreamCaptureMode);
    cuStreamEndCapture(CUstream, *mut CUgraph);
    cuGraphInstantiateWithFlags(*mut CUgraphExec, CUgraph, u64);
    cuGraphDestroy(CUgraph);
    cuGraphLaunch(CUgraphExec, CUstream);
    cuGraphExecDestroy(CUgraphExec);
    cuEventCreate(*mut CUevent, c_uint);
    cuEventRecord(CUevent, CUstream);
    cuEventElapsedTime(*mut f32, CUevent, CUevent);
    cuEventDestroy_v2(CUevent);
    cuModuleLoadData(*mut CUmodule, *const c_void);
    cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char);
    cuLaunchKernel(
        CUfunction, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, CUstream, *mut *mut c_void, *mut *mut c_void
    );
}

/// Calls a function of the driver, in a block that is `unsafe`, and checks its status.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),*)) => {
        $driver.check(stringify!($name), ($driver.functions.$name)($($argument),*))
    };
}

struct Driver {
    functions: Functions,
    /// `cuGetErrorString`, for any status.
    describe: unsafe extern "system" fn(Status, *mut *const c_char) -> Status,
}

impl Driver {
    fn get() -> Result<&'static Self> {
        static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();
        DRIVER.get_or_init(Self::load).as_ref().map_err(Clone::clone)
    }

    fn load() -> Result<Self> {
        let library = Library::driver()?;
        // SAFETY: that is its type in `cuda.h`, and `cuInit` takes no pointer.
        unsafe {
            let driver =
                Self { functions: Functions::of(library)?, describe: library.function("cuGetErrorString")? };
            let status = (driver.functions.cuInit)(0);
            // That is its answer in the child of a process in which another library has used CUDA.
            let advice = match status == CUresult::CUDA_ERROR_NOT_INITIALIZED as Status {
                true => crate::fork::ADVICE,
                false => "check nvidia-smi and CUDA_VISIBLE_DEVICES",
            };
            driver
                .check("cuInit", status)
                .map_err(|error| error!("the NVIDIA driver has no usable GPU ({error}); {advice}"))?;
            Ok(driver)
        }
    }

    fn check(&self, function: &str, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let mut text = null();
        // SAFETY: it leaves null or a static string there.
        let text = unsafe {
            (self.describe)(status, &mut text);
            string(text)
        };
        Err(error!("{function} failed with code {status}: {text}"))
    }
}

/// A queue of work on a GPU, by its handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stream(usize);

impl Stream {
    /// The legacy default stream.
    pub const DEFAULT: Self = Self(0);

    /// # Safety
    /// `handle` is a `CUstream` of the GPU that it will be used with, and outlives that use.
    pub unsafe fn from_handle(handle: usize) -> Self {
        Self(handle)
    }

    pub(super) fn raw<T>(self) -> *mut T {
        without_provenance_mut(self.0)
    }
}

/// One GPU's primary context, which PyTorch and the other libraries share.
///
/// Its methods need it [entered](Self::enter). The addresses that they take, also inside a kernel's
/// arguments, are of the GPU's memory: a wrong one is a fault there, which comes back as an error.
pub struct Context {
    driver: &'static Driver,
    raw: Handle<CUctx_st>,
    pub name: String,
    /// Ten times the major version of the compute capability, plus the minor.
    pub capability: i32,
    /// A slice of a GPU has fewer than the whole.
    pub multiprocessors: i32,
    /// The newest CUDA that the driver runs: a thousand times the major version, plus ten times the minor.
    pub version: i32,
}

/// Keeps a context current on this thread, and then restores the one before it.
pub struct Entered(&'static Driver, PhantomData<*mut ()>);

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: it writes one handle.
        unsafe { (self.0.functions.cuCtxPopCurrent_v2)(&mut null_mut()) };
    }
}

/// A loaded kernel. Its module stays loaded for good.
#[derive(Clone, Copy)]
pub struct Function(usize);

impl Context {
    pub fn open(ordinal: usize) -> Result<Self> {
        let driver = Driver::get()?;
        let ([mut count, mut version, mut device], mut raw) = ([0; 3], null_mut());
        let mut name = [0; 256];
        // SAFETY: each call writes one value, or a name that is shorter than its buffer.
        unsafe {
            call!(driver, cuDeviceGetCount(&mut count))?;
            if ordinal >= count as usize {
                return Err(error!("there is no such GPU: the driver shows {count}, numbered from 0"));
            }
            call!(driver, cuDriverGetVersion(&mut version))?;
            call!(driver, cuDeviceGet(&mut device, ordinal as c_int))?;
            call!(driver, cuDeviceGetName(name.as_mut_ptr(), 255, device))?;
            let attribute = |name| {
                let mut value = 0;
                call!(driver, cuDeviceGetAttribute(&mut value, name, device)).map(|()| value)
            };
            let capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
            let multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
            call!(driver, cuDevicePrimaryCtxRetain(&mut raw, device))
                .map_err(|error| error!("{error}; other programs may hold the GPU or its memory"))?;
            Ok(Self {
                driver,
                raw: Handle(raw),
                name: string(name.as_ptr()),
                capability,
                multiprocessors,
                version,
            })
        }
    }

    pub fn enter(&self) -> Result<Entered> {
        crate::fork::check()?;
        // SAFETY: the context is never released.
        unsafe { call!(self.driver, cuCtxPushCurrent_v2(self.raw.0)) }?;
        Ok(Entered(self.driver, PhantomData))
    }

    /// At least one byte, on a multiple of 256.
    pub fn allocate(&self, bytes: usize) -> Result<Address> {
        let (mut address, mut free, mut total) = (0, 0, 0);
        // SAFETY: each call writes its results and nothing else.
        unsafe {
            let status = (self.driver.functions.cuMemAlloc_v2)(&mut address, bytes.max(1));
            if status != CUresult::CUDA_ERROR_OUT_OF_MEMORY as Status {
                return self.driver.check("cuMemAlloc", status).map(|()| address);
            }
            call!(self.driver, cuMemGetInfo_v2(&mut free, &mut total))?;
        }
        let [bytes, free, total] = [bytes, free, total].map(|bytes| bytes as f64 / 1e6);
        Err(error!(
            "the GPU has too little memory: {bytes:.1} MB more are needed, and {free:.1} of {total:.1} MB are free; \
             use a smaller batch, close other programs on it, or use the device cpu"
        ))
    }

    pub fn free(&self, address: Address) {
        // SAFETY: the driver checks the address.
        self.release(|functions| unsafe { (functions.cuMemFree_v2)(address) });
    }

    /// For destructors, which run outside the context and can do nothing about a failure.
    fn release(&self, call: impl FnOnce(&Functions) -> Status) {
        if let Ok(_entered) = self.enter() {
            call(&self.driver.functions);
        }
    }

    /// Returns once the bytes have arrived, as does [`download`](Self::download).
    pub fn upload(&self, bytes: &[u8], to: Address, stream: Stream) -> Result<()> {
        // SAFETY: the bytes are borrowed until the stream has read them.
        unsafe { self.start_upload(bytes, to, stream) }?;
        self.wait(stream)
    }

    pub fn download(&self, from: Address, bytes: &mut [u8], stream: Stream) -> Result<()> {
        // SAFETY: the bytes are borrowed until the stream has written them.
        unsafe { self.start_download(from, bytes, stream) }?;
        self.wait(stream)
    }

    /// # Safety
    /// The bytes stay as they are until the stream has been waited for.
    pub unsafe fn start_upload(&self, bytes: &[u8], to: Address, stream: Stream) -> Result<()> {
        match (bytes.as_ptr().cast(), bytes.len()) {
            (_, 0) => Ok(()),
            // SAFETY: the contract is the caller's.
            (from, len) => unsafe { call!(self.driver, cuMemcpyHtoDAsync_v2(to, from, len, stream.raw())) },
        }
    }

    /// # Safety
    /// The bytes are neither touched nor freed until the stream has been waited for.
    pub unsafe fn start_download(&self, from: Address, bytes: &mut [u8], stream: Stream) -> Result<()> {
        match (bytes.as_mut_ptr().cast(), bytes.len()) {
            (_, 0) => Ok(()),
            // SAFETY: the contract is the caller's.
            (to, len) => unsafe { call!(self.driver, cuMemcpyDtoHAsync_v2(to, from, len, stream.raw())) },
        }
    }

    pub fn fill(&self, address: Address, byte: u8, len: usize, stream: Stream) -> Result<()> {
        // SAFETY: it touches no memory of the host.
        unsafe { call!(self.driver, cuMemsetD8Async(address, byte, len, stream.raw())) }
    }

    pub fn wait(&self, stream: Stream) -> Result<()> {
        // SAFETY: a `Stream` is alive.
        unsafe { call!(self.driver, cuStreamSynchronize(stream.raw())) }
    }

    /// Whether work on the stream is being recorded in a graph, rather than run.
    pub fn is_capturing(&self, stream: Stream) -> Result<bool> {
        let mut status = 0u32;
        // SAFETY: a `Stream` is alive, and the call writes one status, which is a `u32`.
        unsafe { call!(self.driver, cuStreamIsCapturing(stream.raw(), (&raw mut status).cast())) }?;
        Ok(status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE as u32)
    }

    /// A kernel of an image that NVRTC made.
    pub fn load(&self, image: &[u8], name: &str) -> Result<Function> {
        let name = CString::new(name).expect("our names hold no zero");
        // A cubin must be aligned, and PTX must end in a zero.
        let mut words = vec![0u64; image.len() / 8 + 1];
        bytemuck::cast_slice_mut(&mut words)[..image.len()].copy_from_slice(image);
        let (mut module, mut function) = (null_mut(), null_mut());
        // SAFETY: an image is a whole cubin or a whole string.
        unsafe {
            call!(self.driver, cuModuleLoadData(&mut module, words.as_ptr().cast()))?;
            call!(self.driver, cuModuleGetFunction(&mut function, module, name.as_ptr()))?;
        }
        Ok(Function(function.addr()))
    }

    pub fn launch(
        &self,
        function: Function,
        [blocks, threads]: [u32; 2],
        arguments: &[u8],
        stream: Stream,
    ) -> Result<()> {
        let (function, mut size) = (without_provenance_mut(function.0), arguments.len());
        let mut extra: [*mut c_void; 5] = [
            without_provenance_mut(CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT as usize),
            arguments.as_ptr().cast_mut().cast(),
            without_provenance_mut(CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT as usize),
            (&raw mut size).cast(),
            without_provenance_mut(CU_LAUNCH_PARAM_END_AS_INT as usize),
        ];
        let (stream, extra) = (stream.raw(), extra.as_mut_ptr());
        // SAFETY: the driver copies `size` bytes of arguments before it returns.
        unsafe {
            call!(
                self.driver,
                cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, null_mut(), extra)
            )
        }
    }
}

/// Page-locked memory of the host, which the GPU reads and writes while the host goes on.
pub struct Pinned(&'static Context, Handle<u8>, usize);

impl Pinned {
    /// `len` is not zero.
    pub fn new(context: &'static Context, len: usize) -> Result<Self> {
        let mut start = null_mut();
        // SAFETY: it writes one pointer, to `len` bytes.
        unsafe {
            call!(context.driver, cuMemHostAlloc(&mut start, len, 0))
                .map_err(|error| error!("{len} bytes of the host's memory cannot be locked: {error}"))?;
            start.cast::<u8>().write_bytes(0, len);
        }
        Ok(Self(context, Handle(start.cast()), len))
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: they are ours, and were initialised.
        unsafe { std::slice::from_raw_parts_mut(self.1.0, self.2) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: it is ours, and this is its last use.
        self.0.release(|functions| unsafe { (functions.cuMemFreeHost)(self.1.0.cast()) });
    }
}

/// A stream of our own, which never waits for the default stream.
pub struct OwnStream(&'static Context, pub Stream);

impl OwnStream {
    pub fn new(context: &'static Context) -> Result<Self> {
        let mut raw = null_mut();
        // SAFETY: it writes one handle.
        unsafe {
            call!(context.driver, cuStreamCreate(&mut raw, CUstream_flags::CU_STREAM_NON_BLOCKING as c_uint))
        }?;
        Ok(Self(context, Stream(raw.addr())))
    }

    /// Records, rather than runs, what `enqueue` puts on the stream. It must neither allocate nor wait.
    pub fn capture(&self, enqueue: impl FnOnce(Stream) -> Result<()>) -> Result<Graph> {
        let (driver, stream) = (self.0.driver, self.1.raw());
        let (mut graph, mut executable) = (null_mut(), null_mut());
        // SAFETY: the capture that begins here always ends here, and the graph is destroyed once.
        unsafe {
            call!(
                driver,
                cuStreamBeginCapture_v2(stream, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
            )?;
            let outcome = enqueue(self.1)
                .and(call!(driver, cuStreamEndCapture(stream, &mut graph)))
                .and_then(|()| call!(driver, cuGraphInstantiateWithFlags(&mut executable, graph, 0)));
            if !graph.is_null() {
                (driver.functions.cuGraphDestroy)(graph);
            }
            outcome.map(|()| Graph(self.0, Handle(executable)))
        }
    }

    /// The least time of a few launches, by the GPU's clock.
    pub fn time(&self, graph: &mut Graph) -> Result<Duration> {
        let (driver, mut events) = (self.0.driver, [null_mut(); 4]);
        // SAFETY: each event is made before it is used and destroyed once, and each call writes one value.
        unsafe {
            // The first launch only keeps the GPU busy while the host queues the next.
            let queued = events.iter_mut().try_for_each(|event| {
                call!(driver, cuEventCreate(event, CUevent_flags::CU_EVENT_DEFAULT as c_uint))?;
                graph.launch(self.1)?;
                call!(driver, cuEventRecord(*event, self.1.raw()))
            });
            let least = queued.and(self.0.wait(self.1)).and_then(|()| {
                events.windows(2).try_fold(Duration::MAX, |least, pair| {
                    let mut milliseconds = 0.0;
                    call!(driver, cuEventElapsedTime(&mut milliseconds, pair[0], pair[1]))?;
                    Ok(Duration::try_from_secs_f32(milliseconds / 1e3).map_or(least, |time| least.min(time)))
                })
            });
            for event in events.into_iter().filter(|event| !event.is_null()) {
                (driver.functions.cuEventDestroy_v2)(event);
            }
            least
        }
    }
}

impl Drop for OwnStream {
    fn drop(&mut self) {
        // SAFETY: it is ours, and this is its last use.
        self.0.release(|functions| unsafe { (functions.cuStreamDestroy_v2)(self.1.raw()) });
    }
}

/// Recorded launches, which replay as one.
pub struct Graph(&'static Context, Handle<CUgraphExec_st>);

impl Graph {
    pub fn launch(&mut self, stream: Stream) -> Result<()> {
        // SAFETY: it is alive, and not shared.
        unsafe { call!(self.0.driver, cuGraphLaunch(self.1.0, stream.raw())) }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: it is ours, and this is its last use.
        self.0.release(|functions| unsafe { (functions.cuGraphExecDestroy)(self.1.0) });
    }
}
