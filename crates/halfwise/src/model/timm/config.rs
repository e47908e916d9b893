//! timm's `config.json`.

use std::collections::BTreeMap;
use std::path::Path;

use halfwise_formats::photo::{Crop, Recipe, Resampling};
use halfwise_formats::text::{decode_text, read_text};
use halfwise_graph::{Bytes, Model};
use serde::Deserialize;
use serde_json::Value as Json;

use super::resnet::ResidualBlock;
use super::vgg;
use crate::{Error, Result};

pub(crate) const IMAGENET_CLASSES: usize = 1000;
/// More would be a mistake, and naming each would exhaust memory.
const MAX_CLASSES: usize = 1 << 22;
/// Where a model's metadata keeps the file, so that a converted model keeps its labels and photo recipe.
const METADATA_KEY: &str = "halfwise.timm_config";

#[derive(Clone, Copy)]
pub(super) enum Architecture {
    ResNet { block: ResidualBlock, depths: [usize; 4] },
    Vgg { depths: [usize; 5], batch_norm: bool },
}

impl Architecture {
    fn named(name: &str) -> Result<Self> {
        let resnet = |block, depths| Ok(Self::ResNet { block, depths });
        let vgg = |depths| Ok(Self::Vgg { depths, batch_norm: name.ends_with("_bn") });
        match name {
            "resnet18" => resnet(ResidualBlock::Basic, [2, 2, 2, 2]),
            "resnet34" => resnet(ResidualBlock::Basic, [3, 4, 6, 3]),
            "resnet50" => resnet(ResidualBlock::Bottleneck, [3, 4, 6, 3]),
            "resnet101" => resnet(ResidualBlock::Bottleneck, [3, 4, 23, 3]),
            "resnet152" => resnet(ResidualBlock::Bottleneck, [3, 8, 36, 3]),
            "vgg11" | "vgg11_bn" => vgg([1, 1, 2, 2, 2]),
            "vgg13" | "vgg13_bn" => vgg([2, 2, 2, 2, 2]),
            "vgg16" | "vgg16_bn" => vgg([2, 2, 3, 3, 3]),
            "vgg19" | "vgg19_bn" => vgg([2, 2, 4, 4, 4]),
            _ => Err(unsupported(&format!(
                "the architecture {name:?} is not one of resnet18/34/50/101/152 or vgg11/13/16/19[_bn]"
            ))),
        }
    }
}

fn malformed(error: serde_json::Error) -> Error {
    Error::bad_model(if error.is_data() { error.to_string() } else { format!("it is not JSON: {error}") })
}

fn unsupported(cause: &str) -> Error {
    Error::bad_model(format!("{cause}; export the model to ONNX to run it"))
}

pub(crate) struct Config {
    text: String,
    pub(super) name: String,
    pub(super) architecture: Architecture,
    /// With none, the model yields its pooled features.
    pub classes: usize,
    pub recipe: Recipe,
    pub labels: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct File {
    architecture: Option<String>,
    num_classes: Option<usize>,
    global_pool: Option<String>,
    model_args: Option<BTreeMap<String, Json>>,
    #[serde(alias = "labels")]
    label_names: Option<LabelNames>,
    label_descriptions: Option<BTreeMap<String, String>>,
    pretrained_cfg: Option<Training>,
}

/// What timm calls the pretrained config. Older files have its keys at the top.
#[derive(Deserialize)]
struct Training {
    num_classes: Option<usize>,
    input_size: Option<[u32; 3]>,
    interpolation: Option<Resampling>,
    crop_pct: Option<f64>,
    crop_mode: Option<Crop>,
    mean: Option<Vec<f32>>,
    std: Option<Vec<f32>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "label_names must be a list of names, or a map from index to name")]
enum LabelNames {
    List(Vec<String>),
    ByIndex(BTreeMap<String, String>),
}

