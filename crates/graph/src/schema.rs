//! Which types each operator takes and gives, at each opset.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use halfwise_kernels::fork;

use crate::{ElemType, Model, Node, Type};

/// The signature of one version of an operator.
#[derive(Clone, Debug)]
pub struct Schema {
    /// The opset that brought this version.
    pub since_version: i64,
    pub inputs: Vec<Param>,
    pub outputs: Vec<Param>,
    /// The types that each type variable may take. A fixed type is a variable with one choice.
    pub variables: Vec<TypeSet>,
}

/// A formal input or output.
#[derive(Clone, Copy, Debug)]
pub struct Param {
    /// An index into [`Schema::variables`].
    pub variable: usize,
    pub is_optional: bool,
    /// Whether it stands for all the values from here on.
    pub repeats: bool,
    /// Whether each of the repeats has a type of its own.
    pub is_mixed: bool,
}

/// A set of types, with a bit for each element type's code.
#[derive(Clone, Copy, Debug)]
pub struct TypeSet {
    /// Bit 0 stands for [`Type::Other`].
    tensors: u64,
    sequences: u64,
}

/// The version of an operator that is in force at `opset`.
pub fn schema(domain: &str, op_type: &str, opset: i64) -> Option<&'static Schema> {
    static TABLE: LazyLock<HashMap<&str, Vec<(&str, Schema)>>> = LazyLock::new(|| {
        let mut table = HashMap::<_, Vec<_>>::new();
        for line in include_str!("schemas.txt").lines().filter(|line| !line.starts_with('#')) {
            let (domain, op_type, schema) = parse_line(line).expect("the table is generated");
            table.entry(op_type).or_default().push((domain, schema));
        }
        table
    });
    let mut versions = fork::force(&TABLE).get(op_type)?.iter();
    versions
        .rfind(|(its_domain, schema)| *its_domain == domain && schema.since_version <= opset)
        .map(|it| &it.1)
}

impl Model {
    /// The schema of a node of this model.
    pub fn schema(&self, node: &Node) -> Option<&'static Schema> {
        schema(&node.domain, &node.op_type, *self.opsets.get(&node.domain)?)
    }
}

impl Schema {
    /// The formal input that a node's input at `index` answers to.
    pub fn input(&self, index: usize) -> Option<Param> {
        param_at(&self.inputs, index)
    }

    pub fn output(&self, index: usize) -> Option<Param> {
        param_at(&self.outputs, index)
    }

    /// How many inputs a node may list.
    pub fn input_arity(&self) -> RangeInclusive<usize> {
        arity(&self.inputs)
    }

    pub fn output_arity(&self) -> RangeInclusive<usize> {
        arity(&self.outputs)
    }
}

fn param_at(params: &[Param], index: usize) -> Option<Param> {
    params.get(index).or(params.last().filter(|last| last.repeats)).copied()
}

fn arity(params: &[Param]) -> RangeInclusive<usize> {
    let fewest = params.iter().rposition(|param| !param.is_optional).map_or(0, |last| last + 1);
    fewest..=if params.iter().any(|param| param.repeats) { usize::MAX } else { params.len() }
}

impl TypeSet {
    pub fn contains(self, ty: Type) -> bool {
        let has = |set: u64, elem: ElemType| (1..64).contains(&elem.code()) && set >> elem.code() & 1 == 1;
        match ty {
            Type::Tensor(elem) => has(self.tensors, elem),
            Type::Sequence(elem) => has(self.sequences, elem),
            Type::Maps(_) | Type::Other => self.tensors & 1 == 1,
        }
    }

    /// The type, if there is just one. Other containers count as one.
    pub fn only(self) -> Option<Type> {
        let elem = ElemType::from_code((self.tensors | self.sequences).trailing_zeros() as i32);
        let only = if self.tensors == 1 { Type::Other } else { self.holding(elem) };
        (self.tensors.count_ones() + self.sequences.count_ones() == 1).then_some(only)
    }

    /// A tensor of `elem` or, if the set has only sequences, a sequence.
    pub(crate) fn holding(self, elem: ElemType) -> Type {
        if self.tensors == 0 { Type::Sequence(elem) } else { Type::Tensor(elem) }
    }
}

fn parse_line(line: &str) -> Option<(&str, &str, Schema)> {
    let mut fields = line.split(' ');
    let (domain, op_type) = fields.next()?.split_once(':')?;
    let schema = Schema {
        since_version: fields.next()?.parse().ok()?,
        inputs: parse_list(fields.next()?, parse_param)?,
        outputs: parse_list(fields.next()?, parse_param)?,
        variables: parse_list(fields.next()?, parse_type_set)?,
    };
    Some((domain, op_type, schema))
}

fn parse_list<T>(text: &str, parse: fn(&str) -> Option<T>) -> Option<Vec<T>> {
    text.split(',').filter(|&item| item != "-").map(parse).collect()
}

fn parse_param(text: &str) -> Option<Param> {
    Some(Param {
        variable: text.trim_end_matches(['?', '*', '+', '~']).parse().ok()?,
        is_optional: text.contains(['?', '*']),
        repeats: text.contains(['*', '+']),
        is_mixed: text.contains('~'),
    })
}

fn parse_type_set(text: &str) -> Option<TypeSet> {
    let (tensors, sequences) = text.split_once('/')?;
    Some(TypeSet {
        tensors: u64::from_str_radix(tensors, 16).ok()?,
        sequences: u64::from_str_radix(sequences, 16).ok()?,
    })
}
