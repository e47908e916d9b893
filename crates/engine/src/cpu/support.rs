//! Which steps the CPU has kernels for: all that a trace makes, and most that passes ask about.

use super::weights;
use crate::ir::{Buffer, BufferId, Chain, Convolution, Len, MatMul, Op, Prologue, Step, Weights};

pub(crate) fn supports(step: &Step, buffers: &[Buffer]) -> bool {
    let has_sources =
        step.op.epilogue().and_then(|it| it.tail.as_ref()).is_some_and(|it| !it.sources.is_empty());
    let has_kernel = match &step.op {
        Op::Convolution(convolution) => takes_prologue(convolution),
        // These finish their results piece by piece, or out of order.
        Op::MatMul(product) if !is_one_call(product) => !has_sources,
        Op::Opaque { .. } => !has_sources,
        _ => true,
    };
    let spans = |(role, id): (&str, BufferId)| {
        buffers[id].rows().is_none_or(|rows| skips_gaps(step, buffers, role, id, rows.width))
    };
    has_kernel && step.op.operands().chain(step.writes().map(|id| ("output", id))).all(spans)
}

fn takes_prologue(convolution: &Convolution) -> bool {
    match (&convolution.prologue, &convolution.weights) {
        (None, _) => true,
        (Some(Prologue::Expansion { weights, .. }), Weights::Packed(own)) => {
            weights::can_expand(weights, own)
        }
        (Some(Prologue::Expansion { .. }), Weights::Plain(_)) => false,
        (Some(_), _) => convolution.window.is_pointwise() && convolution.filter.groups == 1,
    }
}

fn is_one_call(product: &MatMul) -> bool {
    product.is_one_product() || product.right.buffer().is_some()
}

/// Whether the kernel can reach a buffer in rows of `width` that have gaps between them.
fn skips_gaps(step: &Step, buffers: &[Buffer], role: &str, id: BufferId, width: usize) -> bool {
    let is_whole_in =
        |chain: &Chain| chain.sources.iter().all(|it| it.buffer != id || it.broadcast.is_none());
    let is_in_epilogue = matches!(role, "output" | "residual" | "source")
        && step.op.epilogue().and_then(|it| it.tail.as_ref()).is_none_or(is_whole_in);
    let has_equal_rows =
        || step.reads().chain(step.writes()).filter_map(|id| buffers[id].rows()).all(|it| it.width == width);
    match &step.op {
        Op::Convolution(convolution) if role == "input" => width == convolution.input_channels(),
        Op::Convolution(convolution) => is_in_epilogue && width == convolution.filter.outputs,
        Op::MatMul(product) => is_in_epilogue && is_one_call(product) && product.columns == width as i64,
        Op::Chain(chain) => is_whole_in(chain) && has_equal_rows() && chain.formula.suits_rows_of(width),
        Op::Opaque { epilogue: Some(epilogue), .. } => is_in_epilogue && width == epilogue.scale.len(),
        Op::Pool { channels, .. } => *channels == width as i64,
        Op::Concat { widths, .. } if role == "output" => {
            widths.iter().fold(Len::ZERO, |sum, it| sum + it) == width as i64
        }
        Op::Concat { inputs, widths, .. } => {
            inputs.iter().zip(widths).all(|(&input, own)| input != id || *own == width as i64)
        }
        // It copies nothing that has gaps.
        Op::Views { input, .. } if role == "output" => {
            Buffer::home(buffers, id) == Buffer::home(buffers, *input)
        }
        Op::Views { .. } => step.is_idle(buffers),
        _ => false,
    }
}
