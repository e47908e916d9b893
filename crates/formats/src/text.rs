//! Text as people's editors save it.

use std::path::Path;
use std::{fs, io};

pub fn read_text(path: &Path) -> io::Result<String> {
    decode_text(&fs::read(path)?)
}

/// Reads UTF-8, or what a byte-order mark names.
pub fn decode_text(bytes: &[u8]) -> io::Result<String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, "it is not UTF-8 text")),
    }
}
