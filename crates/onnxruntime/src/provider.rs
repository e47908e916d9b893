//! The provider of one session, as ONNX Runtime calls it.

use std::ptr::{null, null_mut};

use crate::kernel::Kernel;
use crate::ort::sys::*;
use crate::ort::{Log, boundary, check, provider_api, terminate};
use crate::{NAME, Options, partition};

#[repr(C)]
pub struct Provider {
    /// It comes first, so that a pointer to it is one to the whole.
    functions: OrtEp,
    options: Options,
    log: Log,
}

impl Provider {
    pub fn new(options: Options, log: Log) -> Self {
        let functions = OrtEp {
            ort_version_supported: VERSION,
            GetName: name,
            GetCapability: claim,
            Compile: compile,
            ReleaseNodeComputeInfos: release_kernels,
            GetPreferredDataLayout: null(),
            ShouldConvertDataLayoutForOp: null(),
            SetDynamicOptions: null(),
            OnRunStart: start_run,
            OnRunEnd: end_run,
            CreateAllocator: null(),
            CreateSyncStreamForDevice: null(),
            GetCompiledModelCompatibilityInfo: null(),
        };
        Self { functions, options, log }
    }

    pub fn into_raw(self) -> *mut OrtEp {
        Box::into_raw(Box::new(self)).cast()
    }
}

extern "system" fn name(_: *const OrtEp) -> Text {
    NAME.as_ptr()
}

unsafe extern "system" fn claim(
    provider: *mut OrtEp,
    graph: &OrtGraph,
    claims: *mut OrtEpGraphSupportInfo,
) -> Status {
    // SAFETY: ONNX Runtime passes back what `into_raw` gave it.
    let Provider { log, .. } = unsafe { &*provider.cast() };
    // The kernels take over the weights, so ONNX Runtime may free its own.
    let fusion = OrtNodeFusionOptions { ort_version_supported: VERSION, drop_constant_initializers: true };
    boundary(|| {
        partition::groups(graph, *log)?.iter().try_for_each(|nodes| {
            // SAFETY: the nodes are of the graph that `claims` is for, and both arguments are copied.
            unsafe {
                check(provider_api().EpGraphSupportInfo_AddNodesToFuse(
                    claims,
                    nodes.as_ptr(),
                    nodes.len(),
                    &fusion,
                ))
            }
        })
    })
}

unsafe extern "system" fn compile(
    provider: *mut OrtEp,
    graphs: *const &OrtGraph,
    fused: *const &OrtNode,
    count: usize,
    kernels: *mut *mut OrtNodeComputeInfo,
    _contexts: Unused,
) -> Status {
    // SAFETY: the provider is ours, and each array has `count` places. ONNX Runtime releases the kernels that
    // were written, even if a later one fails.
    boundary(|| unsafe {
        let Provider { options, log, .. } = &*provider.cast();
        for index in 0..count {
            kernels
                .add(index)
                .write(Kernel::new(*graphs.add(index), *fused.add(index), options, *log)?.into_raw());
        }
        Ok(())
    })
}

unsafe extern "system" fn release_kernels(
    _: *mut OrtEp,
    kernels: *const *mut OrtNodeComputeInfo,
    count: usize,
) {
    // SAFETY: `compile` boxed each, and this is their last use.
    (0..count).for_each(|index| drop(unsafe { Box::from_raw(kernels.add(index).read().cast::<Kernel>()) }));
}

unsafe extern "system" fn start_run(_: *mut OrtEp, options: *const OrtRunOptions) -> Status {
    // SAFETY: the options outlive the run, which `end_run` ends on this thread.
    unsafe { terminate::follow(options) };
    null_mut()
}

extern "system" fn end_run(_: *mut OrtEp, _options: *const OrtRunOptions, _waits: bool) -> Status {
    terminate::forget();
    null_mut()
}
