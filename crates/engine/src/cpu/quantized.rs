//! Calls of products of bytes.

use halfwise_kernels::cast::cast;
use halfwise_kernels::quantized::{Left, Output, Product};

use super::Frame;
use super::call::{Call, Io};
use super::chain::after_product;
use crate::ir::ByteProduct;

pub(super) fn product(op: &ByteProduct, frame: Frame) -> Call {
    let (rows, weights, column_zeros) =
        (op.rows.bind(frame.lengths), op.weights.clone(), op.column_zeros.clone());
    let multiply = move |io: &Io, output: Output| {
        let mut zero = [0];
        io.optional_input(1).into_iter().for_each(|given| cast(io.cpu, given, (&mut zero[..]).into(), false));
        let left = Left::Matrix(io.input(0), rows);
        Product { left, right: &weights, row_zeros: &zero, column_zeros: &column_zeros }.run(io.cpu, output);
    };
    match op.scaled.clone() {
        None => Call::fallible([Some(op.left), op.zero], move |io| {
            let sums = io.output(0).typed();
            multiply(io, Output::Sums(sums));
            Ok(())
        }),
        Some((factors, epilogue)) => {
            after_product(&[Some(op.left), op.zero, Some(factors)], epilogue, frame, move |io, epilogue| {
                let output = io.output(0);
                multiply(io, Output::Floats { factors: io.input(2).typed(), epilogue, output });
            })
        }
    }
}
