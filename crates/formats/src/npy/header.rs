//! The text that starts a `.npy` file: `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.

use std::io::{self, Read, Write};

use halfwise_report::{DType, Error, Result};

pub(crate) const NPY_MAGIC: &[u8] = b"\x93NUMPY";

/// What each element of an array is.
#[derive(Clone, Copy)]
pub(super) enum Item {
    Number(DType),
    /// This many UTF-32 characters, with zeros after a shorter string.
    Text(usize),
}

pub(super) struct NpyHeader {
    pub item: Item,
    pub shape: Vec<usize>,
    pub is_big_endian: bool,
    pub is_fortran_order: bool,
}

pub(super) fn broken(cause: impl std::fmt::Display) -> Error {
    Error::wrong_value(format!("the array is cut off or broken: {cause}"))
}

impl NpyHeader {
    pub fn read(reader: &mut dyn Read) -> Result<Self> {
        let text = read_text(reader).map_err(broken)?.replace('"', "'");
        let text: String = text.split_whitespace().collect();
        let after = |key: &str| {
            let found = text.split_once(&format!("'{key}':")).map(|(_, rest)| rest);
            found.ok_or_else(|| broken(format!("its header has no {key}")))
        };
        let (item, is_big_endian) = element_type(after("descr")?)?;
        let shape = shape(after("shape")?).ok_or_else(|| broken("its shape is not a tuple of lengths"))?;
        Ok(Self { item, shape, is_big_endian, is_fortran_order: after("fortran_order")?.starts_with("True") })
    }
}

fn read_text(reader: &mut dyn Read) -> io::Result<String> {
    let (mut start, mut len, mut text) = ([0; 8], [0; 4], Vec::new());
    reader.read_exact(&mut start)?;
    match start.strip_prefix(NPY_MAGIC) {
        Some([1, _]) => reader.read_exact(&mut len[..2])?,
        Some([2 | 3, _]) => reader.read_exact(&mut len)?,
        _ => return Err(io::Error::other("it is in no format that NumPy writes")),
    }
    reader.take(u32::from_le_bytes(len).into()).read_to_end(&mut text)?;
    Ok(String::from_utf8_lossy(&text).into_owned())
}

/// The type that `text` starts with, and whether it is big-endian.
fn element_type(text: &str) -> Result<(Item, bool)> {
    let descr = text.split_once(",'fortran_order'").map_or(text, |(descr, _)| descr);
    if descr.contains("'|O'") {
        return Err(Error::wrong_type(
            "the array holds pickled Python objects, which are never loaded; strings can be saved with astype(str)",
        ));
    }
    let code = descr.strip_prefix('\'').and_then(|rest| rest.split('\'').next()).unwrap_or_default();
    let kind = code.trim_start_matches(['<', '>', '|', '=']);
    let number = DType::ALL.iter().find(|&&dtype| type_code(dtype) == kind).copied().map(Item::Number);
    match number.or_else(|| kind.strip_prefix('U')?.parse().ok().map(Item::Text)) {
        Some(item) => Ok((item, code.starts_with('>'))),
        None => Err(Error::wrong_type(format!("the array has type {descr}, which halfwise does not read"))),
    }
}

fn shape(text: &str) -> Option<Vec<usize>> {
    let (lens, _) = text.strip_prefix('(')?.split_once(')')?;
    lens.split_terminator(',').map(|len| len.parse().ok()).collect()
}

/// NumPy has no bfloat16; it saves that of `ml_dtypes` as two raw bytes.
fn type_code(dtype: DType) -> String {
    let kind = match dtype {
        DType::Bool => 'b',
        DType::U8 | DType::U16 | DType::U32 | DType::U64 => 'u',
        DType::BF16 => 'V',
        _ if dtype.inner().is_float() => 'f',
        _ => 'i',
    };
    format!("{kind}{}", dtype.size())
}

/// Starts a little-endian array in row-major order.
pub(super) fn write(writer: &mut dyn Write, item: Item, shape: &[usize]) -> io::Result<()> {
    let code = match item {
        Item::Number(dtype) => type_code(dtype),
        Item::Text(width) => format!("U{width}"),
    };
    let shape: String = shape.iter().map(|len| format!("{len}, ")).collect();
    let header = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({shape})}}");
    // The magic, the version and the length take 10 bytes, and the elements start on a multiple of 64.
    let len = (10 + header.len() + 1).next_multiple_of(64) - 10;
    writer.write_all(
        &[NPY_MAGIC, &[1, 0], &u16::try_from(len).map_err(io::Error::other)?.to_le_bytes()].concat(),
    )?;
    writeln!(writer, "{header:0$}", len - 1)
}
