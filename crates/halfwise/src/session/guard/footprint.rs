//! What is measured of every run, to tell whether it is like those that were checked.

use halfwise_engine::Value;
use halfwise_kernels::{Cpu, all_finite};

use crate::ValueInfo;
use crate::convert::as_f64;
use crate::verified::RowRanges;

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
    pub fn new(cpu: &Cpu, inputs: RowRanges, declared: &[ValueInfo], values: &[Value]) -> Self {
        let mut outputs = RowRanges::default();
        for (info, value) in declared.iter().zip(values) {
            let floats = value.tensors().iter().filter(|tensor| tensor.dtype().is_float());
            floats.for_each(|tensor| outputs.add_sizes(cpu, info.name(), tensor.view()));
        }
        let mut tensors = values.iter().flat_map(Value::tensors);
        let makes_nan = outputs.has_not_finite()
            && !inputs.has_not_finite()
            && tensors.any(|it| !all_finite(cpu, it.data()) && as_f64(cpu, it).any(f64::is_nan));
        Self { inputs, outputs, makes_nan }
    }
}
