//! The minimum cut of a hypergraph, by augmenting paths.

use std::collections::VecDeque;

use halfwise_kernels::halt;

/// One of those who share a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Member {
    Half,
    Float32,
    /// One whose side is to be chosen.
    Free(usize),
}

/// Chooses a side for each of `count` free members so that the fewest groups have members on both.
/// Of the best choices, it returns the one with the fewest on the half side.
pub fn smallest_half(count: usize, groups: impl Iterator<Item = Vec<Member>>) -> Vec<bool> {
    let mut network = CutNetwork { vertices: vec![Vertex::default(); count], edges: Vec::new() };
    let sources: Vec<_> = groups.filter_map(|group| network.add_group(&group)).collect();
    for source in sources {
        while network.augment(source) {}
    }
    network.vertices[..count].iter().map(|vertex| vertex.is_cut_off).collect()
}

#[derive(Clone, Default)]
struct Vertex {
    edges: Vec<usize>,
    is_sink: bool,
    /// A source reaches it and it reaches no sink. That never changes, so no search enters it again.
    is_cut_off: bool,
    /// The edge by which the current search came.
    came_by: Option<usize>,
}

/// Edges come in pairs: the reverse of edge `e` is `e ^ 1`.
struct Edge {
    to: usize,
    capacity: usize,
}

struct CutNetwork {
    vertices: Vec<Vertex>,
    edges: Vec<Edge>,
}

impl CutNetwork {
    /// A group is one edge of capacity 1 that every member can enter and leave. Returns its entry if
    /// that is a source.
    fn add_group(&mut self, group: &[Member]) -> Option<usize> {
        let (is_source, is_sink) = (group.contains(&Member::Half), group.contains(&Member::Float32));
        if is_source && is_sink {
            return None;
        }
        let (entry, exit) = (self.vertices.len(), self.vertices.len() + 1);
        self.vertices.extend([Vertex::default(), Vertex { is_sink, ..Vertex::default() }]);
        self.connect(entry, exit, 1);
        for &member in group {
            if let Member::Free(vertex) = member {
                self.connect(vertex, entry, usize::MAX);
                self.connect(exit, vertex, usize::MAX);
            }
        }
        is_source.then_some(entry)
    }

    fn connect(&mut self, from: usize, to: usize, capacity: usize) {
        self.vertices[from].edges.push(self.edges.len());
        self.vertices[to].edges.push(self.edges.len() + 1);
        self.edges.extend([Edge { to, capacity }, Edge { to: from, capacity: 0 }]);
    }

    /// Sends one unit to the nearest sink, which keeps the work local. Returns whether there was one.
    fn augment(&mut self, source: usize) -> bool {
        halt::checkpoint();
        let (reached, sink) = self.search(source);
        let mut vertex = sink.unwrap_or(source);
        while let Some(edge) = self.vertices[vertex].came_by {
            self.edges[edge].capacity -= 1;
            self.edges[edge ^ 1].capacity += 1;
            vertex = self.edges[edge ^ 1].to;
        }
        for vertex in reached {
            self.vertices[vertex].came_by = None;
            self.vertices[vertex].is_cut_off |= sink.is_none();
        }
        sink.is_some()
    }

    /// Searches breadth first, and returns the vertices reached and the sink among them.
    fn search(&mut self, source: usize) -> (Vec<usize>, Option<usize>) {
        let (mut reached, mut queue) = (vec![source], VecDeque::from([source]));
        while let Some(from) = queue.pop_front() {
            for index in 0..self.vertices[from].edges.len() {
                let edge = self.vertices[from].edges[index];
                let Edge { to, capacity } = self.edges[edge];
                let vertex = &mut self.vertices[to];
                if capacity == 0 || to == source || vertex.is_cut_off || vertex.came_by.is_some() {
                    continue;
                }
                vertex.came_by = Some(edge);
                reached.push(to);
                if vertex.is_sink {
                    return (reached, Some(to));
                }
                queue.push_back(to);
            }
        }
        (reached, None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FREE: usize = 7;

    fn split_groups(groups: &[Vec<Member>], half: u32) -> usize {
        let is_half = |member: &Member| match *member {
            Member::Free(index) => half >> index & 1 == 1,
            fixed => fixed == Member::Half,
        };
        groups.iter().filter(|group| group.iter().any(is_half) && !group.iter().all(is_half)).count()
    }

    #[test]
    fn agrees_with_trying_every_choice() {
        let mut state = 1u64;
        let mut below = |bound: usize| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
            (state >> 33) as usize % bound
        };
        let members: Vec<_> = (0..FREE).map(Member::Free).chain([Member::Half, Member::Float32]).collect();
        for _ in 0..300 {
            let groups: Vec<Vec<_>> =
                (0..12).map(|_| (0..2 + below(2)).map(|_| members[below(members.len())]).collect()).collect();
            let best = (0..1u32 << FREE).min_by_key(|&half| (split_groups(&groups, half), half.count_ones()));
            let expected: Vec<_> = (0..FREE).map(|index| best.unwrap() >> index & 1 == 1).collect();
            assert_eq!(smallest_half(FREE, groups.iter().cloned()), expected, "{groups:?}");
        }
    }
}
