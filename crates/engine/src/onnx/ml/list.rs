//! The values that these operators keep in attributes, under a name for each type.

use halfwise_graph::{Attribute, DType, ElemType, Tensor, text};

use crate::Result;
use crate::operator::Loader;

pub struct List {
    pub elem: ElemType,
    /// A vector. Strings are held as their codes.
    pub values: Tensor,
}

impl List {
    /// The one of the attributes `names` that holds anything. `what` is for an error.
    pub fn required(node: &mut Loader, what: &str, names: &[&str]) -> Result<Self> {
        let mut given = Vec::new();
        for name in names {
            given.extend(Self::read(node, name)?.filter(|list| !list.values.is_empty()));
        }
        ensure!(given.len() == 1, "exactly one of {} must hold the {what}", names.join(", "));
        Ok(given.remove(0))
    }

    pub fn read(node: &mut Loader, name: &str) -> Result<Option<Self>> {
        Ok(Some(match node.attribute(name) {
            None => return Ok(None),
            Some(Attribute::Int(value)) => Self::numbers(Tensor::vector(&[*value])),
            Some(Attribute::Ints(values)) => Self::numbers(Tensor::vector(values)),
            Some(Attribute::Float(value)) => Self::numbers(Tensor::vector(&[*value])),
            Some(Attribute::Floats(values)) => Self::numbers(Tensor::vector(values)),
            Some(Attribute::String(string)) => Self::strings([&string[..]]),
            Some(Attribute::Strings(strings)) => Self::strings(strings.iter().map(Vec::as_slice)),
            Some(Attribute::Tensor(constant)) => {
                let values = constant.to_dense()?.detached();
                Self { elem: constant.elem(), values: values.clone().reshaped(&[values.len()])? }
            }
            Some(_) => bail!("the attribute \"{name}\" must hold numbers or strings"),
        }))
    }

    pub fn numbers(values: Tensor) -> Self {
        Self { elem: ElemType::Plain(values.dtype()), values }
    }

    pub fn strings<'a>(strings: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let codes = Vec::from_iter(strings.into_iter().map(text::code));
        Self { elem: ElemType::STRING, values: Tensor::vector(&codes) }
    }

    pub fn is_float(&self) -> bool {
        self.elem.dtype().is_some_and(DType::is_float)
    }

    /// Fails unless these are of the type that the node's first output was inferred to have.
    pub fn check_as_output(&self, node: &Loader, what: &str) -> Result<()> {
        let wanted = declared(node, &node.node.outputs[0])?;
        ensure!(self.elem == wanted, "the {what} are {}, but the output is {wanted}", self.elem);
        Ok(())
    }
}

/// The type of a tensor's elements in the model, where strings are not yet codes.
pub fn declared(node: &Loader, name: &str) -> Result<ElemType> {
    match node.scope.types.get(name).and_then(|ty| ty.elem()) {
        Some(elem) => Ok(elem),
        None => bail!("\"{name}\" must be a tensor of a known type"),
    }
}
