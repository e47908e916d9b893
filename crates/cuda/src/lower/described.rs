//! The steps that a plan describes once their shapes are known.

use halfwise_engine::ir::{BufferId, Description, Op, Step};
use halfwise_graph::Tensor;
use halfwise_kernels::cast::cast;
use halfwise_kernels::conv::Filter;
use halfwise_kernels::strided::View;

use super::{Lowering, epilogue};
use crate::Result;
use crate::launch::{Array, Convolution, MAX_RANK, Resampling};

impl Lowering<'_> {
    /// Records a step, or says that it must run on the CPU after all.
    pub(super) fn described(&mut self, step: &Step, description: Description) -> Result<bool> {
        let ids: Vec<Option<BufferId>> = match &step.op {
            Op::Opaque { inputs, .. } => inputs.clone(),
            _ => step.reads().map(Some).collect(),
        };
        let optional = |index: usize| ids.get(index).copied().flatten();
        let required = |index: usize| optional(index).expect("its description names it");
        let (input, output) = (&self.array(required(0))?, &self.array(step.output())?);
        match description {
            Description::Resampling { axes, fill } => {
                let fill = fill.as_ref().or_else(|| self.plan.known(required(2)));
                let Some((resampling, fill)) = Resampling::new(axes, output.dtype).zip(fill) else {
                    return Ok(false);
                };
                let mut element = Tensor::zeros(output.dtype, &[])?;
                cast(self.cpu, fill.data(), element.data_mut(), false);
                self.recorder.resample(&resampling, input, element.data(), output)
            }
            Description::TransposedConvolution(window, filter) => {
                let Filter { inputs, outputs, groups, taps } = filter;
                let order = View::permuted(&[inputs, outputs / groups, taps], &[0, 2, 1]);
                let of_op = step.op.epilogue().expect("it is a product");
                let (weights, residual) =
                    (self.arranged(required(1), order)?, self.optional(of_op.residual)?);
                let conv = Convolution {
                    window,
                    filter,
                    input,
                    epilogue: epilogue(of_op, residual.as_ref()),
                    output,
                };
                self.recorder.convolve_transposed(&conv, &weights)
            }
            Description::Rotation(rotation) => {
                let (cosines, sines, ids) =
                    (self.array(required(1))?, self.array(required(2))?, self.optional(optional(3))?);
                self.recorder.rotate(rotation, [input, &cosines, &sines], ids.as_ref(), output)
            }
            Description::Elementwise(_, views) if views.iter().any(|view| view.axes().count() > MAX_RANK) => {
                return Ok(false);
            }
            Description::Elementwise(function, views) => {
                let seen = |(index, view)| Ok(self.array(required(index))?.through(view));
                let operands: Vec<Array> = views.into_iter().enumerate().map(seen).collect::<Result<_>>()?;
                self.recorder.integer_function(function, &operands, output)
            }
            Description::CountOfOnes => {
                let marks = match self.optional(optional(1))? {
                    Some(marks) => marks,
                    None => {
                        self.recorder.upload([0u8][..].into())?.through(View::new(0, [(output.len(), 0)]))
                    }
                };
                self.recorder.count_ones(&marks, output)
            }
        }?;
        Ok(true)
    }
}
