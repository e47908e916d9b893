//! From an image file to upright RGB pixels.

use std::fs::File;
use std::io::{self, Cursor, Read};

use halfwise_graph::limits;
use halfwise_kernels::halt;
use halfwise_report::{Error, Result};
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageReader, ImageResult, RgbImage};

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
    let mut photo = DynamicImage::from_decoder(decoder)?;
    photo.apply_orientation(orientation.unwrap_or(Orientation::NoTransforms));
    Ok(photo.into_rgb8())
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
