//! From an image file to a network's input, by a [`Recipe`].

mod decode;
mod fit;
mod recipe;
mod scale;

use std::fs::File;

use halfwise_report::Result;
use image::Rgb;
pub use recipe::{Crop, Recipe, Resampling};

/// The pixels of the photo in `file`, in the recipe's [shape](Recipe::shape).
pub fn read_pixels(file: File, recipe: &Recipe) -> Result<Vec<u8>> {
    read(file, recipe, |value, _| value)
}

/// Like [`read_pixels`], centred and scaled by the recipe's mean and deviation.
pub fn read_normalised(file: File, recipe: &Recipe) -> Result<Vec<f32>> {
    read(file, recipe, |value, channel| {
        let (mean, std) = recipe.statistics(channel);
        (f32::from(value) / 255.0 - mean) / std
    })
}

/// `element` is given each value and its channel.
fn read<T>(file: File, recipe: &Recipe, element: impl Fn(u8, usize) -> T) -> Result<Vec<T>> {
    let mut photo = decode::read_upright(file)?;
    if recipe.channels == 1 {
        photo.pixels_mut().for_each(|pixel| *pixel = grey(*pixel));
    }
    let photo = fit::fit(&photo, recipe);
    let (pixels, channels) = (photo.as_chunks::<3>().0, recipe.channels);
    let values = (0..pixels.len() * channels).map(|index| {
        let (pixel, channel) = match recipe.channels_last {
            true => (index / channels, index % channels),
            false => (index % pixels.len(), index / pixels.len()),
        };
        element(pixels[pixel][channel], channel)
    });
    Ok(values.collect())
}

/// The ITU-R 601 weights, which PIL uses.
fn grey(Rgb([red, green, blue]): Rgb<u8>) -> Rgb<u8> {
    Rgb([(0.299 * f32::from(red) + 0.587 * f32::from(green) + 0.114 * f32::from(blue)).round() as u8; 3])
}
