//! ResNet and VGG from timm's files.

use halfwise::DType;
use serde_json::json;

use crate::support::timm::{Tiny, noise};
use crate::support::{Sandbox, relative_error};

fn logits(tiny: &Tiny, precision: &str) -> Vec<f32> {
    let sandbox = Sandbox::new();
    tiny.write(&sandbox, "net");
    let size = tiny.config["pretrained_cfg"]["input_size"][1].as_u64().unwrap() as usize;
    sandbox.write_npz("in.npz", "image", &[1, 3, size, size], &noise("image", 3 * size * size));
    sandbox.succeeds(&format!("run net in.npz -o out.npz --precision {precision}"));
    sandbox.read_npz("out.npz", "logits").1
}

/// The expected logits are those of timm's own modules, given the same weights and input.
#[test]
fn networks_compute_what_timm_does() {
    let cases = [
        (Tiny::resnet18(4), [0.0062382235, -0.73534346, 0.07711547, 0.28103855]),
        (
            Tiny::resnet("resnet50", [3, 4, 6, 3], &[1, 3, 1], 4),
            [-0.09635777, -0.18341236, -0.21140142, 0.14567825],
        ),
        (
            Tiny::vgg("vgg11", &[0, 3, 6, 8, 11, 13, 16, 18], 4),
            [0.42946315, 0.39096397, 0.27638924, 0.32524416],
        ),
        (
            Tiny::vgg("vgg11_bn", &[0, 4, 8, 11, 15, 18, 22, 25], 4),
            [-0.38421497, 0.050829597, 0.3984291, 0.034675937],
        ),
    ];
    for (tiny, expected) in cases {
        for (precision, bound) in [("f32", 1e-5), ("exact", 1e-5), ("f16", 5e-3), ("bf16", 4e-2)] {
            let error = relative_error(&logits(&tiny, precision), &expected);
            assert!(error <= bound, "{} in {precision}: {error}", tiny.config["architecture"]);
        }
    }
}

#[test]
fn weights_may_be_saved_in_half_precision() {
    let expected = logits(&Tiny::resnet18(4), "f32");
    for (dtype, bound) in [(DType::F16, 5e-3), (DType::BF16, 4e-2)] {
        let error = relative_error(&logits(&Tiny { dtype, ..Tiny::resnet18(4) }, "f32"), &expected);
        assert!(error > 0.0 && error <= bound, "{dtype}: {error}");
    }
}

#[test]
fn a_photo_gets_the_labels_of_the_config() {
    let (sandbox, mut tiny) = (Sandbox::new(), Tiny::resnet18(3));
    tiny.config["label_names"] = json!(["n0", "n1", "n2"]);
    tiny.config["label_descriptions"] = json!({ "n1": "one\u{1b}[2J" });
    tiny.write(&sandbox, "net");
    let result = sandbox.json("run net cat.jpg");
    let top = result[0]["top"].as_array().unwrap();
    assert_eq!((&result[0]["input"], top.len()), (&json!("cat.jpg"), 3));
    for class in top {
        assert_eq!(class["label"], ["n0", "one\u{1b}[2J", "n2"][class["index"].as_u64().unwrap() as usize]);
    }
    let probabilities: Vec<_> = top.iter().map(|class| class["probability"].as_f64().unwrap()).collect();
    assert!(
        probabilities.is_sorted_by(|a, b| a >= b) && (probabilities.iter().sum::<f64>() - 1.0).abs() < 1e-6
    );
    assert!(sandbox.succeeds("run net cat.jpg").contains(r"one\u{1b}[2J"));
}

#[test]
fn a_converted_network_keeps_its_labels_and_its_way_with_photos() {
    let (sandbox, mut tiny) = (Sandbox::new(), Tiny::resnet18(3));
    tiny.config["label_names"] = json!(["n0", "n1", "n2"]);
    tiny.config["pretrained_cfg"] = json!({ "input_size": [3, 64, 64], "crop_pct": 0.4, "mean": [0.1] });
    tiny.write(&sandbox, "net");
    sandbox.succeeds("convert net -o net/same.onnx --keep-f32 *");
    let [before, after] =
        ["net", "net/same.onnx"].map(|it| sandbox.json(&format!("run {it} cat.jpg --precision f32")));
    assert_eq!(before, after);
}

