//! cuDNN's graph API.

mod attention;
mod convolution;
mod descriptor;
mod engines;
mod graph;

use std::ffi::{c_char, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

pub use attention::{Attention, Heads};
pub use convolution::{Convolution, Tail};
use cudarc::cudnn::sys::cudnnBackendAttributeName_t::*;
use cudarc::cudnn::sys::cudnnBackendDescriptorType_t::*;
use cudarc::cudnn::sys::{self, *};
use descriptor::Descriptor;
pub use engines::{Graph, Tier};
pub use graph::Port;

use super::search::Library;
use super::{Address, Handle, Status, Stream, pointer, string};
use crate::{Result, lock};

type Raw = cudnnBackendDescriptor_t;

functions! { sys;
    cudnnGetVersion() -> usize;
    cudnnGetCudartVersion() -> usize;
    cudnnGetLastErrorString(*mut c_char, usize) -> ();
    cudnnCreate(*mut cudnnHandle_t);
    cudnnSetStream(cudnnHandle_t, cudaStream_t);
    cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t, *mut Raw);
    cudnnBackendDestroyDescriptor(Raw);
    cudnnBackendSetAttribute(Raw, cudnnBackendAttributeName_t, cudnnBackendAttributeType_t, i64, *const c_void);
    cudnnBackendGetAttribute(Raw, cudnnBackendAttributeName_t, cudnnBackendAttributeType_t, i64, *mut i64, *mut c_void);
    cudnnBackendFinalize(Raw);
    cudnnBackendExecute(cudnnHandle_t, Raw, Raw);
}

pub struct Cudnn {
    functions: Functions,
    /// `cudnnGetErrorString`, for any status.
    describe: unsafe extern "system" fn(Status) -> *const c_char,
    /// Its own, and that of the CUDA that it was built for.
    pub versions: [usize; 2],
    /// One thread at a time may use a handle. With two, building an engine holds up no launch.
    planning: Mutex<Handle<cudnnContext>>,
    running: Mutex<Handle<cudnnContext>>,
}

/// One way to compute a graph.
#[derive(Clone)]
pub struct Engine {
    cudnn: &'static Cudnn,
    plan: Arc<Descriptor>,
    pub workspace: usize,
}

/// An engine with its memory.
pub struct Call {
    engine: Engine,
    pack: Arc<Descriptor>,
    /// The pack points to them.
    _numbers: Vec<Number>,
}

/// It is as aligned as every tensor is said to be.
#[repr(C, align(16))]
struct Number(f32);

impl Cudnn {
    /// `cuda` is the major version of the other libraries, and `newest` the last that the driver runs.
    pub fn load(cuda: i32, newest: i32) -> Result<Self> {
        let wheel = format!("nvidia-cudnn-cu{cuda}");
        let library = Library::open("cuDNN 9", ["libcudnn.so.9".into(), "cudnn64_9.dll".into()], &wheel)?;
        // SAFETY: that is its type in `cudnn_graph.h`, and the only pointer is to one handle.
        unsafe {
            let (functions, describe) = (Functions::of(library)?, library.function("cudnnGetErrorString")?);
            let versions = [(functions.cudnnGetVersion)(), (functions.cudnnGetCudartVersion)()];
            let built_for = versions[1] / 1000;
            if built_for > newest as usize {
                return Err(error!(
                    "cuDNN is built for CUDA {built_for}, which this driver or GPU cannot run; install {wheel}"
                ));
            }
            let [planning, running] = [(); 2].map(|()| Mutex::new(Handle(null_mut())));
            let cudnn = Self { functions, describe, versions, planning, running };
            for handle in [&cudnn.planning, &cudnn.running] {
                let status = (cudnn.functions.cudnnCreate)(&mut lock(handle).0);
                cudnn
                    .check(status)
                    .map_err(|error| error!("{error}; check that this cuDNN supports the GPU"))?;
            }
            Ok(cudnn)
        }
    }

    fn check(&self, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let mut detail = [0; 512];
        // SAFETY: one call returns a static string, and the other leaves the buffer's last zero alone.
        let (name, detail) = unsafe {
            (self.functions.cudnnGetLastErrorString)(detail.as_mut_ptr(), detail.len() - 1);
            (string((self.describe)(status)), string(detail.as_ptr()))
        };
        Err(error!("cuDNN failed: {}", format!("{name} {detail}").trim_end()))
    }

    /// The engine that was [saved](Engine::save) on a GPU like this one, by this cuDNN. It compiles nothing.
    pub fn restore(&'static self, saved: &[u8]) -> Result<Engine> {
        // cuDNN may read up to a zero, rather than count.
        let ended = [saved, &[0]].concat();
        let plan = Descriptor::new(self, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)?;
        self.build(plan.set(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, &ended[..saved.len()])?)
    }

    fn build(&'static self, plan: Descriptor) -> Result<Engine> {
        let handle = lock(&self.planning);
        let plan = plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, &[handle.0])?.finish()?;
        let workspace =
            plan.get::<i64>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, 1)?.iter().sum::<i64>() as usize;
        Ok(Engine { cudnn: self, plan, workspace })
    }
}

impl Engine {
    /// Its graph, its settings and any code that was compiled for it.
    pub fn save(&self) -> Result<Vec<u8>> {
        self.plan.get_text(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION)
    }

    /// Takes the tensors that its graph has, each on a multiple of 16 bytes, and its numbers.
    pub fn bind(
        &self,
        tensors: &[(Port, Address)],
        numbers: &[(Port, f32)],
        workspace: Address,
    ) -> Result<Call> {
        let mut _numbers = Vec::from_iter(numbers.iter().map(|number| Number(number.1)));
        let on_host = numbers
            .iter()
            .zip(&mut _numbers)
            .map(|(&(port, _), kept)| (port as i64, (&raw mut kept.0).cast()));
        let (ids, pointers): (Vec<i64>, Vec<*mut c_void>) =
            tensors.iter().map(|&(port, address)| (port as i64, pointer(address))).chain(on_host).unzip();
        let pack = Descriptor::new(self.cudnn, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)?
            .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, &pointers)?
            .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, &ids)?
            .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, &[pointer(workspace)])?;
        Ok(Call { engine: self.clone(), pack: pack.finish()?, _numbers })
    }
}

impl Call {
    pub fn launch(&self, stream: Stream) -> Result<()> {
        let Self { engine: Engine { cudnn, plan, .. }, pack, .. } = self;
        let handle = lock(&cudnn.running);
        // SAFETY: the descriptors are alive and finished, a `Stream` is alive, and the handle is ours for now.
        unsafe {
            cudnn.check((cudnn.functions.cudnnSetStream)(handle.0, stream.raw()))?;
            cudnn.check((cudnn.functions.cudnnBackendExecute)(handle.0, plan.raw(), pack.raw()))
        }
    }
}
