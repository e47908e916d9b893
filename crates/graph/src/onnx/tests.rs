use std::fs;

use buffa::{Message, UnknownField, UnknownFieldData, UnknownFields};
use tempfile::tempdir;

use super::external::point_to;
use super::proto::*;
use super::*;
use crate::{
    Attribute, Constant, DType, Dim, Function, Graph, Initializer, Node, SparseTensor, Tensor, ValueInfo,
};

fn weight() -> Tensor {
    Tensor::vector(&(0..300).map(|value| value as f32).collect::<Vec<_>>())
}

fn sparse(indices: Tensor) -> Constant {
    Constant::Sparse(Box::new(SparseTensor {
        shape: vec![2, 2],
        values: Tensor::vector(&[5f32, 7.]),
        indices,
    }))
}

/// A model with one of everything.
fn sample() -> Model {
    let branch = Graph {
        nodes: vec![Node::constant("c", weight()), Node::new("Add", ["x", "c"], ["sum"])],
        outputs: vec![ValueInfo::new("sum", Some(DType::F32.into()))],
        ..Graph::default()
    };
    let custom = Node { domain: "local".into(), ..Node::new("Custom", ["x", "", "w"], ["t"]).named("first") };
    let custom =
        custom.with("i", 0).with("f", 0.5).with("s", "text").with("ints", [1, -2]).with("floats", [1.5]);
    let graph = Graph {
        inputs: vec![ValueInfo::tensor("x", DType::F32, [Dim::from("n"), Dim::Fixed(300), Dim::Unknown])],
        outputs: vec![ValueInfo::new("y", Some(DType::F32.into()))],
        initializers: vec![
            Initializer::new("w", weight()),
            Initializer::new("s", sparse(Tensor::vector(&[1i64, 2]))),
        ],
        nodes: vec![custom, Node::new("If", ["t"], ["y"]).with("then_branch", branch)],
        value_info: vec![ValueInfo::new("t", Some(crate::Type::Sequence(crate::ElemType::STRING)))],
        ..Graph::default()
    };
    let body = Graph {
        nodes: vec![
            Node::new("Constant", [""; 0], ["k"]).with("value_float", Attribute::Reference("f".into())),
        ],
        outputs: vec![ValueInfo::new("k", None)],
        ..Graph::default()
    };
    let function = Function {
        name: "Custom".into(),
        body,
        defaults: [("f".into(), 1.0.into())].into(),
        ..Function::default()
    };
    Model {
        functions: vec![function],
        metadata: vec![("key".into(), "value".into())],
        ..Model::new(graph, 17)
    }
}

fn graph_of(proto: &mut ModelProto) -> &mut GraphProto {
    proto.graph.get_or_insert_default()
}

fn read_back(proto: &ModelProto) -> Result<Model, Error> {
    from_bytes(proto.encode_to_bytes())
}

fn with_weight(tensor: TensorProto) -> ModelProto {
    let mut proto = write::model(&sample());
    graph_of(&mut proto).initializer[0] = TensorProto { name: Some("w".into()), ..tensor };
    proto
}

fn first_weight(model: &Model) -> Tensor {
    model.graph.initializers[0].value.to_dense().unwrap()
}

fn message(outcome: Result<Model, Error>) -> String {
    outcome.unwrap_err().to_string()
}

#[test]
fn unknown_fields_survive_at_every_level() {
    let mark = |fields: &mut UnknownFields| {
        fields.push(UnknownField { number: 99, data: UnknownFieldData::Varint(7) })
    };
    let mut proto = write::model(&sample());
    mark(&mut proto.__buffa_unknown_fields);
    mark(&mut proto.functions[0].__buffa_unknown_fields);
    mark(&mut proto.functions[0].attribute_proto[0].__buffa_unknown_fields);
    proto
        .for_each_tensor(&mut |tensor| {
            mark(&mut tensor.__buffa_unknown_fields);
            Ok(())
        })
        .unwrap();
    let graph = graph_of(&mut proto);
    mark(&mut graph.__buffa_unknown_fields);
    mark(&mut graph.sparse_initializer[0].__buffa_unknown_fields);
    mark(&mut graph.input[0].__buffa_unknown_fields);
    let shape = &mut graph.input[0].r#type.get_or_insert_default().tensor_type.get_or_insert_default().shape;
    shape.get_or_insert_default().dim.iter_mut().for_each(|dim| mark(&mut dim.__buffa_unknown_fields));
    for node in &mut graph.node {
        mark(&mut node.__buffa_unknown_fields);
        node.attribute.iter_mut().for_each(|attribute| mark(&mut attribute.__buffa_unknown_fields));
    }
    assert!(to_bytes(&read_back(&proto).unwrap()).unwrap() == proto.encode_to_vec());
}

