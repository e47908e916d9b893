//! NumPy's rule for the shape of a matrix product.

use halfwise_graph::element_count;
use halfwise_kernels::gemm::Sizes;

use crate::Result;
use crate::cpu::MatrixProduct;
use crate::ir::{Len, Lengths, Matrices, Symbols, View, dense_strides, examples, fixed, volume};
use crate::onnx::support::broadcast::Aligned;

pub struct ProductShape {
    pub shape: Vec<Len>,
    /// Products, rows, depth and columns.
    pub sizes: [Len; 4],
    pub matrices: [Matrices; 2],
}

impl ProductShape {
    pub fn new(symbols: &Symbols, [a, b]: [&[Len]; 2], transposed: [bool; 2]) -> Result<Self> {
        ensure!(!a.is_empty() && !b.is_empty(), "the inputs {a:?} and {b:?} must each have an axis");
        // A vector is one row on the left and one column on the right, and that axis is dropped.
        let transposed = [transposed[0] && a.len() > 1, transposed[1] && b.len() > 1];
        let size = |shape: &[Len], side: usize| match shape {
            [.., rows, columns] if transposed[side] => [columns.clone(), rows.clone()],
            [.., rows, columns] => [rows.clone(), columns.clone()],
            _ if side == 0 => [Len::ONE, shape[0].clone()],
            _ => [shape[0].clone(), Len::ONE],
        };
        let ([rows, left_depth], [right_depth, columns]) = (size(a, 0), size(b, 1));
        let Some(depth) = symbols.unify(&left_depth, &right_depth) else {
            bail!("{a:?} cannot be multiplied by {b:?}: {left_depth:?} columns meet {right_depth:?} rows")
        };
        let Some(batch) = Aligned::new(symbols, &[leading(a), leading(b)]) else {
            bail!("the leading axes of {a:?} and {b:?} cannot be broadcast together")
        };
        let kept = [(a.len() > 1).then_some(&rows), (b.len() > 1).then_some(&columns)];
        let shape: Vec<Len> = batch.shape.iter().chain(kept.into_iter().flatten()).cloned().collect();
        ensure!(element_count(&examples(&shape)).is_some(), "the product of {a:?} and {b:?} is too large");

        let matrices = |side: usize, rows: &Len, columns: &Len| {
            let own = batch.own[side].iter().zip(dense_strides(&batch.own[side]));
            let strides =
                own.map(|(len, stride)| if *len == 1 { Len::ZERO } else { stride * rows * columns });
            let [row_stride, column_stride] =
                if transposed[side] { [Len::ONE, rows.clone()] } else { [columns.clone(), Len::ONE] };
            Matrices {
                origins: View::new(Len::ZERO, batch.shape.iter().cloned().zip(strides)),
                row_stride,
                column_stride,
            }
        };
        let matrices = [matrices(0, &rows, &depth), matrices(1, &depth, &columns)];
        Ok(Self { shape, sizes: [volume(&batch.shape), rows, depth, columns], matrices })
    }

    /// The output's shape and the product, for operands whose lengths are numbers.
    pub fn fixed([a, b]: [&[usize]; 2], transposed: [bool; 2]) -> Result<(Vec<usize>, MatrixProduct)> {
        let Self { shape, sizes, matrices } =
            Self::new(&Symbols::default(), [&fixed(a), &fixed(b)], transposed)?;
        let lengths = &Lengths::default();
        let [products, rows, depth, columns] = sizes.map(|len| len.bind(lengths));
        let product = MatrixProduct {
            sizes: Sizes { products, rows, depth, columns },
            matrices: matrices.map(|it| it.bind(lengths)),
        };
        Ok((examples(&shape), product))
    }
}

/// The axes that count an operand's matrices.
pub fn leading<T>(shape: &[T]) -> &[T] {
    &shape[..shape.len().saturating_sub(2)]
}
