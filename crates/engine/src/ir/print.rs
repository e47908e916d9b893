//! Steps as text, one to a line: `%0: float16[s0, 24] = MatMul(left: in0, bias, Relu)`.

use std::collections::HashMap;
use std::fmt::{self, Display};

use super::BufferId;
use super::attention::Adjustment;
use super::len::Len;
use super::op::{Op, Reduce};
use super::product::{Epilogue, Prologue};
use super::step::{Buffer, Origin, Steps};
use super::view::View;

impl Display for Steps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let numbers: HashMap<BufferId, usize> =
            self.steps.iter().flat_map(|it| it.writes()).zip(0..).collect();
        let name = |id: BufferId| match self.buffers[id].origin {
            Origin::Input(index) => format!("in{index}"),
            Origin::Constant(_) => format!("const{}", list(&self.buffers[id].shape)),
            Origin::Computed => format!("%{}", numbers[&id]),
        };
        for step in &self.steps {
            let output = |id: BufferId| {
                let Buffer { dtype, shape, part, .. } = &self.buffers[id];
                let home = part.as_ref().map(|part| format!(" at {}+{}", name(part.whole), part.offset));
                format!("{}: {dtype}{}{}", name(id), list(shape), home.unwrap_or_default())
            };
            let (title, details) = describe(&step.op, step.operations[0]);
            let operands = step.op.operands().map(|(role, id)| format!("{role}: {}", name(id)));
            writeln!(
                f,
                "{} = {title}({})",
                joined(step.writes().map(output)),
                joined(operands.chain(details))
            )?;
        }
        write!(f, "return {}", joined(self.outputs.iter().map(|&(id, _)| name(id))))
    }
}

/// The offset, and each axis as its length and stride.
impl Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axes = self.axes().iter().map(|(len, stride)| format!("{len}:{stride}"));
        write!(f, "{}+[{}]", self.offset(), joined(axes))
    }
}

/// An op's name, and what there is to say of it besides its operands.
fn describe(op: &Op, operator: &str) -> (String, Vec<String>) {
    let named = |name: &str, details: &[&dyn Display]| {
        (name.into(), details.iter().map(|it| it.to_string()).collect())
    };
    let (title, mut details): (String, Vec<String>) = match op {
        Op::Lengths(lens) => named("Lengths", &[&list(lens)]),
        Op::Count(first) => named("Count", &[first]),
        Op::Fetch(_) => named("Fetch", &[]),
        Op::Show { .. } => named("Show", &[]),
        Op::Views { views, .. } => named("Views", &[&joined(views)]),
        Op::Concat { rows, .. } => named("Concat", &[&format!("rows {rows}")]),
        Op::Gather { len, run, .. } => named("Gather", &[&format!("{len} runs of {run}")]),
        Op::Pad { borders, .. } => named("Pad", &[&format!("{borders:?}")]),
        Op::Lookup { .. } => named("Lookup", &[]),
        Op::Cast { .. } => named("Cast", &[]),
        Op::Expand { run, .. } => named("Expand", &[run]),
        Op::IsNan { .. } => named("IsNan", &[]),
        Op::Arithmetic { op, .. } => named(&format!("{op:?}"), &[]),
        Op::Compare { relation, .. } => named(&format!("{relation:?}"), &[]),
        Op::Select { .. } => named("Select", &[]),
        Op::Activation { function, .. } => named(&format!("{function:?}"), &[]),
        Op::Chain(chain) => named("Chain", &[&chain.formula]),
        Op::BatchNorm { .. } => named("BatchNorm", &[]),
        Op::RowNorm { len, centres, .. } => named(if *centres { "LayerNorm" } else { "RmsNorm" }, &[len]),
        Op::GroupNorm { sizes, .. } => named("GroupNorm", &[&list(sizes)]),
        Op::Softmax { form, len, inner, .. } => named("Softmax", &[&format!("{form:?}"), len, inner]),
        Op::Reduce(Reduce { reducer, reduced, .. }) => {
            named(&format!("{reducer:?}"), &[&format!("{reduced:?}")])
        }
        Op::Pool { pooling, .. } => named("Pool", &[&format!("{pooling:?}")]),
        Op::Convolution(convolution) => match &convolution.prologue {
            Some(Prologue::Chain(formula)) => named("Convolution", &[&format!("after {formula}")]),
            Some(Prologue::Expansion { epilogue, .. }) => {
                named("Convolution", &[&format!("after Convolution({})", joined(finish(epilogue)))])
            }
            Some(Prologue::Gate(_)) | None => named("Convolution", &[]),
        },
        Op::MatMul(_) => named("MatMul", &[]),
        Op::ByteProduct(_) => named("ByteProduct", &[]),
        Op::Attention(it) => {
            let sizes = list([&it.heads, &it.queries, &it.keys, &it.depth]);
            let (title, mut details) = named("Attention", &[&sizes, &format!("scale {:.3}", it.scale)]);
            let maskless = |it: &&Adjustment| matches!(it, Adjustment::Scale(_) | Adjustment::Tanh);
            details.extend(it.adjustments.iter().filter(maskless).map(|it| format!("{it:.3?}")));
            (title, details)
        }
        Op::Opaque { .. } => named(&format!("Opaque{operator}"), &[]),
    };
    details.extend(op.epilogue().into_iter().flat_map(finish));
    (title, details)
}

fn finish(epilogue: &Epilogue) -> impl Iterator<Item = String> {
    let is_scaled = epilogue.scale.iter().any(|&scale| scale != 1.0);
    let is_biased = epilogue.bias.iter().any(|&bias| bias != 0.0);
    let parts = [is_scaled.then(|| "scale".into()), is_biased.then(|| "bias".into())];
    let tail = epilogue.tail.as_ref().map(|tail| format!("then {}", tail.formula));
    parts.into_iter().chain([epilogue.activation.map(|it| format!("{it:?}")), tail]).flatten()
}

fn list<'a>(lens: impl IntoIterator<Item = &'a Len>) -> String {
    format!("[{}]", joined(lens))
}

fn joined(items: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(items.into_iter().map(|it| it.to_string())).join(", ")
}
