//! The inputs of a few checked runs. They need no second check, and a saved file is verified on them.

use std::collections::VecDeque;

use halfwise_engine::Value;
use halfwise_kernels::fork::Lock;

const MOST_SAMPLES: usize = 8;
/// The latest sample is kept whatever its size.
const MOST_BYTES: usize = 4 << 20;

/// One run's inputs by name.
pub type RunInputs = Vec<(String, Value)>;

#[derive(Default)]
pub(crate) struct CheckedRuns(Lock<VecDeque<RunInputs>>);

impl CheckedRuns {
    /// Inputs that are not `new` only take room that is spare.
    pub(super) fn keep(&self, inputs: &RunInputs, is_new: bool) {
        self.0.with(|samples| {
            match is_new {
                true => samples.push_back(inputs.clone()),
                false => samples.push_front(inputs.clone()),
            }
            while samples.len() > MOST_SAMPLES || samples.len() > 1 && bytes(samples) > MOST_BYTES {
                samples.pop_front();
            }
        });
    }

    pub(super) fn contain(&self, inputs: &RunInputs) -> bool {
        self.all().contains(inputs)
    }

    pub fn all(&self) -> Vec<RunInputs> {
        self.0.with(|samples| samples.iter().cloned().collect())
    }
}

fn bytes(samples: &VecDeque<RunInputs>) -> usize {
    let tensors = samples.iter().flatten().flat_map(|(_, value)| value.tensors());
    tensors.map(|tensor| tensor.data().bytes().len()).sum()
}
