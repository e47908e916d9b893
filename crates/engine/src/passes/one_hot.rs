//! A product of one-hot rows, which only picks rows of its weights. JAX and TensorFlow write embeddings so.

use halfwise_kernels::all_finite;
use halfwise_kernels::binary::Comparison;

use super::flow::{Flow, fused};
use super::operands::Side;
use crate::cpu::numeric::read;
use crate::ir::{BufferId, Len, Op, Step};

pub(super) fn recognise(flow: Flow, step: &Step) -> Option<Step> {
    let Op::MatMul(product) = &step.op else { return None };
    let (table, run) = (product.right.buffer()?, product.columns.fixed()? as usize);
    let keys = keys_of(flow, product.left, &product.depth)?;
    let weights = flow.steps.buffers[table].constant()?;
    let is_plain = product.is_one_product()
        && product.epilogue.is_empty()
        && product.views()[0].is_dense()
        && product.matrices[1].origins.offset().fixed() == Some(0)
        && (product.matrices[1].row_stride == product.columns && product.matrices[1].column_stride == 1)
        && flow.equal(&flow.len(table), &(&product.depth * &product.columns))
        && flow.equal(&(flow.len(keys) * &product.columns), &flow.len(step.output()))
        && flow.dtype(table) == flow.dtype(step.output());
    // Zero times an infinity would make NaN of its whole column.
    (is_plain && all_finite(flow.context.cpu, weights.data())).then_some(())?;
    Some(fused(step, "Gather", Op::Lookup { table, keys, run }, step.output()))
}

/// The keys, if each row of `rows` is one where its key equals the column's number, and zero elsewhere.
fn keys_of(flow: Flow, rows: BufferId, width: &Len) -> Option<BufferId> {
    let uncast =
        |&id: &BufferId| if let Op::Cast { input } = flow.writer(id)?.op { Some(input) } else { None };
    let truths = std::iter::successors(Some(rows), uncast).take(4).last()?;
    let Op::Compare { relation: Comparison::Equal, left, right, shape } = &flow.writer(truths)?.op else {
        return None;
    };
    let counts_columns = |side: Side| {
        let numbers = flow.steps.buffers[side.id]
            .constant()
            .filter(|_| flow.is_per_column(side, width, &flow.len(truths)));
        numbers.is_some_and(|it| {
            (0..)
                .zip(read::<f64>(flow.context.cpu, it.data()).iter())
                .all(|(column, &number)| number == f64::from(column))
        })
    };
    let [left, right] = [left, right].map(|operand| Side::new(operand, shape));
    let is_one_hot = |&(keys, numbers): &(Side, Side)| {
        counts_columns(numbers) && flow.is_per_row(keys, width, &flow.len(truths))
    };
    [(left, right), (right, left)].into_iter().find(is_one_hot).map(|(keys, _)| keys.id)
}
