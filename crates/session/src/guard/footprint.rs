//! What is measured of every run, to tell whether it is like those that were checked.

use halfwise_amp::as_f64;
use halfwise_convert::RowRanges;
use halfwise_engine::{Value, ValueRef};
use halfwise_kernels::{DType, all_finite};

use crate::Programs;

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
    pub fn new(programs: &Programs, inputs: RowRanges, values: &[Value]) -> Self {
        let (cpu, interface, mut outputs) = (programs.cpu(), &programs.interface, RowRanges::default());
        let named = interface.outputs.iter().map(|output| &output.name).zip(values);
        for (name, value) in named.filter(|(name, _)| !interface.is_cache(name)) {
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

/// The ranges of inputs in ordinary memory.
///
/// Of a decoder's cache it takes only the length. Measuring that would take longer than the token, and all that
/// it holds was made by runs that were measured themselves. The same goes for a decoder's integers: a token's
/// number says nothing of it, and positions grow with the length.
pub fn ranges_of<'a>(
    programs: &Programs,
    inputs: impl Iterator<Item = (&'a str, ValueRef<'a>)>,
) -> RowRanges {
    let (cpu, interface, mut ranges) = (programs.cpu(), &programs.interface, RowRanges::default());
    let has_only_length =
        |name, dtype: DType| interface.is_cache(name) || !interface.caches.is_empty() && !dtype.is_float();
    for (name, input) in inputs {
        match input {
            ValueRef::Tensor(tensor) if has_only_length(name, tensor.dtype()) => {
                ranges.add_length(name, tensor.shape())
            }
            ValueRef::Tensor(tensor) => ranges.add(cpu, name, tensor, tensor.shape()),
            ValueRef::Sequence(sequence) => sequence
                .tensors
                .iter()
                .for_each(|tensor| ranges.add(cpu, name, tensor.view(), tensor.shape())),
        }
    }
    ranges
}