impl Config {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let text = read_text(path).map_err(|error| Error::io(path, &error))?;
        Self::parse(&text).map_err(|error| error.context(path.display()))
    }

    pub(super) fn keep_in(&self, model: &mut Model) {
        model.metadata.push((METADATA_KEY.to_owned(), self.text.clone()));
    }

    pub(crate) fn kept_in(model: &Model) -> Result<Option<Self>> {
        let kept = model.metadata.iter().find(|(key, _)| key == METADATA_KEY);
        let config = kept.map(|(_, text)| Self::parse(text)).transpose();
        config.map_err(|error| error.context(format!("the metadata {METADATA_KEY:?}")))
    }

    fn parse(text: &str) -> Result<Self> {
        let mut file: File = serde_json::from_str(text).map_err(malformed)?;
        let Some(name) = file.architecture.take() else {
            return Err(unsupported("it has no \"architecture\", so it is not timm's config"));
        };
        let architecture = Architecture::named(name.split('.').next().unwrap_or_default())?;
        file.refuse_variants()?;
        let training = match file.pretrained_cfg.take() {
            Some(training) => training,
            None => serde_json::from_str(text).map_err(malformed)?,
        };
        let classes = file.argument("num_classes").or(file.num_classes).or(training.num_classes);
        let classes = classes.unwrap_or(IMAGENET_CLASSES);
        if classes > MAX_CLASSES {
            return Err(unsupported(&format!("num_classes is {classes}, which is over {MAX_CLASSES}")));
        }
        let recipe = training.recipe(file.argument("in_chans"))?;
        let side = recipe.size[0].min(recipe.size[1]);
        if matches!(architecture, Architecture::Vgg { .. }) && side < vgg::MIN_SIZE {
            return Err(unsupported(&format!(
                "input_size has a side of {side}, but VGG needs {}",
                vgg::MIN_SIZE
            )));
        }
        Ok(Self { text: text.to_owned(), name, architecture, classes, recipe, labels: file.labels(classes)? })
    }
}

impl File {
    fn argument(&self, name: &str) -> Option<usize> {
        self.model_args.as_ref()?.get(name)?.as_u64()?.try_into().ok()
    }

    /// Many arguments, such as the activation or the output stride, change the network but no weight's shape.
    fn refuse_variants(&self) -> Result<()> {
        let pool = self.global_pool.as_deref().map(Json::from);
        let arguments = self.model_args.iter().flatten().map(|(name, value)| (name.as_str(), value));
        for (name, value) in arguments.chain(pool.iter().map(|pool| ("global_pool", pool))) {
            let is_plain = match name {
                "num_classes" | "in_chans" => value.is_u64(),
                "global_pool" => value == "avg" || value == "fast" || value == "fastavg",
                "drop_rate" | "drop_path_rate" | "drop_block_rate" | "zero_init_last" => true,
                // These set only widths, which are read from the weights.
                "channels" | "base_width" | "mlp_ratio" => true,
                _ => false,
            };
            if !is_plain {
                return Err(unsupported(&format!("the variant with {name} = {value} is not built")));
            }
        }
        Ok(())
    }

    fn labels(self, classes: usize) -> Result<Option<Vec<String>>> {
        let names = match self.label_names {
            None => return Ok(None),
            Some(LabelNames::List(names)) if names.len() == classes => names,
            Some(LabelNames::List(names)) => {
                let cause = format!("label_names has {} names for {classes} classes", names.len());
                return Err(Error::bad_model(cause));
            }
            Some(LabelNames::ByIndex(mut names)) => {
                let keys = (0..classes).map(|index| index.to_string());
                let in_order = keys.map(|key| names.remove(&key).unwrap_or(key)).collect();
                if let Some(key) = names.keys().next() {
                    let cause =
                        format!("label_names has the key {key:?}, but {classes} classes count from 0");
                    return Err(Error::bad_model(cause));
                }
                in_order
            }
        };
        let descriptions = self.label_descriptions.unwrap_or_default();
        Ok(Some(names.into_iter().map(|name| descriptions.get(&name).cloned().unwrap_or(name)).collect()))
    }
}

impl Training {
    fn recipe(self, channels: Option<usize>) -> Result<Recipe> {
        let [stated_channels, height, width] = self.input_size.unwrap_or([3, 224, 224]);
        let default = Recipe::imagenet(channels.unwrap_or(stated_channels as usize), [height, width]);
        let crop_share = self.crop_pct.unwrap_or(default.crop_share);
        if !Recipe::CROP_SHARES.contains(&crop_share) {
            return Err(Error::bad_model(format!("crop_pct is {crop_share}, but must be from 0.1 to 10")));
        }
        Ok(Recipe {
            interpolation: self.interpolation.unwrap_or(Resampling::Bicubic),
            crop: self.crop_mode.unwrap_or(default.crop),
            crop_share,
            mean: self.mean.unwrap_or(default.mean),
            std: self.std.unwrap_or(default.std),
            ..default
        })
    }
}

/// Whether a download is a whole JSON document.
pub(crate) fn check_config(file: Bytes) -> Result<(), String> {
    let text = decode_text(&file).map_err(|error| error.to_string())?;
    serde_json::from_str::<Json>(&text).map(drop).map_err(|error| malformed(error).to_string())
}
