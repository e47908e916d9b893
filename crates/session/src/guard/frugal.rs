//! A check that holds no second copy of a run's large outputs, such as a decoder's logits and caches.
//!
//! It can only pass a run. Whatever it does not pass gets the ordinary check.

use halfwise_engine::{Program, Value, ValueRef};
use halfwise_graph::{self as graph, DType, Graph, Tensor, TensorView, ValueInfo};
use halfwise_kernels::return_free_memory;

use super::reference::streamed;
use super::rerun::Rerun;
use super::verdict::Verdict;

/// Tensors of fewer bytes in all may as well be held twice.
const LARGE: usize = 16 << 20;
/// A piece of a product's result has this share of the size of its weights, which are read again for each piece.
const PIECES_TO_WEIGHTS: usize = 12;

/// How far `outputs` are from float32's, if the run is large and that can be told frugally. `own` made them.
pub(super) fn verdict(rerun: &Rerun, own: &Program, outputs: &[Value]) -> Option<Verdict> {
    let programs = rerun.programs;
    (bytes(outputs) + bytes(rerun.inputs.iter().map(|(_, value)| value)) >= LARGE).then_some(())?;
    // Every key and value that a decoder makes also goes into its other outputs.
    let named = programs.interface.outputs.iter().map(|output| &*output.name).zip(outputs);
    let [(name, Value::Tensor(actual))] =
        Vec::from_iter(named.filter(|it| !programs.interface.is_cache(it.0)))[..]
    else {
        return None;
    };
    (actual.dtype() == DType::F32 && !actual.is_empty() && !programs.interface.caches.is_empty())
        .then_some(())?;

    own.release_memory();
    return_free_memory();
    let mut body = programs.compiler.in_float32(programs.read(rerun.optional).ok()?).ok()?;
    let head = last_layer(&body, name).filter(|_| actual.data().bytes().len() >= LARGE);
    let wanted = head.as_ref().map_or(name, |head| &head.graph.inputs[0].name);
    body.graph.outputs = vec![ValueInfo::new(wanted, None)];
    let (outcome, None) = rerun.on(&streamed(programs, body).ok()?) else { return None };
    let [Value::Tensor(result)] = &outcome.ok()?[..] else { return None };

    let mut verdict = Verdict::new(rerun.tolerance);
    let mut compare = |expected: TensorView, actual: TensorView| {
        (expected.shape() == actual.shape())
            .then(|| verdict.add_numbers(programs.cpu(), name, expected, actual))
    };
    match head {
        Some(head) => {
            return_free_memory();
            in_pieces(&streamed(programs, head).ok()?, result, actual, compare)?;
        }
        None => compare(result.view(), actual.view())?,
    }
    programs.model.check_unchanged().ok()?;
    Some(verdict)
}

fn bytes<'a>(values: impl IntoIterator<Item = &'a Value>) -> usize {
    values.into_iter().flat_map(Value::tensors).map(|tensor| tensor.data().bytes().len()).sum()
}

/// A model of the node that gives `output`, if that multiplies each row of its input by stored weights.
fn last_layer(model: &graph::Model, output: &str) -> Option<graph::Model> {
    let writer = model.graph.nodes.iter().find(|node| node.writes().any(|it| it == output));
    let product = writer.filter(|node| node.is("MatMul") || node.op_type == "MatMulNBits")?;
    let stored = |name: &str| model.graph.initializers.iter().find(|it| it.name == name).cloned();
    let initializers = product.reads().skip(1).map(stored).collect::<Option<_>>()?;
    let [inputs, outputs] =
        [product.input(0)?, output].map(|it| vec![ValueInfo::new(it, Some(DType::F32.into()))]);
    let graph = Graph { inputs, outputs, nodes: vec![product.clone()], initializers, ..Graph::default() };
    Some(graph::Model { opsets: model.opsets.clone(), ..graph::Model::new(graph, 1) })
}

/// Runs `layer` on a few rows of its `input` at a time, and compares each result with those rows of `actual`.
/// No piece spans two sequences, and so one that passes them all passes each sequence as a whole.
fn in_pieces(
    layer: &Program,
    input: &Tensor,
    actual: &Tensor,
    mut compare: impl FnMut(TensorView, TensorView) -> Option<()>,
) -> Option<()> {
    let (&[batch, tokens, depth], &[_, _, width]) = (input.shape(), actual.shape()) else { return None };
    (actual.shape()[..2] == [batch, tokens]).then_some(())?;
    let most = (depth / PIECES_TO_WEIGHTS).max(1);
    for (sequence, first) in (0..batch).flat_map(|it| (0..tokens).step_by(most).map(move |first| (it, first)))
    {
        let (start, count) = (sequence * tokens + first, most.min(tokens - first));
        let shapes = [depth, width].map(|len| [1, count, len]);
        let [input, actual] = [(input, &shapes[0]), (actual, &shapes[1])].map(|(whole, shape)| {
            let rows = whole.data().range(start * shape[2]..(start + count) * shape[2]);
            TensorView::new(shape, rows).expect("it has these elements")
        });
        compare(layer.run(&[ValueRef::Tensor(input)]).ok()?[0].view().tensor().ok()?, actual)?;
    }
    Some(())
}
