//! Batch norm, its statistics and its gradients, and the group norm that is made of them.

use halfwise_kernels::DType;
use halfwise_kernels::batch_norm::ChannelShape;
use halfwise_kernels::strided::View;

use super::kernel::{BLOCK, Kernel, source};
use super::{Array, Formula, Operand, Recorder, Terms};
use crate::Result;

/// What `channels.cu` computes.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Factor,
    Mean,
    Variance,
    Running,
    Gradients,
}

/// A batch norm of a tensor that is not empty. Each array is dense float32, with a value for each channel.
#[derive(Clone, Copy)]
pub(crate) struct Norm<'a> {
    pub layout: ChannelShape,
    pub scale: Option<&'a Array>,
    pub mean: &'a Array,
    pub variance: &'a Array,
    pub epsilon: f32,
}

/// The rest of the arguments of `channels.cu`.
#[derive(Default)]
struct Extras<'a> {
    sums: Option<(Array, usize)>,
    results: [Option<&'a Array>; 4],
    /// The momentum, and the variance's correction.
    update: [f64; 2],
    is_training: bool,
}

fn spread(layout: ChannelShape, values: &Array) -> Array {
    values.repeated(layout.count() * layout.channels, layout.inner)
}

impl Recorder<'_> {
    /// `(x − mean) · factor + bias`
    pub fn normalise(
        &mut self,
        layout: ChannelShape,
        x: &Array,
        coefficients: [&Array; 3],
        relu: bool,
        output: &Array,
    ) -> Result<()> {
        let [mean, factor, bias] = coefficients.map(|values| spread(layout, values));
        self.map(Formula::Normalise { relu }, &[x, &mean, &factor, &bias].map(Operand::Array), output)
    }

    /// `scale / √(variance + epsilon)`
    pub fn factor(&mut self, norm: Norm) -> Result<Array> {
        let factor = self.scratch(DType::F32, norm.layout.channels)?;
        let extras = Extras { results: [Some(&factor), None, None, None], ..Extras::default() };
        self.channels(Stage::Factor, norm, extras)?;
        Ok(factor)
    }

    /// Writes the mean and the biased variance of `x` to those of `norm`.
    pub fn statistics(&mut self, norm: Norm, x: &Array) -> Result<()> {
        let mean = spread(norm.layout, norm.mean);
        let sums = Some(self.sums_by_channel(Terms::Values, norm.layout, &[x.into()])?);
        self.channels(Stage::Mean, norm, Extras { sums, ..Extras::default() })?;
        let sums = Some(self.sums_by_channel(Terms::Distances, norm.layout, &[x.into(), (&mean).into()])?);
        self.channels(Stage::Variance, norm, Extras { sums, ..Extras::default() })
    }

    /// Moves running statistics towards those of `norm`, if those are all finite.
    pub fn update_running(
        &mut self,
        norm: Norm,
        [mean, variance]: [&Array; 2],
        momentum: f64,
        correction: f64,
    ) -> Result<()> {
        let results = [Some(mean), Some(variance), None, None];
        self.channels(
            Stage::Running,
            norm,
            Extras { results, update: [momentum, correction], ..Extras::default() },
        )
    }

    /// Writes the gradients of `x`, the scale and the bias. `relu_bias` is the bias, if a ReLU followed.
    pub fn batch_norm_gradients(
        &mut self,
        norm: Norm,
        is_training: bool,
        relu_bias: Option<&Array>,
        [dy, x]: [&Array; 2],
        [dx, dscale, dbias]: [&Array; 3],
    ) -> Result<()> {
        let layout = norm.layout;
        let (mean, factor) = (spread(layout, norm.mean), spread(layout, &self.factor(norm)?));
        let bias = relu_bias.map(|bias| spread(layout, bias));
        let gate = [bias.as_ref().map(|_| &factor).into(), bias.as_ref().into()];
        let terms = [x.into(), (&mean).into(), dy.into(), gate[0], gate[1]];
        let sums = Some(self.sums_by_channel(Terms::Gradients, layout, &terms)?);
        let line = [self.scratch(DType::F32, layout.channels)?, self.scratch(DType::F32, layout.channels)?];
        let results = [dscale, dbias, &line[0], &line[1]].map(Some);
        self.channels(Stage::Gradients, norm, Extras { sums, results, is_training, ..Extras::default() })?;
        let [offset, slope] = line.map(|values| is_training.then(|| spread(layout, &values)));
        let operands =
            [Some(dy), Some(x), Some(&mean), Some(&factor), bias.as_ref(), offset.as_ref(), slope.as_ref()];
        self.map(Formula::NormaliseGradient { relu: bias.is_some() }, &operands.map(Operand::from), dx)
    }

    /// The sizes are `[images, groups, members, pixels]`. The scale and the bias are of each group or each channel.
    pub fn group_norm(
        &mut self,
        [images, groups, members, pixels]: [usize; 4],
        channels_last: bool,
        epsilon: f32,
        [x, scale, bias]: [&Array; 3],
        output: &Array,
    ) -> Result<()> {
        let view = |strides: [usize; 4], order: [usize; 4]| {
            View::new(0, order.map(|axis| ([images, groups, members, pixels][axis], strides[axis] as isize)))
        };
        let (channels, stored) = (groups * members, if channels_last { [0, 3, 1, 2] } else { [0, 1, 2, 3] });
        let by_group = match channels_last {
            true => x.through(view([channels * pixels, members, 1, channels], [0, 1, 3, 2])),
            false => x.clone(),
        };
        let layout = ChannelShape { outer: 1, channels: images * groups, inner: members * pixels };
        let [mean, variance] =
            [self.scratch(DType::F32, layout.channels)?, self.scratch(DType::F32, layout.channels)?];
        let norm = Norm { layout, scale: None, mean: &mean, variance: &variance, epsilon };
        self.statistics(norm, &by_group)?;
        let [mean, factor] =
            [&mean, &self.factor(norm)?].map(|it| it.through(view([groups, 1, 0, 0], stored)));
        let steps = if scale.len() == channels { [0, members, 1, 0] } else { [0, 1, 0, 0] };
        let [scale, bias] = [scale, bias].map(|it| it.through(view(steps, stored)));
        self.map(
            Formula::Normalise { relu: false },
            &[x, &mean, &factor, &bias, &scale].map(Operand::Array),
            output,
        )
    }

    fn sums_by_channel(
        &mut self,
        terms: Terms,
        layout: ChannelShape,
        operands: &[Operand],
    ) -> Result<(Array, usize)> {
        let ChannelShape { outer, channels, inner } = layout;
        self.partial_sums(
            terms,
            operands,
            if inner == 1 { [1, outer, channels] } else { [outer * channels, inner, 1] },
        )
    }

    fn channels(&mut self, stage: Stage, norm: Norm, extras: Extras) -> Result<()> {
        let (layout, parts) = (norm.layout, extras.sums.as_ref().map_or(0, |sums| sums.1));
        let [outer, inner] = if layout.inner == 1 { [parts, 1] } else { [layout.outer, parts] };
        Kernel::new(source!("channels.cu"))
            .set("STAGE", stage as i32)
            .pointers([
                extras.sums.as_ref().map(|sums| &sums.0),
                norm.scale,
                Some(norm.mean),
                Some(norm.variance),
            ])
            .pointers(extras.results)
            .bytes((layout.count() as f64).to_ne_bytes())
            .bytes(extras.update[0].to_ne_bytes())
            .bytes(extras.update[1].to_ne_bytes())
            .counts([outer, layout.channels, inner])
            .float(norm.epsilon)
            .counts([extras.is_training.into()])
            .record(self, if stage == Stage::Running { BLOCK } else { layout.channels * BLOCK })
    }
}
