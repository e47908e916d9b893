//! A test against ONNX Runtime's own header, which `scripts/test-provider` installs.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::Command;

use super::sys::*;

#[test]
#[ignore = "needs ONNXRUNTIME_HEADERS and a C compiler"]
fn the_declarations_match_the_header() {
    let mut source = String::from("#include <stddef.h>\n#include <onnxruntime_c_api.h>\n");
    let mut assert = |claim: String| writeln!(source, "_Static_assert({claim}, \"{claim}\");").unwrap();
    // Later versions add entries after ours. Where there are such, our size is the offset of the first.
    let structs = [
        ("OrtApiBase", OrtApiBase::OFFSETS, size_of::<OrtApiBase>(), None),
        (
            "OrtEpFactory",
            OrtEpFactory::OFFSETS,
            size_of::<OrtEpFactory>(),
            Some("GetHardwareDeviceIncompatibilityDetails"),
        ),
        ("OrtEp", OrtEp::OFFSETS, size_of::<OrtEp>(), Some("GetKernelRegistry")),
        ("OrtNodeComputeInfo", OrtNodeComputeInfo::OFFSETS, size_of::<OrtNodeComputeInfo>(), None),
        ("OrtNodeFusionOptions", OrtNodeFusionOptions::OFFSETS, size_of::<OrtNodeFusionOptions>(), None),
    ];
    for (name, _, size, next) in structs {
        assert(next.map_or(format!("sizeof({name}) == {size}"), |next| {
            format!("offsetof({name}, {next}) == {size}")
        }));
    }
    let tables = [("OrtApi", OrtApi::OFFSETS), ("OrtEpApi", OrtEpApi::OFFSETS)];
    for (name, offsets) in tables.into_iter().chain(structs.map(|(name, offsets, ..)| (name, offsets))) {
        offsets.iter().for_each(|(field, offset)| assert(format!("offsetof({name}, {field}) == {offset}")));
    }
    constant::CONSTANTS.iter().for_each(|(name, value)| assert(format!("{name} == {value}")));
    for name in [
        "OrtErrorCode",
        "OrtLoggingLevel",
        "OrtOpAttrType",
        "ONNXTensorElementDataType",
        "OrtHardwareDeviceType",
    ] {
        assert(format!("sizeof({name}) == {}", size_of::<std::ffi::c_int>()));
    }
    assert(format!("sizeof(ORTCHAR_T) == {}", size_of::<PathUnit>()));

    let (folder, headers) =
        (tempfile::tempdir().unwrap(), PathBuf::from(std::env::var_os("ONNXRUNTIME_HEADERS").unwrap()));
    std::fs::write(folder.path().join("layout.c"), source).unwrap();
    let compiled = Command::new("cc")
        .arg("-fsyntax-only")
        .arg("-I")
        .args([headers, folder.path().join("layout.c")])
        .output()
        .unwrap();
    assert!(compiled.status.success(), "{}", String::from_utf8_lossy(&compiled.stderr));
}
