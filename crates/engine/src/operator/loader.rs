//! A node as an operator first meets it.

use std::collections::HashMap;

use halfwise_graph::{Attribute, DType, ElemType, Graph, Node, Tensor, Type, Types};
use halfwise_kernels::Cpu;

use crate::backend::Purpose;
use crate::constant::Constant;
use crate::cpu::Setting;
use crate::cpu::weights::leave_in_file;
use crate::ir::Packed;
use crate::{Options, Result, Value, ValueRef};

/// A constant with fewer elements is kept in memory even by a streamed program.
const SHORTEST_STREAMED: usize = 1 << 14;

/// What is known around the nodes of one graph.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub options: &'a Options,
    pub opsets: &'a std::collections::BTreeMap<String, i64>,
    pub types: &'a Types,
    pub constants: &'a HashMap<&'a str, Constant>,
    pub load_subgraph: LoadSubgraph,
}

/// Loads a graph so that it takes its inputs and then the outer values that are named.
type LoadSubgraph = for<'a> fn(&'a Graph, &[&'a str], Scope<'a>) -> Result<Box<dyn Subgraph>>;

/// A graph that a node runs.
pub(crate) trait Subgraph: Send + Sync {
    fn input_count(&self) -> usize;
    fn run(&self, inputs: &[ValueRef]) -> Result<Vec<Value>>;
}

/// Gives an operator its node's attributes, types and constants, and records what it took.
/// An attribute that the operator does not read is an error, so none is ever ignored.
pub(crate) struct Loader<'a> {
    pub node: &'a Node,
    /// The node's place in its graph.
    pub index: usize,
    pub scope: Scope<'a>,
    /// The shapes that the inputs will have if the model's declared ones are fed, where known.
    pub expected_shapes: Vec<Option<Vec<usize>>>,
    /// Whether a later node is a convolution, which will want its input channels-last.
    pub precedes_convolution: bool,
    /// Whether it makes or multiplies rows that may be one-hot, so that a pass should see plain steps and weights.
    pub is_in_lookup: bool,
    /// Its matrix of weights, or the one whose columns are its table's rows, if that was packed beforehand.
    pub packed: Option<Packed>,
    read: Vec<&'a str>,
    /// Inputs that the operator keeps for itself, and is not handed again.
    pub taken: Vec<usize>,
    /// Inputs whose contents decide what is computed.
    pub settings: Vec<usize>,
}

