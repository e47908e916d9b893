//! From an image file to upright RGB pixels.

use std::fs::File;
use std::io::{self, Cursor, Read};

use halfwise_graph::limits;
use halfwise_kernels::halt;
use halfwise_report::{Error, Result};
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageReader, ImageResult, RgbImage, imageops};

pub(super) fn read_upright(mut file: File) -> Result<RgbImage> {
    let unreadable = |error: ImageError| Error::wrong_value(format!("the image cannot be decoded: {error}"));
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map_err(|error| unreadable(error.into()))?;
    let decoder = open(&bytes).map_err(unreadable)?;
    check_size(&decoder)?;
    let photo = decode(decoder, &bytes).map_err(unreadable)?;
    if photo.is_empty() {
        return Err(Error::wrong_value("the image has no pixels"));
    }
    Ok(photo)
}

fn open(bytes: &[u8]) -> ImageResult<impl ImageDecoder> {
    if bytes.strip_prefix(b"\xff\xd8").is_some_and(|segments| !reaches_jpeg_end(segments)) {
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the file is cut off").into());
    }
    ImageReader::new(Cursor::new(bytes)).with_guessed_format()?.into_decoder()
}

fn check_size(decoder: &impl ImageDecoder) -> Result<()> {
    let ((width, height), limit) = (decoder.dimensions(), limits::current().image_pixels);
    if u64::from(width) * u64::from(height) > limit as u64 {
        let size = format!("the image has {width} × {height} pixels");
        return Err(Error::wrong_value(limits::exceeded(size, "image_pixels", limit)));
    }
    // The decoder would end the process if memory ran out. It needs up to three copies.
    halt::room::<u8>(usize::try_from(decoder.total_bytes()).unwrap_or(usize::MAX).saturating_mul(3));
    Ok(())
}

fn decode(mut decoder: impl ImageDecoder, bytes: &[u8]) -> ImageResult<RgbImage> {
    let exif = decoder.exif_metadata()?;
    let exif = exif.as_deref().or_else(|| late_png_exif(bytes)).unwrap_or_default();
    // Some writers keep JPEG's heading in other formats.
    let orientation = Orientation::from_exif_chunk(exif.strip_prefix(b"Exif\0\0").unwrap_or(exif));
    Ok(upright(rgb(DynamicImage::from_decoder(decoder)?), orientation.unwrap_or(Orientation::NoTransforms)))
}

/// This and `upright` stand in for methods of `DynamicImage`, whose crate takes too long to optimise.
fn rgb(photo: DynamicImage) -> RgbImage {
    let (width, height, channels) = (photo.width(), photo.height(), photo.color().channel_count().into());
    let picks = if channels < 3 { [0; 3] } else { [0, 1, 2] };
    let bytes = match (photo.as_rgb8(), photo.as_flat_samples_u8(), photo.as_flat_samples_u16()) {
        (None, Some(flat), _) => {
            flat.samples.chunks_exact(channels).flat_map(|it| picks.map(|at| it[at])).collect()
        }
        (None, _, Some(flat)) => {
            let rounded = |sample: u16| ((u32::from(sample) + 128) / 257) as u8;
            flat.samples.chunks_exact(channels).flat_map(|it| picks.map(|at| rounded(it[at]))).collect()
        }
        _ => return photo.into_rgb8(),
    };
    RgbImage::from_raw(width, height, bytes).expect("each pixel has three bytes")
}

fn upright(photo: RgbImage, orientation: Orientation) -> RgbImage {
    use Orientation::*;
    let mut photo = match orientation {
        NoTransforms | FlipHorizontal => photo,
        Rotate90 | Rotate90FlipH => imageops::rotate90(&photo),
        Rotate180 | FlipVertical => imageops::rotate180(&photo),
        Rotate270 | Rotate270FlipH => imageops::rotate270(&photo),
    };
    if matches!(orientation, FlipHorizontal | Rotate90FlipH | FlipVertical | Rotate270FlipH) {
        imageops::flip_horizontal_in_place(&mut photo);
    }
    photo
}

/// EXIF data may follow a PNG's pixels, where the decoder does not look.
fn late_png_exif(bytes: &[u8]) -> Option<&[u8]> {
    let mut rest = bytes.strip_prefix(b"\x89PNG\r\n\x1a\n")?;
    loop {
        let (len, chunk) = rest.split_first_chunk()?;
        let (kind, chunk) = chunk.split_first_chunk()?;
        let (data, checksum_on) = chunk.split_at_checked(u32::from_be_bytes(*len) as usize)?;
        if kind == b"eXIf" {
            return Some(data);
        }
        rest = checksum_on.get(4..)?;
    }
}

/// The decoder would paint the missing part of a cut-off JPEG grey, and say nothing.
fn reaches_jpeg_end(mut rest: &[u8]) -> bool {
    loop {
        rest = match *rest {
            [] => return false,
            [0xff, 0xd9, ..] => return true,
            // A segment with a length is skipped whole: it may hold a thumbnail with an end of its own.
            [0xff, 0xc0..=0xcf | 0xda..=0xfe, high, low, ..] => {
                rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default()
            }
            _ => &rest[1..],
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_pixel_becomes_rgb() {
        let sample = |x: u32, y: u32, channel: u32| (x * 4099 + y * 771 + channel * 9001) as u16;
        let wide =
            image::ImageBuffer::from_fn(9, 7, |x, y| image::Rgba([0, 1, 2, 3].map(|it| sample(x, y, it))));
        let wide = DynamicImage::ImageRgba16(wide);
        let narrow = [wide.to_luma8().into(), wide.to_luma_alpha8().into(), wide.to_rgba8().into()];
        for photo in narrow.into_iter().chain([wide.to_luma16().into(), wide.to_rgb16().into(), wide]) {
            assert_eq!(rgb(photo.clone()), photo.to_rgb8(), "{:?}", photo.color());
        }
    }

    #[test]
    fn each_orientation_is_undone() {
        let photo = RgbImage::from_fn(3, 2, |x, y| image::Rgb([x as u8, y as u8, 0]));
        for orientation in (1..=8).filter_map(Orientation::from_exif) {
            let mut expected = DynamicImage::from(photo.clone());
            expected.apply_orientation(orientation);
            assert_eq!(upright(photo.clone(), orientation), expected.into_rgb8(), "{orientation:?}");
        }
    }
}
