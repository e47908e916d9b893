//! Choosing the results that a whole run scans for overflow.
//!
//! NVIDIA's libraries raise no alarm, and scanning all that they write would take a fifth of a ResNet's time. But
//! most steps cannot hide an infinity: it leaves an infinity or NaN in their own result. It is enough to scan where
//! such a chain ends. The run that follows an alarm scans every step, and so finds the one to blame.

use halfwise_engine::backend::Plan;
use halfwise_engine::ir::{BufferId, Convolution, Op, Step};
use halfwise_kernels::activation::Activation;
use halfwise_kernels::{DType, f16};

use crate::launch::Launch;

/// If this many of a convolution's filters do not show both signs, its input is scanned.
const MOST_FILTERS: usize = 32;

/// For each step, whether its output must be scanned for infinities and NaN.
pub(crate) fn scanned_steps(plan: &Plan, launches: &[Option<Vec<Launch>>]) -> Vec<bool> {
    let steps = Vec::from_iter(plan.steps().zip(launches));
    let (mut readers, mut is_suspect) = (vec![Vec::new(); plan.buffers().len()], vec![false; steps.len()]);
    for (place, (step, _)) in steps.iter().enumerate() {
        step.op.operands().for_each(|(role, id)| readers[id].push((place, role)));
    }
    let outputs = Vec::from_iter(plan.outputs().map(|output| output.0));
    let must_scan = |(place, &(step, launches)): (usize, &(&Step, &Option<Vec<Launch>>))| {
        if !is_suspect[place] && !launches.iter().flatten().any(Launch::is_scan) {
            return false;
        }
        let (id, is_rectified) = (step.output(), activation(step) == Some(Activation::Relu));
        let shows_it = |&(reader, role): &(usize, &str)| {
            steps[reader].1.is_some() && shows_infinity(plan, steps[reader].0, role, is_rectified)
        };
        let is_handed_on = !outputs.contains(&id) && readers[id].iter().all(shows_it);
        readers[id].iter().for_each(|&(reader, _)| is_suspect[reader] |= is_handed_on);
        !is_handed_on
    };
    steps.iter().enumerate().map(must_scan).collect()
}

fn activation(step: &Step) -> Option<Activation> {
    step.op.epilogue()?.activation
}

/// Whether an infinity or NaN in this operand leaves one in the step's float16 output, or else changes nothing.
fn shows_infinity(plan: &Plan, step: &Step, role: &str, is_rectified: bool) -> bool {
    let shows = match (&step.op, role, activation(step)) {
        (Op::Pool { .. }, ..) | (Op::Convolution(_), "input" | "residual", None) => true,
        // A ReLU hides -∞.
        (Op::Convolution(_), "residual", Some(Activation::Relu)) => is_rectified,
        (Op::Convolution(op), "input", Some(Activation::Relu)) => has_both_signs(plan, op),
        _ => false,
    };
    shows && plan.dtype(step.output()) == DType::F16
}

/// Whether each tap of each input channel adds to some output channel, and subtracts from some other. A zero does
/// for both, since it makes NaN of an infinity.
fn has_both_signs(plan: &Plan, op: &Convolution) -> bool {
    let is_float16 = |&id: &BufferId| op.filter.groups == 1 && plan.dtype(id) == DType::F16;
    let Some(weights) = op.weights.buffer().filter(is_float16).and_then(|id| plan.known(id)) else {
        return false;
    };
    let filters = weights.data().typed::<f16>().chunks_exact(op.filter.depth());
    let mut signs = vec![[false; 2]; op.filter.depth()];
    filters.zip(op.epilogue.scale.iter()).take(MOST_FILTERS).any(|(filter, &scale)| {
        for ([adds, subtracts], weight) in signs.iter_mut().zip(filter) {
            let factor = weight.to_f32() * scale.signum();
            (*adds, *subtracts) = (*adds || factor >= 0.0, *subtracts || factor <= 0.0);
        }
        signs.iter().all(|&both| both == [true; 2])
    })
}
