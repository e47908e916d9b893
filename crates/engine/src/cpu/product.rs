//! Calls of convolutions and matrix products.

use halfwise_graph::Tensor;
use halfwise_kernels::conv::{self, Algorithm, Filter};
use halfwise_kernels::epilogue::{Epilogue, Tail};
use halfwise_kernels::gemm::{self, Matrix, Right, Sizes};
use halfwise_kernels::strided::Matrices;
use halfwise_kernels::window::Window;
use halfwise_kernels::{Cpu, DType, Slice, SliceMut, halt};

use super::Frame;
use super::call::Call;
use super::chain::after_product;
use super::routine::Binding;
use super::weights::Form;
use crate::ir::{Convolution, MatMul, Op, Packed, Prologue, Weights};

/// Weights that stay in their file are packed about this much at a time.
const BAND_BYTES: usize = 1 << 24;

pub(super) fn convolution(op: &Convolution, frame: Frame) -> Call {
    let (window, filter, packed, prologue) =
        (op.window.bind(frame.lengths), op.filter, packed(&op.weights), op.prologue.clone());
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
        let (own, others) = (Filter { outputs: channels.len(), ..filter }, filter.outputs - channels.len());
        let values = weights.data().range(first * filter.depth()..channels.end * filter.depth());
        let convolution = conv::Convolution::new(cpu, Algorithm::Direct, own, values, dtype);
        weights.release_pages();
        let epilogue = Epilogue {
            scale: &epilogue.scale[channels.clone()],
            bias: &epilogue.bias[channels],
            residual: epilogue.residual.map(|it| it.range(first..it.len())),
            output_gap: epilogue.output_gap + others,
            residual_gap: epilogue.residual_gap + others,
            ..epilogue
        };
        let results = output.range(first..first + epilogue.output_len(window.output_pixels()));
        convolution.run_after(cpu, window, input, None, epilogue, results);
    }
}

pub(super) fn matmul(op: &MatMul, frame: Frame) -> Call {
    let lengths = frame.lengths;
    let (is_tall, packed) = (op.is_one_product(), packed(&op.right));
    // A tall product's output tells its rows. One call then serves a linear layer for any number of tokens.
    let [depth, columns] = [&op.depth, &op.columns].map(|len| len.bind(lengths));
    let sizes = if is_tall { Sizes { products: 1, rows: 0, depth, columns } } else { op.sizes(lengths) };
    let matrices =
        op.matrices.each_ref().map(|it| if is_tall { it.first().bind(lengths) } else { it.bind(lengths) });
    after_product(
        &[Some(op.left), op.right.buffer()],
        op.epilogue.for_channels(sizes.columns),
        frame,
        move |io, epilogue| {
            let (cpu, left, mut output) = (io.cpu, io.input(0), io.output(0));
            let rows = if is_tall { epilogue.output_rows(output.len()) } else { sizes.rows };
            let sizes = Sizes { rows, ..sizes };
            let product = MatrixProduct { sizes, matrices: matrices.clone() };
            match packed.as_ref().map(Form::of) {
                Some(Form::Matrix(weights)) if sizes.products == 1 => {
                    let left = product.matrix(0, left, 0);
                    gemm::matmul(cpu, sizes, &|_| left, Right::Packed(weights), epilogue, output);
                }
                // Transposed left operands are not one tall matrix, so each is a call of its own.
                Some(Form::Matrix(weights)) => {
                    let (one, len) = (Sizes { products: 1, ..sizes }, sizes.rows * sizes.columns);
                    for index in 0..sizes.products {
                        let (span, left) = (index * len..(index + 1) * len, product.matrix(0, left, index));
                        let epilogue = Epilogue {
                            residual: epilogue.residual.map(|it| it.range(span.clone())),
                            ..epilogue
                        };
                        gemm::matmul(
                            cpu,
                            one,
                            &|_| left,
                            Right::Packed(weights),
                            epilogue,
                            output.range(span),
                        );
                    }
                }
                Some(Form::Blocks(weights)) => {
                    let left = product.matrix(0, left, 0).data.range(0..sizes.rows * sizes.depth);
                    weights.multiply(cpu, left, sizes.rows, epilogue, output);
                }
                Some(Form::InFile(weights, _)) => product.run_from_file(cpu, left, weights, epilogue, output),
                Some(_) => unreachable!("it was packed for a matrix product"),
                None => product.run(cpu, [left, io.input(1)], epilogue, output),
            }
        },
    )
}

