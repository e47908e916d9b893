//! Computing only the row that is kept.
//!
//! A transformer that classifies keeps one token of its last layer, and one that generates keeps the
//! last. The steps before that choice that treat each row by itself are made again for that row
//! alone. The first ones then have no reader, and go.

use std::collections::{BTreeMap, HashMap};

use super::flow::{Context, Flow};
use super::links::Links;
use crate::ir::{BufferId, Len, MatMul, Matrices, Op, Operand, Origin, Reduce, Step, Steps, View, volume};

/// One of every `of` rows in a value, which has `matrices × of` rows of any width.
struct Row {
    index: Len,
    of: Len,
    matrices: Len,
}

/// A step for one row. It still names the buffers of all the rows, of which these are to be narrowed.
struct Narrowed {
    step: Step,
    inputs: Vec<BufferId>,
}

pub(super) fn keep_only_what_is_kept(context: Context, steps: &mut Steps) {
    let links = Links::new(steps);
    let flow = Flow { context, steps, links: &links };
    let find = |(place, step): (usize, &Step)| {
        let (input, row) = kept_row(flow, step)?;
        let needless = read_only_through(flow, input, &row);
        needless.iter().any(|it| matches!(it.step.op, Op::MatMul(_))).then_some((place, row, needless))
    };
    let found: Vec<_> = steps.steps.iter().enumerate().filter_map(find).collect();
    for (place, row, needless) in found.into_iter().rev() {
        let remade = remake(context, steps, &row, needless, steps.steps[place].output());
        steps.steps.splice(place..=place, remade);
    }
    steps.prune();
}

/// The input of a step that copies one of its rows, and that row.
fn kept_row(flow: Flow, step: &Step) -> Option<(BufferId, Row)> {
    let (&Op::Views { input, ref views }, [Some(_)]) = (&step.op, &step.outputs[..]) else { return None };
    let (matrices, span, columns) = match views[0].axes() {
        [(columns, stride)] if *stride == 1 => (Len::ONE, flow.len(input), columns),
        [(matrices, span), (columns, stride)] if *stride == 1 => (matrices.clone(), span.clone(), columns),
        _ => return None,
    };
    let (index, of) = (views[0].offset().divided_by(columns)?, span.divided_by(columns)?);
    let is_row = flow.equal(&(&matrices * span), &flow.len(input)) && flow.context.symbols.less(&index, &of);
    is_row.then_some((input, Row { index, of, matrices }))
}

/// The steps, in order, whose other rows reach nothing but the other rows of `last`.
fn read_only_through(flow: Flow, last: BufferId, row: &Row) -> Vec<Narrowed> {
    // By the place of the writer, so that all of a buffer's readers come up before it does.
    let (mut pending, mut found) = (BTreeMap::<usize, usize>::new(), Vec::new());
    pending.extend(flow.links.writers[last].map(|place| (place, 1)));
    while let Some((place, reads)) = pending.pop_last() {
        let step = &flow.steps.steps[place];
        let mut writes = step.writes();
        let is_only_read_so = matches!((writes.next(), writes.next()), (Some(id), None) if flow.links.readers[id].len() == reads);
        if let Some(narrowed) = is_only_read_so.then(|| narrowed(flow, step, row)).flatten() {
            narrowed
                .inputs
                .iter()
                .filter_map(|&id| flow.links.writers[id])
                .for_each(|it| *pending.entry(it).or_default() += 1);
            found.push(narrowed);
        }
    }
    found.reverse();
    found
}

fn narrowed(flow: Flow, step: &Step, row: &Row) -> Option<Narrowed> {
    let (mut step, rows) = (step.clone(), &row.matrices * &row.of);
    let inputs = match &mut step.op {
        Op::Cast { input } | Op::Activation { input, .. } => vec![*input],
        Op::RowNorm { input, len, .. } if flow.equal(&flow.len(*input), &(&rows * &*len)) => vec![*input],
        Op::Reduce(reduce) => {
            let [len, _] = reduce
                .middle()
                .filter(|[len, inner]| *inner == 1 && flow.equal(&flow.len(reduce.input), &(&rows * len)))?;
            *reduce =
                Reduce { shape: vec![row.matrices.clone(), len], reduced: vec![false, true], ..*reduce };
            vec![reduce.input]
        }
        Op::MatMul(product)
            if product.is_one_product() && flow.equal(&(&product.products * &product.rows), &rows) =>
        {
            let MatMul { left, products, rows, matrices, .. } = &mut **product;
            (*products, *rows) = (Len::ONE, row.matrices.clone());
            matrices
                .iter_mut()
                .for_each(|it: &mut Matrices| it.origins = View::new(it.origins.offset().clone(), []));
            vec![*left]
        }
        Op::Arithmetic { left, right, shape, .. } => {
            let is_of_rows = |&axis: &usize| {
                flow.equal(&shape[axis], &row.of) && flow.equal(&volume(&shape[..axis]), &row.matrices)
            };
            let axis = (0..shape.len()).find(is_of_rows)?;
            let mut inputs = Vec::new();
            for Operand { buffer, shape: own } in [left, right].into_iter().filter(|it| it.shape[axis] != 1) {
                (own[..axis] == shape[..axis]).then_some(())?;
                own[axis] = Len::ONE;
                inputs.push(*buffer);
            }
            shape[axis] = Len::ONE;
            inputs
        }
        _ => return None,
    };
    // A buffer that is also read whole, as in `MatMul(x, x)`, cannot stand for its row.
    let is_plain = step.reads().filter(|id| inputs.contains(id)).count() == inputs.len();
    let has_rows = |id: BufferId| flow.len(id).divided_by(&rows).is_some();
    (is_plain && inputs.iter().copied().chain(step.writes()).all(has_rows))
        .then_some(Narrowed { step, inputs })
}

/// The steps that compute the row into `result`, with those that copy it out of their other inputs.
fn remake(
    context: Context,
    steps: &mut Steps,
    row: &Row,
    needless: Vec<Narrowed>,
    result: BufferId,
) -> Vec<Step> {
    let (mut remade, mut narrow) = (Vec::new(), HashMap::new());
    let mut one_row = |id: BufferId| {
        let columns = context.symbols.quotient(&steps.buffers[id].volume(), &(&row.matrices * &row.of));
        let view = View::new(
            &row.index * &columns,
            [(row.matrices.clone(), &row.of * &columns), (columns.clone(), Len::ONE)],
        );
        (
            steps.add_buffer(steps.buffers[id].dtype, vec![row.matrices.clone(), columns], Origin::Computed),
            view,
        )
    };
    for Narrowed { mut step, inputs } in needless {
        for &input in &inputs {
            narrow.entry(input).or_insert_with(|| {
                let (buffer, view) = one_row(input);
                let op = Op::Views { input, views: vec![view] };
                remade.push(Step {
                    name: step.name.clone(),
                    operations: vec!["Slice"],
                    op,
                    outputs: vec![Some(buffer)],
                });
                buffer
            });
        }
        step.op.operands_mut().filter(|id| inputs.contains(id)).for_each(|id| *id = narrow[id]);
        let output = step.output();
        step.outputs[0] = Some(*narrow.entry(output).or_insert(one_row(output).0));
        remade.push(step);
    }
    remade.last_mut().expect("there is a product").outputs[0] = Some(result);
    remade
}
