//! Declarations for version 23 of the interface. A test compares their offsets with the real header's.

#![expect(non_snake_case, reason = "the names are the header's")]

use std::ffi::{c_char, c_int, c_void};
use std::marker::{PhantomData, PhantomPinned};

pub const VERSION: u32 = 23;
/// Null means success. Any other status belongs to whoever receives it.
pub type Status = *mut c_void;
pub type Text = *const c_char;

macro_rules! opaque {
    ($($name:ident)*) => {$(
        #[repr(C)]
        pub struct $name([u8; 0], PhantomData<(*mut u8, PhantomPinned)>);
    )*};
}
opaque!(OrtApi OrtEpApi OrtAllocator OrtEpDevice OrtEpGraphSupportInfo OrtGraph OrtHardwareDevice OrtKernelContext);
opaque!(OrtKeyValuePairs OrtLogger OrtModelMetadata OrtNode OrtOpAttr OrtRunOptions OrtSessionOptions);
opaque!(OrtTensorTypeAndShapeInfo OrtTypeInfo OrtValue OrtValueInfo);

/// Gives a table of function pointers a method for each entry that is listed, after its index.
macro_rules! table {
    ($table:ident { $($index:literal $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)* }) => {
        impl $table {
            #[cfg(test)]
            pub const OFFSETS: &[(&str, usize)] = &[$((stringify!($name), $index * size_of::<usize>())),*];
            $(
                pub unsafe fn $name(&self, $($argument: $type),*) $(-> $result)? {
                    let entries = std::ptr::from_ref(self).cast::<unsafe extern "system" fn($($type),*) $(-> $result)?>();
                    // SAFETY: the table has this entry in every version from ours on. The arguments are the caller's concern.
                    unsafe { entries.add($index).read()($($argument),*) }
                }
            )*
        }
    };
}

/// An array that the callee fills. An optional input or output that is left out is null.
type Infos = *mut *const OrtValueInfo;

