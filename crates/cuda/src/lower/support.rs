//! Which steps the GPU has kernels for.

use halfwise_engine::ir::{Buffer, Len, Op, Operand, Step, View};
use halfwise_kernels::reduce::Reducer;

use crate::launch::{MAX_ADJUSTMENTS, MAX_RANK, Terms, function_number};

pub(crate) fn supports(step: &Step, buffers: &[Buffer]) -> bool {
    let is_float = |id: usize| buffers[id].dtype.is_vectorised();
    let fits = |view: &View| view.axes().len() <= MAX_RANK;
    let fit = |operands: &[&Operand], shape: &[Len]| {
        operands.iter().all(|it| fits(&View::broadcast(&it.shape, shape)))
    };
    let has_function =
        step.op.epilogue().and_then(|it| it.activation).is_none_or(|it| function_number(it).is_some());
    let has_tail = step.op.epilogue().is_some_and(|it| it.tail.is_some());
    match &step.op {
        _ if has_tail || step.reads().chain(step.writes()).any(|id| buffers[id].part.is_some()) => false,
        Op::Concat { .. } => true,
        _ if !has_function || step.reads().any(|id| buffers[id].shape.contains(&Len::ZERO)) => false,
        Op::Lengths(_)
        | Op::Fetch(_)
        | Op::Show { .. }
        | Op::IsNan { .. }
        | Op::ByteProduct(_)
        | Op::Pad { .. }
        | Op::Lookup { .. }
        | Op::Chain(_)
        | Op::Opaque { .. } => false,
        Op::Views { views, .. } => views.iter().all(fits),
        Op::Arithmetic { left, right, shape, .. } | Op::Compare { left, right, shape, .. } => {
            is_float(left.buffer) && fit(&[left, right], shape)
        }
        Op::Select { condition, yes, no, shape } => is_float(yes.buffer) && fit(&[condition, yes, no], shape),
        Op::Activation { function, .. } => function_number(*function).is_some(),
        // It cannot write the statistics.
        Op::RowNorm { .. } => step.outputs.iter().skip(1).all(Option::is_none),
        Op::Reduce(reduce) => terms(reduce.reducer).is_some() && reduce.middle().is_some(),
        Op::Convolution(convolution) => convolution.prologue.is_none(),
        // Packed weights are the CPU's.
        Op::MatMul(product) => product.right.buffer().is_some(),
        Op::Gather { .. }
        | Op::Cast { .. }
        | Op::BatchNorm { .. }
        | Op::GroupNorm { .. }
        | Op::Softmax { .. }
        | Op::Pool { .. } => true,
        Op::Attention(attention) => attention.adjustments.len() <= MAX_ADJUSTMENTS,
    }
}

pub(super) fn terms(reducer: Reducer) -> Option<Terms> {
    Some(match reducer {
        Reducer::Sum | Reducer::Mean => Terms::Values,
        Reducer::L1 => Terms::Magnitudes,
        Reducer::L2 | Reducer::SumSquare => Terms::Squares,
        Reducer::Max => Terms::Greatest,
        Reducer::Min => Terms::Least,
        Reducer::Product => Terms::Product,
        Reducer::LogSum | Reducer::LogSumExp => return None,
    })
}
