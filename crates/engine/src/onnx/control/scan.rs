//! Scan: a loop over the slices of some tensors.

use halfwise_graph::{Tensor, TensorView, limits};
use halfwise_kernels::Cpu;

use super::{Body, Budget, Collected};
use crate::cpu::numeric::read;
use crate::onnx::control::sequence::{cut, stack};
use crate::onnx::support::eager::{Inputs, optional_tensor, tensor};
use crate::operator::{Loader, Operator, axis_index};
use crate::{Result, Value, ValueRef};

/// The axis along which a tensor is read or written, and whether that starts at its end.
type Walk = (i64, bool);

struct Scan {
    body: Body,
    carried: usize,
    reads: Vec<Walk>,
    writes: Vec<Walk>,
}

pub fn scan(node: &mut Loader) -> Result<Operator> {
    // In opset 8, everything has a batch axis, and the first input gives each sample's length.
    let is_batched = node.opset() < 9;
    let (arguments, outputs) = (node.node.inputs.len() - usize::from(is_batched), node.node.outputs.len());
    let scanned = node.int("num_scan_inputs")?.unwrap_or(0);
    ensure!(
        (arguments.saturating_sub(outputs).max(1) as i64..=arguments as i64).contains(&scanned),
        "num_scan_inputs {scanned} does not fit {arguments} inputs and {outputs} outputs"
    );
    let carried = arguments - scanned as usize;
    let directions = if is_batched { "directions" } else { "scan_input_directions" };
    let scan = Scan {
        carried,
        reads: walks(node, ["scan_input_axes", directions], arguments - carried)?,
        writes: walks(node, ["scan_output_axes", "scan_output_directions"], outputs - carried)?,
        body: Body::load(node, "body", arguments, outputs)?,
    };
    Operator::eager(move |cpu, inputs| {
        let arguments = (0..arguments).map(|index| tensor(inputs, index + usize::from(is_batched)));
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        let outputs = if is_batched {
            scan.run_batch(cpu, &arguments, inputs)
        } else {
            scan.run(cpu, &arguments, None, inputs)
        };
        Ok(outputs?.into_iter().map(Value::from).collect())
    })
}

fn walks(node: &mut Loader, names: [&str; 2], count: usize) -> Result<Vec<Walk>> {
    let mut read = |name: &str| {
        let values = node.ints(name)?.unwrap_or_else(|| vec![0; count]);
        ensure!(values.len() == count, "{name} is {values:?}, but must have {count} values");
        Ok(values)
    };
    let (axes, directions) = (read(names[0])?, read(names[1])?);
    ensure!(directions.iter().all(|way| (0..=1).contains(way)), "{} {directions:?} must be 0 or 1", names[1]);
    Ok(axes.into_iter().zip(directions).map(|(axis, direction)| (axis, direction == 1)).collect())
}

/// The slices of each tensor along its axis, which must be equally many.
fn unstack<'a>(cpu: &Cpu, tensors: impl Iterator<Item = (TensorView<'a>, i64)>) -> Result<Vec<Vec<Tensor>>> {
    let slices = |(tensor, axis): (TensorView, i64)| {
        let axis = axis_index(axis, tensor.shape().len())?;
        limits::check_sequence(tensor.shape()[axis], 0)?;
        cut(cpu, tensor, axis, &vec![1; tensor.shape()[axis]], false)
    };
    let lists = tensors.map(slices).collect::<Result<Vec<_>>>()?;
    let lens: Vec<usize> = lists.iter().map(Vec::len).collect();
    ensure!(
        lens.iter().all(|&len| len == lens[0]),
        "the inputs have the lengths {lens:?}, which must be equal"
    );
    Ok(lists)
}

impl Scan {
    /// Only the first `limit` slices are read. The outputs have zeros for the others.
    fn run(
        &self,
        cpu: &Cpu,
        arguments: &[TensorView],
        limit: Option<i64>,
        inputs: &Inputs,
    ) -> Result<Vec<Tensor>> {
        let (initial, scanned) = arguments.split_at(self.carried);
        let slices = unstack(cpu, scanned.iter().copied().zip(self.reads.iter().map(|&(axis, _)| axis)))?;
        let len = slices[0].len();
        let steps = limit.unwrap_or(len as i64);
        ensure!((0..=len as i64).contains(&steps), "the length {steps} is out of range for {len} steps");
        let mut state: Vec<Tensor> = initial.iter().map(|tensor| tensor.to_tensor()).collect();
        let (mut collected, budget) = (Collected::new(self.writes.len()), Budget::join());
        for (forward, backward) in (0..steps as usize).zip((0..steps as usize).rev()) {
            budget.spend()?;
            let current = slices.iter().zip(&self.reads);
            let current =
                current.map(|(slices, &(_, reversed))| &slices[if reversed { backward } else { forward }]);
            let arguments = state.iter().chain(current).map(|tensor| ValueRef::Tensor(tensor.view()));
            let mut results = self.body.run(arguments, inputs)?;
            collected.push(results.drain(self.carried..))?;
            state = results.into_iter().map(Value::into_tensor).collect::<Result<_>>()?;
        }
        for ((output, mut tensors), &(axis, reversed)) in
            (self.carried..).zip(collected.into_lists()).zip(&self.writes)
        {
            if reversed {
                tensors.reverse();
            }
            if tensors.len() < len {
                let like = tensors
                    .first()
                    .map_or_else(|| self.body.stack(cpu, output, &[], 0), |first| Ok(first.clone()))?;
                let shape = &like.shape()[usize::from(tensors.is_empty())..];
                tensors.resize(len, Tensor::zeros(like.dtype(), shape)?);
            }
            state.push(self.body.stack(cpu, output, &tensors, axis)?);
        }
        Ok(state)
    }

    fn run_batch(&self, cpu: &Cpu, arguments: &[TensorView], inputs: &Inputs) -> Result<Vec<Tensor>> {
        let samples = unstack(cpu, arguments.iter().map(|&tensor| (tensor, 0)))?;
        let batch = samples[0].len();
        ensure!(batch > 0, "the batch is empty");
        let lens = optional_tensor(inputs, 0)?.map(|lens| read::<i64>(cpu, lens.data()));
        let given = lens.as_ref().map_or(batch, |lens| lens.len());
        ensure!(given == batch, "there are {given} lengths for a batch of {batch}");
        let (mut collected, _shared) = (Collected::new(self.body.outputs.len()), Budget::join());
        for sample in 0..batch {
            let arguments: Vec<TensorView> = samples.iter().map(|slices| slices[sample].view()).collect();
            let outputs = self.run(cpu, &arguments, lens.as_ref().map(|lens| lens[sample]), inputs)?;
            collected.push(outputs.into_iter().map(Value::from))?;
        }
        collected.into_lists().map(|tensors| stack(cpu, &tensors, 0)).collect()
    }
}
