//! Which nodes the provider claims, and in which groups.

use std::collections::{BTreeMap, HashMap, HashSet};

use halfwise_engine::Program;
use halfwise_kernels::Cpu;

use crate::ort::sys::{OrtGraph, OrtNode};
use crate::ort::{Code, Failure, Log, Result, Severity, release};
use crate::translate::{Translator, names};

/// Earlier releases do not give a fused node the values that its subgraphs read from outside.
const FIRST_WITH_CAPTURES: u32 = 27;

/// The largest groups of nodes that the engine can run. No path leaves a group and comes back to it.
pub fn groups(graph: &OrtGraph, log: Log) -> Result<Vec<Vec<&OrtNode>>> {
    // A body is claimed with its node or not at all, so that a check covers every iteration.
    if graph.is_nested()? {
        return Ok(Vec::new());
    }
    let nodes = graph.nodes()?;
    if multiplies_quantised_activations(&nodes)? {
        log.say(
            Severity::Info,
            "the model is statically quantised, and is left to ONNX Runtime's integer kernels",
        );
        return Ok(Vec::new());
    }
    let (translator, cpu) = (Translator::new(graph)?, Cpu::new(Some(1)).map_err(halfwise::Error::from)?);
    // For each value, the first group that may read it, and whether it is written inside that group.
    let mut sources: HashMap<String, (usize, bool)> = HashMap::new();
    let mut groups: BTreeMap<usize, Vec<&OrtNode>> = BTreeMap::new();
    for node in nodes {
        let is_claimed = node.provider()?.is_empty() && {
            let (name, op_type, trial) =
                (node.name()?, node.op_type()?, try_loading(&translator, &cpu, node));
            trial
                .inspect_err(|why| {
                    log.say(
                        Severity::Info,
                        format_args!("{op_type} \"{name}\" is left to ONNX Runtime: {why}"),
                    )
                })
                .is_ok()
        };
        let mut group = 0;
        for input in node.inputs()?.into_iter().flatten().chain(node.captures()?) {
            if let Some(&(first, is_inside)) = sources.get(&input.name()?) {
                group = group.max(first + usize::from(is_inside && !is_claimed));
            }
        }
        sources.extend(names(&node.outputs()?)?.into_iter().map(|name| (name, (group, is_claimed))));
        if is_claimed {
            groups.entry(group).or_default().push(node);
        }
    }
    Ok(groups.into_values().collect())
}

/// Loads the node by itself, without packing its weights. That reads its attributes and checks its types.
fn try_loading(translator: &Translator, cpu: &Cpu, node: &OrtNode) -> Result<()> {
    for captured in node.captures()?.into_iter().filter(|_| release() < FIRST_WITH_CAPTURES) {
        if !captured.is_constant()? {
            let cause =
                format_args!("its body reads outer values, which needs ONNX Runtime 1.{FIRST_WITH_CAPTURES}");
            return Err(Failure::new(Code::Provider, cause));
        }
    }
    let outputs = Vec::from_iter(names(&node.outputs()?)?.into_iter().filter(|name| !name.is_empty()));
    // SAFETY: the model and its program are dropped here.
    let model = unsafe { translator.model(&[node], &outputs)?.into_model() };
    let options = halfwise_engine::Options { streams: true, ..halfwise_engine::Options::new(cpu) };
    Program::new(model, options).map(drop).map_err(|error| Failure::new(Code::Provider, error))
}

/// Whether a product reads an activation through `DequantizeLinear`. ONNX Runtime computes such a product in bytes,
/// and halfwise would compute it in floats.
fn multiplies_quantised_activations(nodes: &[&OrtNode]) -> Result<bool> {
    let mut dequantised = HashSet::new();
    for node in nodes {
        let Some(&Some(input)) = node.inputs()?.first() else { continue };
        match node.op_type()?.as_str() {
            "DequantizeLinear" if !input.is_constant()? => dequantised.extend(names(&node.outputs()?)?),
            "Conv" | "MatMul" | "Gemm" if dequantised.contains(&input.name()?) => return Ok(true),
            _ => {}
        }
    }
    Ok(false)
}
