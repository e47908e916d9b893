//! The operators, and the registry that finds them by name.

mod activation;
mod arithmetic;
mod attention;
mod batch_norm;
mod cast;
mod control;
mod convolution;
mod cumulative;
mod determinant;
mod eager;
mod einsum;
mod elementwise;
mod experts;
mod features;
mod gated;
mod generate;
mod index;
mod lanes;
mod logic;
mod loss;
mod lrn;
#[cfg(test)]
mod manual;
mod matmul;
mod movement;
mod ngrams;
mod norm;
pub(crate) mod numeric;
mod packing;
mod pool;
mod quantized;
mod random;
mod ranking;
mod recurrent;
mod reduce;
mod registry;
mod reshape;
mod sampling;
mod sequence;
mod signal;
mod softmax;
mod suppression;
mod window;

use std::collections::{BTreeMap, BTreeSet};

use halfwise_graph::{Escaped, Model, Node, schema};

use crate::Result;
use crate::operator::{Loader, Operator};

type Load = fn(&mut Loader) -> Result<Operator>;

/// Before this opset, broadcasting and much else had other rules.
const OLDEST_OPSET: i64 = 7;

fn lookup(node: &Node) -> Option<(&'static str, Load)> {
    let (_, families) = registry::DOMAINS.iter().find(|(domain, _)| *domain == node.domain)?;
    families.iter().flat_map(|family| *family).find(|(op_type, _)| *op_type == node.op_type).copied()
}

/// The operators in `model` that the engine lacks, sorted and once each.
pub fn unsupported(model: &Model) -> Vec<String> {
    let mut missing = BTreeSet::new();
    model.graph.walk(&mut |graph| {
        for node in graph.nodes.iter().filter(|node| !node.is("Constant") && lookup(node).is_none()) {
            let separator = if node.domain.is_empty() { "" } else { "." };
            missing.insert(format!("{}{separator}{}", Escaped(&node.domain), Escaped(&node.op_type)));
        }
    });
    missing.into_iter().collect()
}

/// The node's operator, once the node is known to have the inputs and outputs that it requires.
pub(crate) fn find(node: &Node, opsets: &BTreeMap<String, i64>) -> Result<(&'static str, Load)> {
    let Some(found) = lookup(node) else { bail!("the operator is not supported") };
    let opset = opsets.get(&node.domain).copied().unwrap_or(1);
    let Some(schema) = schema(&node.domain, &node.op_type, opset) else {
        bail!("opset {opset} has no such operator")
    };
    ensure!(
        opset >= OLDEST_OPSET || !node.domain.is_empty() || schema_is_current(node, schema.since_version),
        "opset {opset} is too old; the oldest supported is {OLDEST_OPSET}"
    );
    schema.check_arity(node)?;
    Ok(found)
}

/// Whether the operator means the same in the oldest supported opset.
fn schema_is_current(node: &Node, since_version: i64) -> bool {
    schema("", &node.op_type, OLDEST_OPSET).is_some_and(|schema| schema.since_version == since_version)
}
