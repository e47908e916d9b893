//! Turns a half-precision model back into a float32 one, so that its types can be chosen anew.

use std::collections::{HashMap, HashSet};
use std::mem::take;

use halfwise_graph::{
    Attribute, Constant, DType, Error, Graph, Model, Node, Property, Type, Types, infer_types,
};
use halfwise_kernels::Cpu;

use crate::narrow::narrowed;
use crate::typed::is_half;
use crate::widen;

/// The model [widened](widen), with its weights stored in float32 and without the casts that have nothing
/// left to do. Its inputs and outputs keep their types. Its functions must have been inlined.
pub fn restore_float32(model: Model, cpu: &Cpu) -> Result<Model, Error> {
    let mut model = widen(model)?;
    let types = infer_types(&model)?;
    restore(&mut model.graph, &types, cpu)?;
    Ok(model)
}

fn restore(graph: &mut Graph, types: &Types, cpu: &Cpu) -> Result<(), Error> {
    for (index, node) in graph.nodes.iter_mut().enumerate() {
        node.subgraphs_mut().try_for_each(|(name, body)| restore(body, types.subgraph(index, name), cpu))?;
    }
    drop_idle_casts(graph, types);
    store_weights_in_float32(graph, types, cpu)?;
    // Widening names a nameless node after its output, and other runtimes refuse two nodes of one name.
    let mut taken = HashSet::new();
    graph.nodes.iter_mut().filter(|node| !taken.insert(node.name.clone())).for_each(|node| node.name.clear());
    Ok(())
}

/// The input and the output of a cast to float32.
fn cast_to_float32<'a>(node: &'a Node, types: &Types) -> Option<(&'a str, &'a str)> {
    let (input, output) = (node.input(0)?, node.writes().next()?);
    (node.is("Cast") && types.get(output) == Some(Type::from(DType::F32))).then_some((input, output))
}

fn drop_idle_casts(graph: &mut Graph, types: &Types) {
    let outputs: HashSet<_> = graph.outputs.iter().map(|output| output.name.clone()).collect();
    // Each dropped cast's result with its source, and each source with the output whose name it takes.
    let (mut sources, mut new_names) = (HashMap::<String, String>::new(), HashMap::new());
    let mut renameable = HashSet::new();
    for mut node in take(&mut graph.nodes) {
        if let Some((input, output)) =
            cast_to_float32(&node, types).filter(|(input, output)| types.get(input) == types.get(output))
        {
            let source = sources.get(input).map_or(input, String::as_str).to_owned();
            if !outputs.contains(output) {
                sources.insert(output.to_owned(), source);
                continue;
            }
            if renameable.remove(&source) {
                new_names.insert(source, output.to_owned());
                continue;
            }
            node = Node { op_type: "Identity".into(), attributes: Default::default(), ..node };
        }
        renameable.extend(node.writes().filter(|name| !outputs.contains(*name)).map(str::to_owned));
        graph.nodes.push(node);
    }
    graph.value_info.retain(|info| !sources.contains_key(&info.name) && !new_names.contains_key(&info.name));
    graph.walk_mut(&mut |graph| {
        for name in graph.names_mut() {
            let source = sources.get(name).unwrap_or(name);
            *name = new_names.get(source).unwrap_or(source).clone();
        }
    });
}

/// Widening leaves one cast after each half-precision constant. The constant takes that cast's place.
fn store_weights_in_float32(graph: &mut Graph, types: &Types, cpu: &Cpu) -> Result<(), Error> {
    let mut wide_names = widened_for_use(graph, types);
    graph.inputs.iter().for_each(|input| _ = wide_names.remove(&input.name));
    let mut stored = HashSet::new();
    let mut store = |name: &mut String, value: &mut Constant| -> Result<(), Error> {
        if let Some(wide) = wide_names.get(name) {
            *value = narrowed(cpu, value, DType::F32)?;
            stored.insert(std::mem::replace(name, wide.clone()));
        }
        Ok(())
    };
    graph.initializers.iter_mut().try_for_each(|it| store(&mut it.name, &mut it.value))?;
    for node in graph.nodes.iter_mut().filter(|node| node.has(Property::Stores)) {
        if let ([name], Some(Attribute::Tensor(value))) =
            (&mut node.outputs[..], node.attributes.values_mut().next())
        {
            store(name, value)?;
        }
    }
    graph.nodes.retain(|node| !node.input(0).is_some_and(|input| stored.contains(input)));
    Ok(())
}

/// The float32 name of each half-precision value that is widened, unless only to be rounded again for an
/// unknown operator.
fn widened_for_use(graph: &Graph, types: &Types) -> HashMap<String, String> {
    let rounds = |node: &Node| node.is("Cast") && node.writes().all(|name| is_half(types.get(name)));
    let (roundings, others): (Vec<_>, Vec<_>) = graph.nodes.iter().partition(|node| rounds(node));
    let used: HashSet<_> = others.into_iter().flat_map(Node::reads).collect();
    let rounded: HashSet<_> = roundings.into_iter().flat_map(Node::reads).collect();
    let casts = graph.nodes.iter().filter_map(|node| cast_to_float32(node, types));
    casts
        .filter(|(half, wide)| is_half(types.get(half)) && (used.contains(wide) || !rounded.contains(wide)))
        .map(|(half, wide)| (half.to_owned(), wide.to_owned()))
        .collect()
}
