//! Changes a model's structure. Changed bytes would seldom get past the loader to the operators.

use std::collections::BTreeSet;
use std::sync::Mutex;

use fastrand::Rng;
use halfwise_graph::{Attribute, Constant, Graph, Initializer, Model, Node, Tensor, ValueInfo, limits, onnx};

use crate::values::{dtype, float, integer, length, reshaped, retyped, revalued};
use crate::{parse, small_limits};

type Mutation = fn(&mut Rng, &mut Graph) -> Option<()>;

const MUTATIONS: &[Mutation] = &[
    change_attribute,
    change_attribute,
    change_attribute,
    borrow_attribute,
    change_tensor,
    change_tensor,
    change_tensor,
    change_length_everywhere,
    change_length_everywhere,
    change_length_everywhere,
    change_type_everywhere,
    rewire,
    change_outputs,
    insert_node,
];

/// Nodes of earlier cases, from which attributes and whole nodes are taken.
static DONORS: Mutex<Vec<Node>> = Mutex::new(Vec::new());

/// For `fuzz_mutator!`: changes the model in the first `len` bytes of `data`, and returns its new length.
pub fn mutate(data: &mut [u8], len: usize, max_len: usize, seed: u32) -> usize {
    let mut rng = Rng::with_seed(seed.into());
    let changed = parse(&data[..len]).filter(|_| rng.u8(..32) > 0).and_then(|mut model| {
        limits::enforce(small_limits(), || change(&mut rng, &mut model));
        onnx::to_bytes(&model).ok().filter(|bytes| bytes.len() <= max_len)
    });
    let Some(bytes) = changed else { return libfuzzer_sys::fuzzer_mutate(data, len, max_len) };
    data[..bytes.len()].copy_from_slice(&bytes);
    bytes.len()
}

fn change(rng: &mut Rng, model: &mut Model) {
    let mut donors = DONORS.lock().expect("a panic ends the process");
    donors.extend(rng.choice(&model.graph.nodes).cloned());
    if donors.len() > 4096 {
        donors.swap_remove(rng.usize(..4096));
    }
    drop(donors);
    if rng.u8(..16) == 0 {
        model.opsets.insert(String::new(), rng.i64(6..31));
    }
    let mutation = MUTATIONS[rng.usize(..MUTATIONS.len())];
    let (mut graphs, mut index) = (0, 0);
    model.graph.walk(&mut |_| graphs += 1);
    let chosen = rng.usize(..graphs);
    model.graph.walk_mut(&mut |graph| {
        if index == chosen && mutation(rng, graph).is_none() {
            change_length_everywhere(rng, graph);
        }
        index += 1;
    });
    declare_inputs(&mut model.graph);
}

/// Keeps the declarations true of the defaults, so that they are accepted as feeds.
fn declare_inputs(graph: &mut Graph) {
    for input in &mut graph.inputs {
        let stored = graph.initializers.iter().find(|it| it.name == input.name);
        if let Some(Constant::Dense(tensor)) = stored.map(|it| &it.value) {
            *input = ValueInfo::tensor(&input.name, tensor.dtype(), tensor.shape());
        }
    }
}

fn donor(rng: &mut Rng, suits: impl Fn(&Node) -> bool) -> Option<Node> {
    let donors = DONORS.lock().expect("a panic ends the process");
    rng.choice(donors.iter().filter(|node| suits(node)).collect::<Vec<_>>()).cloned()
}

fn change_attribute(rng: &mut Rng, graph: &mut Graph) -> Option<()> {
    let attributes = graph.nodes.iter_mut().flat_map(|node| node.attributes.values_mut());
    match rng.choice(attributes.collect::<Vec<_>>())? {
        Attribute::Int(value) => *value = integer(rng),
        Attribute::Float(value) => *value = float(rng),
        Attribute::Ints(values) => change_list(rng, values, integer),
        Attribute::Floats(values) => change_list(rng, values, float),
        Attribute::String(text) => change_list(rng, text, |rng| b"ijk,.->"[rng.usize(..7)]),
        _ => return None,
    }
    Some(())
}

fn change_list<T: Clone>(rng: &mut Rng, values: &mut Vec<T>, make: fn(&mut Rng) -> T) {
    match (rng.u8(..8), rng.choice(0..values.len())) {
        (0, _) | (_, None) => values.push(make(rng)),
        (1, Some(index)) => drop(values.remove(index)),
        (2, _) => values.fill(make(rng)),
        (_, Some(index)) => values[index] = make(rng),
    }
}

/// Gives a node an attribute of another with the same operator, or takes one away.
fn borrow_attribute(rng: &mut Rng, graph: &mut Graph) -> Option<()> {
    let node = rng.choice(&mut graph.nodes)?;
    let donor = donor(rng, |other| other.op_type == node.op_type)?;
    let (name, value) = rng.choice(donor.attributes)?;
    if node.attributes.insert(name.clone(), value).is_some() && rng.bool() {
        node.attributes.remove(&name);
    }
    Some(())
}

