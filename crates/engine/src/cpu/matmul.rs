//! Calls of matrix products.

use halfwise_graph::Tensor;
use halfwise_kernels::epilogue::Epilogue;
use halfwise_kernels::gemm::{self, Matrix, Right, Sizes};
use halfwise_kernels::strided::Matrices;
use halfwise_kernels::{Cpu, DType, Slice, SliceMut, halt};

use super::Frame;
use super::call::Call;
use super::chain::after_product;
use super::weights::{BAND_BYTES, Form};
use crate::ir::MatMul;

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
}

type Operands<'a> = (Sizes, &'a [Matrices; 2]);

pub(super) fn call(op: &MatMul, frame: Frame) -> Call {
    let (lengths, packed) = (frame.lengths, op.right.packed().cloned());
    // A tall product's output tells its rows. One call then serves a linear layer for any number of tokens.
    let batch = (!op.is_one_product()).then(|| op.sizes(lengths));
    let [depth, columns] = [&op.depth, &op.columns].map(|len| len.bind(lengths));
    let matrices = op.matrices.each_ref().map(|it| match batch {
        Some(_) => it.bind(lengths),
        None => it.first().bind(lengths),
    });
    let inputs = [Some(op.left), op.right.buffer()];
    after_product(&inputs, op.epilogue.for_channels(columns), frame, move |io, epilogue| {
        let (cpu, left, mut output) = (io.cpu, io.input(0), io.output(0));
        let tall = || Sizes { products: 1, rows: epilogue.output_rows(output.len()), depth, columns };
        let sizes = batch.unwrap_or_else(tall);
        match packed.as_ref().map(Form::of) {
            Some(Form::Matrix(weights)) if sizes.products == 1 => {
                let left = matrices[0].matrix(left, 0);
                gemm::matmul(cpu, sizes, &|_| left, Right::Packed(weights), epilogue, output);
            }
            // Transposed left operands are not one tall matrix, so each is a call of its own.
            Some(Form::Matrix(weights)) => {
                let (one, len) = (Sizes { products: 1, ..sizes }, sizes.rows * columns);
                for index in 0..sizes.products {
                    let (span, left) = (index * len..(index + 1) * len, matrices[0].matrix(left, index));
                    let residual = epilogue.residual.map(|it| it.range(span.clone()));
                    let epilogue = Epilogue { residual, ..epilogue };
                    gemm::matmul(cpu, one, &|_| left, Right::Packed(weights), epilogue, output.range(span));
                }
            }
            Some(Form::Blocks(weights)) => {
                let left = matrices[0].matrix(left, 0).data.range(0..sizes.rows * depth);
                weights.multiply(cpu, left, sizes.rows, epilogue, output);
            }
            Some(Form::InFile(weights, _)) => {
                multiply_from_file(cpu, (sizes, &matrices), left, weights, epilogue, output)
            }
            Some(_) => unreachable!("it was packed for a matrix product"),
            None => multiply_plain(cpu, (sizes, &matrices), [left, io.input(1)], epilogue, output),
        }
    })
}

fn multiply_plain(
    cpu: &Cpu,
    (sizes, matrices): Operands,
    data: [Slice; 2],
    epilogue: Epilogue,
    output: SliceMut,
) {
    let [left, right] = [0, 1].map(|side| move |product| matrices[side].matrix(data[side], product));
    gemm::matmul(cpu, sizes, &left, Right::Plain(&right), epilogue, output);
}

/// A decoder's last layer is a large share of the model. So few rows meet such weights a band of the depth at
/// a time, whose pages are then released.
fn multiply_from_file(
    cpu: &Cpu,
    (sizes, matrices): Operands,
    left: Slice,
    weights: &Tensor,
    epilogue: Epilogue,
    output: SliceMut,
) {
    let (Sizes { products, rows, depth, columns }, bytes) = (sizes, weights.data().bytes().len());
    let takes_bands = bytes > 2 * BAND_BYTES
        && (products, matrices[1].column_stride, output.dtype()) == (1, 1, DType::F32)
        && rows <= depth / 8
        && epilogue.residual.is_none();
    if !takes_bands {
        multiply_plain(cpu, (sizes, matrices), [left, weights.data()], epilogue, output);
        return weights.release_pages();
    }
    let (left, right) = (matrices[0].matrix(left, 0), matrices[1].matrix(weights.data(), 0));
    let (band, zeros) = (depth.div_ceil(bytes / BAND_BYTES), halt::filled(0.0, columns));
    let multiply = |start: usize, before: &[f32], epilogue: Epilogue, output: SliceMut| {
        let (left, right) = (left.offset(start * left.column_stride), right.offset(start * right.row_stride));
        let sizes = Sizes { depth: band.min(depth - start), ..sizes };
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
