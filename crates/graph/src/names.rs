//! New names that clash with none in a graph.

use std::collections::HashMap;

use crate::Graph;

/// The value and node names in use, at every depth of a graph.
#[derive(Clone, Debug, Default)]
pub struct Names {
    /// For each name, the last suffix tried after it.
    taken: HashMap<String, usize>,
}

impl Names {
    pub fn of(graph: &Graph) -> Self {
        let mut taken = HashMap::new();
        graph.walk(&mut |graph| {
            let declared = graph.value_info.iter().map(|info| info.name.as_str());
            let nodes = graph.nodes.iter().map(|node| node.name.as_str());
            taken.extend(graph.definitions().chain(declared).chain(nodes).map(|name| (name.to_owned(), 0)));
        });
        Self { taken }
    }

    /// Takes `stem` if it is free, and otherwise `stem` with a number after it.
    pub fn fresh(&mut self, stem: &str) -> String {
        let mut name = stem.to_owned();
        while self.taken.contains_key(&name) {
            let suffix = self.taken.entry(stem.to_owned()).or_default();
            *suffix += 1;
            name = format!("{stem}_{suffix}");
        }
        self.taken.insert(name.clone(), 0);
        name
    }
}
