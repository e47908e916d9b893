//! How a photo is prepared for a model's input.

use std::fs::File;

use halfwise_formats::photo::{self, Recipe};

use super::conform;
use crate::{DType, Dim, Error, Model, Result, Tensor, ValueInfo};

const DEFAULT_SIZE: [u32; 2] = [224; 2];

/// Changes to how photos are prepared.
///
/// What is not set comes from timm's config or, for any other model, from its input and the usual
/// ImageNet preprocessing.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PhotoOptions {
    /// The height and width that the model is given.
    pub size: Option<[usize; 2]>,
    /// The share of the scaled photo's side that is kept. With 1, a square photo loses nothing.
    pub crop: Option<f64>,
    /// Subtracted from pixels that go from 0 to 1: one value, or one for each channel.
    pub mean: Option<Vec<f32>>,
    /// What the pixels are then divided by: one value, or one for each channel.
    pub std: Option<Vec<f32>>,
}

/// The photo in `file`, with the rank and the type that `input` declares.
pub(super) fn prepare(
    file: File,
    model: &Model,
    input: &ValueInfo,
    options: &PhotoOptions,
) -> Result<Tensor> {
    let recipe = recipe(model, input, options)?;
    let batch: &[usize] = if input.shape().is_some_and(|shape| shape.len() == 3) { &[] } else { &[1] };
    let shape = [batch, &recipe.shape()].concat();
    if input.dtype() == Some(DType::U8) {
        return Tensor::new(&shape, &photo::read_pixels(file, &recipe)?);
    }
    conform::to_declared_type(Tensor::new(&shape, &photo::read_normalised(file, &recipe)?)?, input)
}

/// The recipe for feeding `input`, which is the one input of `model`.
pub(super) fn recipe(model: &Model, input: &ValueInfo, options: &PhotoOptions) -> Result<Recipe> {
    let usual_size = model.config().map_or(DEFAULT_SIZE, |config| config.recipe.size);
    let mut recipe = from_shape(input, usual_size)
        .ok_or_else(|| Error::wrong_value(format!("input {:?} takes {input}, not an image", input.name())))?;
    if let Some(config) = model.config() {
        let Recipe { channels, channels_last, size, .. } = recipe;
        recipe = Recipe { channels, channels_last, size, ..config.recipe.clone() };
    }
    if input.dtype() == Some(DType::U8) && (options.mean.is_some() || options.std.is_some()) {
        let cause = format!("input {:?} takes pixels as uint8, so no mean or std applies", input.name());
        return Err(Error::wrong_value(cause));
    }
    recipe.size = options.size.map_or(recipe.size, |size| size.map(saturated));
    recipe.crop_share = options.crop.unwrap_or(recipe.crop_share);
    recipe.mean = options.mean.clone().unwrap_or(recipe.mean);
    recipe.std = options.std.clone().unwrap_or(recipe.std);
    recipe.check().map(|()| recipe)
}

fn from_shape(input: &ValueInfo, usual_size: [u32; 2]) -> Option<Recipe> {
    let takes_pixels = input.dtype().is_none_or(|dtype| dtype == DType::U8 || dtype.inner().is_float());
    let axes = match input.shape() {
        _ if input.is_sequence() || !takes_pixels => return None,
        Some([a, b, c] | [_, a, b, c]) => [a, b, c].map(Dim::fixed),
        Some(_) => return None,
        None => [None; 3],
    };
    let (channels_last, channels, size) = match axes {
        [Some(channels @ (1 | 3)), height, width] => (false, channels, [height, width]),
        [height, width, Some(channels @ (1 | 3))] => (true, channels, [height, width]),
        [None, height, width] if input.shape().is_none_or(|shape| shape.len() == 4) => {
            (false, 3, [height, width])
        }
        _ => return None,
    };
    let size = [0, 1].map(|axis| size[axis].map_or(usual_size[axis], saturated));
    Some(Recipe { channels_last, ..Recipe::imagenet(channels, size) })
}

fn saturated(len: usize) -> u32 {
    len.try_into().unwrap_or(u32::MAX)
}