fn packed(weights: &Weights) -> Option<Packed> {
    if let Weights::Packed(packed) = weights { Some(packed.clone()) } else { None }
}

/// A batch of matrix products, and where its operands lie.
pub(crate) struct MatrixProduct {
    pub sizes: Sizes,
    pub matrices: [Matrices; 2],
}

impl MatrixProduct {
    /// The left or the right matrix of one of the products, given all of that operand's elements.
    pub fn matrix<'a>(&self, side: usize, data: Slice<'a>, product: usize) -> Matrix<'a> {
        self.matrices[side].matrix(data, product)
    }

    fn run(&self, cpu: &Cpu, operands: [Slice; 2], epilogue: Epilogue, output: SliceMut) {
        let [left, right] = [0, 1].map(|side| move |product| self.matrix(side, operands[side], product));
        gemm::matmul(cpu, self.sizes, &left, Right::Plain(&right), epilogue, output);
    }

    /// A decoder's last layer is a large share of the model. So few rows meet such weights a band of the depth at
    /// a time, whose pages are then released.
    fn run_from_file(&self, cpu: &Cpu, left: Slice, weights: &Tensor, epilogue: Epilogue, output: SliceMut) {
        let (Sizes { products, rows, depth, columns }, bytes) = (self.sizes, weights.data().bytes().len());
        let takes_bands = bytes > 2 * BAND_BYTES
            && (products, self.matrices[1].column_stride, output.dtype()) == (1, 1, DType::F32)
            && rows <= depth / 8
            && epilogue.residual.is_none();
        if !takes_bands {
            self.run(cpu, [left, weights.data()], epilogue, output);
            return weights.release_pages();
        }
        let (left, right) = (self.matrix(0, left, 0), self.matrix(1, weights.data(), 0));
        let (band, zeros) = (depth.div_ceil(bytes / BAND_BYTES), halt::filled(0.0, columns));
        let multiply = |start: usize, before: &[f32], epilogue: Epilogue, output: SliceMut| {
            let (left, right) =
                (left.offset(start * left.column_stride), right.offset(start * right.row_stride));
            let sizes = Sizes { depth: band.min(depth - start), ..self.sizes };
            let epilogue = Epilogue { residual: Some(before.into()), ..epilogue };
            gemm::matmul(cpu, sizes, &|_| left, Right::Plain(&|_| right), epilogue, output);
            weights.release_pages();
        };
        let (last, [mut before, mut after]) =
            ((depth - 1) / band * band, [(); 2].map(|()| halt::filled(0f32, rows * columns)));
        for start in (0..last).step_by(band) {
            multiply(start, &before, Epilogue::affine(epilogue.scale, &zeros), (&mut after[..]).into());
            std::mem::swap(&mut before, &mut after);
        }
        multiply(last, &before, epilogue, output);
    }
}

/// Floating-point operations by the plain definition, whatever the algorithm. Zero if not counted.
pub(crate) fn flops(op: &Op, binding: &Binding) -> u64 {
    let count = |lens: &[usize]| lens.iter().fold(2, |flops: u64, &len| flops.saturating_mul(len as u64));
    match op {
        Op::Convolution(convolution) => {
            let (window, filter) = (convolution.window.bind(&binding.lengths), convolution.filter);
            let before = match &convolution.prologue {
                Some(Prologue::Expansion { filter, .. }) => {
                    count(&[window.input_pixels(), filter.outputs, filter.depth()])
                }
                _ => 0,
            };
            count(&[window.output_pixels(), filter.outputs, filter.depth()]).saturating_add(before)
        }
        Op::MatMul(product) => {
            let Sizes { products, rows, depth, columns } = product.sizes(&binding.lengths);
            count(&[products, rows, depth, columns])
        }
        Op::Attention(attention) => attention.bind(&binding.lengths).0.flops(),
        Op::ByteProduct(product) => {
            let [depth, columns] = product.weights.shape();
            count(&[product.rows.bind(&binding.lengths), depth, columns])
        }
        Op::Opaque { routine, .. } => binding.routines[*routine].flops,
        _ => 0,
    }
}