macro_rules! attribute_readers {
    ($($(#[$doc:meta])* $method:ident -> $type:ty, $kind:literal: $pattern:pat => $value:expr;)*) => {$(
        $(#[$doc])*
        pub fn $method(&mut self, name: &str) -> Result<Option<$type>> {
            match self.attribute(name) {
                None => Ok(None),
                Some($pattern) => Ok(Some($value)),
                Some(_) => bail!("the attribute \"{name}\" must be {}", $kind),
            }
        }
    )*};
}

impl<'a> Loader<'a> {
    pub fn new(
        node: &'a Node,
        index: usize,
        scope: Scope<'a>,
        expected_shapes: Vec<Option<Vec<usize>>>,
    ) -> Self {
        Self {
            node,
            index,
            scope,
            expected_shapes,
            precedes_convolution: false,
            is_in_lookup: false,
            packed: None,
            read: Vec::new(),
            taken: Vec::new(),
            settings: Vec::new(),
        }
    }

    pub fn cpu(&self) -> &'a Cpu {
        &self.scope.options.cpu
    }

    /// The model's version of the node's domain.
    pub fn opset(&self) -> i64 {
        self.scope.opsets.get(&self.node.domain).copied().unwrap_or(1)
    }

    /// The attribute `name`, which now counts as read.
    pub fn attribute(&mut self, name: &str) -> Option<&'a Attribute> {
        let (name, value) = self.node.attributes.get_key_value(name)?;
        self.read.push(name);
        Some(value)
    }

    attribute_readers! {
        int -> i64, "an integer": Attribute::Int(value) => *value;
        float -> f32, "a float": Attribute::Float(value) => *value;
        ints -> Vec<i64>, "a list of integers": Attribute::Ints(values) => values.clone();
        floats -> Vec<f32>, "a list of floats": Attribute::Floats(values) => values.clone();
        string -> String, "a string": Attribute::String(text) => String::from_utf8_lossy(text).into_owned();
    }

    /// Whether the integer attribute `name` is there and not zero.
    pub fn flag(&mut self, name: &str) -> Result<bool> {
        Ok(self.int(name)?.is_some_and(|value| value != 0))
    }

    /// What the string attribute `name` chooses among `choices`. The first is the default.
    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        self.chosen(name, &mut choices.iter().map(|choice| choice.0)).map(|index| choices[index].1)
    }

    fn chosen(&mut self, name: &str, choices: &mut dyn Iterator<Item = &str>) -> Result<usize> {
        let (Some(chosen), known) =
            (self.string(name)?.filter(|text| !text.is_empty()), Vec::from_iter(choices))
        else {
            return Ok(0);
        };
        match known.iter().position(|&text| text == chosen) {
            Some(index) => Ok(index),
            None => bail!("{name} \"{chosen}\" is not supported; it may be {}", known.join(", ")),
        }
    }

    /// Fails if the operator left an attribute unread.
    pub fn check_all_read(&self) -> Result<()> {
        match self.node.attributes.keys().find(|name| !self.read.contains(&name.as_str())) {
            Some(name) => bail!("the attribute \"{name}\" is not supported"),
            None => Ok(()),
        }
    }

    pub fn has_input(&self, index: usize) -> bool {
        self.node.input(index).is_some()
    }

    pub fn has_output(&self, index: usize) -> bool {
        self.node.outputs.get(index).is_some_and(|name| !name.is_empty())
    }

    pub fn input_type(&self, index: usize) -> Result<Type> {
        let Some(name) = self.node.input(index) else { bail!("input {index} is missing") };
        self.scope.type_of(name)
    }

    /// The element type of an input.
    pub fn dtype(&self, index: usize) -> Result<DType> {
        self.input_type(index).map(element_type)
    }

    pub fn output_dtype(&self, index: usize) -> Result<DType> {
        ensure!(self.has_output(index), "output {index} is missing");
        self.scope.type_of(&self.node.outputs[index]).map(element_type)
    }

    /// The element type of an input that must be float16, bfloat16 or float32.
    pub fn vector_dtype(&self, index: usize) -> Result<DType> {
        let dtype = self.dtype(index)?;
        ensure!(
            dtype.is_vectorised(),
            "input {index} is {dtype}; only float16, bfloat16 and float32 are supported"
        );
        Ok(dtype)
    }

    /// The outer values that the node's subgraphs read at run time. They follow the node's own inputs.
    pub fn captures(&self) -> Vec<&'a str> {
        self.node.captures().into_iter().filter(|name| !self.scope.constants.contains_key(name)).collect()
    }

    /// An input's value, if it is constant. One that is streamed counts as computed at run time.
    pub fn constant(&self, index: usize) -> Option<&'a Constant> {
        let name = self.node.input(index)?;
        self.scope.constants.get(name).filter(|_| self.scope.streamed(name).is_none())
    }

    /// Takes a streamed constant that the operator can read in its file, if it is `suitable`.
    pub fn take_streamed(
        &mut self,
        index: usize,
        suitable: impl Fn(&Constant) -> bool,
    ) -> Option<&'a Constant> {
        let streamed = self.scope.streamed(self.node.input(index)?);
        streamed.filter(|it| suitable(it)).inspect(|_| self.taken.push(index))
    }

    /// Like [`constant`](Self::constant), but from then on the input counts as left out.
    pub fn take_constant(&mut self, index: usize) -> Option<&'a Constant> {
        self.constant(index).inspect(|_| self.taken.push(index))
    }

    /// The shape of an input that is constant, be it streamed.
    pub fn constant_shape(&self, index: usize) -> Option<&'a [usize]> {
        self.scope.constants.get(self.node.input(index)?).map(Constant::shape)
    }

    /// Takes an input that was [packed beforehand](Self::packed).
    pub fn take_prepacked(&mut self, index: usize) -> Option<Packed> {
        self.packed.take().inspect(|_| self.taken.push(index))
    }

    /// Takes constant weights if the back end packs them, or if the kernel can read them in their file.
    pub fn take_packed(&mut self, index: usize, purpose: Purpose) -> Option<Packed> {
        // A matrix product reads its operand as it is, but a convolution rounds while it packs.
        let is_readable = |it: &Constant| it.is_unrounded() || matches!(purpose, Purpose::Filter(..));
        if let Some(streamed) = self.take_streamed(index, is_readable) {
            return Some(leave_in_file(streamed));
        }
        self.scope.options.backend.pack(self.constant(index)?, purpose).inspect(|_| self.taken.push(index))
    }

    /// Declares that the contents of an input decide what is computed.
    pub fn setting(&mut self, index: usize) -> Result<Setting> {
        if let Some(constant) = self.take_constant(index) {
            return constant.tensor(self.cpu()).map(Setting::Fixed);
        }
        if !self.has_input(index) {
            return Ok(Setting::Absent);
        }
        self.settings.push(index);
        Ok(Setting::Input(index))
    }

    /// A [setting](Self::setting) that older opsets give as the attribute `name`.
    pub fn setting_or_attribute(&mut self, index: usize, name: &str) -> Result<Setting> {
        Ok(Setting::Fixed(match self.attribute(name) {
            None => return self.setting(index),
            Some(Attribute::Int(value)) => Tensor::scalar(*value),
            Some(Attribute::Float(value)) => Tensor::scalar(*value),
            Some(Attribute::Ints(values)) => Tensor::vector(values),
            Some(Attribute::Floats(values)) => Tensor::vector(values),
            Some(_) => bail!("the attribute \"{name}\" must hold numbers"),
        }))
    }
}

impl<'a> Scope<'a> {
    /// The constant `name`, if it is to stay in its file.
    pub fn streamed(&self, name: &str) -> Option<&'a Constant> {
        self.constants.get(name).filter(|it| self.options.streams && it.source.len() >= SHORTEST_STREAMED)
    }

    /// The type in which the engine holds a value, if it can. Strings are [codes](halfwise_graph::text), and
    /// maps are the rows of their values.
    pub fn type_of(&self, name: &str) -> Result<Type> {
        let Some(ty) = self.types.get(name) else { bail!("the type of \"{name}\" cannot be inferred") };
        match ty {
            Type::Tensor(ElemType::STRING) => Ok(DType::I64.into()),
            Type::Maps(_) => Ok(DType::F32.into()),
            _ if ty.dtype().is_some() => Ok(ty),
            _ => bail!("\"{name}\" is {ty}, which is not supported"),
        }
    }
}

fn element_type(ty: Type) -> DType {
    ty.dtype().expect("type_of has checked it")
}
