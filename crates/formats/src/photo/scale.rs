//! Scaling some span of a photo's rows or columns, with PIL's filters.
//!
//! `fast_image_resize` is no faster at this, and adds a twentieth to the time of a cold build.

use std::f64::consts::PI;

use halfwise_kernels::{Isa, vectorized};
use image::RgbImage;

use super::recipe::Resampling;

/// The pixels that make one of the result: the first, and a weight for each.
pub(super) struct Blend(usize, Vec<f32>);

/// A radius, and the weight at a distance within that.
type Filter = (f64, fn(f64) -> f64);

impl Resampling {
    /// The blends for `len` pixels that cover `extent` from `start` on, along an axis of `source` pixels.
    pub(super) fn blends(self, source: u32, [start, extent]: [f64; 2], len: u32) -> Vec<Blend> {
        let step = extent / f64::from(len);
        let blend = |index: u32| {
            let centre = start + (f64::from(index) + 0.5) * step;
            let Some((radius, weight)) = self.filter() else {
                return Blend((centre as u32).min(source - 1) as usize, vec![1.0]);
            };
            // Shrinking widens the filter, so that no pixel is passed over.
            let width = step.max(1.0);
            let [first, end] = [-radius, radius].map(|it| ((centre + it * width + 0.5) as u32).min(source));
            let weights = (first..end).map(|at| weight((f64::from(at) + 0.5 - centre) / width));
            let total: f64 = weights.clone().sum();
            Blend(first as usize, weights.map(|weight| (weight / total) as f32).collect())
        };
        (0..len).map(blend).collect()
    }

    fn filter(self) -> Option<Filter> {
        Some(match self {
            Self::Nearest => return None,
            Self::Box => (0.5, |_| 1.0),
            Self::Bilinear => (1.0, |x| 1.0 - x.abs()),
            Self::Hamming => (1.0, |x| sinc(x) * (0.54 + 0.46 * (PI * x).cos())),
            Self::Bicubic => (2.0, |x| match x.abs() {
                near @ ..1.0 => (1.5 * near - 2.5) * near * near + 1.0,
                far => ((2.5 - 0.5 * far) * far - 4.0) * far + 2.0,
            }),
            Self::Lanczos => (3.0, |x| sinc(x) * sinc(x / 3.0)),
        })
    }
}

fn sinc(x: f64) -> f64 {
    if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) }
}

/// It blends whole lines first, which vectorises and leaves few pixels for the other axis.
pub(super) fn scale(photo: &RgbImage, rows: &[Blend], columns: &[Blend]) -> RgbImage {
    let (left, right) = (columns[0].0, columns.iter().map(|it| it.0 + it.1.len()).fold(0, usize::max));
    let isa = Isa::available().pop().expect("the portable one is always there");
    let mut scaled = RgbImage::new(columns.len() as u32, rows.len() as u32);
    for (Blend(first, weights), pixels) in rows.iter().zip(scaled.rows_mut()) {
        let mut line = vec![[0f32; 3]; right - left];
        for (source, weight) in photo.chunks(3 * photo.width() as usize).skip(*first).zip(weights) {
            vectorized!(isa, _simd => accumulate(line.as_flattened_mut(), *weight, &source[3 * left..]));
        }
        for (Blend(first, weights), pixel) in columns.iter().zip(pixels) {
            let mut sums = [0.5; 3];
            for (source, weight) in line[first - left..].iter().zip(weights) {
                sums = [0, 1, 2].map(|channel| sums[channel] + weight * source[channel].clamp(0.0, 255.0));
            }
            pixel.0 = sums.map(|sum| sum as u8);
        }
    }
    scaled
}

#[inline(always)]
fn accumulate(sums: &mut [f32], weight: f32, values: &[u8]) {
    for (sum, &value) in sums.iter_mut().zip(values) {
        *sum += weight * f32::from(value);
    }
}

#[cfg(test)]
mod tests {
    use super::Resampling::*;
    use super::*;

    /// The expected values are PIL's.
    #[test]
    fn each_filter_shrinks_and_enlarges_along_either_axis() {
        let line: [u8; 11] = [0, 255, 10, 200, 90, 90, 250, 3, 120, 60, 255];
        let [wide, tall] = [(11, 1), (1, 11)].map(|(width, height)| {
            RgbImage::from_fn(width, height, |x, y| [line[(x + y) as usize]; 3].into())
        });
        for (filter, shrunk, enlarged) in [
            (Nearest, [255, 90, 250, 60], [255, 10, 200, 200, 90, 90]),
            (Box, [88, 127, 127, 145], [255, 10, 200, 200, 90, 90]),
            (Bilinear, [120, 120, 120, 123], [234, 71, 121, 154, 90, 103]),
            (Hamming, [122, 123, 126, 131], [253, 29, 140, 166, 90, 91]),
            (Bicubic, [113, 124, 116, 128], [250, 52, 120, 170, 79, 99]),
            (Lanczos, [110, 131, 110, 127], [250, 54, 108, 189, 61, 106]),
        ] {
            for (span, expected) in [([0.0, 11.0], &shrunk[..]), ([1.0, 5.0], &enlarged)] {
                let (along, across) =
                    (filter.blends(11, span, expected.len() as u32), filter.blends(1, [0.0, 1.0], 1));
                for scaled in [scale(&wide, &across, &along), scale(&tall, &along, &across)] {
                    assert_eq!(Vec::from_iter(scaled.pixels().map(|pixel| pixel[1])), expected, "{filter:?}");
                }
            }
        }
    }
}
