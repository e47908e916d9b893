//! Telling whether a step has made a float16 infinity or NaN of its own.

use std::collections::HashMap;

use halfwise_graph::{DType, Tensor};
use halfwise_kernels::activation::Activation;
use halfwise_kernels::cast::cast;
use halfwise_kernels::{Cpu, Slice, all_finite, all_rows_finite, f16, halt};

use super::{Binding, prepare};
use crate::Result;
use crate::hook::{self, Sighting};
use crate::ir::{Buffer, BufferId, Rows, Step};

/// A value below this stands for minus infinity, as float32's lowest does in a mask.
const MASK_CEILING: f32 = -1e30;

/// A step that has just run.
pub struct Ran<'a, F> {
    pub cpu: &'a Cpu,
    pub step: &'a Step,
    pub buffers: &'a [Buffer],
    pub binding: &'a Binding,
    /// Gives what it read and what it wrote.
    pub read: F,
}

impl<'a, 'b, F: Fn(BufferId) -> Slice<'b>> Ran<'a, F> {
    /// Tells the hooks if it has overflowed and one of them waits for that.
    pub fn inspect(&self) {
        if hook::awaits_overflow() && self.is_spoilt() {
            self.report();
        }
    }

    /// Tells the hooks of an infinity that it is known to have made, unless that was only handed on.
    pub fn report(&self) {
        if self.is_to_blame() {
            let sighting = Sighting { name: self.step.name.clone(), op_type: self.step.operations[0] };
            hook::tell(|hook| hook.overflow(&sighting));
        }
    }

    pub fn has_overflowed(&self) -> bool {
        self.is_spoilt() && self.is_to_blame()
    }

    /// Whether it computes, rather than copies, and has written a float16 infinity or NaN.
    fn is_spoilt(&self) -> bool {
        let is_clamped = matches!(
            self.step.op.epilogue().filter(|it| it.tail.is_none()).and_then(|it| it.activation),
            Some(Activation::Clip { min, max }) if f32::from(f16::MIN) <= min && max <= f16::MAX.into()
        );
        !is_clamped
            && !self.step.op.only_copies()
            && self.step.writes().any(|id| self.is_infinite(id, (self.read)(id)))
    }

    /// Whether it would have done so even if it had been given no infinity, NaN or mask.
    fn is_to_blame(&self) -> bool {
        self.fails_when_tamed().unwrap_or(true)
    }

    fn fails_when_tamed(&self) -> Result<bool> {
        let (cpu, mut step, mut inputs) = (self.cpu, self.step.clone(), HashMap::new());
        for id in step.reads() {
            inputs.extend(tamed(cpu, (self.read)(id))?.map(|tensor| (id, tensor)));
        }
        let bias = step.op.epilogue().map(|it| tamed(cpu, it.bias[..].into())).transpose()?.flatten();
        match step.op.epilogue_mut().zip(bias) {
            Some((epilogue, bias)) => epilogue.bias = bias.data().typed().into(),
            None if inputs.is_empty() => return Ok(true),
            None => {}
        }
        let read = |id| inputs.get(&id).map_or_else(|| (self.read)(id), Tensor::data);
        let room = |id| Ok(Tensor::zeros((self.read)(id).dtype(), &[(self.read)(id).len()])?);
        let results = prepare(&step, self.buffers, self.binding)?.evaluate(cpu, read, room)?;
        Ok(results.iter().any(|(id, result)| self.is_infinite(*id, result.data())))
    }

    fn is_infinite(&self, id: BufferId, values: Slice) -> bool {
        values.dtype() == DType::F16
            && !match self.buffers[id].rows() {
                Some(Rows { width, gap }) => all_rows_finite(self.cpu, values.typed(), [width, gap]),
                None => all_finite(self.cpu, values),
            }
    }
}

/// Whether a value of this type is neither an infinity, NaN nor a mask.
pub fn is_tame(dtype: DType, value: f64) -> bool {
    let mask = if dtype == DType::F16 { f16::MIN.into() } else { f64::from(MASK_CEILING) };
    mask < value && value < f64::INFINITY
}

/// A copy with ones in place of the infinities, NaN and masks, if there are any.
fn tamed(cpu: &Cpu, values: Slice) -> Result<Option<Tensor>> {
    if !values.dtype().is_float() {
        return Ok(None);
    }
    let is_tame = |value| is_tame(values.dtype(), value);
    let mut wide = halt::filled(0f64, values.len());
    cast(cpu, values, (&mut wide[..]).into(), false);
    if wide.iter().all(|&value| is_tame(value)) {
        return Ok(None);
    }
    wide.iter_mut().for_each(|value| *value = if is_tame(*value) { *value } else { 1.0 });
    let mut copy = Tensor::zeros(values.dtype(), &[values.len()])?;
    cast(cpu, wide[..].into(), copy.data_mut(), false);
    Ok(Some(copy))
}
