//! Checking each step of a run for values that leave float16's range.
//!
//! The watch belongs to the calling thread, so it also covers the programs of subgraphs.

use std::cell::RefCell;
use std::sync::Arc;

use halfwise_graph::{DType, Tensor};
use halfwise_kernels::activation::Activation;
use halfwise_kernels::cast::cast;
use halfwise_kernels::{Cpu, Slice, all_finite, f16, halt};

use super::step::{BufferId, Step};
use crate::Result;
use crate::operator::{Io, Kernel, Product};

/// A value below this stands for minus infinity, as float32's lowest does in a mask.
const MASK_CEILING: f32 = -1e30;

/// Looks for the first step that makes a float16 infinity or NaN of its own.
pub struct Watch;

/// The step that a [`Watch`] found.
#[derive(Clone, Debug)]
pub struct Sighting {
    /// The first of the nodes that the step computes, and its operator.
    pub name: Arc<str>,
    pub op_type: &'static str,
}

thread_local! {
    /// Whether a watch is on, and what it has seen.
    static ACTIVE: RefCell<Option<Option<Sighting>>> = const { RefCell::new(None) };
}

impl Watch {
    /// Watches every program that `work` runs.
    pub fn during<R>(work: impl FnOnce() -> R) -> (R, Option<Sighting>) {
        // Work that halts must end its watch too.
        struct Restore(Option<Option<Sighting>>);
        impl Drop for Restore {
            fn drop(&mut self) {
                ACTIVE.set(self.0.take());
            }
        }
        let _outer = Restore(ACTIVE.replace(Some(None)));
        (work(), ACTIVE.take().flatten())
    }

    /// Whether the calling thread has yet to see the overflow that it watches for.
    pub fn awaits_overflow() -> bool {
        ACTIVE.with_borrow(|active| matches!(active, Some(None)))
    }

    /// Tells the watch that `step` made a float16 infinity on another device, if only on its way to `outputs`.
    pub fn report(cpu: &Cpu, step: &Step, inputs: &[Tensor], outputs: &[Tensor]) {
        if Call::of(cpu, step, |id| step.find(id, inputs, outputs)).is_to_blame() {
            sight(step);
        }
    }
}

/// Looks at a step that has just run, if a watch is on.
pub(super) fn inspect<'a>(cpu: &'a Cpu, step: &'a Step, read: impl Fn(BufferId) -> Slice<'a>) {
    if Watch::awaits_overflow()
        && is_spoilt(cpu, &step.kernel, step.operations[0], step.writes().map(&read))
        && Call::of(cpu, step, read).is_to_blame()
    {
        sight(step);
    }
}

fn sight(step: &Step) {
    ACTIVE.set(Some(Some(Sighting { name: step.name.clone(), op_type: step.operations[0] })));
}

/// Whether a kernel that computes, rather than copies, has written a float16 infinity or NaN.
pub(super) fn is_spoilt<'a>(
    cpu: &Cpu,
    kernel: &Kernel,
    op_type: &str,
    mut outputs: impl Iterator<Item = Slice<'a>>,
) -> bool {
    const ONLY_COPY: [&str; 12] = [
        "Concat",
        "ConstantOfShape",
        "Expand",
        "Gather",
        "Layout",
        "MaxPool",
        "OneHot",
        "Pad",
        "Slice",
        "Split",
        "Tile",
        "Transpose",
    ];
    let is_clamped = matches!(
        kernel,
        Kernel::Product(Product { activation: Some(Activation::Clip { min, max }), .. })
            if f32::from(f16::MIN) <= *min && *max <= f16::MAX.into()
    );
    !is_clamped
        && outputs.any(|output| {
            output.dtype() == DType::F16 && !ONLY_COPY.contains(&op_type) && !all_finite(cpu, output)
        })
}

/// A call of a kernel that has yielded an infinity or NaN.
pub(super) struct Call<'a> {
    pub cpu: &'a Cpu,
    pub kernel: &'a Kernel,
    pub inputs: Vec<Option<Slice<'a>>>,
    pub outputs: Vec<Option<Slice<'a>>>,
}

impl<'a> Call<'a> {
    fn of(cpu: &'a Cpu, step: &'a Step, read: impl Fn(BufferId) -> Slice<'a>) -> Self {
        let [inputs, outputs] =
            [&step.inputs, &step.outputs].map(|ids| ids.iter().map(|id| id.map(&read)).collect());
        Self { cpu, kernel: &step.kernel, inputs, outputs }
    }

    /// Whether it would have done so even if it had been given no infinity, NaN or mask.
    pub fn is_to_blame(&self) -> bool {
        self.fails_when_tamed().unwrap_or(true)
    }

    fn fails_when_tamed(&self) -> Result<bool> {
        let cpu = self.cpu;
        let tame = |given: Option<Slice>| given.map_or(Ok(None), |it| tamed(cpu, it));
        let tamed_inputs = self.inputs.iter().map(|&it| tame(it)).collect::<Result<Vec<_>>>()?;
        let product = if let Kernel::Product(product) = self.kernel { Some(product) } else { None };
        let tamed_bias = tame(product.map(|it| it.bias[..].into()))?;
        if tamed_inputs.iter().chain([&tamed_bias]).all(Option::is_none) {
            return Ok(true);
        }
        let room =
            |output: &Option<Slice>| output.map(|it| Tensor::zeros(it.dtype(), &[it.len()])).transpose();
        let mut results = self.outputs.iter().map(room).collect::<std::result::Result<Vec<_>, _>>()?;
        let inputs = tamed_inputs.iter().zip(&self.inputs);
        let mut io = Io {
            cpu,
            inputs: inputs.map(|(tamed, &given)| tamed.as_ref().map(Tensor::data).or(given)).collect(),
            outputs: results.iter_mut().map(|it| it.as_mut().map(Tensor::data_mut)).collect(),
        };
        match product.zip(tamed_bias) {
            Some((product, bias)) => product.run(&mut io, bias.data().typed()),
            None => self.kernel.run(&mut io)?,
        }
        drop(io);
        Ok(results.iter().flatten().any(|it| it.dtype() == DType::F16 && !all_finite(cpu, it.data())))
    }
}

/// A copy with ones in place of the infinities, NaN and masks, if there are any.
fn tamed(cpu: &Cpu, values: Slice) -> Result<Option<Tensor>> {
    if !values.dtype().is_float() {
        return Ok(None);
    }
    let mask = if values.dtype() == DType::F16 { f16::MIN.into() } else { f64::from(MASK_CEILING) };
    let is_tame = |value: f64| mask < value && value < f64::INFINITY;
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
