//! Checking each step of a run for values that leave float16's range.
//!
//! The watch belongs to the calling thread, so it also covers the programs of subgraphs.

use std::cell::RefCell;
use std::sync::Arc;

use halfwise_graph::{DType, Tensor};
use halfwise_kernels::activation::Activation;
use halfwise_kernels::{Cpu, Slice, count_infinities};

use super::step::{Buffer, BufferId, Origin, Step};
use crate::operator::{Kernel, Product};

/// What to look for.
#[derive(Clone, Copy, Debug)]
pub enum Watch {
    /// The first step that makes a float16 infinity of its own.
    Overflow,
    /// Every step that yields, or is fed from outside, a finite float32 value of at least this magnitude.
    Reaching(f32),
}

/// A step that was seen to do what a [`Watch`] looks for.
#[derive(Clone, Debug)]
pub struct Sighting {
    /// The first of the nodes that the step computes, and its operator.
    pub name: Arc<str>,
    pub op_type: &'static str,
    /// The largest magnitude that it met.
    pub magnitude: f32,
}

thread_local! {
    static ACTIVE: RefCell<Option<(Watch, Vec<Sighting>)>> = const { RefCell::new(None) };
}

impl Watch {
    /// Watches every program that `work` runs. The sightings are in running order, one for each step.
    pub fn during<R>(self, work: impl FnOnce() -> R) -> (R, Vec<Sighting>) {
        // Work that halts must end its watch too.
        struct Restore(Option<(Watch, Vec<Sighting>)>);
        impl Drop for Restore {
            fn drop(&mut self) {
                ACTIVE.set(self.0.take());
            }
        }
        let _outer = Restore(ACTIVE.replace(Some((self, Vec::new()))));
        (work(), ACTIVE.take().map(|(_, sightings)| sightings).unwrap_or_default())
    }

    /// Whether the calling thread has yet to see the overflow that it watches for.
    pub fn awaits_overflow() -> bool {
        ACTIVE
            .with_borrow(|active| matches!(active, Some((Self::Overflow, sightings)) if sightings.is_empty()))
    }

    /// Tells the watch that `step` made a float16 infinity on another device, if only on its way to `outputs`.
    pub fn report(cpu: &Cpu, step: &Step, inputs: &[Tensor], outputs: &[Tensor]) {
        let op_type = step.operations[0];
        let is_its_own = inputs.iter().all(|it| count_infinities(cpu, it.data()) == 0)
            || overflowed(cpu, op_type, inputs.iter().map(Tensor::data), outputs.iter().map(Tensor::data));
        ACTIVE.with_borrow_mut(|active| {
            if let Some((_, sightings)) = active.as_mut().filter(|_| is_its_own) {
                sightings.push(Sighting { name: step.name.clone(), op_type, magnitude: f32::INFINITY });
            }
        });
    }
}

/// Looks at a step that has just run, if a watch is on.
pub(super) fn inspect<'a>(cpu: &Cpu, step: &Step, buffers: &[Buffer], read: impl Fn(BufferId) -> Slice<'a>) {
    ACTIVE.with_borrow_mut(|active| {
        let Some((watch, sightings)) = active else { return };
        let magnitude = match *watch {
            Watch::Overflow => {
                let is_first = sightings.is_empty() && !is_clamped(&step.kernel);
                let (inputs, outputs) = (step.reads().map(&read), step.writes().map(&read));
                (is_first && overflowed(cpu, step.operations[0], inputs, outputs)).then_some(f32::INFINITY)
            }
            Watch::Reaching(limit) => {
                let fed = step.reads().filter(|&id| matches!(buffers[id].origin, Origin::Input(_)));
                let largest = fed.chain(step.writes()).map(|id| largest_finite(read(id))).fold(0.0, f32::max);
                Some(largest).filter(|&largest| largest >= limit)
            }
        };
        let Some(magnitude) = magnitude else { return };
        match sightings.iter_mut().find(|seen| Arc::ptr_eq(&seen.name, &step.name)) {
            Some(seen) => seen.magnitude = seen.magnitude.max(magnitude),
            None => {
                sightings.push(Sighting { name: step.name.clone(), op_type: step.operations[0], magnitude })
            }
        }
    });
}

/// Whether an operator made float16 infinities that it was not given, as a mask gives them.
pub(super) fn overflowed<'a>(
    cpu: &Cpu,
    op_type: &str,
    inputs: impl Iterator<Item = Slice<'a>>,
    outputs: impl Iterator<Item = Slice<'a>>,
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
    if ONLY_COPY.contains(&op_type) {
        return false;
    }
    let halves = outputs.filter(|output| output.dtype() == DType::F16);
    let (made, len) =
        halves.fold((0, 0), |(made, len), it| (made + count_infinities(cpu, it), len + it.len()));
    // Where an operator is not elementwise, one infinity may reach every result.
    let is_elementwise = matches!(op_type, "Cast" | "Add" | "Sub" | "Mul" | "Div" | "Sum");
    let reach = |input: Slice| if is_elementwise { len / input.len().max(1) } else { len };
    made > 0
        && made
            > inputs
                .map(|it| count_infinities(cpu, it).saturating_mul(reach(it).max(1)))
                .fold(0, usize::saturating_add)
}

fn is_clamped(kernel: &Kernel) -> bool {
    matches!(kernel, Kernel::Product(Product { activation: Some(Activation::Clip { min, max }), .. }) if -65504.0 <= *min && *max <= 65504.0)
}

fn largest_finite(values: Slice) -> f32 {
    let values: &[f32] = if values.dtype() == DType::F32 { values.typed() } else { &[] };
    values.iter().map(|value| value.abs()).filter(|magnitude| magnitude.is_finite()).fold(0.0, f32::max)
}
