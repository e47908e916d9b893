//! A model's inputs and outputs, and what its graph and their names say about state.

use std::collections::{HashMap, HashSet};

use halfwise_graph::{Graph, Node, ValueInfo};

/// How exporters name a cache as an output, and as the input that it feeds. The rest of the two names is the same.
const CACHE_PREFIXES: [(&str, &str); 2] = [("present", "past_key_values"), ("present", "past")];

pub(crate) struct Interface {
    /// In the order that a program takes them: the first are `required`, and the others have defaults.
    pub inputs: Vec<ValueInfo>,
    pub required: usize,
    pub outputs: Vec<ValueInfo>,
    /// The places of each output that is a decoder's cache, by its name, and of the input that it feeds.
    pub caches: Vec<(usize, usize)>,
    cache_names: HashSet<String>,
    /// The axis along which a node appends to an input. It may count from the end.
    appended: HashMap<String, i64>,
}

impl Interface {
    pub fn of(graph: &Graph) -> Self {
        let stored: HashSet<_> = graph.initializers.iter().map(|initializer| &initializer.name).collect();
        let (optional, mut inputs): (Vec<_>, Vec<_>) =
            graph.inputs.iter().cloned().partition(|input| stored.contains(&input.name));
        let (required, outputs) = (inputs.len(), graph.outputs.clone());
        inputs.extend(optional);

        let places: HashMap<&str, usize> = inputs.iter().map(|input| &*input.name).zip(0..).collect();
        let fed_by = |output: &ValueInfo| {
            let place = |(present, past): &(&str, &str)| {
                places.get(&*format!("{past}{}", output.name.strip_prefix(present)?)).copied()
            };
            CACHE_PREFIXES.iter().find_map(place)
        };
        let caches =
            Vec::from_iter(outputs.iter().enumerate().filter_map(|(at, it)| Some((at, fed_by(it)?))));
        let names =
            |&(output, input): &(usize, usize)| [outputs[output].name.clone(), inputs[input].name.clone()];
        let (cache_names, appended) = (caches.iter().flat_map(names).collect(), appended_inputs(graph));
        Self { inputs, required, outputs, caches, cache_names, appended }
    }

    /// Whether an input or an output is one of a decoder's caches.
    pub fn is_cache(&self, name: &str) -> bool {
        self.cache_names.contains(name)
    }

    /// The axis along which an input of `rank` grows, as far as can be told before a run.
    pub fn growing_axis(&self, name: &str, rank: usize) -> Option<usize> {
        let axis = self.appended.get(name).copied().or(self.is_cache(name).then_some(-2))?;
        usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok()
    }
}

fn appended_inputs(graph: &Graph) -> HashMap<String, i64> {
    // The input that each value is, perhaps in another type.
    let mut origins: HashMap<&str, &str> = graph.inputs.iter().map(|it| (&*it.name, &*it.name)).collect();
    let mut appended = HashMap::new();
    graph.walk(&mut |graph| {
        for node in &graph.nodes {
            let origin = |index| origins.get(node.input(index)?).copied();
            let (pasts, axis) = appends(node);
            appended.extend(pasts.iter().filter_map(|&index| Some((origin(index)?.to_owned(), axis))));
            let copy = origin(0).filter(|_| node.is("Cast") || node.is("Identity"));
            origins.extend(node.writes().next().zip(copy));
        }
    });
    appended
}

/// The inputs to which a node appends, and the axis.
fn appends(node: &Node) -> (&'static [usize], i64) {
    match node.op_type.as_str() {
        "Concat" => (&[0], node.int("axis").unwrap_or(0)),
        "Attention" if node.domain.is_empty() => (&[4, 5], -2),
        "Attention" => (&[4], -2),
        "GroupQueryAttention" => (&[3, 4], -2),
        "MultiHeadAttention" => (&[6, 7], -2),
        _ => (&[], 0),
    }
}