#[test]
fn no_file_that_is_read_is_written() {
    let sandbox = Sandbox::new();
    Tiny::resnet18(1).write(&sandbox, "net");
    sandbox.write("labels", "one");
    sandbox.write_npz("net/in.npz", "image", &[3, 64, 64], &noise("image", 3 * 64 * 64));
    for (command, cause) in [
        ("run net cat.jpg -o net/model.safetensors", "it is part of the model"),
        ("run net cat.jpg --labels labels -o labels", "it is the list of labels"),
        ("run net . -o cat.jpg", "it is an input"),
        ("compare net net net --report net/in.npz", "it is a sample"),
        ("convert net -o net/config.json", "it is part of the source model"),
        ("convert net -o a.onnx --report net/model.safetensors", "it is part of the source model"),
    ] {
        sandbox.fails(command, &[cause]);
    }
    sandbox.fails("run net cat.jpg -o out.npy", &["saved as .npz"]);
    sandbox.fails("run . cat.jpg", &["no config.json", "name its file"]);
}

#[test]
fn a_network_without_classes_yields_its_features() {
    let (sandbox, mut tiny) = (Sandbox::new(), Tiny::resnet18(0));
    tiny.shapes.retain(|name, _| !name.starts_with("fc."));
    tiny.write(&sandbox, "net");
    let output = &sandbox.json("run net cat.jpg")[0]["outputs"][0];
    assert_eq!((&output["name"], &output["shape"]), (&json!("features"), &json!([1, 6])));
}

#[test]
fn other_networks_are_refused_by_name() {
    let refuses = |change: &dyn Fn(&mut Tiny), word| {
        let (sandbox, mut tiny) = (Sandbox::new(), Tiny::resnet18(4));
        change(&mut tiny);
        tiny.write(&sandbox, "net");
        sandbox.fails("run net cat.jpg", &[word]);
    };
    refuses(&|tiny| tiny.config["architecture"] = json!("resnet18d"), "\"resnet18d\"");
    refuses(&|tiny| tiny.config["model_args"] = json!({ "output_stride": 8 }), "output_stride = 8");
    refuses(&|tiny| tiny.config["global_pool"] = json!("max"), "global_pool = \"max\"");
    refuses(&|tiny| tiny.config["num_classes"] = json!(5), "\"fc.weight\" has shape [4, 6], not [5, 6]");
    refuses(&|tiny| tiny.config["label_names"] = json!({ "1": "a", "4": "d" }), "the key \"4\"");
    refuses(&|tiny| tiny.config["pretrained_cfg"]["crop_pct"] = json!(0), "crop_pct is 0");
    refuses(&|tiny| tiny.add("layer1.0.se.fc1", "weight", &[2]), "\"layer1.0.se.fc1.weight\"");
    refuses(&|tiny| drop(tiny.shapes.remove("bn1.bias")), "\"bn1.bias\" is missing");
    refuses(
        &|tiny| tiny.add("layer2.0.conv2", "weight", &[6, 2, 3, 3]),
        "\"layer2.0.conv2.weight\" has shape",
    );
}

#[test]
fn info_bench_and_profile_describe_the_network() {
    let sandbox = Sandbox::new();
    Tiny::resnet18(4).write(&sandbox, "net");
    let info = sandbox.json("info net --threads 3");
    assert_eq!(info["inputs"][0]["shape"], json!(["batch", 3, 64, 64]));
    assert_eq!(info["weight_bytes"], json!({ "float32": 4 * (882 + 16 * 324 + 3 * 36 + 20 * 24 + 28) }));
    assert_eq!((&info["threads"], &info["unsupported"]), (&json!(3), &json!([])));

    let bench = sandbox.json("bench net --batch 2 --threads 1");
    assert_eq!((&bench["threads"], &bench["isa"]), (&json!(1), &info["isa"]));
    assert_eq!(bench["accumulate"], "f32");
    assert_eq!(bench["inputs"][0]["shape"], json!([2, 3, 64, 64]));
    assert!(
        bench["median_ms"].as_f64() > Some(0.0) && bench["first_ms"].as_f64() > bench["load_ms"].as_f64()
    );

    let result = sandbox.json("run net cat.jpg --profile");
    let steps = result[0]["profile"].as_array().unwrap();
    assert!(steps.iter().any(|step| step["name"] == "conv1" && step["flops"] == 2 * 882 * 32 * 32));
    assert!(sandbox.succeeds("run net --profile").contains("GFLOP/s"));
}
