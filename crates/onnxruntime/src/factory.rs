//! The library's entry points, and the object through which ONNX Runtime makes providers.

use std::ptr::{null, null_mut};

use crate::ort::sys::constant::OrtHardwareDeviceType_CPU;
use crate::ort::sys::*;
use crate::ort::{Log, api, boundary, connect, get, provider_api};
use crate::provider::Provider;
use crate::{NAME, Options};

/// # Safety
/// Only ONNX Runtime may call it, with room for at least one factory.
#[unsafe(no_mangle)]
unsafe extern "C" fn CreateEpFactories(
    _name: Text,
    base: &OrtApiBase,
    _logger: Unused,
    factories: *mut *mut OrtEpFactory,
    _room: usize,
    count: *mut usize,
) -> Status {
    if let Err(status) = connect(base) {
        return status;
    }
    let factory = OrtEpFactory {
        ort_version_supported: VERSION,
        GetName: name,
        GetVendor: vendor,
        GetSupportedDevices: supported_devices,
        CreateEp: create_provider,
        ReleaseEp: release_provider,
        GetVendorId: vendor_id,
        GetVersion: version,
        ValidateCompiledModelCompatibilityInfo: null(),
        CreateAllocator: create_nothing_for_device,
        ReleaseAllocator: release_allocator,
        CreateDataTransfer: create_nothing,
        IsStreamAware: is_stream_aware,
        CreateSyncStreamForDevice: create_nothing_for_device,
    };
    // SAFETY: the contract is the caller's.
    unsafe { (factories.write(Box::into_raw(Box::new(factory))), count.write(1)) };
    null_mut()
}

/// # Safety
/// `factory` came from [`CreateEpFactories`], and is not used again.
#[unsafe(no_mangle)]
unsafe extern "C" fn ReleaseEpFactory(factory: *mut OrtEpFactory) -> Status {
    // SAFETY: the contract is the caller's.
    drop(unsafe { Box::from_raw(factory) });
    null_mut()
}

extern "system" fn name(_: *const OrtEpFactory) -> Text {
    NAME.as_ptr()
}

extern "system" fn vendor(_: *const OrtEpFactory) -> Text {
    c"halfwise".as_ptr()
}

/// halfwise makes no hardware, and so has no PCI number.
extern "system" fn vendor_id(_: *const OrtEpFactory) -> u32 {
    0
}

extern "system" fn version(_: *const OrtEpFactory) -> Text {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

unsafe extern "system" fn supported_devices(
    factory: *mut OrtEpFactory,
    devices: *const &OrtHardwareDevice,
    count: usize,
    supported: *mut *mut OrtEpDevice,
    room: usize,
    used: *mut usize,
) -> Status {
    // SAFETY: there are `count` devices, and `room` for the answers, which then belong to ONNX Runtime.
    boundary(|| unsafe {
        used.write(0);
        let mut devices = (0..count).map(|index| *devices.add(index));
        if let Some(cpu) =
            devices.find(|it| room > 0 && api().HardwareDevice_Type(it) == OrtHardwareDeviceType_CPU)
        {
            supported.write(get(|out| provider_api().CreateEpDevice(factory, cpu, null(), null(), out))?);
            used.write(1);
        }
        Ok(())
    })
}

unsafe extern "system" fn create_provider(
    _: *mut OrtEpFactory,
    _devices: Unused,
    _metadata: Unused,
    _count: usize,
    session: &OrtSessionOptions,
    logger: *const OrtLogger,
    out: *mut *mut OrtEp,
) -> Status {
    boundary(|| {
        let options = Options::among(session.entries()?)?;
        // SAFETY: the logger is the session's, which outlives its provider and that one's kernels.
        unsafe { out.write(Provider::new(options, Log::new(logger)).into_raw()) };
        Ok(())
    })
}

unsafe extern "system" fn release_provider(_: *mut OrtEpFactory, provider: *mut OrtEp) {
    // SAFETY: `create_provider` boxed it, and this is its last use.
    drop(unsafe { Box::from_raw(provider.cast::<Provider>()) });
}

// Tensors stay in ONNX Runtime's ordinary memory, so there are no allocators, copiers or streams.

unsafe extern "system" fn create_nothing(_: *mut OrtEpFactory, out: *mut Unused) -> Status {
    // SAFETY: it is where the result goes.
    unsafe { out.write(null()) };
    null_mut()
}

unsafe extern "system" fn create_nothing_for_device(
    factory: *mut OrtEpFactory,
    _device: Unused,
    _options: Unused,
    out: *mut Unused,
) -> Status {
    // SAFETY: as above.
    unsafe { create_nothing(factory, out) }
}

extern "system" fn release_allocator(_: *mut OrtEpFactory, _allocator: Unused) {}

extern "system" fn is_stream_aware(_: *const OrtEpFactory) -> bool {
    false
}
