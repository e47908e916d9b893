//! Networks in timm's layout with every layer but few channels, and seeded weights.

use std::collections::BTreeMap;

use halfwise::{DType, Tensor, ops};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value as Json, json};

use super::Sandbox;

const WIDTH: usize = 6;

pub struct Tiny {
    pub config: Json,
    pub shapes: BTreeMap<String, Vec<usize>>,
    pub dtype: DType,
}

impl Tiny {
    fn new(architecture: &str, size: usize, classes: usize, head: &str) -> Self {
        let training = json!({ "input_size": [3, size, size], "interpolation": "bicubic", "crop_pct": 0.95 });
        let config =
            json!({ "architecture": architecture, "num_classes": classes, "pretrained_cfg": training });
        let mut tiny = Self { config, shapes: BTreeMap::new(), dtype: DType::F32 };
        tiny.add(head, "weight", &[classes, WIDTH]);
        tiny.add(head, "bias", &[classes]);
        tiny
    }

    pub fn resnet18(classes: usize) -> Self {
        Self::resnet("resnet18", [2, 2, 2, 2], &[3, 3], classes)
    }

    /// `kernels` are the sizes of a block's convolutions.
    pub fn resnet(architecture: &str, depths: [usize; 4], kernels: &[usize], classes: usize) -> Self {
        let mut tiny = Self::new(architecture, 64, classes, "fc");
        tiny.add("conv1", "weight", &[WIDTH, 3, 7, 7]);
        tiny.add_batch_norm("bn1");
        for (stage, depth) in (1..).zip(depths) {
            for block in 0..depth {
                for (layer, &size) in (1..).zip(kernels) {
                    tiny.add(
                        &format!("layer{stage}.{block}.conv{layer}"),
                        "weight",
                        &[WIDTH, WIDTH, size, size],
                    );
                    tiny.add_batch_norm(&format!("layer{stage}.{block}.bn{layer}"));
                }
            }
            if stage > 1 || kernels.len() == 3 {
                tiny.add(&format!("layer{stage}.0.downsample.0"), "weight", &[WIDTH, WIDTH, 1, 1]);
                tiny.add_batch_norm(&format!("layer{stage}.0.downsample.1"));
            }
        }
        tiny
    }

    /// `convolutions` are their indices in `features`.
    pub fn vgg(architecture: &str, convolutions: &[usize], classes: usize) -> Self {
        let mut tiny = Self::new(architecture, 224, classes, "head.fc");
        for &index in convolutions {
            tiny.add_biased(&format!("features.{index}"), if index == 0 { 3 } else { WIDTH }, 3);
            if architecture.ends_with("_bn") {
                tiny.add_batch_norm(&format!("features.{}", index + 1));
            }
        }
        tiny.add_biased("pre_logits.fc1", WIDTH, 7);
        tiny.add_biased("pre_logits.fc2", WIDTH, 1);
        tiny
    }

    pub fn add(&mut self, layer: &str, role: &str, shape: &[usize]) {
        self.shapes.insert(format!("{layer}.{role}"), shape.to_vec());
    }

    fn add_biased(&mut self, layer: &str, channels: usize, size: usize) {
        self.add(layer, "weight", &[WIDTH, channels, size, size]);
        self.add(layer, "bias", &[WIDTH]);
    }

    fn add_batch_norm(&mut self, layer: &str) {
        for role in ["weight", "bias", "running_mean", "running_var"] {
            self.add(layer, role, &[WIDTH]);
        }
        self.add(layer, "num_batches_tracked", &[]);
    }

    pub fn safetensors(&self) -> Vec<u8> {
        let tensors: Vec<_> = self
            .shapes
            .iter()
            .map(|(name, shape)| (name, ops::cast(&weight(name, shape), self.dtype).unwrap()))
            .collect();
        let dtype = match self.dtype {
            DType::F16 => Dtype::F16,
            DType::BF16 => Dtype::BF16,
            _ => Dtype::F32,
        };
        let views = tensors.iter().map(|(name, tensor)| {
            (name, TensorView::new(dtype, tensor.shape().to_vec(), tensor.view().as_bytes()).unwrap())
        });
        safetensors::serialize(views, None).unwrap()
    }

    pub fn write(&self, sandbox: &Sandbox, folder: &str) {
        sandbox.write(&format!("{folder}/config.json"), self.config.to_string());
        sandbox.write(&format!("{folder}/model.safetensors"), self.safetensors());
    }
}

/// Values from -1 to 1 that depend only on `name`.
pub fn noise(name: &str, len: usize) -> Vec<f32> {
    let mut state = name.bytes().fold(7u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
    let next = |_| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        state as f32 / 2f32.powi(31) - 1.0
    };
    (0..len).map(next).collect()
}

/// Scaled so that activations neither die nor blow up.
fn weight(name: &str, shape: &[usize]) -> Tensor {
    let (centre, spread) = match shape {
        [_, inputs @ ..] if !inputs.is_empty() => {
            (0.0, (6.0 / inputs.iter().product::<usize>() as f32).sqrt())
        }
        _ if name.ends_with("running_var") => (1.5, 0.5),
        _ if name.ends_with("weight") => (0.9, 0.2),
        _ => (0.05, 0.1),
    };
    let values: Vec<_> =
        noise(name, shape.iter().product()).iter().map(|value| centre + spread * value).collect();
    Tensor::new(shape, &values).unwrap()
}
