//! ResNet and VGG in timm's layout, built as ordinary ONNX graphs.

mod checkpoint;
mod config;
mod network;
mod resnet;
mod vgg;

use std::path::Path;

use checkpoint::Checkpoint;
pub(super) use checkpoint::check_weights;
use config::Architecture;
pub(super) use config::check_config;
pub(crate) use config::{Config, IMAGENET_CLASSES};
use halfwise_graph::{self as graph, OpenFiles};
use network::NetworkBuilder;

use crate::Result;

pub(super) const CONFIG_FILE: &str = "config.json";
pub(super) const WEIGHTS_FILE: &str = "model.safetensors";

pub(super) fn build(config: &Config, path: &Path, open: &OpenFiles) -> Result<graph::Model> {
    let (mut network, image) =
        NetworkBuilder::new(&config.name, &config.recipe, config.classes, Checkpoint::open(path, open)?);
    let output = match config.architecture {
        Architecture::ResNet { block, depths } => resnet::build(&mut network, image, block, depths),
        Architecture::Vgg { depths, batch_norm } => vgg::build(&mut network, image, depths, batch_norm),
    };
    let model = output.and_then(|output| network.finish(&output));
    let mut model =
        model.map_err(|error| error.context(format!("{} is not a plain {}", path.display(), config.name)))?;
    config.keep_in(&mut model);
    Ok(model)
}
