//! NumPy files in and out.

use std::io::{Cursor, Write};

use halfwise::{Tensor, bf16, data};
use serde_json::json;
use zip::write::SimpleFileOptions;

use crate::support::{Sandbox, batched};

const VALUES: [f32; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];

fn npy(descr: &str, fortran_order: &str, shape: &str, elements: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran_order}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), elements].concat()
}

fn plain_npy(shape: &str) -> Vec<u8> {
    npy("<f4", "False", shape, VALUES.map(f32::to_le_bytes).as_flattened())
}

fn compressed(name: &str, array: &[u8]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Deflated);
    archive.start_file(name, options).unwrap();
    archive.write_all(array).unwrap();
    archive.finish().unwrap().into_inner()
}

#[test]
fn every_way_to_save_an_array_gives_the_same_result() {
    let sandbox = Sandbox::new();
    sandbox.write_chain("m.onnx", &batched(&[2, 3]), &["Relu"]);
    let by_column = [1f32, 4.0, 2.0, 5.0, 3.0, 6.0];
    let files = [
        plain_npy("(1, 2, 3)"),
        plain_npy("(2, 3)"),
        npy("<f4", "True", "(1, 2, 3)", by_column.map(f32::to_le_bytes).as_flattened()),
        npy(">f8", "False", "(1, 2, 3)", VALUES.map(|it| f64::from(it).to_be_bytes()).as_flattened()),
        npy("<V2", "False", "(1, 2, 3)", VALUES.map(|it| bf16::from_f32(it).to_le_bytes()).as_flattened()),
        compressed("x.npy", &plain_npy("(1, 2, 3)")),
        compressed("arr_0.npy", &plain_npy("(1, 2, 3)")),
    ];
    for (index, file) in files.iter().enumerate() {
        sandbox.write("input", file);
        sandbox.succeeds("run m.onnx input -o y.npz");
        assert_eq!(sandbox.read_npz("y.npz", "y"), (vec![1, 2, 3], VALUES.to_vec()), "file {index}");
    }
}

#[test]
fn stacks_and_folders_are_run_in_order_and_joined() {
    let sandbox = Sandbox::new();
    sandbox.write_chain("m.onnx", &[1.into(), 3.into()], &["Relu"]);
    sandbox.write("in/a.NPY", plain_npy("(2, 3)"));
    sandbox.write_npz("in/b.npz", "x", &[1, 3], &[-1f32, 8.0, 9.0]);
    sandbox.write("in/notes.txt", "passed over");
    sandbox.write("in/._a.npy", "passed over");
    let result = sandbox.json("run m.onnx in -o y.npz");
    assert_eq!(
        result[2]["outputs"],
        json!([{ "name": "y", "dtype": "float32", "shape": [1, 3], "first": [0.0, 8.0, 9.0] }])
    );
    assert_eq!(sandbox.read_npz("y.npz", "y"), (vec![3, 3], [&VALUES[..], &[0.0, 8.0, 9.0]].concat()));
}

#[test]
fn bfloat16_is_saved_as_float32() {
    let sandbox = Sandbox::new();
    let scalar = Tensor::new(&[], &[bf16::MAX]).unwrap();
    data::write_npz(sandbox.path("y.npz"), [("a/b", scalar.view())]).unwrap();
    assert_eq!(sandbox.read_npz("y.npz", "a/b"), (vec![], vec![bf16::MAX.to_f32()]));
}

#[test]
fn wrong_arrays_are_refused_with_the_cause() {
    let sandbox = Sandbox::new();
    sandbox.write_chain("m.onnx", &batched(&[3]), &["Relu"]);
    let good = plain_npy("(2, 3)");
    let cases = [
        (plain_npy("(3, 2)"), "input \"x\" takes float32 [batch, 3], but was given float32 [3, 2]"),
        (npy("<i8", "False", "(1, 3)", &[0; 24]), "but was given int64"),
        (
            npy("<f8", "False", "(3,)", [1e300f64; 3].map(f64::to_le_bytes).as_flattened()),
            "cannot hold 1e300",
        ),
        (npy("|O", "False", "(1,)", b"\x80\x04"), "pickled"),
        (npy("|S1", "False", "(1,)", b"a"), "|S1"),
        (npy("<U1", "False", "(1,)", b"a\0\0\0"), "but was given strings"),
        (npy("<U1", "False", "(1,)", b"\0\xd8\0\0"), "not Unicode"),
        (plain_npy("(4611686018427387904, 4611686018427387904)"), "4611686018427387904"),
        (good[..good.len() - 1].to_vec(), "cut off"),
        ([&good[..], &good].concat(), "more data follows"),
        (compressed("x.npy", &good)[..60].to_vec(), "cut off"),
        (compressed("image.npy", &good), "no input \"image\"; its inputs are \"x\""),
        (b"1,2,3".to_vec(), "nor a .npy"),
        (Vec::new(), "empty"),
    ];
    sandbox.write("y.npz", "kept");
    for (file, cause) in cases {
        sandbox.write("bad.npy", file);
        sandbox.fails("run m.onnx bad.npy -o y.npz", &["bad.npy", cause]);
    }
    assert_eq!(std::fs::read(sandbox.path("y.npz")).unwrap(), b"kept");
}

#[test]
fn softmax_is_applied_once_and_label_files_are_read_as_saved() {
    let sandbox = Sandbox::new();
    sandbox.write_chain("scores.onnx", &batched(&[2]), &["Relu"]);
    sandbox.write_chain("softmax.onnx", &batched(&[2]), &["Softmax", "Flatten"]);
    sandbox.write_npz("x.npz", "x", &[2, 2], &[0.0, 3f32.ln(), 1.0, 0.0]);
    let utf16: Vec<_> = "\u{feff}no\r\nsí\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (model, labels) in [("scores", "\u{feff}no\r\nsí\r\n\r\n".as_bytes()), ("softmax", &utf16)] {
        sandbox.write("labels.txt", labels);
        let rows =
            sandbox.json(&format!("run {model}.onnx x.npz --labels labels.txt --top 1 --precision f32"));
        assert_eq!([&rows[0]["top"][0]["label"], &rows[1]["top"][0]["label"]], ["sí", "no"]);
        assert!((rows[0]["top"][0]["probability"].as_f64().unwrap() - 0.75).abs() < 1e-6);
    }
    for (labels, cause) in [
        ("\n", "no labels"),
        ("a\n\nb", "line 2 is blank"),
        ("a\nb\nc", "3 labels, but the model has 2 classes"),
    ] {
        sandbox.write("labels.txt", labels);
        sandbox.fails("run scores.onnx x.npz --labels labels.txt", &["labels.txt", cause]);
    }
    sandbox.write_npz("x.npz", "x", &[1, 2], &[0.0, f32::NAN]);
    sandbox.fails("run scores.onnx x.npz --top 1", &["x.npz", "NaN"]);
}
