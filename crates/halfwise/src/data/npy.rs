//! NumPy's `.npy` and `.npz` files.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::npy_header::{self, Header, broken};
use crate::files::write_atomically;
use crate::target::write_failure;
use crate::{Error, Result, Tensor, TensorView, bf16};

pub(super) const NPZ_MAGIC: &[u8] = b"PK";

pub(super) fn read_npy(file: File) -> Result<Tensor> {
    read_array(&mut BufReader::new(file))
}

pub(super) fn read_npz(file: File) -> Result<Vec<(String, Tensor)>> {
    let broken = |error| Error::wrong_value(format!("the .npz file is cut off or broken: {error}"));
    let mut archive = ZipArchive::new(BufReader::new(file)).map_err(broken)?;
    (0..archive.len())
        .map(|index| {
            let mut entry = archive.by_index(index).map_err(broken)?;
            let file = String::from_utf8_lossy(entry.name_raw()).into_owned();
            let Some(name) = file.strip_suffix(".npy") else {
                return Err(Error::wrong_value(format!("it is a zip file that holds {file:?}, not arrays")));
            };
            let tensor = read_array(&mut entry).map_err(|error| error.context(format!("array {name:?}")))?;
            Ok((name.to_owned(), tensor))
        })
        .collect()
}

fn read_array(reader: &mut dyn Read) -> Result<Tensor> {
    let Header { dtype, mut shape, is_big_endian, is_fortran_order } = Header::read(reader)?;
    if is_fortran_order {
        shape.reverse();
    }
    let mut tensor = Tensor::zeros(dtype, &shape)?;
    let bytes = tensor.view_mut().into_bytes();
    reader.read_exact(bytes).map_err(broken)?;
    // Reading on to the end is what makes an archive verify its checksum.
    if reader.read(&mut [0]).map_err(broken)? != 0 {
        return Err(Error::wrong_value("more data follows the array: save one array to a file"));
    }
    if is_big_endian {
        bytes.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    if is_fortran_order { with_axes_reversed(tensor.view()) } else { Ok(tensor) }
}

fn with_axes_reversed(source: TensorView) -> Result<Tensor> {
    let shape: Vec<_> = source.shape().iter().rev().copied().collect();
    let (size, mut target) = (source.dtype().size(), Tensor::zeros(source.dtype(), &shape)?);
    for (mut index, element) in target.view_mut().into_bytes().chunks_exact_mut(size).enumerate() {
        let mut offset = 0;
        for &len in source.shape() {
            offset = offset * len + index % len;
            index /= len;
        }
        element.copy_from_slice(&source.as_bytes()[offset * size..][..size]);
    }
    Ok(target)
}

/// Writes named tensors as a NumPy `.npz` file, which appears whole or not at all.
///
/// NumPy has no bfloat16, so such a tensor is written as the same values in float32.
pub fn write_npz<'a>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (&'a str, TensorView<'a>)>,
) -> Result<()> {
    let path = path.as_ref();
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    let written = write_atomically(path, |file| {
        // It is built in memory, because after a failed write the library prints to standard error.
        let mut archive = ZipWriter::new(io::Cursor::new(Vec::new()));
        for (name, tensor) in tensors {
            archive.start_file(format!("{name}.npy"), options)?;
            write_array(&mut archive, tensor)?;
        }
        file.write_all(archive.finish()?.get_ref())
    });
    written.map_err(|error| write_failure(path, &error))
}

fn write_array(writer: &mut dyn Write, tensor: TensorView) -> io::Result<()> {
    if let Ok(elements) = tensor.as_slice::<bf16>() {
        let wide: Vec<_> = elements.iter().map(|element| element.to_f32()).collect();
        return write_array(writer, TensorView::new(tensor.shape(), &wide).map_err(io::Error::other)?);
    }
    npy_header::write(writer, tensor.dtype(), tensor.shape())?;
    writer.write_all(tensor.as_bytes())
}