table!(OrtApi {
    0 CreateStatus(code: c_int, message: Text) -> Status;
    2 GetErrorMessage(status: Status) -> Text;
    39 CreateRunOptions(out: *mut *mut OrtRunOptions) -> Status;
    46 RunOptionsSetTerminate(options: *mut OrtRunOptions) -> Status;
    51 GetTensorMutableData(value: *mut OrtValue, out: *mut *mut u8) -> Status;
    55 CastTypeInfoToTensorInfo(info: *const OrtTypeInfo, out: *mut *const OrtTensorTypeAndShapeInfo) -> Status;
    60 GetTensorElementType(info: &OrtTensorTypeAndShapeInfo, out: *mut c_int) -> Status;
    61 GetDimensionsCount(info: &OrtTensorTypeAndShapeInfo, out: *mut usize) -> Status;
    62 GetDimensions(info: &OrtTensorTypeAndShapeInfo, out: *mut i64, count: usize) -> Status;
    65 GetTensorTypeAndShape(value: &OrtValue, out: *mut *mut OrtTensorTypeAndShapeInfo) -> Status;
    76 AllocatorFree(allocator: *mut OrtAllocator, memory: *mut c_void) -> Status;
    78 GetAllocatorWithDefaultOptions(out: *mut *mut OrtAllocator) -> Status;
    90 KernelContext_GetInput(context: &OrtKernelContext, index: usize, out: *mut *const OrtValue) -> Status;
    91 KernelContext_GetOutput(context: &OrtKernelContext, index: usize, shape: *const i64, rank: usize, out: *mut *mut OrtValue) -> Status;
    93 ReleaseStatus(status: Status);
    96 ReleaseValue(value: *mut OrtValue);
    97 ReleaseRunOptions(options: *mut OrtRunOptions);
    99 ReleaseTensorTypeAndShapeInfo(info: *mut OrtTensorTypeAndShapeInfo);
    116 ModelMetadataLookupCustomMetadataMap(metadata: &OrtModelMetadata, allocator: *mut OrtAllocator, key: Text, out: *mut Text) -> Status;
    118 ReleaseModelMetadata(metadata: *mut OrtModelMetadata);
    123 ModelMetadataGetCustomMetadataMapKeys(metadata: &OrtModelMetadata, allocator: *mut OrtAllocator, keys: *mut *const Text, count: *mut i64) -> Status;
    247 Logger_LogMessage(logger: *const OrtLogger, severity: c_int, message: Text, file: *const c_void, line: c_int, function: Text) -> Status;
    272 ReadOpAttr(attribute: &OrtOpAttr, kind: c_int, data: *mut u8, room: usize, len: *mut usize) -> Status;
    289 GetValueInfoName(info: &OrtValueInfo, out: *mut Text) -> Status;
    290 GetValueInfoTypeInfo(info: &OrtValueInfo, out: *mut *const OrtTypeInfo) -> Status;
    298 GetKeyValuePairs(pairs: &OrtKeyValuePairs, keys: *mut *const Text, values: *mut *const Text, count: *mut usize);
    300 ReleaseKeyValuePairs(pairs: *mut OrtKeyValuePairs);
    307 HardwareDevice_Type(device: &OrtHardwareDevice) -> c_int;
    317 GetEpApi() -> *const OrtEpApi;
    326 ValueInfo_GetInitializerValue(info: &OrtValueInfo, out: *mut *const OrtValue) -> Status;
    328 ValueInfo_IsRequiredGraphInput(info: &OrtValueInfo, out: *mut bool) -> Status;
    331 ValueInfo_IsConstantInitializer(info: &OrtValueInfo, out: *mut bool) -> Status;
    334 Graph_GetModelPath(graph: &OrtGraph, out: *mut *const PathUnit) -> Status;
    336 Graph_GetNumOperatorSets(graph: &OrtGraph, out: *mut usize) -> Status;
    337 Graph_GetOperatorSets(graph: &OrtGraph, domains: *mut Text, versions: *mut i64, count: usize) -> Status;
    338 Graph_GetNumInputs(graph: &OrtGraph, out: *mut usize) -> Status;
    339 Graph_GetInputs(graph: &OrtGraph, out: Infos, count: usize) -> Status;
    340 Graph_GetNumOutputs(graph: &OrtGraph, out: *mut usize) -> Status;
    341 Graph_GetOutputs(graph: &OrtGraph, out: Infos, count: usize) -> Status;
    342 Graph_GetNumInitializers(graph: &OrtGraph, out: *mut usize) -> Status;
    343 Graph_GetInitializers(graph: &OrtGraph, out: Infos, count: usize) -> Status;
    344 Graph_GetNumNodes(graph: &OrtGraph, out: *mut usize) -> Status;
    345 Graph_GetNodes(graph: &OrtGraph, out: *mut *const OrtNode, count: usize) -> Status;
    346 Graph_GetParentNode(graph: &OrtGraph, out: *mut *const OrtNode) -> Status;
    348 Node_GetId(node: &OrtNode, out: *mut usize) -> Status;
    349 Node_GetName(node: &OrtNode, out: *mut Text) -> Status;
    350 Node_GetOperatorType(node: &OrtNode, out: *mut Text) -> Status;
    351 Node_GetDomain(node: &OrtNode, out: *mut Text) -> Status;
    353 Node_GetNumInputs(node: &OrtNode, out: *mut usize) -> Status;
    354 Node_GetInputs(node: &OrtNode, out: Infos, count: usize) -> Status;
    355 Node_GetNumOutputs(node: &OrtNode, out: *mut usize) -> Status;
    356 Node_GetOutputs(node: &OrtNode, out: Infos, count: usize) -> Status;
    357 Node_GetNumImplicitInputs(node: &OrtNode, out: *mut usize) -> Status;
    358 Node_GetImplicitInputs(node: &OrtNode, out: Infos, count: usize) -> Status;
    359 Node_GetNumAttributes(node: &OrtNode, out: *mut usize) -> Status;
    360 Node_GetAttributes(node: &OrtNode, out: *mut *const OrtOpAttr, count: usize) -> Status;
    362 OpAttr_GetTensorAttributeAsOrtValue(attribute: &OrtOpAttr, out: *mut *mut OrtValue) -> Status;
    363 OpAttr_GetType(attribute: &OrtOpAttr, out: *mut c_int) -> Status;
    364 OpAttr_GetName(attribute: &OrtOpAttr, out: *mut Text) -> Status;
    365 Node_GetNumSubgraphs(node: &OrtNode, out: *mut usize) -> Status;
    366 Node_GetSubgraphs(node: &OrtNode, graphs: *mut *const OrtGraph, count: usize, names: *mut Text) -> Status;
    368 Node_GetEpName(node: &OrtNode, out: *mut Text) -> Status;
    378 GetTensorData(value: &OrtValue, out: *mut *const u8) -> Status;
    379 GetSessionOptionsConfigEntries(options: &OrtSessionOptions, out: *mut *mut OrtKeyValuePairs) -> Status;
    387 Graph_GetModelMetadata(graph: &OrtGraph, out: *mut *mut OrtModelMetadata) -> Status;
});

table!(OrtEpApi {
    0 CreateEpDevice(factory: *mut OrtEpFactory, device: &OrtHardwareDevice, metadata: Unused, options: Unused, out: *mut *mut OrtEpDevice) -> Status;
    2 EpGraphSupportInfo_AddNodesToFuse(info: *mut OrtEpGraphSupportInfo, nodes: *const &OrtNode, count: usize, options: &OrtNodeFusionOptions) -> Status;
});

