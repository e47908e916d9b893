//! A run's copies to and from the host. They go through page-locked memory, since any other copy is a wait.

use halfwise_graph::Tensor;

use crate::launch::Array;
use crate::nvidia::driver::Pinned;
use crate::nvidia::{Address, Stream};
use crate::{Gpu, Result};

/// The GPU reads one piece of this many bytes while the next is copied.
const PIECE: usize = 1 << 20;

/// A dense array on the GPU, and its shape.
pub(super) type Shaped = (Array, Vec<usize>);

#[derive(Default)]
pub(super) struct Staging {
    outgoing: Option<Pinned>,
    incoming: Option<Pinned>,
    /// The stream that may still read what is outgoing.
    reader: Option<Stream>,
}

impl Staging {
    /// Queues copies to the GPU.
    pub fn send(&mut self, gpu: &'static Gpu, copies: &[(&[u8], Address)], stream: Stream) -> Result<()> {
        self.reader.replace(stream).map_or(Ok(()), |reader| gpu.context.wait(reader))?;
        let mut room = reserve(gpu, &mut self.outgoing, copies.iter().map(|copy| copy.0.len()).sum())?;
        for &(bytes, address) in copies {
            for (piece, to) in bytes.chunks(PIECE).zip((address..).step_by(PIECE)) {
                let staged = room.split_off_mut(..piece.len()).expect("there is room");
                staged.copy_from_slice(piece);
                // SAFETY: the memory is neither written nor freed before `reader` has been waited for.
                unsafe { gpu.context.start_upload(staged, to, stream) }?;
            }
        }
        Ok(())
    }

    /// Copies arrays to the host, and waits for the stream once.
    pub fn fetch(&mut self, gpu: &'static Gpu, arrays: &[Shaped], stream: Stream) -> Result<Vec<Tensor>> {
        let sizes = arrays.iter().map(|(array, _)| array.bytes());
        let mut room = reserve(gpu, &mut self.incoming, sizes.clone().sum())?;
        let mut staged = Vec::from_iter(sizes.map(|size| room.split_off_mut(..size).expect("there is room")));
        let start = |((array, _), bytes): (&Shaped, &mut &mut [u8])| {
            // SAFETY: the bytes are not touched before the wait below.
            unsafe { gpu.context.start_download(array.start(), bytes, stream) }
        };
        let started = arrays.iter().zip(&mut staged).try_for_each(start);
        gpu.context.wait(stream).and(started)?;
        self.reader.take_if(|reader| *reader == stream);
        let tensor = |((array, shape), bytes): (&Shaped, &mut [u8])| {
            let mut tensor = Tensor::unwritten(array.dtype, shape)?;
            tensor.data_mut().bytes().copy_from_slice(bytes);
            Ok(tensor)
        };
        arrays.iter().zip(staged).map(tensor).collect()
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // Only a run that unwound leaves a reader, whose stream may be gone by now.
        if self.reader.is_some() {
            std::mem::forget(self.outgoing.take());
        }
    }
}

/// At least so many bytes. Locking pages is slow, so memory that has to grow gets room to spare.
fn reserve<'a>(gpu: &'static Gpu, memory: &'a mut Option<Pinned>, bytes: usize) -> Result<&'a mut [u8]> {
    let len = memory.as_mut().map_or(0, |memory| memory.bytes().len());
    if len < bytes {
        *memory = None;
        *memory = Some(Pinned::new(&gpu.context, bytes.max(len + len / 2))?);
    }
    Ok(memory.as_mut().map_or(&mut [], Pinned::bytes))
}
