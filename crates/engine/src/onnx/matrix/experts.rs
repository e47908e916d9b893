//! The matrix products of a mixture of experts.

use halfwise_graph::Tensor;
use halfwise_kernels::gemm::{Matrix, Sizes};
use halfwise_kernels::halt;

use super::shape::ProductShape;
use super::single::multiply;
use crate::Result;
use crate::cpu::MatrixProduct;
use crate::cpu::movement::take;
use crate::cpu::numeric::read;
use crate::onnx::support::types::Kind;
use crate::onnx::support::types::common_dtype;
use crate::operator::{Io, Loader, Operator, Routine};

pub fn grouped_matmul(node: &mut Loader) -> Result<Operator> {
    common_dtype(node, 0..2, Kind::Floats)?;
    if node.has_input(3) {
        common_dtype(node, 3..4, Kind::Floats)?;
    }
    common_dtype(node, 2..3, Kind::Integers)?;
    let transposed = node.flag("transB")?;
    Operator::opaque(move |site| {
        let [input, weights, choices] = [0, 1, 2].map(|index| site.shape(index));
        let (&[tokens, depth], &[experts, _, _], &[_, choices_each]) = (input, weights, choices) else {
            bail!(
                "the input {input:?} and the indices {choices:?} must have two axes, and the weights {weights:?} three"
            )
        };
        let [rows, columns] = if transposed { [weights[2], weights[1]] } else { [weights[1], weights[2]] };
        ensure!(
            rows == depth && choices[0] == tokens,
            "the input {input:?}, the weights {weights:?} and the indices {choices:?} do not fit together"
        );
        if let Some(bias) = site.optional(3).filter(|bias| bias.shape != [experts, columns]) {
            bail!("the bias is {:?}, but must be [{experts}, {columns}]", bias.shape)
        }
        let (_, each) = ProductShape::fixed([&[1, depth], weights], [false, transposed])?;
        Ok(Routine::new([[tokens, choices_each, columns]], move |io| run(io, &each, choices_each)))
    })
}

/// Sorts the choices by expert, so that each expert's weights are read once.
fn run(io: &mut Io, each: &MatrixProduct, choices_each: usize) -> Result<()> {
    let (cpu, output, Sizes { products: experts, depth, columns, .. }) = (io.cpu, io.output(0), each.sizes);
    let choices = read::<i64>(cpu, io.input(2));
    if let Some(choice) = choices.iter().find(|&&choice| !(0..experts as i64).contains(&choice)) {
        bail!("index {choice} is out of range for {experts} groups")
    }
    let mut order = halt::collected(0..choices.len());
    order.sort_by_key(|&index| choices[index]);
    let mut sorted = Tensor::zeros(output.dtype(), &[choices.len(), columns])?;
    let (mut places, mut done) = (halt::filled(0, choices.len()), 0);
    for group in order.chunk_by(|&first, &second| choices[first] == choices[second]) {
        let (expert, input) = (choices[group[0]] as usize, io.input(0));
        let tokens = halt::collected(group.iter().map(|index| index / choices_each));
        let mut rows = Tensor::zeros(input.dtype(), &[group.len(), depth])?;
        if let Some(len) = input.len().checked_div(depth) {
            take(cpu, input, len, depth, &tokens, rows.data_mut());
        }
        let bias = io.optional_input(3).map(|bias| bias.range(expert * columns..(expert + 1) * columns));
        let operands = [Matrix::row_major(rows.data(), depth), each.matrix(1, io.input(1), expert)];
        let span = done * columns..(done + group.len()) * columns;
        multiply(cpu, operands, [group.len(), depth, columns], bias, sorted.data_mut().range(span));
        group.iter().zip(done..).for_each(|(&index, place)| places[index] = place);
        done += group.len();
    }
    take(cpu, sorted.data(), choices.len(), columns, &places, output);
    Ok(())
}
