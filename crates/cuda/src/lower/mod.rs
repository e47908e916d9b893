//! From a plan's steps to launches.

mod placement;

use halfwise_engine::backend::{self, BufferId, Step, Work};
use halfwise_kernels::attention::Zeroed;
use halfwise_kernels::conv::Filter;
use halfwise_kernels::reduce::Reducer;
use halfwise_kernels::strided::View;
use halfwise_kernels::window::Window;
pub(crate) use placement::{Constants, Lowering};

use crate::Result;
use crate::launch::{Array, Convolution, Epilogue, Factor, Formula, Launch, MAX_RANK, Operand, Terms};

impl Lowering<'_> {
    /// The step's launches, unless it must run on the CPU.
    pub fn step(&mut self, step: &Step) -> Result<Option<Vec<Launch>>> {
        halfwise_kernels::halt::checkpoint();
        let is_empty = |id: BufferId| self.plan.buffers()[id].len() == 0;
        if step.writes().next().is_some() && step.writes().all(is_empty) {
            return Ok(Some(Vec::new()));
        }
        let Some(work) = step.work().filter(|work| self.has_kernel(step, work)) else { return Ok(None) };
        match work {
            Work::Convolution(window, filter) => self.convolution(step, window, filter)?,
            work => self.work(step, work)?,
        }
        Ok(Some(self.recorder.take()))
    }

    fn has_kernel(&self, step: &Step, work: &Work) -> bool {
        let buffer = |id: BufferId| &self.plan.buffers()[id];
        let are_floats = |skipped| step.reads().skip(skipped).all(|id| buffer(id).dtype.is_vectorised());
        let fit = |views: &[View]| views.iter().all(|view| view.axes().count() <= MAX_RANK);
        let writes = |index: usize| step.outputs.get(index).is_some_and(Option::is_some);
        match work {
            Work::Concat { .. } => true,
            _ if step.reads().any(|id| buffer(id).len() == 0) => false,
            Work::Views(views) => fit(views),
            Work::Arithmetic(_, views) | Work::Compare(_, views) => fit(views),
            Work::Select(views) => fit(views) && are_floats(1),
            Work::Reduce { reducer, .. } => terms(*reducer).is_some(),
            // The indices of maxima, and a norm's statistics.
            Work::Pool(..) | Work::RowNorm(_) => are_floats(0) && !writes(1) && !writes(2),
            _ => true,
        }
    }

    fn work(&mut self, step: &Step, work: Work) -> Result<()> {
        let (given, outputs) = (self.arrays(&step.inputs)?, self.arrays(&step.outputs)?);
        let optional = |index: usize| given.get(index).and_then(Option::as_ref);
        let inputs: Vec<Array> = given.iter().flatten().cloned().collect();
        let (input, output) = (&inputs[0], outputs.iter().flatten().next().expect("it writes something"));
        let residual = step.epilogue().and_then(|it| it.residual).map(|id| self.array(id)).transpose()?;
        let recorder = &mut self.recorder;
        let mut map = |formula, views: &[View]| {
            let viewed: Vec<Array> =
                inputs.iter().zip(views).map(|(input, view)| input.through(view.clone())).collect();
            recorder.map(formula, &viewed.iter().map(Operand::Array).collect::<Vec<_>>(), output)
        };
        match work {
            Work::Activation(activation) => {
                map(Formula::Value(Some(activation)), std::slice::from_ref(&input.view))
            }
            Work::Arithmetic(op, views) => map(Formula::Arithmetic(op), &views),
            Work::Compare(relation, views) => map(Formula::Compare(relation), &views),
            Work::Select(views) => map(Formula::Select, &views),
            Work::Cast => recorder.cast(input, output, false),
            Work::Views(views) => views.into_iter().zip(&outputs).try_for_each(|(view, output)| {
                output.as_ref().map_or(Ok(()), |output| recorder.copy(&input.through(view), output))
            }),
            Work::Concat { rows } => recorder.concat(&inputs, rows, output),
            Work::Gather { len, run } => recorder.gather(input, &inputs[1], [len, run], output),
            Work::BatchNorm(layout, affine) => {
                let [mean, factor, bias] = affine.coefficients().map(|values| recorder.upload(values.into()));
                recorder.normalise(layout, input, [&mean?, &factor?, &bias?], false, output)
            }
            Work::RowNorm(norm) => {
                let copy = outputs.get(3).and_then(Option::as_ref);
                recorder.row_norm(norm, input, [optional(1), optional(2)], output, copy)
            }
            Work::GroupNorm { sizes, channels_last, epsilon } => {
                recorder.group_norm(sizes, channels_last, epsilon, [input, &inputs[1], &inputs[2]], output)
            }
            Work::Softmax { form, len, inner } => {
                recorder.softmax(form, Zeroed::Never, input, [len, inner], output)
            }
            Work::Reduce { reducer, len, inner } => {
                let finish =
                    (reducer == Reducer::L2, if reducer == Reducer::Mean { len as f32 } else { 1.0 });
                recorder.reduce(terms(reducer).expect("it has a kernel"), input, [len, inner], finish, output)
            }
            Work::Pool(pooling, window) => recorder.pool(pooling, &window, input, output),
            Work::MatMul(sizes, [left, right]) => {
                let factors = [Factor(input, &left), Factor(&inputs[1], &right)];
                recorder.product(sizes, factors, epilogue(step, residual.as_ref()), output)
            }
            Work::Attention(attention) => recorder.attention(&attention, &inputs, output),
            Work::Convolution(..) => unreachable!("its weights must not be uploaded as they are"),
        }
    }

    fn convolution(&mut self, step: &Step, window: Window, filter: Filter) -> Result<()> {
        let (input, output) = (&self.array(step.input())?, &self.array(step.output())?);
        let residual = step.epilogue().and_then(|it| it.residual).map(|id| self.array(id)).transpose()?;
        let conv = Convolution { window, filter, input, epilogue: epilogue(step, residual.as_ref()), output };
        let weights = step.inputs[1].expect("weights are not packed for a back end");
        let dtype = self.plan.buffers()[weights].dtype;
        if self.recorder.suits_cudnn(&conv, dtype) {
            let weights = self.arranged(weights, conv.channels_last())?;
            if self.recorder.convolve(&conv, &weights)? {
                return Ok(());
            }
        }
        let weights = self.arranged(weights, conv.outputs_last())?;
        self.recorder.convolve_directly(&conv, &weights)
    }

    fn arrays(&mut self, ids: &[Option<BufferId>]) -> Result<Vec<Option<Array>>> {
        ids.iter().map(|id| id.map(|id| self.array(id)).transpose()).collect()
    }
}

fn epilogue<'a>(step: &'a Step, residual: Option<&'a Array>) -> Epilogue<'a> {
    let backend::Epilogue { scale, bias, activation, .. } =
        step.epilogue().expect("a product has an epilogue");
    Epilogue { scale, bias, residual, activation }
}

fn terms(reducer: Reducer) -> Option<Terms> {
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
