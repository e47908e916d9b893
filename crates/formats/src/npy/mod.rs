//! NumPy's `.npy` and `.npz` files.

mod header;

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use halfwise_graph::{Tensor, TensorView};
use halfwise_kernels::bf16;
use halfwise_report::{DType, Error, Result, write_failure, write_whole_file};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

pub(crate) use self::header::NPY_MAGIC;
use self::header::{NpyHeader, broken};

pub(crate) const NPZ_MAGIC: &[u8] = b"PK";

pub fn read_npy(file: File) -> Result<Tensor> {
    read_array(&mut BufReader::new(file))
}

pub fn read_npz(file: File) -> Result<Vec<(String, Tensor)>> {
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
    let NpyHeader { dtype, mut shape, is_big_endian, is_fortran_order } = NpyHeader::read(reader)?;
    if is_fortran_order {
        shape.reverse();
    }
    let mut tensor = Tensor::zeros(dtype.inner(), &shape)?;
    let bytes = tensor.data_mut().bytes();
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
pub fn write_npz(path: &Path, tensors: &[(&str, TensorView)]) -> Result<()> {
    write_whole_file(path, &archive(tensors).map_err(|error| write_failure(path, &error))?)
}

/// It is built in memory, because after a failed write the library prints to standard error.
fn archive(tensors: &[(&str, TensorView)]) -> io::Result<Vec<u8>> {
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    let mut archive = ZipWriter::new(io::Cursor::new(Vec::new()));
    for &(name, tensor) in tensors {
        archive.start_file(format!("{name}.npy"), options)?;
        write_array(&mut archive, tensor)?;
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
    header::write(writer, dtype, tensor.shape())?;
    writer.write_all(tensor.data().bytes())
}
