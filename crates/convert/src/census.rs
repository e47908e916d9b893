//! What a report can say of models without running them.

use halfwise_amp::typed_nodes;
use halfwise_graph::{Constant, Model, Node};
use halfwise_report::{DType, OutputCheck, Report, Result, Size};

use crate::prepare::Read;

/// A report without measurements or layers. The result comes as stored and with its functions inlined.
pub fn unverified_report(
    half: DType,
    tolerance: f64,
    before: &Read,
    stored: &Model,
    inlined: &Model,
) -> Result<Report> {
    let mut report = Report::new(half, tolerance);
    (report.before, report.after) = (size(&before.stored, &before.inlined), size(stored, inlined));
    report.casts = typed_nodes(inlined)?.iter().filter(|it| it.changes_precision()).count();
    let outputs = before.stored.graph.outputs.iter();
    report.outputs = outputs.map(|output| OutputCheck::new(&output.name, None, None, 0.0)).collect();
    Ok(report)
}

fn size(stored: &Model, inlined: &Model) -> Size {
    let bytes = |constant: &Constant| {
        let tensor = match constant {
            Constant::Dense(tensor) => tensor,
            Constant::Sparse(sparse) => &sparse.values,
            Constant::Opaque { .. } => return 0,
        };
        if tensor.dtype().is_float() { tensor.data().bytes().len() as u64 } else { 0 }
    };
    let mut size = Size::default();
    for graph in stored.functions.iter().map(|function| &function.body).chain([&stored.graph]) {
        graph.walk(&mut |graph| {
            size.weight_bytes += graph.initializers.iter().map(|it| bytes(&it.value)).sum::<u64>();
            size.weight_bytes +=
                graph.nodes.iter().filter_map(Node::constant_value).map(|it| bytes(&it)).sum::<u64>();
        });
    }
    inlined.graph.walk(&mut |graph| size.nodes += graph.nodes.len());
    size
}
