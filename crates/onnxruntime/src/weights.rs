//! Taking over the float32 weights, which ONNX Runtime is about to free and which checks and repairs will need.
//!
//! They are not the model file's, since ONNX Runtime has folded other nodes into them. So they go into a temporary file
//! that has no name, and take memory only while they are read.

use std::io::{BufWriter, Write};

use halfwise_graph::{Constant, Error, Model, Tensor, map_open};

use crate::ort::{Log, Result, Severity};
use crate::translate::Lent;

/// A smaller tensor is not worth the disk.
const LEAST_STORED: usize = 16 << 10;
const ALIGNMENT: usize = 64;

/// A model that the user gave as bytes may be a secret, and is never written to disk.
pub fn take_over(lent: Lent, may_store: bool, log: Log) -> Result<Model> {
    // SAFETY: each initializer is replaced below, by a stored tensor or by a copy.
    let mut model = unsafe { lent.into_model() };
    let mut large = Vec::new();
    for_each_weight(&mut model, |tensor| large.extend(is_large(tensor).then(|| tensor.clone())));
    let stored =
        (may_store && !large.is_empty()).then(|| store(&large)).transpose().unwrap_or_else(|error| {
            log.say(
                Severity::Warning,
                format_args!(
                    "the float32 weights stay in memory, since no temporary file holds them: {error}"
                ),
            );
            None
        });
    let mut stored = stored.into_iter().flatten();
    for_each_weight(&mut model, |tensor| {
        *tensor = is_large(tensor).then(|| stored.next()).flatten().unwrap_or_else(|| tensor.detached())
    });
    Ok(model)
}

fn is_large(tensor: &Tensor) -> bool {
    tensor.data().bytes().len() >= LEAST_STORED
}

fn for_each_weight(model: &mut Model, mut visit: impl FnMut(&mut Tensor)) {
    model.graph.walk_mut(&mut |graph| {
        for initializer in &mut graph.initializers {
            if let Constant::Dense(tensor) = &mut initializer.value {
                visit(tensor);
            }
        }
    });
}

/// The same tensors, as slices of a mapped file.
fn store(tensors: &[Tensor]) -> Result<Vec<Tensor>, Error> {
    let (file, mut places, mut end) = (tempfile::tempfile()?, Vec::new(), 0usize);
    let mut writer = BufWriter::new(&file);
    for bytes in tensors.iter().map(|tensor| tensor.data().bytes()) {
        let start = end.next_multiple_of(ALIGNMENT);
        writer.write_all(&[0; ALIGNMENT][..start - end])?;
        writer.write_all(bytes)?;
        end = start + bytes.len();
        places.push(start..end);
    }
    writer.flush()?;
    let mapped = map_open(&file)?;
    tensors
        .iter()
        .zip(places)
        .map(|(it, place)| Ok(Tensor::from_bytes(it.dtype(), it.shape(), mapped.slice(place))?))
        .collect()
}
