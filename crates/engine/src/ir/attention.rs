//! `softmax(adjust(scale · Q Kᵀ)) V`, with every key visible.

use halfwise_kernels::attention::{self, HeadSizes, Zeroed};

use super::BufferId;
use super::len::{Len, Lengths};
use super::view::Matrices;

#[derive(Clone, Debug)]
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
    /// Where each head's `[queries, value_depth]` go in the output.
    pub output: Matrices,
    pub scale: f64,
    pub adjustments: Vec<Adjustment>,
    pub zeroed: Zeroed,
}

/// A matrix for each head.
#[derive(Clone, Debug)]
pub struct Source {
    pub buffer: BufferId,
    pub matrices: Matrices,
}

/// A change to the scores. A source is `[queries, keys]`.
#[derive(Clone, Debug)]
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
        let (scale, zeroed) = (self.scale, self.zeroed);
        (attention::Attention { sizes, query, key, value, output, scale, adjustments, zeroed }, buffers)
    }
}
