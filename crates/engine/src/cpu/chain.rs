//! Calls of chains, by themselves and at the end of a product.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use halfwise_kernels::Slice;
use halfwise_kernels::binary::Broadcast;
use halfwise_kernels::chain::{Formula, Source};
use halfwise_kernels::epilogue::{Epilogue, Tail};
use smallvec::SmallVec;

use super::Frame;
use super::call::{Call, Io};
use crate::ir::{self, BufferId, Chain, ChainSource, Len};

pub(super) fn alone(chain: &Chain, frame: Frame) -> Call {
    let (bound, gap) = (BoundChain::new(chain, frame), frame.output().gap());
    let rows = frame.step.reads().chain(frame.step.writes()).find_map(|id| frame.buffers[id].rows());
    Call::fallible(buffers(chain), move |io| {
        let (output, sources) = (io.output(0), bound.sources(&io.inputs));
        match rows {
            Some(rows) => bound.formula.run_rows(io.cpu, &sources, [rows.width, gap], output),
            None => bound.formula.run(io.cpu, &sources, output),
        }
        Ok(())
    })
}

/// A product. It is given `epilogue` with its tensors filled in, and does not see those among its inputs.
/// Every result must leave through that epilogue, which watches for overflow.
pub(super) fn after_product(
    inputs: &[Option<BufferId>],
    epilogue: ir::Epilogue,
    frame: Frame,
    multiply: impl Fn(&mut Io, Epilogue) + Send + Sync + 'static,
) -> Call {
    let (count, tail) = (inputs.len(), epilogue.tail.as_ref().map(|tail| BoundChain::new(tail, frame)));
    let (output_gap, residual_gap) =
        (frame.output().gap(), epilogue.residual.map_or(0, |id| frame.buffers[id].gap()));
    let ir::Epilogue { scale, bias, residual, activation, tail: chain } = epilogue;
    let inputs = inputs.iter().copied().chain(chain.iter().flat_map(buffers)).chain([residual]);
    Call::fallible(inputs, move |io| {
        let residual = io.inputs.pop().flatten();
        let sources = tail.as_ref().map(|tail| tail.sources(&io.inputs[count..])).unwrap_or_default();
        io.inputs.truncate(count);
        let tail = tail.as_ref().map(|tail| Tail::new(&tail.formula, &sources));
        let flag = AtomicBool::new(false);
        let (scale, bias, doubt) = (&scale[..], &bias[..], Some(&flag));
        multiply(io, Epilogue { scale, bias, residual, activation, tail, output_gap, residual_gap, doubt });
        io.is_finite = !flag.into_inner();
        Ok(())
    })
}

fn buffers(chain: &Chain) -> impl Iterator<Item = Option<BufferId>> {
    chain.sources.iter().map(|source| Some(source.buffer))
}

struct BoundChain {
    formula: Arc<Formula>,
    /// For each source, how it is repeated if it is, and its gap.
    walks: Vec<(Option<Broadcast>, usize)>,
}

impl BoundChain {
    fn new(chain: &Chain, frame: Frame) -> Self {
        let bind = |shape: &Vec<Len>| {
            SmallVec::<[usize; 6]>::from_iter(shape.iter().map(|len| len.bind(frame.lengths)))
        };
        let walk = |ChainSource { buffer, broadcast }: &ChainSource| {
            let walk = broadcast.as_ref().map(|[own, whole]| {
                Broadcast::new(&[&bind(own), &bind(whole)]).expect("the output is within the limits")
            });
            (walk, frame.buffers[*buffer].gap())
        };
        Self { formula: chain.formula.clone(), walks: chain.sources.iter().map(walk).collect() }
    }

    fn sources<'a, 'b: 'a>(&'a self, inputs: &[Option<Slice<'b>>]) -> SmallVec<[Source<'a>; 4]> {
        let source = |(&data, &(ref walk, gap)): (&Slice<'b>, &'a (Option<Broadcast>, usize))| match walk {
            Some(walk) => Source::Repeated { data, walk },
            None => Source::Whole { data, gap },
        };
        inputs.iter().flatten().zip(&self.walks).map(source).collect()
    }
}
