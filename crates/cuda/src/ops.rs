//! Single operators on a caller's tensors. Each is queued on the caller's stream, and not waited for.
//!
//! As with the CPU's kernels, the caller has checked the types and the shapes. Any tensor may be
//! strided, and an output may overlap the inputs.

use halfwise_kernels::DType;
use halfwise_kernels::activation::Activation;
use halfwise_kernels::batch_norm::ChannelShape;
use halfwise_kernels::binary::{Arithmetic, Comparison};

use crate::launch::{Array, Formula, Norm, Operand, Recorder};
use crate::{DeviceTensor, Gpu, Result, Stream, lock};

/// An operand of arithmetic.
#[derive(Clone, Copy, Debug)]
pub enum Term<'a> {
    Tensor(&'a DeviceTensor),
    Number(f32),
}

/// A batch norm. Its tensors have a float for each channel.
#[derive(Clone, Copy, Debug)]
pub struct BatchNorm<'a> {
    pub scale: &'a DeviceTensor,
    pub bias: &'a DeviceTensor,
    pub mean: &'a DeviceTensor,
    pub variance: &'a DeviceTensor,
    pub epsilon: f32,
    pub axis: usize,
    pub relu: bool,
}

/// Float32 running statistics, and how they are updated.
#[derive(Clone, Copy, Debug)]
pub struct Running<'a> {
    pub statistics: [&'a DeviceTensor; 2],
    pub momentum: f64,
    /// What the batch's variance is multiplied by.
    pub correction: f64,
}

pub(crate) fn record<R>(
    gpu: &'static Gpu,
    stream: Stream,
    work: impl FnOnce(&mut Recorder) -> Result<R>,
) -> Result<R> {
    let (_entered, mut pools) = (gpu.context.enter()?, lock(&gpu.scratch));
    let mut recorder = Recorder::new(gpu, stream, 0, pools.entry(stream).or_default());
    let result = work(&mut recorder)?;
    recorder.flush().map(|()| result)
}

/// Waits for all that is queued on a stream of a GPU.
pub fn wait(stream: Stream, ordinal: usize) -> Result<()> {
    let context = &Gpu::open(ordinal)?.context;
    let _entered = context.enter()?;
    context.wait(stream)
}

/// Has `write` fill a dense stand-in for `out`, or `out` itself where it can. It gets the inputs
/// broadcast to that shape, and all have their axes in the order of `out`'s memory.
fn fill(
    stream: Stream,
    inputs: &[&DeviceTensor],
    out: &DeviceTensor,
    write: impl FnOnce(&mut Recorder, &[Array], &Array) -> Result<()>,
) -> Result<()> {
    let (gpu, order) = (Gpu::open(out.ordinal())?, out.order());
    let seen = |tensor: &&DeviceTensor| tensor.seen_as(gpu, out.shape(), &order);
    let (arrays, target) = (inputs.iter().map(seen).collect::<Result<Vec<_>>>()?, seen(&out)?);
    record(gpu, stream, |recorder| {
        if target.view.is_dense() && !inputs.iter().any(|input| out.disturbs(input)) {
            return write(recorder, &arrays, &target);
        }
        let stand_in = recorder.scratch(target.dtype, target.len())?;
        write(recorder, &arrays, &stand_in)?;
        recorder.copy(&stand_in, &target)
    })
}

fn map(stream: Stream, formula: Formula, terms: &[Term], out: &DeviceTensor) -> Result<()> {
    let tensors: Vec<_> =
        terms.iter().filter_map(|term| if let Term::Tensor(it) = term { Some(*it) } else { None }).collect();
    fill(stream, &tensors, out, |recorder, arrays, out| {
        let mut arrays = arrays.iter();
        let operand = |term: &Term| {
            if let Term::Number(it) = term { Operand::Constant(*it) } else { arrays.next().into() }
        };
        recorder.map(formula, &terms.iter().map(operand).collect::<Vec<_>>(), out)
    })
}

pub fn cast(stream: Stream, x: &DeviceTensor, saturates: bool, out: &DeviceTensor) -> Result<()> {
    fill(stream, &[x], out, |recorder, inputs, out| recorder.cast(&inputs[0], out, saturates))
}

pub fn activation(
    stream: Stream,
    activation: Activation,
    x: &DeviceTensor,
    out: &DeviceTensor,
) -> Result<()> {
    map(stream, Formula::Value(Some(activation)), &[Term::Tensor(x)], out)
}

pub fn gradient(
    stream: Stream,
    activation: Activation,
    dy_and_x: [&DeviceTensor; 2],
    out: &DeviceTensor,
) -> Result<()> {
    map(stream, Formula::Gradient(activation), &dy_and_x.map(Term::Tensor), out)
}

