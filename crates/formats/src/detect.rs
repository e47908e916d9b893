//! Tells what kind of input a file holds.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use halfwise_graph::onnx;
use halfwise_report::{Error, ErrorKind, Result};
use image::ImageFormat;

use crate::npy::{NPY_MAGIC, NPZ_MAGIC};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Photo,
    Npy,
    Npz,
}

impl Format {
    /// Opens a file. Its first bytes tell its format better than its name does.
    pub fn open(path: &Path) -> Result<(File, Self)> {
        let (file, start) = peek(path).map_err(|error| Error::new(ErrorKind::Io(error.kind()), error))?;
        Ok((file, Self::of(&start)?))
    }

    fn of(start: &[u8]) -> Result<Self> {
        if image::guess_format(start).is_ok() {
            Ok(Self::Photo)
        } else if start.starts_with(NPY_MAGIC) {
            Ok(Self::Npy)
        } else if start.starts_with(NPZ_MAGIC) {
            Ok(Self::Npz)
        } else if start.is_empty() {
            Err(Error::wrong_value("the file is empty"))
        } else {
            let kind = onnx::stand_in(start)
                .or(start.get(4..10).filter(|it| it == b"ftyphe").and(Some("a HEIC photo")));
            let kind = kind.map(|kind| format!(", but {kind}")).unwrap_or_default();
            Err(Error::wrong_value(format!(
                "it is not a JPEG, PNG, WebP, GIF or BMP image, nor a .npy or .npz file{kind}"
            )))
        }
    }
}

fn peek(path: &Path) -> io::Result<(File, Vec<u8>)> {
    let (mut file, mut start) = (File::open(path)?, Vec::new());
    (&file).take(32).read_to_end(&mut start)?;
    file.rewind()?;
    Ok((file, start))
}

/// Images that cannot be read count, so that they are refused rather than passed over in silence.
pub fn is_named_as_input(path: &Path) -> bool {
    let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let is_known =
        ["npy", "npz", "heic", "heif", "jpe", "jp2", "jxl", "mpo"].iter().any(|known| extension == *known);
    !is_hidden && (is_known || ImageFormat::from_extension(extension).is_some())
}
