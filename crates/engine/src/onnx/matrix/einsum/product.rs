//! A batch of matrix products in any type.

use halfwise_kernels::binary::{self, Arithmetic, Broadcast};
use halfwise_kernels::epilogue::Epilogue;
use halfwise_kernels::gemm::{self, Matrix, Right, Sizes};
use halfwise_kernels::reduce::{Reducer, Reduction};
use halfwise_kernels::{Cpu, Slice, SliceMut, halt};

use super::intermediate;
use crate::Result;
use crate::cpu::numeric::{Numeric, read, with_wide, write};
use crate::onnx::matrix::single::add_row_product;

pub struct Product {
    sizes: Sizes,
    /// The row and column strides of each operand's matrices.
    strides: [[usize; 2]; 2],
    /// Outer and dot products would leave the matrix kernel's tiles nearly empty. They are an
    /// elementwise product and a sum instead.
    thin: Option<(Broadcast, Reduction)>,
}

impl Product {
    /// Fails if a size overflows.
    pub fn new([products, rows, depth, columns]: [usize; 4], transposed: [bool; 2]) -> Option<Self> {
        let strides =
            |[rows, columns]: [usize; 2], transposed| if transposed { [1, rows] } else { [columns, 1] };
        let thin = if depth == 1 || (rows == 1 && columns == 1) {
            let terms = Broadcast::new(&[&[products, rows, 1, depth], &[products, 1, columns, depth]])?;
            let sum = Reduction::new(terms.shape(), &[false, false, false, true])?;
            Some((terms, sum))
        } else {
            None
        };
        let strides = [strides([rows, depth], transposed[0]), strides([depth, columns], transposed[1])];
        Some(Self { sizes: Sizes { products, rows, depth, columns }, strides, thin })
    }

    pub fn output_len(&self) -> usize {
        self.sizes.products * self.sizes.rows * self.sizes.columns
    }

    pub fn run(&self, cpu: &Cpu, [left, right]: [Slice; 2], output: SliceMut) -> Result<()> {
        let multiply = |terms, output: SliceMut| {
            binary::arithmetic(cpu, Arithmetic::Mul, terms, left.into(), right.into(), output);
        };
        match &self.thin {
            _ if !output.dtype().is_vectorised() => {
                return with_wide!(output.dtype(), T => write(cpu, output, |output| {
                    self.plain::<T>(cpu, [&read(cpu, left), &read(cpu, right)], output);
                    Ok(())
                }));
            }
            Some((terms, _)) if self.sizes.depth == 1 => multiply(terms, output),
            Some((terms, sum)) => {
                let mut products = intermediate(output.dtype(), terms.len())?;
                multiply(terms, products.data_mut());
                sum.run(cpu, Reducer::Sum, products.data(), output);
            }
            None => self.tiled(cpu, [left, right], output),
        }
        Ok(())
    }

    /// An operand's matrix in one of the products, given all its elements.
    fn matrix<'a>(&self, side: usize, data: Slice<'a>, product: usize) -> Matrix<'a> {
        let [row_stride, column_stride] = self.strides[side];
        Matrix { data, row_stride, column_stride }.offset(product * (data.len() / self.sizes.products))
    }

    fn tiled(&self, cpu: &Cpu, operands: [Slice; 2], output: SliceMut) {
        let [left, right] = [0, 1].map(|side| move |product| self.matrix(side, operands[side], product));
        let [scale, bias] = [1.0, 0.0].map(|value| halt::filled(value, self.sizes.columns));
        let epilogue = Epilogue::affine(&scale, &bias);
        gemm::matmul(cpu, self.sizes, &left, Right::Plain(&right), epilogue, output);
    }

    fn plain<T: Numeric>(&self, cpu: &Cpu, operands: [&[T]; 2], output: &mut [T]) {
        let Sizes { rows, depth, columns, .. } = self.sizes;
        cpu.for_each_piece(output.into(), columns, |start, sums| {
            let (sums, product, row) = (sums.typed::<T>(), start / columns / rows, start / columns % rows);
            let [left, right] = [0, 1].map(|side| self.matrix(side, operands[side].into(), product));
            sums.fill(T::ZERO);
            add_row_product(left, row, right, depth, sums);
        });
    }
}
