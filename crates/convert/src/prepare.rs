//! What is done to a model before its types are chosen.

use std::collections::HashSet;

use halfwise_amp::{half_types, raise_opset, restore_float32, useful_opsets, was_converted};
use halfwise_graph::{DType, Error, Model, Node, inline_functions};
use halfwise_kernels::Cpu;
use halfwise_report::Result;

use crate::StoredModel;

/// A model as its file has it, and with its functions inlined.
pub struct Read {
    pub stored: Model,
    pub inlined: Model,
    /// The nodes that called functions, at any depth.
    pub calls: Vec<Node>,
    pub has_half_values: bool,
}

impl Read {
    pub fn new(model: &dyn StoredModel) -> Result<Self> {
        let (stored, blame) = (model.read()?, |error: Error| model.blame(error.into()));
        let mut inlined = stored.clone();
        let calls = inline_functions(&mut inlined).map_err(blame)?;
        check_arities(&inlined).map_err(blame)?;
        let has_half_values = !half_types(&inlined).map_err(blame)?.is_empty();
        Ok(Self { stored, inlined, calls, has_half_values })
    }
}

/// A broken node must not pass for one that merely cannot be run here. Other domains' operators gain
/// inputs without a new version.
fn check_arities(model: &Model) -> Result<(), Error> {
    let mut nodes = Vec::new();
    model.graph.walk(&mut |graph| nodes.extend(graph.nodes.iter().filter(|node| node.domain.is_empty())));
    let mut known = nodes.into_iter().filter_map(|node| Some((node, model.schema(node)?)));
    known.try_for_each(|(node, schema)| schema.check_arity(node).map_err(|error| node.blame(error)))
}

/// The initializers that are meant to be replaced by a caller, so that their types are part of the
/// interface. Some exporters list every weight as an input, as IR 3 requires. Then only those count
/// that are `fed`.
pub fn defaults(model: &Model, fed: &HashSet<String>) -> HashSet<String> {
    let inputs: HashSet<_> = model.graph.inputs.iter().map(|input| &input.name).collect();
    let names = model.graph.initializers.iter().map(|it| &it.name);
    let lists_all = model.ir_version < 4 || names.clone().all(|name| inputs.contains(name));
    names.filter(|name| inputs.contains(name) && (!lists_all || fed.contains(*name))).cloned().collect()
}

/// A half-precision model in float32, but for its inputs, its outputs and the `defaults`.
pub fn restored(model: &Model, defaults: &HashSet<String>, cpu: &Cpu) -> Result<Model, Error> {
    let mut model = model.clone();
    // A weight that is listed as an input would keep its type.
    unlist_weights(&mut model, defaults);
    restore_float32(model, cpu)
}

/// Leaves only the `defaults` among the inputs, which the format allows from IR 4 on.
fn unlist_weights(model: &mut Model, defaults: &HashSet<String>) {
    let weights: HashSet<_> = model.graph.initializers.iter().map(|it| &it.name).collect();
    model.graph.inputs.retain(|it| !weights.contains(&it.name) || defaults.contains(&it.name));
    model.ir_version = model.ir_version.max(4);
}

/// The model at the highest opset that is of use and keeps its meaning.
pub fn with_useful_opset(
    model: &Model,
    half: DType,
    defaults: &HashSet<String>,
    notes: &mut Vec<String>,
) -> Model {
    let current = model.opsets.get("").copied().unwrap_or_default();
    let mut obstacles = HashSet::new();
    for (opset, gain) in useful_opsets(model, half).into_iter().filter(|_| !was_converted(model)) {
        match raise_opset(model, opset) {
            Ok(mut raised) => {
                notes.push(format!("The opset was raised from {current} to {opset}, which has {gain}."));
                // From IR 4 on, a runtime could not treat them as constants.
                if model.ir_version < 4 {
                    unlist_weights(&mut raised, defaults);
                }
                return raised;
            }
            Err(obstacle) if obstacles.insert(obstacle.to_string()) => notes.push(format!(
                "The opset was not raised to {opset}, which has {gain}, because {obstacle}. What needs it stays in float32."
            )),
            Err(_) => {}
        }
    }
    model.clone()
}