#[cfg(windows)]
pub type PathUnit = u16;
#[cfg(not(windows))]
pub type PathUnit = u8;
/// A pointer that the provider neither reads nor fills in.
pub type Unused = *const c_void;

macro_rules! structs {
    ($($name:ident { $($field:ident: $type:ty,)* })*) => {$(
        #[repr(C)]
        pub struct $name { $(pub $field: $type),* }

        #[cfg(test)]
        impl $name {
            pub const OFFSETS: &[(&str, usize)] = &[$((stringify!($field), std::mem::offset_of!(Self, $field))),*];
        }
    )*};
}

structs! {
    OrtApiBase {
        GetApi: unsafe extern "system" fn(u32) -> *const OrtApi,
        GetVersionString: unsafe extern "system" fn() -> Text,
    }
    OrtEpFactory {
        ort_version_supported: u32,
        GetName: extern "system" fn(*const Self) -> Text,
        GetVendor: extern "system" fn(*const Self) -> Text,
        GetSupportedDevices: unsafe extern "system" fn(*mut Self, *const &OrtHardwareDevice, usize, *mut *mut OrtEpDevice, usize, *mut usize) -> Status,
        CreateEp: unsafe extern "system" fn(*mut Self, Unused, Unused, usize, &OrtSessionOptions, *const OrtLogger, *mut *mut OrtEp) -> Status,
        ReleaseEp: unsafe extern "system" fn(*mut Self, *mut OrtEp),
        GetVendorId: extern "system" fn(*const Self) -> u32,
        GetVersion: extern "system" fn(*const Self) -> Text,
        ValidateCompiledModelCompatibilityInfo: Unused,
        CreateAllocator: unsafe extern "system" fn(*mut Self, Unused, Unused, *mut Unused) -> Status,
        ReleaseAllocator: extern "system" fn(*mut Self, Unused),
        CreateDataTransfer: unsafe extern "system" fn(*mut Self, *mut Unused) -> Status,
        IsStreamAware: extern "system" fn(*const Self) -> bool,
        CreateSyncStreamForDevice: unsafe extern "system" fn(*mut Self, Unused, Unused, *mut Unused) -> Status,
    }
    OrtEp {
        ort_version_supported: u32,
        GetName: extern "system" fn(*const Self) -> Text,
        GetCapability: unsafe extern "system" fn(*mut Self, &OrtGraph, *mut OrtEpGraphSupportInfo) -> Status,
        Compile: unsafe extern "system" fn(*mut Self, *const &OrtGraph, *const &OrtNode, usize, *mut *mut OrtNodeComputeInfo, Unused) -> Status,
        ReleaseNodeComputeInfos: unsafe extern "system" fn(*mut Self, *const *mut OrtNodeComputeInfo, usize),
        GetPreferredDataLayout: Unused,
        ShouldConvertDataLayoutForOp: Unused,
        SetDynamicOptions: Unused,
        OnRunStart: unsafe extern "system" fn(*mut Self, *const OrtRunOptions) -> Status,
        OnRunEnd: extern "system" fn(*mut Self, *const OrtRunOptions, bool) -> Status,
        CreateAllocator: Unused,
        CreateSyncStreamForDevice: Unused,
        GetCompiledModelCompatibilityInfo: Unused,
    }
    OrtNodeComputeInfo {
        ort_version_supported: u32,
        CreateState: unsafe extern "system" fn(*mut Self, Unused, *mut Unused) -> Status,
        Compute: unsafe extern "system" fn(*mut Self, Unused, &OrtKernelContext) -> Status,
        ReleaseState: extern "system" fn(*mut Self, Unused),
    }
    OrtNodeFusionOptions {
        ort_version_supported: u32,
        drop_constant_initializers: bool,
    }
}

macro_rules! constants {
    ($($name:ident = $value:literal,)*) => {
        $(pub const $name: c_int = $value;)*
        #[cfg(test)]
        pub const CONSTANTS: &[(&str, c_int)] = &[$((stringify!($name), $name)),*];
    };
}

#[expect(non_upper_case_globals)]
pub mod constant {
    use super::c_int;

    constants! {
        ORT_FAIL = 1,
        ORT_INVALID_ARGUMENT = 2,
        ORT_EP_FAIL = 11,
        ORT_LOGGING_LEVEL_INFO = 1,
        ORT_LOGGING_LEVEL_WARNING = 2,
        ORT_OP_ATTR_INT = 1,
        ORT_OP_ATTR_INTS = 2,
        ORT_OP_ATTR_FLOAT = 3,
        ORT_OP_ATTR_FLOATS = 4,
        ORT_OP_ATTR_STRING = 5,
        ORT_OP_ATTR_STRINGS = 6,
        ORT_OP_ATTR_GRAPH = 7,
        ORT_OP_ATTR_TENSOR = 8,
        OrtHardwareDeviceType_CPU = 0,
    }
}
