//! CausalConvWithState: a depthwise convolution over a stream, which carries its last samples on.

use halfwise_graph::{DType, Tensor};
use halfwise_kernels::activation::Activation;
use halfwise_kernels::epilogue::Epilogue;
use halfwise_kernels::window::{Axis, Window};
use halfwise_kernels::{Cpu, Slice, SliceMut, cast, halt};

use super::{Geometry, weights};
use crate::Result;
use crate::onnx::support::window::{AutoPad, Sliding, size};
use crate::operator::{Layout, Loader, Operator, Routine};

const PAST: usize = 3;

pub fn causal_conv_with_state(node: &mut Loader) -> Result<Operator> {
    let silu = Some(Activation::Silu);
    let activation = node.choice("activation", &[("none", None), ("silu", silu), ("swish", silu)])?;
    let dilations = vec![size(node, "dilation", 1)?.unwrap_or(1)];
    let (none, auto_pad) = (Vec::new, AutoPad::Valid);
    let sliding =
        Sliding { kernel: none(), strides: none(), dilations, pads: none(), auto_pad, ceil_mode: false };
    let measure = move |shape: &[usize]| match shape {
        shape @ &[channels, 1, _] => {
            Geometry { sliding: sliding.clone(), groups: channels.max(1) }.kernel(shape)
        }
        shape => bail!("the weight {shape:?} must be [channels, 1, taps]"),
    };
    let weights =
        weights(node, measure, |cpu, kernel, weights| kernel.pack(cpu, weights.data, weights.dtype))?;
    let bias = node.setting(2)?;
    Operator::opaque(move |site| {
        let ((kernel, packed), shape) = (weights.at(site)?, site.shape(0));
        kernel.check_input(shape)?;
        let (axis, [batch, channels, len]) = (kernel.window.axes[2], [shape[0], shape[1], shape[2]]);
        let history = axis.extent() - 1;
        let state = [batch, channels, history];
        if let Some(past) = site.optional(PAST) {
            ensure!(past.shape == state, "past_state is {:?}, but must be {state:?}", past.shape);
        }
        let window = Window::new(batch, &[Axis { input: history + len, output: len, ..axis }]);
        let (scale, bias) = (halt::filled(1.0, channels), kernel.bias(site.values(&bias))?);
        let routine = Routine::new([shape, &state], move |io| {
            let mut stream = Tensor::zeros(DType::F32, &[batch, history + len, channels])?;
            let lens = [history * channels, len * channels];
            join(io.cpu, lens, io.optional_input(PAST), io.input(0), stream.data_mut().typed(), io.output(1));
            let epilogue = Epilogue { activation, ..Epilogue::affine(&scale, &bias) };
            packed(io).run(io.cpu, &window, stream.data(), epilogue, io.output(0));
            Ok(())
        });
        Ok(routine.in_layout(Layout::ChannelsLast, [0].into_iter().chain(site.optional(PAST).map(|_| PAST))))
    })
}

/// Lays each sequence after its past in `streams`, and keeps as much of the end as its present.
fn join(
    cpu: &Cpu,
    [kept, fresh]: [usize; 2],
    past: Option<Slice>,
    input: Slice,
    streams: &mut [f32],
    mut present: SliceMut,
) {
    for (index, stream) in streams.chunks_exact_mut(kept + fresh).enumerate() {
        let part = |len: usize| index * len..(index + 1) * len;
        past.inspect(|past| cast::cast(cpu, past.range(part(kept)), (&mut stream[..kept]).into(), false));
        cast::cast(cpu, input.range(part(fresh)), (&mut stream[kept..]).into(), false);
        cast::cast(cpu, stream[fresh..].into(), present.range(part(kept)), false);
    }
}
