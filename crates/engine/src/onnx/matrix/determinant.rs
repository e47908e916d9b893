//! Det, in float64.

use halfwise_kernels::halt;

use crate::Result;
use crate::cpu::numeric::{copy, write};
use crate::onnx::support::types::Kind;
use crate::onnx::support::types::common_dtype;
use crate::operator::{Loader, Operator, Routine};

pub fn det(node: &mut Loader) -> Result<Operator> {
    common_dtype(node, 0..1, Kind::Floats)?;
    Operator::opaque(|site| {
        let (batch, side) = match *site.shape(0) {
            [ref batch @ .., rows, columns] if rows == columns => (batch, rows),
            ref shape => bail!("the last two axes of the input {shape:?} must be a square"),
        };
        Ok(Routine::new([batch], move |io| {
            let mut matrices = copy::<f64>(io.cpu, io.input(0));
            write(io.cpu, io.output(0), |output| {
                for (index, result) in output.iter_mut().enumerate() {
                    *result = eliminate(&mut matrices[index * side * side..][..side * side], side);
                }
                Ok(())
            })
        }))
    })
}

/// Gaussian elimination with partial pivoting. Returns the determinant.
fn eliminate(matrix: &mut [f64], side: usize) -> f64 {
    if matrix.iter().any(|value| value.is_nan()) {
        return f64::NAN;
    }
    let mut determinant = 1.0;
    for column in 0..side {
        halt::checkpoint();
        let (top, below) = matrix[column * side..].split_at_mut(side);
        let size = |row: &[f64]| row[column].abs();
        let largest = below.chunks_mut(side).max_by(|a, b| size(a).total_cmp(&size(b)));
        if let Some(row) = largest.filter(|row| size(row) > size(top)) {
            top.swap_with_slice(row);
            determinant = -determinant;
        }
        if top[column] == 0.0 {
            return 0.0;
        }
        determinant *= top[column];
        for row in below.chunks_mut(side) {
            let factor = row[column] / top[column];
            row.iter_mut().zip(&*top).skip(column).for_each(|(value, pivot)| *value -= factor * pivot);
        }
    }
    determinant
}