#[test]
fn types_that_are_only_carried_survive() {
    let int4 =
        TensorProto { dims: vec![3], data_type: Some(22), int32_data: vec![0x21, 3], ..Default::default() };
    let proto = with_weight(int4);
    let model = read_back(&proto).unwrap();
    assert!(write::model(&model) == proto);
    assert_eq!(
        model.graph.initializers[0].value.to_dense().unwrap_err().to_string(),
        "int4 tensors are not supported"
    );
}

#[test]
fn floats_are_shared_with_the_file_in_either_field() {
    let bytes = weight().to_bytes();
    let empty = TensorProto { dims: vec![300], data_type: Some(1), ..Default::default() };
    let raw = TensorProto { raw_data: Some(bytes.clone()), ..empty.clone() };
    for tensor in [raw, TensorProto { float_data: vec![bytes], ..empty }] {
        let file = with_weight(tensor).encode_to_bytes();
        let read = first_weight(&from_bytes(file.clone()).unwrap());
        assert_eq!(read, weight());
        assert!(file.as_ptr_range().contains(&read.data().bytes().as_ptr()));
    }
}

#[test]
fn narrow_types_are_read_from_wide_lists() {
    let read = |data_type, listed: TensorProto| {
        first_weight(
            &read_back(&with_weight(TensorProto { dims: vec![2], data_type: Some(data_type), ..listed }))
                .unwrap(),
        )
    };
    let ints = |values: [i32; 2]| TensorProto { int32_data: values.into(), ..Default::default() };
    assert_eq!(read(3, ints([-128, 5])), Tensor::vector(&[-128i8, 5]));
    assert_eq!(
        read(10, ints([0x3c00, 0xc000])),
        Tensor::vector(&[1., -2.].map(halfwise_kernels::f16::from_f32))
    );
    let wide = TensorProto { uint64_data: vec![u32::MAX.into(), 1], ..Default::default() };
    assert_eq!(read(12, wide), Tensor::vector(&[u32::MAX, 1]));
}

#[test]
fn a_tensor_that_contradicts_its_shape_is_named() {
    let read = |dims| {
        message(read_back(&with_weight(TensorProto { dims, data_type: Some(1), ..Default::default() })))
    };
    assert_eq!(read(vec![2]), "tensor \"w\": a float32 tensor of shape [2] cannot be made of 0 bytes");
    assert_eq!(read(vec![-1]), "tensor \"w\": the shape [-1] has a negative length");
    assert!(read(vec![1 << 62, 4]).contains("cannot be made"));
}

#[test]
fn sparse_tensors_become_dense() {
    let dense = Tensor::new(&[2, 2], &[0f32, 5., 7., 0.]).unwrap();
    assert_eq!(sparse(Tensor::vector(&[1i64, 2])).to_dense().unwrap(), dense);
    assert_eq!(sparse(Tensor::new(&[2, 2], &[0i64, 1, 1, 0]).unwrap()).to_dense().unwrap(), dense);
    let outside = sparse(Tensor::vector(&[1i64, 4])).to_dense().unwrap_err();
    assert_eq!(outside.to_string(), "the sparse index [4] is outside the shape [2, 2]");
}

#[test]
fn the_standard_domain_has_one_name() {
    let mut proto = write::model(&sample());
    proto.opset_import[0].domain = Some("ai.onnx".into());
    graph_of(&mut proto).node[1].domain = Some("ai.onnx".into());
    let model = read_back(&proto).unwrap();
    assert!(model.graph.nodes[1].is("If") && model.opsets[""] == 17);
}

