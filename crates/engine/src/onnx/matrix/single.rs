//! Single products, for rare operators.

use halfwise_kernels::epilogue::Epilogue;
use halfwise_kernels::gemm::{self, Matrix, Right, Sizes};
use halfwise_kernels::{Cpu, DType, Slice, SliceMut, halt};

use crate::cpu::numeric::{Numeric, read};

/// One product of floats that is not empty, plus a bias for each column.
pub fn multiply(
    cpu: &Cpu,
    [left, right]: [Matrix; 2],
    [rows, depth, columns]: [usize; 3],
    bias: Option<Slice>,
    output: SliceMut,
) {
    if output.dtype() == DType::F64 {
        let bias = bias.map_or_else(|| halt::filled(0.0, columns).into(), |bias| read(cpu, bias));
        cpu.for_each_piece(output, columns, |start, sums| {
            let sums = sums.typed::<f64>();
            sums.copy_from_slice(&bias);
            add_row_product(left, start / columns, right, depth, sums);
        });
    } else {
        let bias = bias.map_or_else(|| halt::filled(0.0, columns).into(), |bias| read(cpu, bias));
        let scale = halt::filled(1.0, columns);
        let epilogue = Epilogue::affine(&scale, &bias);
        let sizes = Sizes { products: 1, rows, depth, columns };
        gemm::matmul(cpu, sizes, &|_| left, Right::Plain(&|_| right), epilogue, output);
    }
}

/// Adds one row of `left × right`, whose elements are of type `T`, to `sums`.
pub fn add_row_product<T: Numeric>(left: Matrix, row: usize, right: Matrix, depth: usize, sums: &mut [T]) {
    for step in 0..depth {
        let factor = left.data.typed::<T>()[row * left.row_stride + step * left.column_stride];
        let values = right.data.typed::<T>()[step * right.row_stride..].iter().step_by(right.column_stride);
        sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum = sum.plus(factor.times(value)));
    }
}
