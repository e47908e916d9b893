//! What is measured of every run, to tell whether it is like those that were checked.

use halfwise_amp::as_f64;
use halfwise_convert::RowRanges;
use halfwise_engine::Value;
use halfwise_kernels::{Cpu, all_finite};

#[derive(Default)]
pub(super) struct Footprint {
    pub inputs: RowRanges,
    /// Their sizes alone, since a result that is unusually small may be what cancellation left. Empty if
    /// the outputs are on a GPU.
    pub outputs: RowRanges,
    /// Whether it made NaN of finite inputs.
    pub makes_nan: bool,
}

impl Footprint {
    pub fn new(cpu: &Cpu, inputs: RowRanges, names: &[String], values: &[Value]) -> Self {
        let mut outputs = RowRanges::default();
        for (name, value) in names.iter().zip(values) {
            let floats = value.tensors().iter().filter(|tensor| tensor.dtype().is_float());
            floats.for_each(|tensor| outputs.add_sizes(cpu, name, tensor.view()));
        }
        let mut tensors = values.iter().flat_map(Value::tensors);
        let makes_nan = outputs.has_not_finite()
            && !inputs.has_not_finite()
            && tensors.any(|it| !all_finite(cpu, it.data()) && as_f64(cpu, it).any(f64::is_nan));
        Self { inputs, outputs, makes_nan }
    }
}
