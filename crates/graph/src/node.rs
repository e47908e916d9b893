//! Making and reading nodes and their attributes.

use std::collections::HashSet;

use crate::{Attribute, Constant, DType, ElemType, Error, Graph, Node, NodeLabel, Tensor};

impl Node {
    /// A node of the standard domain.
    pub fn new(
        op_type: impl Into<String>,
        inputs: impl IntoIterator<Item = impl AsRef<str>>,
        outputs: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        Self {
            op_type: op_type.into(),
            inputs: inputs.into_iter().map(|name| name.as_ref().to_owned()).collect(),
            outputs: outputs.into_iter().map(|name| name.as_ref().to_owned()).collect(),
            ..Self::default()
        }
    }

    /// A `Constant` node that yields `value`.
    pub fn constant(output: &str, value: Tensor) -> Self {
        Self::new("Constant", [""; 0], [output]).with("value", value)
    }

    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    #[must_use]
    pub fn with(mut self, attribute: &str, value: impl Into<Attribute>) -> Self {
        self.attributes.insert(attribute.to_owned(), value.into());
        self
    }

    /// Whether this is the standard operator `op_type`.
    pub fn is(&self, op_type: &str) -> bool {
        self.op_type == op_type && self.domain.is_empty()
    }

    /// The node's name or, if it has none, that of its first output.
    pub fn display_name(&self) -> &str {
        if self.name.is_empty() { self.writes().next().unwrap_or_default() } else { &self.name }
    }

    pub fn label(&self) -> NodeLabel<'_> {
        NodeLabel { name: self.display_name(), op_type: &self.op_type }
    }

    /// Says that `error` happened in this node.
    pub fn blame(&self, error: Error) -> Error {
        error.in_node(self.display_name(), &self.op_type)
    }

    /// The input at `index`, unless it is left out.
    pub fn input(&self, index: usize) -> Option<&str> {
        self.inputs.get(index).map(String::as_str).filter(|name| !name.is_empty())
    }

    /// The attribute `name`, if it is there and an integer.
    pub fn int(&self, name: &str) -> Option<i64> {
        match self.attributes.get(name) {
            Some(Attribute::Int(value)) => Some(*value),
            _ => None,
        }
    }

    /// The attribute `name`, if it is there and a float.
    pub fn float(&self, name: &str) -> Option<f32> {
        match self.attributes.get(name) {
            Some(Attribute::Float(value)) => Some(*value),
            _ => None,
        }
    }

    /// Whether the attribute `name` lists at least one string.
    pub fn has_strings(&self, name: &str) -> bool {
        matches!(self.attributes.get(name), Some(Attribute::Strings(strings)) if !strings.is_empty())
    }

    /// What a `Constant` node yields, whichever attribute holds it.
    pub fn constant_value(&self) -> Option<Constant> {
        Some(match self.attributes.values().next().filter(|_| self.is("Constant"))? {
            Attribute::Tensor(constant) => constant.clone(),
            Attribute::Int(value) => Tensor::scalar(*value).into(),
            Attribute::Float(value) => Tensor::scalar(*value).into(),
            Attribute::Ints(values) => Tensor::vector(values).into(),
            Attribute::Floats(values) => Tensor::vector(values).into(),
            Attribute::String(string) => Constant::of_strings(std::slice::from_ref(string), None),
            Attribute::Strings(strings) => Constant::of_strings(strings, Some(strings.len())),
            _ => return None,
        })
    }

    /// The graphs among the attributes, each with its attribute's name.
    pub fn subgraphs(&self) -> impl Iterator<Item = (&str, &Graph)> {
        self.attributes.iter().filter_map(|(name, value)| match value {
            Attribute::Graph(graph) => Some((name.as_str(), &**graph)),
            _ => None,
        })
    }

    pub fn subgraphs_mut(&mut self) -> impl Iterator<Item = (&str, &mut Graph)> {
        self.attributes.iter_mut().filter_map(|(name, value)| match value {
            Attribute::Graph(graph) => Some((name.as_str(), &mut **graph)),
            _ => None,
        })
    }

    /// The names from outer scopes that the subgraphs read at any depth, once each, in order of use.
    pub fn captures(&self) -> Vec<&str> {
        let mut seen = HashSet::new();
        self.subgraphs().flat_map(|(_, graph)| graph.free_names()).filter(|name| seen.insert(*name)).collect()
    }

    /// Every value that the node needs: the inputs that are given, then the captures.
    pub fn reads(&self) -> impl Iterator<Item = &str> {
        self.inputs.iter().map(String::as_str).filter(|name| !name.is_empty()).chain(self.captures())
    }

    /// The outputs that are not left out.
    pub fn writes(&self) -> impl Iterator<Item = &str> {
        self.outputs.iter().map(String::as_str).filter(|name| !name.is_empty())
    }
}

macro_rules! attributes_from {
    ($($type:ty => |$value:ident| $attribute:expr;)*) => {
        $(impl From<$type> for Attribute {
            fn from($value: $type) -> Self {
                $attribute
            }
        })*
    };
}

attributes_from! {
    i64 => |value| Self::Int(value);
    f32 => |value| Self::Float(value);
    &str => |text| Self::String(text.into());
    DType => |dtype| Self::Int(ElemType::Plain(dtype).code().into());
    Tensor => |tensor| Self::Tensor(tensor.into());
    Graph => |graph| Self::Graph(graph.into());
    Vec<i64> => |values| Self::Ints(values);
    Vec<f32> => |values| Self::Floats(values);
    &[i64] => |values| Self::Ints(values.into());
    &[f32] => |values| Self::Floats(values.into());
}

impl<const N: usize> From<[i64; N]> for Attribute {
    fn from(values: [i64; N]) -> Self {
        Self::Ints(values.into())
    }
}

impl<const N: usize> From<[f32; N]> for Attribute {
    fn from(values: [f32; N]) -> Self {
        Self::Floats(values.into())
    }
}
