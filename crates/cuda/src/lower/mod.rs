//! From a plan's steps to launches.

mod audit;
mod described;
mod folding;
mod placement;
mod support;

use halfwise_engine::ir::{self, BufferId, Layout, Len, Op, Step, View};
use halfwise_kernels::batch_norm;
use halfwise_kernels::binary::Comparison;
use halfwise_kernels::reduce::Reducer;
use halfwise_kernels::row_norm::RowNorm;
pub(crate) use placement::{Constants, Lowering};
pub(crate) use support::supports;

use crate::Result;
use crate::launch::{Array, Band, Convolution, Epilogue, Factor, Formula, Launch, Operand};

impl Lowering<'_> {
    /// The step's launches, unless it must run on the CPU.
    pub fn step(&mut self, step: &Step) -> Result<Option<Vec<Launch>>> {
        halfwise_kernels::halt::checkpoint();
        if step.writes().next().is_some() && step.writes().all(|id| self.plan.len(id) == 0) {
            return Ok(Some(Vec::new()));
        }
        if !supports(step, self.plan.buffers()) {
            return Ok(None);
        }
        let is_recorded = match self.plan.description(step)? {
            Some(description) => self.described(step, description)?,
            None => self.record(step).map(|()| true)?,
        };
        Ok(is_recorded.then(|| self.recorder.take()))
    }

    /// For each step, what a whole run launches after it in place of its own scans.
    pub fn audits(&mut self, launches: &[Option<Vec<Launch>>]) -> Result<Vec<Vec<Launch>>> {
        let steps = self.plan.steps().zip(audit::scanned_steps(self.plan, launches));
        let audit = |(step, is_scanned): (&Step, bool)| {
            if is_scanned {
                let output = self.array(step.output())?;
                self.recorder.search(&output, true)?;
            }
            Ok(self.recorder.take())
        };
        steps.map(audit).collect()
    }

    fn record(&mut self, step: &Step) -> Result<()> {
        let lengths = self.plan.lengths();
        let bind = |len: &Len| len.bind(lengths);
        let output = &self.array(step.writes().next().expect("it writes something"))?;
        match step.op {
            Op::Views { input, ref views } => {
                for (view, id) in views.iter().zip(&step.outputs) {
                    let (input, Some(output)) = (self.array(input)?, self.optional(*id)?) else { continue };
                    self.recorder.copy(&input.through(view.bind(lengths)), &output)?;
                }
                Ok(())
            }
            Op::Concat { ref inputs, ref rows, .. } => {
                let inputs = self.arrays(inputs)?;
                self.recorder.concat(&inputs, bind(rows), output)
            }
            Op::Gather { table, indices, ref len, ref run } => {
                let (table, indices) = (self.array(table)?, self.array(indices)?);
                self.recorder.gather(&table, &indices, [len, run].map(bind), output)
            }
            Op::Cast { input } => {
                let input = self.array(input)?;
                self.recorder.cast(&input, output, false)
            }
            Op::Arithmetic { op, ref left, ref right, ref shape } => {
                self.map(Formula::Arithmetic(op), &[left, right], shape, output)
            }
            Op::Compare { relation, ref left, ref right, ref shape } => {
                self.map(Formula::Compare(relation), &[left, right], shape, output)
            }
            Op::Select { ref condition, ref yes, ref no, ref shape } => {
                self.map(Formula::Select, &[condition, yes, no], shape, output)
            }
            Op::IsNan { input } => {
                let input = &self.array(input)?;
                self.recorder.map(Formula::Compare(Comparison::NotEqual), &[input.into(); 2], output)
            }
            Op::Chain(ref chain) => {
                let seen = |source: &ir::ChainSource| {
                    let view = support::view_of(source, self.plan.buffers()).bind(lengths);
                    Ok(self.array(source.buffer)?.through(view))
                };
                let sources: Vec<Array> = chain.sources.iter().map(seen).collect::<Result<_>>()?;
                self.recorder.chain(&chain.links, &sources, output)
            }
            Op::Activation { function, input } => {
                let input = self.array(input)?;
                self.recorder.map(Formula::Value(Some(function)), &[Operand::Array(&input)], output)
            }
            Op::BatchNorm { input, ref outer, ref inner, ref affine } => {
                let layout = batch_norm::ChannelShape {
                    outer: bind(outer),
                    channels: affine.coefficients()[0].len(),
                    inner: bind(inner),
                };
                let input = self.array(input)?;
                let [mean, factor, bias] =
                    affine.coefficients().map(|values| self.recorder.upload(values.into()));
                self.recorder.normalise(layout, &input, [&mean?, &factor?, &bias?], false, output)
            }
            Op::RowNorm { input, scale, bias, copy, ref len, centres, epsilon } => {
                let (input, [scale, bias, copy]) =
                    (self.array(input)?, [scale, bias, copy].map(|id| self.optional(id)));
                let norm = RowNorm { len: bind(len), centres, epsilon };
                self.recorder.row_norm(
                    norm,
                    &input,
                    [scale?.as_ref(), bias?.as_ref()],
                    output,
                    copy?.as_ref(),
                )
            }
            Op::GroupNorm { input, scale, bias, ref sizes, layout, epsilon } => {
                let [input, scale, bias] = [input, scale, bias].map(|id| self.array(id));
                let (sizes, channels_last) = (sizes.each_ref().map(bind), layout == Layout::ChannelsLast);
                self.recorder.group_norm(sizes, channels_last, epsilon, [&input?, &scale?, &bias?], output)
            }
            Op::Softmax { form, input, ref len, ref inner } => {
                let input = self.array(input)?;
                self.recorder.softmax(form, &input, [len, inner].map(bind), output)
            }
            Op::Reduce(ref reduce) => {
                let (terms, sizes) =
                    support::terms(reduce.reducer).zip(reduce.middle()).expect("it is supported");
                let (input, [len, inner]) = (self.array(reduce.input)?, sizes.each_ref().map(bind));
                let finish = (
                    reduce.reducer == Reducer::L2,
                    if reduce.reducer == Reducer::Mean { len as f32 } else { 1.0 },
                );
                self.recorder.reduce(terms, &input, [len, inner], finish, output)
            }
            Op::Pool { pooling, input, ref window, .. } => {
                let input = self.array(input)?;
                self.recorder.pool(pooling, &window.bind(lengths), &input, output)
            }
            Op::Convolution(ref convolution) => self.convolution(convolution, output),
            Op::MatMul(ref product) => self.matmul(product, output),
            Op::Attention(ref attention) => {
                let band = attention.band.as_ref().map(|band| Band {
                    sequences: band.sequences.iter().map(|pair| pair.each_ref().map(bind)).collect(),
                    is_causal: band.is_causal,
                    window: band.window,
                });
                let (attention, buffers) = attention.bind(lengths);
                let inputs = self.arrays(&buffers)?;
                if self.recorder.flash_attention(&attention, band.as_ref(), &inputs, output)? {
                    return Ok(());
                }
                self.recorder.attention(&attention, band.as_ref(), &inputs, output)
            }
            Op::Lengths(_)
            | Op::Count(_)
            | Op::Fetch(_)
            | Op::Show { .. }
            | Op::Expand { .. }
            | Op::ByteProduct(_)
            | Op::Pad { .. }
            | Op::Lookup { .. }
            | Op::Opaque { .. } => {
                unreachable!("it is described, or not supported")
            }
        }
    }

    fn map(
        &mut self,
        formula: Formula,
        operands: &[&ir::Operand],
        shape: &[Len],
        output: &Array,
    ) -> Result<()> {
        let lengths = self.plan.lengths();
        let viewed = |it: &&ir::Operand| {
            Ok(self.array(it.buffer)?.through(View::broadcast(&it.shape, shape).bind(lengths)))
        };
        let viewed: Vec<Array> = operands.iter().map(viewed).collect::<Result<_>>()?;
        if !viewed[1].dtype.is_float() {
            return self.recorder.map_integers(formula, &viewed, output);
        }
        self.recorder.map(formula, &viewed.iter().map(Operand::Array).collect::<Vec<_>>(), output)
    }

    fn matmul(&mut self, op: &ir::MatMul, output: &Array) -> Result<()> {
        let (left, right) =
            (self.array(op.left)?, self.array(op.right.buffer().expect("the GPU packs no weights"))?);
        let (sizes, matrices) =
            (op.sizes(self.plan.lengths()), op.matrices.each_ref().map(|it| it.bind(self.plan.lengths())));
        let (by_column, residual) =
            (op.epilogue.for_channels(sizes.columns), self.optional(op.epilogue.residual)?);
        let factors = [Factor(&left, &matrices[0]), Factor(&right, &matrices[1])];
        self.recorder.product(sizes, factors, epilogue(&by_column, residual.as_ref()), output)
    }

    fn convolution(&mut self, op: &ir::Convolution, output: &Array) -> Result<()> {
        let (input, residual) = (&self.array(op.input)?, self.optional(op.epilogue.residual)?);
        let (window, epilogue) =
            (op.window.bind(self.plan.lengths()), epilogue(&op.epilogue, residual.as_ref()));
        let conv = Convolution { window, filter: op.filter, input, epilogue, output };
        let weights = op.weights.buffer().expect("the GPU packs no weights");
        if self.recorder.suits_cudnn(&conv, self.plan.dtype(weights)) {
            let Epilogue { scale, bias, .. } = epilogue;
            let folds = conv.is_scaled()
                && conv.is_fusible()
                && self
                    .plan
                    .known(weights)
                    .is_some_and(|it| folding::stays_in_range(self.cpu, it.data(), scale, bias));
            let ones = vec![1.0; scale.len()];
            let epilogue = Epilogue { scale: if folds { &ones } else { scale }, ..epilogue };
            let weights = self.scaled(weights, conv.channels_last(), folds.then_some(scale))?;
            if self.recorder.convolve(&Convolution { epilogue, ..conv }, &weights)? {
                return Ok(());
            }
        }
        let weights = self.arranged(weights, conv.outputs_last())?;
        self.recorder.convolve_directly(&conv, &weights)
    }

    fn arrays(&mut self, ids: &[BufferId]) -> Result<Vec<Array>> {
        ids.iter().map(|&id| self.array(id)).collect()
    }

    fn optional(&mut self, id: Option<BufferId>) -> Result<Option<Array>> {
        id.map(|id| self.array(id)).transpose()
    }
}

fn epilogue<'a>(of_op: &'a ir::Epilogue, residual: Option<&'a Array>) -> Epilogue<'a> {
    Epilogue { scale: &of_op.scale, bias: &of_op.bias, residual, activation: of_op.activation }
}
