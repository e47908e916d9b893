//! Tensors kept on disk between passes, so that memory does not grow with the samples.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use halfwise_graph::Tensor;
use halfwise_report::{DType, Error, Result};

pub type NamedTensors = Vec<(String, Tensor)>;

/// A list of records in a temporary file that has no name, and so cannot outlive the process.
pub struct Spool(File);

impl Spool {
    pub fn new() -> Result<Self> {
        tempfile::tempfile().map(Self).map_err(failed)
    }

    pub fn push(&mut self, record: &[(String, Tensor)]) -> Result<()> {
        let mut out = BufWriter::new(&self.0);
        write_record(&mut out, record).and_then(|()| out.flush()).map_err(failed)
    }

    /// Starts from the first record. Nothing may be pushed from then on.
    pub fn replay(&self) -> Result<Replay<'_>> {
        (&self.0).rewind().map_err(failed)?;
        Ok(Replay(BufReader::new(&self.0)))
    }
}

fn failed(error: io::Error) -> Error {
    Error::io(&std::env::temp_dir(), &error).context("keeping the samples in a temporary file")
}

fn write_record(out: &mut impl Write, record: &[(String, Tensor)]) -> io::Result<()> {
    out.write_all(&record.len().to_ne_bytes())?;
    for (name, tensor) in record {
        let dtype = DType::ALL.iter().position(|it| it.inner() == tensor.dtype()).expect("all are listed");
        for number in [name.len(), dtype, tensor.shape().len()].iter().chain(tensor.shape()) {
            out.write_all(&number.to_ne_bytes())?;
        }
        out.write_all(name.as_bytes())?;
        out.write_all(tensor.data().bytes())?;
    }
    Ok(())
}

pub struct Replay<'a>(BufReader<&'a File>);

impl Replay<'_> {
    pub fn record(&mut self) -> Result<NamedTensors> {
        (0..self.number()?).map(|_| self.tensor()).collect()
    }

    fn tensor(&mut self) -> Result<(String, Tensor)> {
        let (name_len, dtype, rank) = (self.number()?, self.number()?, self.number()?);
        let shape: Vec<_> = (0..rank).map(|_| self.number()).collect::<Result<_>>()?;
        let (mut name, mut tensor) = (vec![0; name_len], Tensor::zeros(DType::ALL[dtype].inner(), &shape)?);
        self.0
            .read_exact(&mut name)
            .and_then(|()| self.0.read_exact(tensor.data_mut().bytes()))
            .map_err(failed)?;
        Ok((String::from_utf8_lossy(&name).into_owned(), tensor))
    }

    fn number(&mut self) -> Result<usize> {
        let mut bytes = [0; size_of::<usize>()];
        self.0.read_exact(&mut bytes).map_err(failed)?;
        Ok(usize::from_ne_bytes(bytes))
    }
}
