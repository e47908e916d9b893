//! How photos are prepared.

use std::io::Cursor;

use halfwise::data::{self, PhotoOptions};
use halfwise::{Model, ValueRef};
use image::codecs::png::PngEncoder;
use image::{DynamicImage, ImageEncoder, ImageFormat, Rgb, RgbImage};
use serde_json::json;

use crate::support::timm::Tiny;
use crate::support::{CAT, Sandbox, batched};

fn prepared(sandbox: &Sandbox, model: &str, photo: &[u8]) -> Vec<f32> {
    sandbox.write("phötö.JPG", photo);
    let (model, options) = (Model::open(sandbox.path(model)).unwrap(), PhotoOptions::default());
    let sample =
        data::samples(&model, &[sandbox.path("phötö.JPG")], &options).unwrap().next().unwrap().unwrap();
    let [(_, ValueRef::Tensor(tensor))] = sample.feeds()[..] else { panic!("a photo is one tensor") };
    tensor.as_slice().unwrap().to_vec()
}

fn encoded(photo: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    photo.into().write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

/// The expected values, from 0 to 255, are every 1,009th of timm's own transform.
#[test]
fn photos_are_scaled_and_cropped_as_in_timm() {
    let cases = [
        ("center", "bicubic", [64, 64], [177, 190, 186, 173, 179, 101, 120, 105, 143, 94, 99, 67, 101]),
        ("center", "bilinear", [48, 85], [173, 166, 138, 188, 158, 66, 108, 118, 154, 123, 25, 44, 88]),
        ("squash", "lanczos", [64, 64], [155, 160, 172, 181, 181, 103, 127, 119, 157, 84, 84, 72, 133]),
        ("border", "bicubic", [64, 64], [51, 166, 173, 179, 51, 104, 132, 107, 51, 72, 88, 70, 51]),
    ];
    for (crop, interpolation, [height, width], expected) in cases {
        let (sandbox, mut tiny) = (Sandbox::new(), Tiny::resnet18(2));
        tiny.config["pretrained_cfg"] = json!({
            "input_size": [3, height, width], "crop_pct": 0.9, "crop_mode": crop,
            "interpolation": interpolation, "mean": [0.2, 0.2, 0.2], "std": [0.5, 0.5, 0.5],
        });
        tiny.write(&sandbox, "net");
        let values = prepared(&sandbox, "net", CAT).into_iter().step_by(1009);
        let values: Vec<_> = values.map(|value| ((value * 0.5 + 0.2) * 255.0).round() as u8).collect();
        assert!(values.iter().zip(expected).all(|(a, b)| a.abs_diff(b) <= 1), "{crop}: {values:?}");
    }
}

#[test]
fn every_way_to_save_a_photo_gives_the_same_input() {
    let sandbox = Sandbox::new();
    sandbox.write_chain("m.onnx", &batched(&[3, 7, 7]), &["Relu"]);
    let photo = DynamicImage::from(RgbImage::from_fn(12, 9, |x, y| Rgb([(x * 15 + y * 9) as u8; 3])));
    let mut turned = Vec::new();
    let mut encoder = PngEncoder::new(&mut turned);
    let rotate_clockwise = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0";
    encoder.set_exif_metadata(rotate_clockwise.to_vec()).unwrap();
    photo.rotate270().write_with_encoder(encoder).unwrap();
    let files = [
        turned,
        encoded(photo.to_luma8(), ImageFormat::Png),
        encoded(photo.to_rgba16(), ImageFormat::Png),
        encoded(photo.to_rgba8(), ImageFormat::Gif),
        encoded(photo.clone(), ImageFormat::Bmp),
        encoded(photo.clone(), ImageFormat::WebP),
    ];
    let expected = prepared(&sandbox, "m.onnx", &encoded(photo, ImageFormat::Png));
    for (index, file) in files.iter().enumerate() {
        assert_eq!(prepared(&sandbox, "m.onnx", file), expected, "file {index}");
    }
}

#[test]
fn the_layout_follows_the_input_and_flags_set_the_rest() {
    let sandbox = Sandbox::new();
    sandbox.write("flat.png", encoded(RgbImage::from_pixel(1, 4000, Rgb([255, 51, 0])), ImageFormat::Png));
    sandbox.write_chain("last.onnx", &batched(&[2, 2, 3]), &["Relu"]);
    sandbox.write_chain("grey.onnx", &batched(&[1, 2, 2]), &["Relu"]);
    sandbox.write_chain("free.onnx", &["n".into(), 3.into(), "h".into(), "w".into()], &["Relu"]);
    let run = |args: &str| {
        sandbox.succeeds(&format!("run {args} flat.png --mean 0 --precision f32 -o y.npz"));
        sandbox.read_npz("y.npz", "y")
    };
    assert_eq!(run("last.onnx --std 1,0.5,1"), (vec![1, 2, 2, 3], [1.0, 0.4, 0.0].repeat(4)));
    assert_eq!(run("grey.onnx --std 1"), (vec![1, 1, 2, 2], vec![106.0 / 255.0; 4]));
    assert_eq!(run("free.onnx --std 1 --size 1x2"), (vec![1, 3, 1, 2], vec![1.0, 1.0, 0.2, 0.2, 0.0, 0.0]));
    assert_eq!(run("free.onnx").0, [1, 3, 224, 224]);
    sandbox.fails("run last.onnx flat.png --size 5", &["takes float32 [batch, 2, 2, 3]", "[1, 5, 5, 3]"]);
    sandbox.fails("run free.onnx flat.png --size 0", &["size"]);
    sandbox.fails("run free.onnx flat.png --std 1,0,1", &["std"]);
    sandbox.fails("run free.onnx flat.png --mean 1,2", &["mean"]);
}

#[test]
fn a_cut_off_photo_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write_chain("m.onnx", &batched(&[3, 8, 8]), &["Relu"]);
    let png = encoded(image::load_from_memory(CAT).unwrap().thumbnail(40, 40), ImageFormat::Png);
    for file in [&CAT[..CAT.len() / 2], &CAT[..100], &png[..png.len() / 2]] {
        sandbox.write("cut.jpg", file);
        sandbox.fails("run m.onnx cut.jpg", &["cut.jpg", "cannot be decoded"]);
    }
}
