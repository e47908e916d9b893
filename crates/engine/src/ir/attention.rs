//! `softmax(adjust(scale · Q Kᵀ)) V`

use halfwise_graph::DType;
use halfwise_kernels::attention::{self, HeadSizes, Zeroed};

use super::BufferId;
use super::len::{Len, Lengths};
use super::view::Matrices;

#[derive(Clone, Debug, PartialEq)]
pub struct Attention {
    pub heads: Len,
    pub queries: Len,
    pub keys: Len,
    pub depth: Len,
    pub value_depth: Len,
    /// `[queries, depth]`
    pub query: Source,
    /// `[depth, keys]`
    pub key: Source,
    /// `[keys, value_depth]`
    pub value: Source,
    /// If there is one, `key` and `value` hold only what follows it.
    pub past: Option<Past>,
    /// The half type to which the graph rounds a float32 key, and the same for the value. The kernel need not.
    pub rounded: [Option<DType>; 2],
    /// Without one, every key is visible.
    pub band: Option<Band>,
    /// `[1, 1]`: the score of one more key, whose value is zero.
    pub sinks: Option<Source>,
    /// Where each head's `[queries, value_depth]` go in the output.
    pub output: Matrices,
    pub scale: f64,
    pub adjustments: Vec<Adjustment>,
    pub zeroed: Zeroed,
}

/// A matrix for each head.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub buffer: BufferId,
    pub matrices: Matrices,
}

/// The first keys and values, which lie in a stream's cache.
#[derive(Clone, Debug, PartialEq)]
pub struct Past {
    pub keys: Len,
    pub key: Source,
    pub value: Source,
}

/// The keys that each query sees.
#[derive(Clone, Debug, PartialEq)]
pub struct Band {
    /// For each sequence of the batch, the position of its first query and the number of its keys.
    pub sequences: Vec<[Len; 2]>,
    /// Whether a query sees no key after its own position.
    pub is_causal: bool,
    /// The most keys that a query sees, which are the last.
    pub window: Option<usize>,
}

/// A change to the scores. A source is `[queries, keys]`.
#[derive(Clone, Debug, PartialEq)]
pub enum Adjustment {
    Scale(f64),
    Tanh,
    Add(Source),
    Multiply(Source),
    /// `fill` in place of the scores whose bool in `mask` equals `when`.
    Replace {
        mask: Source,
        when: bool,
        fill: f32,
    },
}

impl Attention {
    /// What the kernels take, and the buffers that its sources number.
    pub fn bind(&self, lengths: &Lengths) -> (attention::Attention, Vec<BufferId>) {
        let mut buffers = Vec::new();
        let mut source = |Source { buffer, matrices }: &Source| {
            buffers.push(*buffer);
            attention::Source { input: buffers.len() - 1, matrices: matrices.bind(lengths) }
        };
        let [query, key, value] = [&self.query, &self.key, &self.value].map(&mut source);
        let past = self.past.as_ref().map(|Past { keys, key, value }| attention::Past {
            keys: keys.bind(lengths),
            key: source(key),
            value: source(value),
        });
        let sinks = self.sinks.as_ref().map(&mut source);
        let adjustment = |adjustment: &Adjustment| match *adjustment {
            Adjustment::Scale(factor) => attention::Adjustment::Scale(factor),
            Adjustment::Tanh => attention::Adjustment::Tanh,
            Adjustment::Add(ref mask) => attention::Adjustment::Add(source(mask)),
            Adjustment::Multiply(ref mask) => attention::Adjustment::Multiply(source(mask)),
            Adjustment::Replace { ref mask, when, fill } => {
                attention::Adjustment::Replace { mask: source(mask), when, fill }
            }
        };
        let adjustments = self.adjustments.iter().map(adjustment).collect();
        let [heads, queries, keys, depth, value_depth] =
            [&self.heads, &self.queries, &self.keys, &self.depth, &self.value_depth]
                .map(|it| it.bind(lengths));
        let (sizes, output) =
            (HeadSizes { heads, queries, keys, depth, value_depth }, self.output.bind(lengths));
        let Self { rounded, scale, zeroed, .. } = *self;
        let attention = attention::Attention {
            sizes,
            query,
            key,
            value,
            past,
            rounded,
            sinks,
            output,
            scale,
            adjustments,
            zeroed,
        };
        (attention, buffers)
    }
}
