//! Makes a step into a call of a kernel.
//!
//! The CPU has a kernel for every [`Op`], so it also computes what is folded and what other devices hand back.

mod attention;
mod call;
mod chain;
mod convolution;
pub(crate) mod elementwise;
mod flops;
pub(crate) mod loops;
mod matmul;
pub(crate) mod movement;
pub(crate) mod norm;
pub(crate) mod numeric;
pub(crate) mod overflow;
pub(crate) mod padding;
mod quantized;
mod routine;
mod site;
mod support;
pub(crate) mod weights;

use std::sync::Arc;

pub(crate) use call::{Call, Io};
pub(crate) use flops::flops;
use halfwise_graph::Tensor;
use halfwise_kernels::reduce::Reduction;
use halfwise_kernels::{Cpu, Slice, cast, pooling, softmax};
pub(crate) use matmul::MatrixProduct;
use overflow::Ran;
pub(crate) use routine::{Binding, Body, Routine};
pub(crate) use site::{Fact, RoutineFn, Setting, Site};
pub(crate) use support::supports;

use crate::Result;
use crate::hook::{self, Shown};
use crate::ir::{Buffer, BufferId, Lengths, Op, Reduce, Step};

/// A step, and what its buffers and lengths stand for.
#[derive(Clone, Copy)]
struct Frame<'a> {
    step: &'a Step,
    buffers: &'a [Buffer],
    lengths: &'a Lengths,
}

impl Frame<'_> {
    fn output(&self) -> &Buffer {
        &self.buffers[self.step.output()]
    }
}

/// What a step makes of values that are known before any run. It gives nothing if the step overflows: that is
/// left to happen at run time, where a hook can see it.
pub(crate) fn fold<'a>(
    cpu: &Cpu,
    step: &Step,
    buffers: &[Buffer],
    binding: &Binding,
    known: &dyn Fn(BufferId) -> Slice<'a>,
) -> Result<Option<Vec<(BufferId, Tensor)>>> {
    let outputs = evaluate(cpu, step, buffers, binding, known)?;
    let read = |id| outputs.iter().find(|output| output.0 == id).map_or_else(|| known(id), |it| it.1.data());
    let has_overflowed = Ran { cpu, step, buffers, binding, read }.has_overflowed();
    Ok((!has_overflowed).then_some(outputs))
}

/// Runs one step into new tensors.
pub(crate) fn evaluate<'a>(
    cpu: &Cpu,
    step: &Step,
    buffers: &[Buffer],
    binding: &Binding,
    read: &dyn Fn(BufferId) -> Slice<'a>,
) -> Result<Vec<(BufferId, Tensor)>> {
    let room = |id: BufferId| Ok(Tensor::zeros(buffers[id].dtype, &binding.lengths.of(&buffers[id].shape))?);
    prepare(step, buffers, binding)?.evaluate(cpu, read, room)
}

/// The call that computes `step` with these lengths.
pub(crate) fn prepare(step: &Step, buffers: &[Buffer], binding: &Binding) -> Result<Call> {
    let lengths = &binding.lengths;
    let frame = Frame { step, buffers, lengths };
    let call = match &step.op {
        Op::Lengths(lens) => {
            let values = Vec::from_iter(lens.iter().map(|len| len.bind(lengths) as i64));
            Call::new([], move |io| cast::cast(io.cpu, values[..].into(), io.output(0), false))
        }
        &Op::Count(first) => {
            Call::new([], move |io| loops::fill_with(io.cpu, io.output(0), |index| first + index as i64))
        }
        Op::Fetch(source) => {
            let source = source.clone();
            Call::new([], move |io| {
                cast::cast(io.cpu, source.data(), io.output(0), false);
                source.release_pages();
            })
        }
        Op::Show { input, shape, layout } => {
            let (name, shape) = (step.name.clone(), lengths.of(shape));
            let strides = layout.strides(&shape);
            Call::new([*input], move |io| {
                let shown = Shown { name: &name, data: io.input(0), shape: &shape, strides: &strides };
                hook::tell(|hook| hook.value(shown));
            })
        }
        Op::Views { input, views } => return Ok(movement::views(*input, views, frame)),
        Op::Concat { inputs, widths, rows } => movement::concat(inputs, widths, rows.bind(lengths), frame),
        Op::Gather { table, indices, len, run } => {
            movement::gather([*table, *indices], len.bind(lengths), run.bind(lengths))
        }
        Op::Pad { input, shape, borders } => padding::with_zeros(*input, &lengths.of(shape), borders)?,
        &Op::Lookup { table, keys, run } => movement::look_up([table, keys], run),
        Op::Cast { input } => Call::new([*input], |io| cast::cast(io.cpu, io.input(0), io.output(0), false)),
        Op::Expand { input, run } => attention::expand(*input, run.bind(lengths)),
        Op::IsNan { input } => elementwise::is_nan(*input),
        Op::Arithmetic { op, left, right, .. } => elementwise::arithmetic(*op, [left, right], lengths),
        Op::Compare { relation, left, right, .. } => elementwise::compare(*relation, [left, right], lengths),
        Op::Select { condition, yes, no, .. } => elementwise::select([condition, yes, no], lengths),
        Op::Activation { function, input } => elementwise::activation(*function, *input),
        Op::Chain(links) => chain::alone(links, frame),
        Op::BatchNorm { input, outer, inner, affine } => {
            norm::batch(*input, outer.bind(lengths), inner.bind(lengths), Arc::clone(affine))
        }
        &Op::RowNorm { input, scale, bias, copy, ref len, centres, epsilon } => {
            let norm = halfwise_kernels::row_norm::RowNorm { len: len.bind(lengths), centres, epsilon };
            let [result, mean, inverse] = [0, 1, 2].map(|index| step.outputs.get(index).copied().flatten());
            return Ok(norm::rows(norm, [Some(input), scale, bias]).writing([result, mean, inverse, copy]));
        }
        &Op::GroupNorm { input, scale, bias, ref sizes, layout, epsilon } => {
            norm::groups([input, scale, bias], sizes.each_ref().map(|it| it.bind(lengths)), layout, epsilon)
        }
        &Op::Softmax { form, input, ref len, ref inner } => {
            let (len, inner) = (len.bind(lengths), inner.bind(lengths));
            Call::new([input], move |io| {
                softmax::softmax(io.cpu, form, len, inner, io.input(0), io.output(0))
            })
        }
        &Op::Reduce(Reduce { reducer, input, ref shape, ref reduced }) => {
            let Some(reduction) = Reduction::new(&lengths.of(shape), reduced) else {
                bail!("the result is too large")
            };
            Call::new([input], move |io| reduction.run(io.cpu, reducer, io.input(0), io.output(0)))
        }
        &Op::Pool { pooling, input, ref window, ref channels } => {
            let (window, channels) = (window.bind(lengths), channels.bind(lengths));
            let (before, after) = (buffers[input].gap(), frame.output().gap());
            Call::new([input], move |io| {
                pooling::pool_with_gaps(
                    io.cpu,
                    pooling,
                    &window,
                    channels,
                    (io.input(0), before),
                    (io.output(0), after),
                )
            })
        }
        Op::Convolution(op) => convolution::call(op, frame),
        Op::MatMul(product) => matmul::call(product, frame),
        Op::Attention(attention) => attention::call(attention, lengths),
        Op::ByteProduct(product) => quantized::product(product, frame),
        Op::Opaque { routine, inputs, epilogue, .. } => {
            Arc::clone(&binding.routines[*routine]).into_call(inputs, epilogue.clone(), frame)
        }
    };
    Ok(call.writing(step.outputs.iter().copied()))
}
