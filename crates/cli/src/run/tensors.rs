//! A glimpse of each output.

use std::io;

use halfwise::{DType, Element, Keys, Tensor, TensorView, Value, ValueInfo, ops};
use serde::Serialize;

use crate::Result;
use crate::terminal::{self, Align};

const VALUES_SHOWN: usize = 6;

pub type NamedOutputs = Vec<(String, Value)>;

/// The outputs, with the tensors of a sequence under the names `NAME.0`, `NAME.1` and so on.
pub fn by_name(outputs: &[ValueInfo], values: &[Value]) -> NamedOutputs {
    let mut named = Vec::new();
    for (name, value) in outputs.iter().map(ValueInfo::name).zip(values) {
        if let Value::Sequence(tensors) = value {
            named.extend(
                tensors.iter().enumerate().map(|(index, it)| (format!("{name}.{index}"), it.clone().into())),
            );
        } else {
            named.push((name.to_owned(), value.clone()));
        }
    }
    named
}

#[derive(Serialize)]
pub struct Preview {
    name: String,
    dtype: &'static str,
    shape: Vec<usize>,
    /// The first few elements, or the first few values of the first map.
    first: Vec<Scalar>,
    /// Those of the values, for maps.
    #[serde(skip_serializing_if = "Option::is_none")]
    keys: Option<Vec<Scalar>>,
}

#[derive(Clone, Serialize)]
#[serde(untagged)]
enum Scalar {
    Float(f64),
    Signed(i64),
    Unsigned(u64),
    Text(String),
}

fn first<T: Clone>(elements: &[T], scalar: fn(T) -> Scalar) -> Vec<Scalar> {
    elements.iter().take(VALUES_SHOWN).cloned().map(scalar).collect()
}

fn numbers<T: Element>(elements: TensorView, scalar: fn(T) -> Scalar) -> Result<Vec<Scalar>> {
    Ok(first(ops::cast(elements, DType::of::<T>())?.as_slice()?, scalar))
}

pub fn previews(outputs: &NamedOutputs) -> Result<Vec<Preview>> {
    outputs.iter().map(|(name, value)| Preview::new(name.clone(), value)).collect()
}

impl Preview {
    fn new(name: String, value: &Value) -> Result<Self> {
        Ok(match value {
            Value::Strings(strings) => {
                let (shape, first) = (strings.shape().to_vec(), first(strings.as_slice(), Scalar::Text));
                Self { name, dtype: "string", shape, first, keys: None }
            }
            Value::Maps(maps) => {
                let keys = match maps.keys() {
                    Keys::Integers(keys) => first(keys, Scalar::Signed),
                    Keys::Strings(keys) => first(keys, Scalar::Text),
                };
                let mut values = Self::of_tensor(name, maps.values())?;
                values.first.truncate(keys.len());
                Self { keys: Some(keys), ..values }
            }
            _ => Self::of_tensor(name, value.as_tensor()?)?,
        })
    }

    fn of_tensor(name: String, tensor: &Tensor) -> Result<Self> {
        let (dtype, bytes) = (tensor.dtype(), tensor.view().as_bytes());
        let len = [VALUES_SHOWN.min(bytes.len() / dtype.size())];
        let first = TensorView::from_bytes(dtype, &len, &bytes[..len[0] * dtype.size()])?;
        let first = match dtype {
            DType::F16 | DType::BF16 | DType::F32 | DType::F64 => numbers(first, Scalar::Float),
            DType::U64 => numbers(first, Scalar::Unsigned),
            _ => numbers(first, Scalar::Signed),
        }?;
        Ok(Self { name, dtype: dtype.name(), shape: tensor.shape().to_vec(), first, keys: None })
    }
}

pub fn print(previews: &[Preview]) -> io::Result<()> {
    let rows = previews.iter().map(|Preview { name, dtype, shape, first, keys }| {
        let more = (shape.iter().product::<usize>() > first.len()).then(|| "...".to_owned());
        let key = |index: usize| keys.as_ref().map(|keys| short(&keys[index]) + "=").unwrap_or_default();
        let values = first.iter().enumerate().map(|(index, value)| key(index) + &short(value));
        [format!("  {name}"), format!("{dtype} {shape:?}"), Vec::from_iter(values.chain(more)).join(" ")]
    });
    terminal::print_table([Align::Left; 3], rows)
}

fn short(scalar: &Scalar) -> String {
    match scalar {
        Scalar::Text(text) => format!("{text:?}"),
        Scalar::Signed(value) => value.to_string(),
        Scalar::Unsigned(value) => value.to_string(),
        Scalar::Float(value) => match value.abs() {
            ..1e15 if value.fract() == 0.0 => value.to_string(),
            1e-2..1e5 => format!("{value:.4}"),
            _ => format!("{value:.3e}"),
        },
    }
}