pub fn arithmetic(stream: Stream, op: Arithmetic, terms: [Term; 2], out: &DeviceTensor) -> Result<()> {
    map(stream, Formula::Arithmetic(op), &terms, out)
}

pub fn compare(stream: Stream, relation: Comparison, terms: [Term; 2], out: &DeviceTensor) -> Result<()> {
    map(stream, Formula::Compare(relation), &terms, out)
}

impl BatchNorm<'_> {
    pub fn infer(&self, stream: Stream, x: &DeviceTensor, out: &DeviceTensor) -> Result<()> {
        self.with_norm(stream, &[x], out, |recorder, norm, bias, inputs, out| {
            self.apply(recorder, norm, bias, &inputs[0], out)
        })
    }

    /// Writes the batch's statistics to the mean and the variance, which are dense float32.
    pub fn train(
        &self,
        stream: Stream,
        x: &DeviceTensor,
        running: Option<Running>,
        out: &DeviceTensor,
    ) -> Result<()> {
        self.with_norm(stream, &[x], out, |recorder, norm, bias, inputs, out| {
            if out.len() == 0 {
                return clear(recorder, [norm.mean, norm.variance]);
            }
            recorder.statistics(norm, &inputs[0])?;
            if let Some(Running { statistics, momentum, correction }) = running {
                let given = [statistics[0].on(recorder.gpu)?, statistics[1].on(recorder.gpu)?];
                let dense = [recorder.dense(&given[0], DType::F32)?, recorder.dense(&given[1], DType::F32)?];
                recorder.update_running(norm, dense.each_ref(), momentum, correction)?;
                for (dense, given) in dense.iter().zip(&given).filter(|(_, given)| !given.view.is_dense()) {
                    recorder.copy(dense, given)?;
                }
            }
            self.apply(recorder, norm, bias, &inputs[0], out)
        })
    }

    /// Writes the gradients of `x`, the scale and the bias. The last two are dense float32.
    pub fn gradients(
        &self,
        stream: Stream,
        is_training: bool,
        dy_and_x: [&DeviceTensor; 2],
        [dx, dscale, dbias]: [&DeviceTensor; 3],
    ) -> Result<()> {
        self.with_norm(stream, &dy_and_x, dx, |recorder, norm, bias, inputs, dx| {
            let [dscale, dbias] = [&dscale.on(recorder.gpu)?, &dbias.on(recorder.gpu)?];
            if dx.len() == 0 {
                return clear(recorder, [dscale, dbias]);
            }
            let relu_bias = self.relu.then_some(bias);
            recorder.batch_norm_gradients(
                norm,
                is_training,
                relu_bias,
                [&inputs[0], &inputs[1]],
                [dx, dscale, dbias],
            )
        })
    }

    fn apply(&self, recorder: &mut Recorder, norm: Norm, bias: &Array, x: &Array, out: &Array) -> Result<()> {
        let coefficients = [norm.mean, &recorder.factor(norm)?, bias];
        recorder.normalise(norm.layout, x, coefficients, self.relu, out)
    }

    /// Like [`fill`], also giving `write` the norm and its bias.
    fn with_norm(
        &self,
        stream: Stream,
        inputs: &[&DeviceTensor],
        out: &DeviceTensor,
        write: impl FnOnce(&mut Recorder, Norm, &Array, &[Array], &Array) -> Result<()>,
    ) -> Result<()> {
        let (order, shape) = (out.order(), out.shape());
        let place = order.iter().position(|&axis| axis == self.axis).expect("the axis exists");
        let [outer, inner] =
            [&order[..place], &order[place + 1..]].map(|axes| axes.iter().map(|&axis| shape[axis]).product());
        let layout = ChannelShape { outer, channels: shape[self.axis], inner };
        fill(stream, inputs, out, |recorder, inputs, out| {
            let mut floats = |tensor: &DeviceTensor| recorder.dense(&tensor.on(recorder.gpu)?, DType::F32);
            let [scale, mean, variance] = &[floats(self.scale)?, floats(self.mean)?, floats(self.variance)?];
            let bias = floats(self.bias)?;
            let norm = Norm { layout, scale: Some(scale), mean, variance, epsilon: self.epsilon };
            write(recorder, norm, &bias, inputs, out)
        })
    }
}

fn clear(recorder: &mut Recorder, arrays: [&Array; 2]) -> Result<()> {
    arrays
        .into_iter()
        .try_for_each(|array| recorder.map(Formula::Value(None), &[Operand::Constant(0.0)], array))
}