#[test]
fn a_model_can_be_saved_over_its_source() {
    for external_data in [false, true] {
        let folder = tempdir().unwrap();
        let path = folder.path().join("model.onnx");
        save(&Model { external_data, ..sample() }, &path).unwrap();
        let first = load(&path).unwrap();
        save(&first, &path).unwrap();
        let second = load(&path).unwrap();
        assert_eq!(second.external_data, external_data);
        assert_eq!(fs::metadata(&path).unwrap().len() < 1000, external_data);
        assert!([first, second].iter().all(|model| to_bytes(model).unwrap() == to_bytes(&sample()).unwrap()));
        assert_eq!(fs::read_dir(&folder).unwrap().count(), if external_data { 2 } else { 1 });
    }
}

#[test]
fn saving_again_removes_only_the_data_that_no_model_needs() {
    let folder = tempdir().unwrap();
    let (path, copy) = (folder.path().join("model.onnx"), folder.path().join("backup"));
    let save_again = || save(&Model { external_data: true, ..sample() }, &path).unwrap();
    fs::write(folder.path().join("model.onnx.data"), "somebody else's").unwrap();
    save_again();
    fs::copy(&path, &copy).unwrap();
    (0..3).for_each(|_| save_again());
    let mut names: Vec<_> = fs::read_dir(&folder).unwrap().map(|it| it.unwrap().file_name()).collect();
    names.sort();
    assert_eq!(names, ["backup", "model.onnx", "model.onnx.1.data", "model.onnx.2.data", "model.onnx.data"]);
    assert_eq!(to_bytes(&load(copy).unwrap()).unwrap(), to_bytes(&load(path).unwrap()).unwrap());
}

#[test]
fn a_failed_save_leaves_no_temporary_file() {
    let folder = tempdir().unwrap();
    fs::create_dir(folder.path().join("taken")).unwrap();
    assert!(save(&sample(), folder.path().join("taken")).unwrap_err().to_string().contains("taken: "));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

fn pointing_at(location: &str, offset: usize) -> Vec<u8> {
    let mut tensor = TensorProto { dims: vec![300], data_type: Some(1), ..Default::default() };
    point_to(&mut tensor, location, offset, 1200);
    with_weight(tensor).encode_to_vec()
}

#[test]
fn external_data_stays_inside_the_folder_and_the_file() {
    let root = tempdir().unwrap();
    let (folder, outside) = (root.path().join("model"), root.path().join("outside"));
    fs::create_dir(&folder).unwrap();
    fs::write(&outside, weight().to_bytes()).unwrap();
    fs::write(folder.join("inside"), weight().to_bytes()).unwrap();
    let load_at = |location: &str, offset| {
        fs::write(folder.join("model.onnx"), pointing_at(location, offset)).unwrap();
        load(folder.join("model.onnx"))
    };
    assert_eq!(first_weight(&load_at("./inside", 0).unwrap()), weight());
    assert!(
        message(load_at("inside", 1)).ends_with("1200 bytes at offset 1 of \"inside\", which ends at 1200")
    );
    assert!(message(load_at("inside", usize::MAX)).contains("which ends at 1200"));
    assert_eq!(load_at("absent", 0).unwrap_err().io_kind(), Some(std::io::ErrorKind::NotFound));
    let is_refused = |location| message(load_at(location, 0)).ends_with("is outside the model's folder");
    assert!(is_refused("../outside") && is_refused(outside.to_str().unwrap()));
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&outside, folder.join("link")).unwrap();
        assert!(is_refused("link"));
    }
    assert!(message(from_bytes(pointing_at("inside", 0).into())).contains("must be loaded by its path"));
}

#[cfg(unix)]
#[test]
fn a_snapshot_that_links_to_blobs_loads() {
    let cache = tempdir().unwrap();
    let snapshot = cache.path().join("snapshots/0a1b");
    fs::create_dir_all(&snapshot).unwrap();
    fs::create_dir(cache.path().join("blobs")).unwrap();
    for (name, blob, bytes) in
        [("model.onnx", "11", pointing_at("data", 0)), ("data", "22", weight().to_bytes().into())]
    {
        fs::write(cache.path().join("blobs").join(blob), bytes).unwrap();
        std::os::unix::fs::symlink(format!("../../blobs/{blob}"), snapshot.join(name)).unwrap();
    }
    assert_eq!(first_weight(&load(snapshot.join("model.onnx")).unwrap()), weight());
}

