//! NumPy's `.npy` and `.npz` files.

mod header;

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use halfwise_graph::text::Strings;
use halfwise_graph::{Tensor, TensorView};
use halfwise_kernels::bf16;
use halfwise_report::{DType, Error, Result, write_failure, write_whole_file};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

pub(crate) use self::header::NPY_MAGIC;
use self::header::{Item, NpyHeader, broken};

pub(crate) const NPZ_MAGIC: &[u8] = b"PK";

pub enum Array {
    Numbers(Tensor),
    Strings(Strings),
}

#[derive(Clone, Copy)]
pub enum ArrayRef<'a> {
    Numbers(TensorView<'a>),
    Strings(&'a Strings),
}

pub fn read_npy(file: File) -> Result<Array> {
    read_array(&mut BufReader::new(file))
}

pub fn read_npz(file: File) -> Result<Vec<(String, Array)>> {
    let broken = |error| Error::wrong_value(format!("the .npz file is cut off or broken: {error}"));
    let mut archive = ZipArchive::new(BufReader::new(file)).map_err(broken)?;
    (0..archive.len())
        .map(|index| {
            let mut entry = archive.by_index(index).map_err(broken)?;
            let file = String::from_utf8_lossy(entry.name_raw()).into_owned();
            let Some(name) = file.strip_suffix(".npy") else {
                return Err(Error::wrong_value(format!("it is a zip file that holds {file:?}, not arrays")));
            };
            let array = read_array(&mut entry).map_err(|error| error.context(format!("array {name:?}")))?;
            Ok((name.to_owned(), array))
        })
        .collect()
}

fn read_array(reader: &mut dyn Read) -> Result<Array> {
    let NpyHeader { item, mut shape, is_big_endian, is_fortran_order } = NpyHeader::read(reader)?;
    if is_fortran_order {
        shape.reverse();
    }
    let in_order =
        |stored: Tensor| if is_fortran_order { with_axes_reversed(stored.view()) } else { Ok(stored) };
    Ok(match item {
        Item::Number(dtype) => {
            Array::Numbers(in_order(read_elements(reader, dtype, &shape, is_big_endian)?)?)
        }
        Item::Text(width) => {
            let characters =
                read_elements(reader, DType::U32, &[&shape[..], &[width]].concat(), is_big_endian)?;
            let stored = Strings::new(&shape, strings(characters.data().typed(), width)?).map_err(broken)?;
            Array::Strings(if is_fortran_order { stored.at(&in_order(stored.places()?)?) } else { stored })
        }
    })
}

fn strings(characters: &[u32], width: usize) -> Result<Vec<String>> {
    let string = |padded: &[u32]| {
        let len = padded.iter().rposition(|&character| character != 0).map_or(0, |last| last + 1);
        let string: Option<String> = padded[..len].iter().copied().map(char::from_u32).collect();
        string.ok_or_else(|| broken("a string is not Unicode"))
    };
    characters.chunks(width.max(1)).map(string).collect()
}

fn read_elements(
    reader: &mut dyn Read,
    dtype: DType,
    shape: &[usize],
    is_big_endian: bool,
) -> Result<Tensor> {
    let mut tensor = Tensor::zeros(dtype.inner(), shape)?;
    let bytes = tensor.data_mut().bytes();
    reader.read_exact(bytes).map_err(broken)?;
    // Reading on to the end is what makes an archive verify its checksum.
    if reader.read(&mut [0]).map_err(broken)? != 0 {
        return Err(Error::wrong_value("more data follows the array: save one array to a file"));
    }
    if is_big_endian {
        bytes.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    Ok(tensor)
}

fn with_axes_reversed(source: TensorView) -> Result<Tensor> {
    let shape: Vec<_> = source.shape().iter().rev().copied().collect();
    let (size, mut target) = (source.dtype().size(), Tensor::zeros(source.dtype(), &shape)?);
    for (mut index, element) in target.data_mut().bytes().chunks_exact_mut(size).enumerate() {
        let mut offset = 0;
        for &len in source.shape() {
            offset = offset * len + index % len;
            index /= len;
        }
        element.copy_from_slice(&source.data().bytes()[offset * size..][..size]);
    }
    Ok(target)
}

/// Writes a `.npz` file, which appears whole or not at all. NumPy has no bfloat16, so that becomes float32.
pub fn write_npz(path: &Path, arrays: &[(&str, ArrayRef)]) -> Result<()> {
    write_whole_file(path, &archive(arrays).map_err(|error| write_failure(path, &error))?)
}

/// It is built in memory, because after a failed write the library prints to standard error.
fn archive(arrays: &[(&str, ArrayRef)]) -> io::Result<Vec<u8>> {
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    let mut archive = ZipWriter::new(io::Cursor::new(Vec::new()));
    for &(name, array) in arrays {
        archive.start_file(format!("{name}.npy"), options)?;
        match array {
            ArrayRef::Numbers(tensor) => write_array(&mut archive, tensor),
            ArrayRef::Strings(strings) => write_strings(&mut archive, strings),
        }?;
    }
    Ok(archive.finish()?.into_inner())
}

fn write_array(writer: &mut dyn Write, tensor: TensorView) -> io::Result<()> {
    let dtype = DType::from_inner(tensor.dtype());
    if dtype == DType::BF16 {
        let wide: Vec<_> = tensor.data().typed::<bf16>().iter().map(|element| element.to_f32()).collect();
        return write_array(
            writer,
            TensorView::new(tensor.shape(), wide[..].into()).map_err(io::Error::other)?,
        );
    }
    header::write(writer, Item::Number(dtype), tensor.shape())?;
    writer.write_all(tensor.data().bytes())
}

fn write_strings(writer: &mut dyn Write, strings: &Strings) -> io::Result<()> {
    let width = strings.elements().iter().map(|string| string.chars().count()).fold(1, usize::max);
    header::write(writer, Item::Text(width), strings.shape())?;
    strings.elements().iter().try_for_each(|string| {
        let padded = string.chars().map(u32::from).chain(std::iter::repeat(0)).take(width);
        writer.write_all(&Vec::from_iter(padded.flat_map(u32::to_le_bytes)))
    })
}
