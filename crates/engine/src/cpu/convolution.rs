//! Calls of convolutions.

use halfwise_graph::Tensor;
use halfwise_kernels::conv::{self, Algorithm, Filter};
use halfwise_kernels::epilogue::{Epilogue, Tail};
use halfwise_kernels::gemm::Matrix;
use halfwise_kernels::window::Window;
use halfwise_kernels::{Cpu, DType, Slice, SliceMut};

use super::Frame;
use super::call::Call;
use super::chain::after_product;
use super::weights::{BAND_BYTES, Form};
use crate::ir::{Convolution, Prologue};

pub(super) fn call(op: &Convolution, frame: Frame) -> Call {
    let (window, filter, packed, prologue) =
        (op.window.bind(frame.lengths), op.filter, op.weights.packed().cloned(), op.prologue.clone());
    let gate = if let Some(Prologue::Gate(gate)) = prologue { Some(gate) } else { None };
    let pixel_stride = op.input_channels() + frame.buffers[op.input].gap();
    after_product(
        &[Some(op.input), op.weights.buffer(), gate],
        op.epilogue.clone(),
        frame,
        move |io, epilogue| {
            let (cpu, input, output) = (io.cpu, Matrix::row_major(io.input(0), pixel_stride), io.output(0));
            let pack = |weights: Slice, dtype: DType| {
                conv::Convolution::new(cpu, Algorithm::literal(&filter, &window), filter, weights, dtype)
            };
            let convolution = match packed.as_ref().map(Form::of) {
                Some(Form::Filter(convolution)) => convolution,
                Some(Form::InFile(weights, dtype))
                    if weights.data().bytes().len() > 2 * BAND_BYTES
                        && filter.groups == 1
                        && prologue.is_none()
                        && epilogue.tail.is_none() =>
                {
                    return convolve_in_bands(
                        cpu,
                        (filter, &window),
                        input,
                        (weights, *dtype),
                        epilogue,
                        output,
                    );
                }
                Some(Form::InFile(weights, dtype)) => &{
                    let convolution = pack(weights.data(), *dtype);
                    weights.release_pages();
                    convolution
                },
                Some(_) => unreachable!("it was packed for a convolution"),
                None => &pack(io.input(1), io.input(1).dtype()),
            };
            let prologue = match &prologue {
                None => None,
                Some(Prologue::Gate(_)) => Some(conv::Prologue::Gate(io.input(2))),
                Some(Prologue::Chain(formula)) => Some(conv::Prologue::Chain(formula)),
                Some(Prologue::Expansion { weights, epilogue: own, dtype, .. }) => {
                    let Form::Filter(pointwise) = Form::of(weights) else { unreachable!("it can expand") };
                    let tail = own.tail.as_ref().map(|tail| Tail::new(&tail.formula, &[]));
                    let own = Epilogue {
                        activation: own.activation,
                        tail,
                        ..Epilogue::affine(&own.scale, &own.bias)
                    };
                    let expansion = pointwise.expansion(own, *dtype);
                    return convolution.run_expanded(cpu, &window, input, expansion, epilogue, output);
                }
            };
            convolution.run_after(cpu, &window, input, prologue, epilogue, output);
        },
    )
}

/// Packs and applies some output channels at a time. Fresh memory for all of a huge filter takes longer than its sums.
fn convolve_in_bands(
    cpu: &Cpu,
    (filter, window): (Filter, &Window),
    input: Matrix,
    (weights, dtype): (&Tensor, DType),
    epilogue: Epilogue,
    mut output: SliceMut,
) {
    let band = filter.outputs.div_ceil(weights.data().bytes().len() / BAND_BYTES).next_multiple_of(32);
    for first in (0..filter.outputs).step_by(band) {
        let channels = first..filter.outputs.min(first + band);
        let own = Filter { outputs: channels.len(), ..filter };
        let values = weights.data().range(first * filter.depth()..channels.end * filter.depth());
        let convolution = conv::Convolution::new(cpu, Algorithm::Direct, own, values, dtype);
        weights.release_pages();
        let epilogue = epilogue.of_channels(channels, filter.outputs + epilogue.output_gap);
        let results = output.range(first..first + epilogue.output_len(window.output_pixels()));
        convolution.run_after(cpu, window, input, None, epilogue, results);
    }
}
