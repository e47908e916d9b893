//! Says what a file is when it is not a model.

use buffa::DecodeError;

use crate::{Error, limits};

/// `error` is the decoder's complaint, or none if it found no graph.
pub fn not_a_model(bytes: &[u8], error: Option<DecodeError>) -> Error {
    if let Some(kind) = other_kind(bytes) {
        return Error::new(format!("this is not an ONNX model but {kind}"));
    }
    // Writers put the IR version, field 1, first.
    let starts_well = matches!(bytes, [0x08] | [0x08, 1..0x80, ..]);
    Error::new(match error {
        _ if bytes.is_empty() => "the file is empty".into(),
        _ if !starts_well => "this is not an ONNX model".into(),
        None => "the model has no graph; the file may be cut off".into(),
        Some(DecodeError::UnexpectedEof) => format!("the file is cut off after {} bytes", bytes.len()),
        Some(DecodeError::RecursionLimitExceeded) => return limits::too_deep(),
        Some(DecodeError::WireTypeMismatch { field_number: 4 | 10, actual: 1 | 5, .. }) => {
            "a tensor's floats are not packed as the format asks; saving it again with onnx.save packs them"
                .into()
        }
        Some(error) => format!("the model is damaged: {error}"),
    })
}

fn other_kind(bytes: &[u8]) -> Option<&'static str> {
    let head = &bytes[..bytes.len().min(1024)];
    let text = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head).trim_ascii_start();
    let holds = |word: &[u8]| head.windows(word.len()).any(|window| window.eq_ignore_ascii_case(word));
    Some(match text {
        _ if text.starts_with(b"version https://git-lfs") => {
            "a Git LFS pointer; fetch the model with `git lfs pull`"
        }
        [b'<', ..] if holds(b"html") => "an HTML page; download the file itself, not the page about it",
        [b'P', b'K', 3, 4, ..] if !holds(b".pkl") && !holds(b"/data/") => "a zip archive",
        [b'P', b'K', 3, 4, ..] | [0x80, 2..=5, ..] => {
            "a PyTorch checkpoint or another pickle; export the network with torch.onnx.export"
        }
        [0x1f, 0x8b, ..] => "a gzip archive; unpack it first",
        _ if head.get(5..10) == Some(b"\0\0\0{\"") => "a safetensors file, which holds weights and no graph",
        _ => return None,
    })
}
