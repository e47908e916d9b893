//! Convolution.

use std::sync::Arc;

use halfwise_kernels::conv::{Algorithm, Convolution, Filter};
use halfwise_kernels::window::Window;

use super::window::{Sliding, output_shape};
use crate::Result;
use crate::operator::{Layout, Loader, Operator, Planned};

/// The side of the images that weights are packed for when the model leaves it open.
const TYPICAL_SIDE: usize = 28;

pub fn conv(node: &mut Loader) -> Result<Operator> {
    if node.dtype(0)? == halfwise_graph::DType::F64 {
        return super::convolution::float64::conv(node);
    }
    node.vector_dtype(0)?;
    node.vector_dtype(1)?;
    let groups = node.int("group")?.unwrap_or(1);
    let geometry = Geometry { sliding: Sliding::read(node)?, groups };
    let packed = pack(node, &geometry)?;
    let bias = node.setting(2)?;
    Operator::planned(move |site| {
        let (shape, weight) =
            (site.shape(0), packed.as_ref().map_or_else(|| site.shape(1), |(shape, _)| shape));
        let (filter, window) = (geometry.filter(weight)?, geometry.window(shape, weight)?);
        let Filter { inputs, outputs, .. } = filter;
        ensure!(
            shape[1] == inputs,
            "the input has {} channels, but the weight {weight:?} expects {inputs}",
            shape[1]
        );
        let bias = site.values(&bias).unwrap_or_else(|| vec![0.0; outputs]);
        ensure!(
            bias.len() == outputs,
            "the bias has {} values, but the weight {weight:?} has {outputs} outputs",
            bias.len()
        );

        let packed = packed.as_ref().map(|(_, convolution)| convolution.clone());
        let output = output_shape(&window, outputs, shape.len());
        let planned =
            Planned::product(&output, filter.depth(), [vec![1.0; outputs], bias], move |io, epilogue| {
                let convolution = packed.clone().unwrap_or_else(|| {
                    let (algorithm, weights) = (Algorithm::literal(&filter, &window), io.input(1));
                    Arc::new(Convolution::new(io.cpu, algorithm, filter, weights, weights.dtype()))
                });
                convolution.run(io.cpu, &window, io.input(0), epilogue, io.output(0));
            });
        Ok(planned.in_layout(Layout::ChannelsLast, [0]))
    })
}

/// The weight's shape and packed form, if it is constant.
fn pack(node: &mut Loader, geometry: &Geometry) -> Result<Option<(Vec<usize>, Arc<Convolution>)>> {
    let Some(weight) = node.take_constant(1) else { return Ok(None) };
    let filter = geometry.filter(weight.shape())?;
    let choose = if node.scope.options.fuse { Algorithm::fastest } else { Algorithm::literal };
    let typical = vec![TYPICAL_SIDE; weight.shape().len()];
    let expected = node.expected_shapes[0].as_ref().unwrap_or(&typical);
    let algorithm = geometry
        .window(expected, weight.shape())
        .map_or(Algorithm::Direct, |window| choose(&filter, &window));
    let convolution = weight.packed((algorithm, filter.groups), || {
        Convolution::new(node.cpu(), algorithm, filter, weight.source.data(), weight.dtype)
    });
    Ok(Some((weight.shape().to_vec(), convolution)))
}

struct Geometry {
    sliding: Sliding,
    groups: i64,
}

impl Geometry {
    fn filter(&self, weight: &[usize]) -> Result<Filter> {
        let [outputs, group_inputs, ref kernel @ ..] = *weight else {
            bail!("the weight {weight:?} must have at least 3 axes")
        };
        let declared = &self.sliding.kernel;
        ensure!(
            declared.is_empty() || declared == kernel,
            "kernel_shape is {declared:?}, but the weight is {weight:?}"
        );
        let Some(groups) = usize::try_from(self.groups)
            .ok()
            .filter(|&groups| (1..=outputs.max(1)).contains(&groups) && outputs % groups == 0)
        else {
            bail!("the weight {weight:?} cannot be split into {} groups", self.groups)
        };
        Ok(Filter { inputs: group_inputs * groups, outputs, groups, taps: kernel.iter().product() })
    }

    fn window(&self, input: &[usize], weight: &[usize]) -> Result<Window> {
        self.sliding.place(input, &weight[2..])
    }
}
