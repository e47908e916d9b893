//! Scales and crops a photo as timm and torchvision do.

use image::{Rgb, RgbImage, imageops};

use super::recipe::{Crop, Recipe};
use super::scale::scale;

/// Scales the photo and takes its centre, computing only the pixels that remain.
pub(super) fn fit(photo: &RgbImage, recipe: &Recipe) -> RgbImage {
    let source = [photo.height(), photo.width()].map(f64::from);
    let scaled = scaled_size(source, recipe);
    let [rows, columns] = [0, 1].map(|axis| VisibleSpan::new(source[axis], scaled[axis], recipe.size[axis]));

    let blends = |span: &VisibleSpan, source| recipe.interpolation.blends(source, span.source, span.len);
    let visible = scale(photo, &blends(&rows, photo.height()), &blends(&columns, photo.width()));

    let border = Rgb([0, 1, 2].map(|channel| (255.0 * recipe.statistics(channel).0).round() as u8));
    let mut fitted = RgbImage::from_pixel(recipe.size[1], recipe.size[0], border);
    imageops::replace(&mut fitted, &visible, columns.margin.into(), rows.margin.into());
    fitted
}

/// The height and width of the whole photo after scaling, with Python's roundings.
fn scaled_size(source: [f64; 2], recipe: &Recipe) -> [f64; 2] {
    let goal = recipe.size.map(|len| (f64::from(len) / recipe.crop_share).floor());
    let (vertical, horizontal) = (source[0] / goal[0], source[1] / goal[1]);
    let shrunk_by = |ratio: f64| source.map(|len| (len / ratio).round_ties_even());
    let scaled = match recipe.crop {
        Crop::Squash => goal,
        Crop::Border => shrunk_by(vertical.max(horizontal)),
        Crop::Center if goal[0] != goal[1] => shrunk_by(vertical.min(horizontal)),
        Crop::Center => source.map(|len| (goal[0] * len / source[0].min(source[1])).floor()),
    };
    scaled.map(|len| len.max(1.0))
}

/// Along one axis, the part of the photo that shows in the result.
struct VisibleSpan {
    /// Where it starts in the photo, and its extent there.
    source: [f64; 2],
    /// The border before it in the result.
    margin: u32,
    len: u32,
}

impl VisibleSpan {
    fn new(source: f64, scaled: f64, wanted: u32) -> Self {
        let len = wanted.min(scaled as u32);
        let start = ((scaled - f64::from(len)) / 2.0).round_ties_even();
        let [source_start, source_end] = [start, start + f64::from(len)].map(|edge| edge * source / scaled);
        Self { source: [source_start, source_end - source_start], margin: (wanted - len) / 2, len }
    }
}
