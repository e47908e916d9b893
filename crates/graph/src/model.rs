//! A graph with its opsets, its functions and its metadata.

use std::collections::BTreeMap;

use crate::{Attribute, Extra, Graph};

#[derive(Clone, Debug, Default)]
pub struct Model {
    pub graph: Graph,
    /// The version of each operator domain. The standard domain is `""`.
    pub opsets: BTreeMap<String, i64>,
    pub functions: Vec<Function>,
    /// The version of the file format. Below 4, every initializer is also listed as an input.
    pub ir_version: i64,
    pub metadata: Vec<(String, String)>,
    /// Whether large weights are kept in a file beside the model.
    pub external_data: bool,
    pub extra: Extra,
}

impl Model {
    /// A model that uses the standard domain at version `opset`.
    pub fn new(graph: Graph, opset: i64) -> Self {
        let opsets = [(String::new(), opset)].into();
        Self { graph, opsets, ir_version: Self::ir_version_for(opset), ..Self::default() }
    }

    /// The oldest format that holds the standard domain at `opset` and has plain initializers.
    pub fn ir_version_for(opset: i64) -> i64 {
        const FIRST_OPSETS_FROM_IR_5: [i64; 10] = [10, 11, 12, 15, 19, 21, 23, 24, 25, 28];
        4 + FIRST_OPSETS_FROM_IR_5.iter().filter(|&&first| first <= opset).count() as i64
    }
}

/// An operator that a model defines by other operators.
#[derive(Clone, Debug, Default)]
pub struct Function {
    pub domain: String,
    pub name: String,
    pub overload: String,
    /// Its inputs and outputs have names but no types, and it has no initializers.
    pub body: Graph,
    /// The attributes that a call may leave out.
    pub defaults: BTreeMap<String, Attribute>,
    pub opsets: BTreeMap<String, i64>,
    pub extra: Extra,
}
