//! Merging steps, so that values stay in float32 and in cache between them.
//!
//! Fusion sees buffers and [`Role`](crate::operator::Role)s rather than nodes, so it looks through
//! reshapes, and does not care which operator an exporter chose. It changes only how values are
//! rounded: each condition that a formula depends on is checked, and a near miss is left as it is.

mod attention;
mod casts;
mod epilogue;
mod excitation;
mod expansion;
mod flow;
mod gate;
mod norm;
mod preactivation;

use flow::Flow;
use halfwise_kernels::Cpu;

use super::step::{BufferId, Step, Steps};
use crate::Options;
use crate::operator::Planned;

pub(super) fn fuse(options: &Options, steps: &mut Steps) {
    // A fusion whose steps cannot tell a back end their work is for the CPU alone.
    let (cpu, is_for_cpu) = (&options.cpu, options.backend.is_none());
    replace_written_out(cpu, steps);
    steps.prune();
    casts::skip_widening(steps);
    steps.prune();
    if is_for_cpu {
        at_every_step(steps, excitation::absorb_previous);
        steps.prune();
    }
    epilogue::fuse(cpu, steps);
    casts::absorb(steps);
    if is_for_cpu {
        at_every_step(steps, expansion::absorb_previous);
        at_every_step(steps, preactivation::absorb_previous);
    }
}

/// Lets the step at each place take over those before it. It gives `None` where its pattern is not there.
fn at_every_step(steps: &mut Steps, absorb: fn(&mut Steps, &Links, usize) -> Option<()>) {
    let links = Links::new(steps);
    for place in 0..steps.steps.len() {
        absorb(steps, &links, place);
    }
}

/// One kernel for what an exporter wrote out as several nodes.
struct Fused {
    operation: &'static str,
    planned: Planned,
    inputs: Vec<Option<BufferId>>,
    output: BufferId,
}

/// Each pattern is recognised from one step that it must have. Its kernel takes the place of the
/// last of its steps, and the others are left for pruning, so any that is still wanted stays.
fn replace_written_out(cpu: &Cpu, steps: &mut Steps) {
    let links = Links::new(steps);
    let flow = Flow { cpu, steps, links: &links };
    let recognise = |step: &Step| {
        let patterns = [attention::recognise, norm::recognise, gate::recognise];
        let Fused { operation, planned, inputs, output } =
            patterns.iter().find_map(|find| find(flow, step))?;
        let (name, Planned { kernel, flops, .. }) = (step.name.clone(), planned);
        let step =
            Step { name, operations: vec![operation], kernel, inputs, outputs: vec![Some(output)], flops };
        Some((links.writers[output]?, step))
    };
    let replacements: Vec<(usize, Step)> = steps.steps.iter().flatten().filter_map(recognise).collect();
    for (place, step) in replacements {
        steps.steps[place] = Some(step);
    }
}

/// The places of the steps that write and read each buffer.
struct Links {
    writers: Vec<Option<usize>>,
    readers: Vec<Vec<usize>>,
}

impl Links {
    /// Stands for whoever reads the stage's outputs.
    const OUTSIDE: usize = usize::MAX;

    fn new(steps: &Steps) -> Self {
        let (mut writers, mut readers) =
            (vec![None; steps.buffers.len()], vec![Vec::new(); steps.buffers.len()]);
        for (index, step) in steps.steps.iter().enumerate() {
            step.iter().flat_map(Step::writes).for_each(|id| writers[id] = Some(index));
            step.iter().flat_map(Step::reads).for_each(|id| readers[id].push(index));
        }
        steps.outputs.iter().for_each(|&id| readers[id].push(Self::OUTSIDE));
        Self { writers, readers }
    }

    /// The step that writes the first input of `step`, and its place, if nothing else reads that.
    fn feeding_only<'a>(&self, step: &Step, steps: &'a Steps) -> Option<(usize, &'a Step)> {
        let (place, [_]) = (self.writers[step.input()]?, self.readers(step.input())?);
        Some((place, steps.steps[place].as_ref()?))
    }

    /// The steps that read a buffer, in order, if there are exactly `N` reads and all are by steps.
    fn readers<const N: usize>(&self, id: BufferId) -> Option<[usize; N]> {
        self.readers[id][..].try_into().ok().filter(|readers: &[usize; N]| !readers.contains(&Self::OUTSIDE))
    }
}
