//! How a photo becomes a model's input.

use std::ops::RangeInclusive;

use halfwise_report::{Error, Result};
use serde::Deserialize;

const MAX_SIZE: usize = 1 << 13;

/// How a photo's proportions are made to fit.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Crop {
    Center,
    Squash,
    Border,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Resampling {
    Nearest,
    Box,
    Bilinear,
    Hamming,
    Bicubic,
    Lanczos,
}

#[derive(Clone)]
pub struct Recipe {
    pub channels: usize,
    pub channels_last: bool,
    /// Height and width.
    pub size: [u32; 2],
    pub crop: Crop,
    /// The share of the scaled photo's side that is kept.
    pub crop_share: f64,
    pub interpolation: Resampling,
    pub mean: Vec<f32>,
    pub std: Vec<f32>,
}

impl Recipe {
    pub const CROP_SHARES: RangeInclusive<f64> = 0.1..=10.0;

    /// What torchvision's classifiers were trained with.
    pub fn imagenet(channels: usize, size: [u32; 2]) -> Self {
        let (mean, std) = match channels {
            1 => (vec![0.449], vec![0.226]),
            _ => (vec![0.485, 0.456, 0.406], vec![0.229, 0.224, 0.225]),
        };
        let (crop, interpolation) = (Crop::Center, Resampling::Bilinear);
        Self { channels, channels_last: false, size, crop, crop_share: 0.875, interpolation, mean, std }
    }

    /// Refuses settings that are out of range.
    pub fn check(&self) -> Result<()> {
        let Self { size, crop_share, mean, std, channels, .. } = self;
        let fits =
            |values: &[f32]| [1, *channels].contains(&values.len()) && values.iter().all(|it| it.is_finite());
        let cause = if size.iter().any(|&len| !(1..=MAX_SIZE).contains(&(len as usize))) {
            format!("the photo size is {size:?}, but each side must be from 1 to {MAX_SIZE}")
        } else if !Self::CROP_SHARES.contains(crop_share) {
            format!("the crop is {crop_share}, but must be from 0.1 to 10")
        } else if mean.iter().any(|&mean| mean > 1.0) {
            format!("the mean is {mean:?}, but pixels go from 0 to 1: divide it and the std by 255")
        } else if !fits(mean) {
            format!("the mean is {mean:?}, but must be one number or one for each of {channels} channels")
        } else if !fits(std) || std.iter().any(|&std| std <= 0.0) {
            format!(
                "the std is {std:?}, but must be one positive number or one for each of {channels} channels"
            )
        } else {
            return Ok(());
        };
        Err(Error::wrong_value(cause))
    }

    /// The mean and the deviation of a channel.
    pub(super) fn statistics(&self, channel: usize) -> (f32, f32) {
        (self.mean[channel % self.mean.len()], self.std[channel % self.std.len()])
    }

    /// The shape of one photo.
    pub fn shape(&self) -> [usize; 3] {
        let [height, width] = self.size.map(|len| len as usize);
        if self.channels_last { [height, width, self.channels] } else { [self.channels, height, width] }
    }
}
