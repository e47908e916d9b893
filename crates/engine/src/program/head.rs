//! A graph's largest matrix of weights, which in a decoder is the last layer's and often the embedding's too.
//!
//! Weights take memory twice while they are packed, so these are packed first, before the others are in memory.
//! A table with the same values is then read from them, and takes no memory of its own.

use std::collections::{HashMap, HashSet};

use halfwise_graph::{DType, Node, Tensor};
use halfwise_kernels::halt;

use super::lookups::{picks_rows, swaps_two_axes};
use crate::backend::Purpose;
use crate::constant::Constant;
use crate::ir::Packed;
use crate::operator::Scope;

/// Weights with fewer elements add little to the peak of memory.
const LEAST_WEIGHTS: usize = 1 << 22;

#[derive(Default)]
pub(super) struct Head {
    /// By the index of each `MatMul` that multiplies by them, and of each `Gather` that picks their columns.
    pub packed: HashMap<usize, Packed>,
    /// The casts and transposes of the weights that only those nodes read.
    pub needless: HashSet<usize>,
}

impl Head {
    /// `nodes` are the candidates, with their indices, and `readers` counts the reads of each value.
    pub fn pack(nodes: &[(usize, &Node)], readers: &HashMap<&str, usize>, scope: Scope) -> Option<Self> {
        let writers = nodes.iter().filter_map(|&(index, node)| Some((node.writes().next()?, (index, node))));
        let origins = Origins { writers: writers.collect(), readers, scope };
        let operands = |is_wanted: fn(&Node) -> bool, input: usize| {
            let (origins, wanted) = (&origins, nodes.iter().filter(move |(_, node)| is_wanted(node)));
            wanted.filter_map(move |&(index, node)| Some((index, origins.of(node.input(input)?)?)))
        };
        let (product, weights) =
            operands(|it| it.is("MatMul"), 1).max_by_key(|it| it.1.stored.source.len())?;
        let purpose = Purpose::Matrix { transposed: weights.is_transposed };
        let packed = scope.options.backend.pack(&weights.stored, purpose)?;

        // A table that is stored in half precision is exact, and packing may round it again.
        let may_share = scope.options.fuse && weights.stored.source.dtype() == DType::F32;
        let tables =
            operands(picks_rows, 0).filter(|(_, table)| may_share && table.is_transpose_of(&weights));
        let mut head = Self::default();
        for (index, operand) in tables.chain([(product, weights.clone())]) {
            head.packed.insert(index, packed.clone());
            head.needless.extend(operand.own_nodes);
        }
        Some(head)
    }
}

/// A large stored matrix, as a node reads it.
#[derive(Clone)]
struct Operand {
    stored: Constant,
    is_transposed: bool,
    /// The nodes between the two that nothing else depends on.
    own_nodes: Vec<usize>,
}

impl Operand {
    fn is_transpose_of(&self, other: &Self) -> bool {
        let (own, others) = (&self.stored.source, &other.stored.source);
        let is_same = (self.stored.dtype, own.dtype()) == (other.stored.dtype, others.dtype())
            && match self.is_transposed == other.is_transposed {
                true => are_transposes(own, others),
                false => own.shape() == others.shape() && own.data().bytes() == others.data().bytes(),
            };
        [own, others].into_iter().for_each(Tensor::release_pages);
        is_same
    }
}

/// Whether two float32 matrices have the same bits, but for their order. Only `second` is ever all in memory.
fn are_transposes(first: &Tensor, second: &Tensor) -> bool {
    const BAND: usize = 256;
    let (rows, columns) = (first.shape()[0], first.shape()[1]);
    let [own, others] = [first, second].map(|it| it.data().bytes().as_chunks::<4>().0);
    let matches = |(band, own): (usize, &[[u8; 4]])| {
        halt::checkpoint();
        let is_same = others.chunks_exact(rows).enumerate().all(|(column, others)| {
            own[column..].iter().step_by(columns).zip(&others[band * BAND..]).all(|(own, other)| own == other)
        });
        first.release_pages();
        is_same
    };
    second.shape() == [columns, rows] && own.chunks(BAND * columns).enumerate().all(matches)
}

struct Origins<'a> {
    writers: HashMap<&'a str, (usize, &'a Node)>,
    readers: &'a HashMap<&'a str, usize>,
    scope: Scope<'a>,
}

impl Origins<'_> {
    /// The matrix that a value is, but for one cast and any transposes.
    fn of(&self, value: &str) -> Option<Operand> {
        let (mut name, mut is_own, mut own_nodes) = (value, true, Vec::new());
        let (mut is_transposed, mut is_cast) = (false, false);
        while let Some(&(index, node)) = self.writers.get(name) {
            match swaps_two_axes(node) {
                true => is_transposed ^= true,
                false if node.is("Cast") && !is_cast => is_cast = true,
                false => return None,
            }
            is_own &= self.readers.get(name) == Some(&1);
            own_nodes.extend(is_own.then_some(index));
            name = node.input(0)?;
        }
        let stored = self.scope.constants.get(name)?.cast(self.scope.types.get(value)?.dtype()?)?;
        let is_large = stored.shape().len() == 2 && stored.source.len() >= LEAST_WEIGHTS;
        is_large.then_some(Operand { stored, is_transposed, own_nodes })
    }
}