#[cfg(unix)]
#[test]
fn blobs_may_link_to_a_store_that_repositories_share_and_nowhere_else() {
    let cache = tempdir().unwrap();
    let place = |name: &str| {
        fs::create_dir_all(cache.path().join(name).parent().unwrap()).unwrap();
        cache.path().join(name)
    };
    let link = |target: &str, name: &str| std::os::unix::fs::symlink(target, place(name)).unwrap();
    let files = [
        ("good.onnx", "blobs/aa/aa11", pointing_at("data", 0)),
        ("bad.onnx", "blobs/bb/bb22", pointing_at("stray", 0)),
        ("data", "blobs/cc/cc33", weight().to_bytes().into()),
        ("stray", "other/dd/dd44", weight().to_bytes().into()),
    ];
    for (name, stored, bytes) in files {
        fs::write(place(stored), bytes).unwrap();
        link(&format!("../../{stored}"), &format!("repo/blobs/{name}"));
        link(&format!("../../blobs/{name}"), &format!("repo/snapshots/0a1b/{name}"));
    }
    assert_eq!(first_weight(&load(place("repo/snapshots/0a1b/good.onnx")).unwrap()), weight());
    for name in ["good.onnx", "data"] {
        link(&format!("../repo/snapshots/0a1b/{name}"), &format!("work/{name}"));
    }
    assert_eq!(first_weight(&load(place("work/good.onnx")).unwrap()), weight());
    assert!(message(load(place("repo/snapshots/0a1b/bad.onnx"))).ends_with("is outside the model's folder"));
}

#[test]
fn what_is_no_model_is_named() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    assert!(message(load(&path)).contains("model.onnx: "));
    assert!(message(load(&folder)).ends_with("it is a folder, not a file"));
    let files: [(&[u8], &str); 7] = [
        (b"", "the file is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
        (b"\n<!DOCTYPE HTML>", "an HTML page"),
        (b"PK\x03\x04\0\0archive/data.pkl", "a PyTorch checkpoint"),
        (b"\x80\x02\x8a\x0a", "a PyTorch checkpoint"),
        (b"\x40\0\0\0\0\0\0\0{\"weight\"", "a safetensors file"),
        (b"hello", "not an ONNX model"),
    ];
    for (bytes, cause) in files {
        fs::write(&path, bytes).unwrap();
        let message = message(load(&path));
        assert!(message.contains("model.onnx: ") && message.contains(cause), "{message}");
    }
}

#[test]
fn a_file_cut_anywhere_says_so() {
    let bytes = Bytes::from(to_bytes(&Model { functions: vec![], metadata: vec![], ..sample() }).unwrap());
    for len in 1..bytes.len() {
        assert!(message(from_bytes(bytes.slice(..len))).contains("cut off"), "at {len}");
    }
}

#[test]
fn a_damaged_byte_gives_a_model_or_one_line() {
    let bytes = to_bytes(&sample()).unwrap();
    for (index, flip) in (0..bytes.len()).zip([0x01, 0x80, 0x0a].into_iter().cycle()) {
        let mut damaged = bytes.clone();
        damaged[index] ^= flip;
        if let Err(error) = from_bytes(damaged.into()).and_then(|model| crate::check_types(&model)) {
            assert!(!error.to_string().contains(char::is_control), "{error}");
        }
    }
}

#[test]
fn nesting_is_bounded() {
    let nested = |depth| {
        let wrap = |inner, _| Graph {
            nodes: vec![Node::new("If", [""], [""]).with("then_branch", inner)],
            ..Graph::default()
        };
        from_bytes(to_bytes(&Model::new((0..depth).fold(Graph::default(), wrap), 17)).unwrap().into())
    };
    assert!(nested(64).is_ok());
    for depth in [65, 100] {
        assert!(message(nested(depth)).ends_with("nest too deeply, which is over the limit nesting=64"));
    }
}