fn tensors(graph: &mut Graph) -> Vec<&mut Tensor> {
    let attributes = graph.nodes.iter_mut().flat_map(|node| node.attributes.values_mut());
    let in_nodes = attributes.filter_map(|it| if let Attribute::Tensor(it) = it { Some(it) } else { None });
    let constants = graph.initializers.iter_mut().map(|it| &mut it.value).chain(in_nodes);
    constants.filter_map(|it| if let Constant::Dense(tensor) = it { Some(tensor) } else { None }).collect()
}

fn change_tensor(rng: &mut Rng, graph: &mut Graph) -> Option<()> {
    let tensor = rng.choice(tensors(graph))?;
    *tensor = match rng.u8(..8) {
        0 => retyped(tensor, dtype(rng)),
        1..=3 => {
            let mut shape = tensor.shape().to_vec();
            change_list(rng, &mut shape, length);
            reshaped(tensor, &shape)
        }
        _ => revalued(rng, tensor),
    }?;
    Some(())
}

/// Axes of one length tend to belong together, so this keeps most models valid.
fn change_length_everywhere(rng: &mut Rng, graph: &mut Graph) -> Option<()> {
    let tensors = tensors(graph);
    let lens: BTreeSet<usize> = tensors.iter().flat_map(|tensor| tensor.shape()).copied().collect();
    let (old, new, axis) = (rng.choice(lens)?, length(rng), rng.usize(..8));
    for tensor in tensors {
        let change = |(at, &len)| if len == old && (axis > 3 || at == axis) { new } else { len };
        *tensor = reshaped(tensor, &tensor.shape().iter().enumerate().map(change).collect::<Vec<_>>())?;
    }
    Some(())
}

fn change_type_everywhere(rng: &mut Rng, graph: &mut Graph) -> Option<()> {
    let (old, new) = (rng.choice(tensors(graph))?.dtype(), dtype(rng));
    for tensor in tensors(graph).into_iter().filter(|tensor| tensor.dtype() == old) {
        *tensor = retyped(tensor, new)?;
    }
    let declared = graph.outputs.iter_mut().chain(&mut graph.value_info).filter_map(|info| info.ty.as_mut());
    declared.filter(|ty| ty.dtype() == Some(old)).for_each(|ty| *ty = ty.with_dtype(new));
    Some(())
}

/// Makes one input, perhaps a further one, another value, a new constant or nothing.
fn rewire(rng: &mut Rng, graph: &mut Graph) -> Option<()> {
    let source = match rng.u8(..4) {
        0 => String::new(),
        1 => new_constant(rng, graph)?,
        _ => any_value(rng, graph)?,
    };
    let inputs = &mut rng.choice(&mut graph.nodes)?.inputs;
    let index = rng.usize(..inputs.len() + 2);
    inputs.resize(inputs.len().max(index + 1), String::new());
    inputs[index] = source;
    Some(())
}

fn any_value(rng: &mut Rng, graph: &Graph) -> Option<String> {
    rng.choice(graph.definitions().collect::<Vec<_>>()).map(str::to_owned)
}

fn new_name(rng: &mut Rng) -> String {
    format!("v{}", rng.u16(..))
}

fn new_constant(rng: &mut Rng, graph: &mut Graph) -> Option<String> {
    let values: Vec<i64> = (0..rng.usize(1..5)).map(|_| integer(rng)).collect();
    let tensor = if rng.bool() { Tensor::scalar(values[0]) } else { Tensor::vector(&values) };
    let (name, tensor) = (new_name(rng), if rng.bool() { tensor } else { retyped(&tensor, dtype(rng))? });
    graph.initializers.push(Initializer::new(&name, tensor));
    Some(name)
}

/// Leaves out or adds a node's output, or makes the graph yield another value.
fn change_outputs(rng: &mut Rng, graph: &mut Graph) -> Option<()> {
    let (name, outputs) = (new_name(rng), &mut rng.choice(&mut graph.nodes)?.outputs);
    let yielded = match rng.u8(..3) {
        0 => {
            let dropped = std::mem::take(rng.choice(outputs)?);
            graph.outputs.retain(|output| output.name != dropped);
            return Some(());
        }
        1 => {
            outputs.push(name.clone());
            name
        }
        _ => any_value(rng, graph)?,
    };
    graph.outputs.push(ValueInfo::new(yielded, None));
    Some(())
}

/// Passes a value through one more node, on its way to some of its readers. Chains are what gets fused.
fn insert_node(rng: &mut Rng, graph: &mut Graph) -> Option<()> {
    let (old, new) = (any_value(rng, graph)?, new_name(rng));
    let mut node = donor(rng, |node| (1..=2).contains(&node.inputs.len()) && node.outputs.len() == 1)?;
    (node.inputs[0], node.outputs[0], node.name) = (old.clone(), new.clone(), String::new());
    for input in &mut node.inputs[1..] {
        *input = if rng.bool() { any_value(rng, graph)? } else { new_constant(rng, graph)? };
    }
    let inputs = graph.nodes.iter_mut().flat_map(|node| &mut node.inputs);
    let readers = inputs.chain(graph.outputs.iter_mut().map(|output| &mut output.name));
    readers.filter(|name| **name == old && rng.u8(..4) > 0).for_each(|name| name.clone_from(&new));
    graph.nodes.push(node);
    Some(())
}
