//! The operators, and the registry that finds them by name.

mod attention;
mod control;
mod convolution;
mod elementwise;
mod fused;
mod generate;
mod index;
#[cfg(test)]
mod manual;
mod matrix;
mod ml;
mod movement;
mod norm;
mod quantized;
mod recurrent;
mod reduction;
mod registry;
mod sampling;
mod signal;
mod support;
mod text;

use std::collections::{BTreeMap, BTreeSet};

use halfwise_graph::{Escaped, Model, Node, schema};

pub(crate) use self::text::check_text;
use crate::Result;
use crate::operator::Load;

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
