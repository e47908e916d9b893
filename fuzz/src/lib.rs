//! What the fuzz targets share. A case is an ONNX file whose inputs' defaults are the values to feed.

mod mutate;
mod values;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use fastrand::Rng;
use halfwise::{DType, Limits, Model, Tensor, TensorView};
use halfwise_graph::{self as graph, Bytes, Constant, limits, onnx};
pub use mutate::mutate;

/// Work that does not stop when it is asked to then runs into libFuzzer's own timeout.
const PATIENCE: Duration = Duration::from_millis(300);

/// Small, so that what is within them is quick.
fn small_limits() -> Limits {
    let mut limits = Limits::default();
    (limits.tensor_bytes, limits.function_bytes, limits.loop_iterations) = (1 << 18, 1 << 20, 200);
    limits
}

pub fn parse(bytes: &[u8]) -> Option<graph::Model> {
    limits::enforce(small_limits(), || onnx::from_bytes(Bytes::copy_from_slice(bytes)).ok())
}

pub fn open(bytes: Vec<u8>) -> halfwise::Result<Model> {
    Model::builder().limits(small_limits()).open_bytes(bytes)
}

pub struct Case {
    pub model: Model,
    pub feeds: Vec<(String, Tensor)>,
    /// For choosing options. It depends only on the file.
    pub rng: Rng,
}

impl Case {
    /// Some inputs are fed and others stay constants, since operators treat the two differently.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let (mut model, mut hasher) = (parse(bytes)?, DefaultHasher::new());
        bytes.hash(&mut hasher);
        let (mut rng, mut feeds) = (Rng::with_seed(hasher.finish()), Vec::new());
        let graph::Graph { inputs, initializers, .. } = &mut model.graph;
        initializers.retain(|stored| {
            let place = inputs.iter().position(|input| input.name == stored.name);
            let is_fed = place.is_some_and(|place| rng.u8(..8) < if place == 0 { 7 } else { 4 });
            let (Constant::Dense(tensor), true) = (&stored.value, is_fed) else { return true };
            feeds.push((stored.name.clone(), public(&tensor.detached())));
            false
        });
        Some(Self { model: open(onnx::to_bytes(&model).ok()?).ok()?, feeds, rng })
    }
}

fn public(tensor: &graph::Tensor) -> Tensor {
    let dtype = *DType::ALL.iter().find(|it| it.name() == tensor.dtype().name()).expect("all are listed");
    TensorView::from_bytes(dtype, tensor.shape(), tensor.data().bytes()).expect("it is a tensor").to_tensor()
}

/// Runs `work`, which may fail, but only with one line of text.
pub fn briefly<R>(work: impl FnOnce() -> halfwise::Result<R>) -> Option<R> {
    let deadline = Instant::now() + PATIENCE;
    let outcome = halfwise::interruptible(move || Instant::now() > deadline, work);
    outcome.map_err(|error| assert!(!error.to_string().contains(char::is_control), "{error:?}")).ok()
}
