//! A glimpse of each output.

use std::io;

use halfwise::{DType, Element, Tensor, TensorView, Value, ValueInfo, ops};
use serde::Serialize;

use crate::Result;
use crate::terminal::{self, Align};

const VALUES_SHOWN: usize = 6;

pub type NamedOutputs = Vec<(String, Tensor)>;

/// The tensors among the outputs. Those of a sequence are named `NAME.0`, `NAME.1` and so on.
pub fn by_name(outputs: &[ValueInfo], values: &[Value]) -> NamedOutputs {
    let mut named = Vec::new();
    for (name, value) in outputs.iter().map(ValueInfo::name).zip(values) {
        if let Value::Sequence(tensors) = value {
            named.extend(
                tensors.iter().enumerate().map(|(index, it)| (format!("{name}.{index}"), it.clone())),
            );
        } else {
            named.extend(value.as_tensor().map(|tensor| (name.to_owned(), tensor.clone())));
        }
    }
    named
}

#[derive(Serialize)]
pub struct Preview {
    name: String,
    dtype: &'static str,
    shape: Vec<usize>,
    /// The first few elements.
    first: Vec<JsonNumber>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(untagged)]
enum JsonNumber {
    Float(f64),
    Signed(i64),
    Unsigned(u64),
}

fn numbers<T: Element>(elements: TensorView, number: fn(T) -> JsonNumber) -> Result<Vec<JsonNumber>> {
    Ok(ops::cast(elements, DType::of::<T>())?.as_slice()?.iter().copied().map(number).collect())
}

pub fn previews(outputs: &NamedOutputs) -> Result<Vec<Preview>> {
    let preview = |(name, tensor): &(String, Tensor)| {
        let (dtype, bytes) = (tensor.dtype(), tensor.view().as_bytes());
        let len = [VALUES_SHOWN.min(bytes.len() / dtype.size())];
        let first = TensorView::from_bytes(dtype, &len, &bytes[..len[0] * dtype.size()])?;
        let first = match dtype {
            DType::F16 | DType::BF16 | DType::F32 | DType::F64 => numbers(first, JsonNumber::Float),
            DType::U64 => numbers(first, JsonNumber::Unsigned),
            _ => numbers(first, JsonNumber::Signed),
        }?;
        Ok(Preview { name: name.clone(), dtype: dtype.name(), shape: tensor.shape().to_vec(), first })
    };
    outputs.iter().map(preview).collect()
}

pub fn print(previews: &[Preview]) -> io::Result<()> {
    let rows = previews.iter().map(|Preview { name, dtype, shape, first }| {
        let more = (shape.iter().product::<usize>() > first.len()).then(|| "...".to_owned());
        let values: Vec<_> = first.iter().map(|&value| short(value)).chain(more).collect();
        [format!("  {name}"), format!("{dtype} {shape:?}"), values.join(" ")]
    });
    terminal::print_table([Align::Left; 3], rows)
}

fn short(number: JsonNumber) -> String {
    match number {
        JsonNumber::Signed(value) => value.to_string(),
        JsonNumber::Unsigned(value) => value.to_string(),
        JsonNumber::Float(value) => match value.abs() {
            ..1e15 if value.fract() == 0.0 => value.to_string(),
            1e-2..1e5 => format!("{value:.4}"),
            _ => format!("{value:.3e}"),
        },
    }
}
