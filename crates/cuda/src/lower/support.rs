//! Which steps the GPU has kernels for.

use halfwise_engine::ir::{Buffer, ChainSource, Len, Op, Operand, Step, View};
use halfwise_kernels::DType;
use halfwise_kernels::binary::Arithmetic;
use halfwise_kernels::reduce::Reducer;

use crate::launch::{MAX_ADJUSTMENTS, MAX_RANK, Terms, fits_a_kernel, function_number};

pub(crate) fn supports(step: &Step, buffers: &[Buffer]) -> bool {
    let has_float64 = step.reads().any(|id| buffers[id].dtype == DType::F64);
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
        | Op::Count(_)
        | Op::Fetch(_)
        | Op::Show { .. }
        | Op::Expand { .. }
        | Op::ByteProduct(_)
        | Op::Lookup { .. } => false,
        Op::Opaque { is_described, .. } => *is_described,
        Op::Views { views, .. } => views.iter().all(fits),
        Op::Arithmetic { op: Arithmetic::Pow, left, .. } if !buffers[left.buffer].dtype.is_float() => false,
        Op::Arithmetic { left, right, shape, .. } | Op::Compare { left, right, shape, .. } => {
            !has_float64 && fit(&[left, right], shape)
        }
        Op::Select { condition, yes, no, shape } => !has_float64 && fit(&[condition, yes, no], shape),
        Op::IsNan { .. } => !has_float64,
        Op::Chain(chain) => {
            fits_a_kernel(&chain.links) && chain.sources.iter().all(|it| fits(&view_of(it, buffers)))
        }
        Op::Activation { function, .. } => function_number(*function).is_some(),
        // It cannot write the statistics.
        Op::RowNorm { .. } => step.outputs.iter().skip(1).all(Option::is_none),
        Op::Reduce(reduce) => terms(reduce.reducer).is_some() && reduce.middle().is_some(),
        Op::Convolution(convolution) => convolution.prologue.is_none(),
        // Packed weights are the CPU's.
        Op::MatMul(product) => product.right.buffer().is_some(),
        Op::Gather { .. }
        | Op::Pad { .. }
        | Op::Cast { .. }
        | Op::BatchNorm { .. }
        | Op::GroupNorm { .. }
        | Op::Softmax { .. }
        | Op::Pool { .. } => true,
        Op::Attention(attention) => attention.adjustments.len() <= MAX_ADJUSTMENTS,
    }
}

/// Where a chain finds the source's element for each of its output's.
pub(super) fn view_of(source: &ChainSource, buffers: &[Buffer]) -> View {
    match &source.broadcast {
        Some([own, whole]) => View::broadcast(own, whole),
        None => View::dense(buffers[source.buffer].volume()),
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
