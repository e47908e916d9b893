//! What an attention computes, and where its operands lie.

use std::ops::Range;

use crate::access::strided::Matrices;
use crate::{DType, Slice};

/// The sizes of a batch of attention heads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeadSizes {
    pub heads: usize,
    pub queries: usize,
    pub keys: usize,
    /// The length of a query and of a key. It is not zero.
    pub depth: usize,
    pub value_depth: usize,
}

/// A matrix for each head, within one of the [`Inputs`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub input: usize,
    pub matrices: Matrices,
}

/// The first keys and values, where they lie apart from the rest, as those in a decoder's cache do. Those
/// of the type int16 are [compact](super::compact).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Past {
    pub keys: usize,
    pub key: Source,
    pub value: Source,
}

/// A change to the scores. A source is `[queries, keys]`, with a column stride of 0 or 1.
#[derive(Clone, Debug, PartialEq)]
pub enum Adjustment {
    Scale(f64),
    Tanh,
    /// `score + source`
    Add(Source),
    /// `score × source`
    Multiply(Source),
    /// `fill` in place of the scores whose bool in `mask` equals `when`.
    Replace {
        mask: Source,
        when: bool,
        fill: f32,
    },
}

/// Which queries, among those whose softmax is NaN, get zeros instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zeroed {
    Never,
    /// Those whose scores are all -∞.
    WhenMasked,
    WhenNan,
}

/// What to compute, and where its operands lie.
///
/// The floats are either all float64, or any mix of the vector types.
#[derive(Clone, Debug, PartialEq)]
pub struct Attention {
    pub sizes: HeadSizes,
    /// `[queries, depth]`. It, the key and the value have a unit stride.
    pub query: Source,
    /// `[depth, keys]`
    pub key: Source,
    /// `[keys, value_depth]`
    pub value: Source,
    /// If there is one, `key` and `value` hold only what follows it. It is for [few queries](super::FEW_QUERIES)
    /// and the vector types.
    pub past: Option<Past>,
    /// The half type that the key may be rounded to, if it is stored in float32, and the same for the value.
    pub rounded: [Option<DType>; 2],
    /// `[1, 1]`: the score of one more key, which every query sees and whose value is zero.
    pub sinks: Option<Source>,
    /// `[queries, value_depth]`: a rearrangement of the whole output, with a column stride of 1.
    pub output: Matrices,
    pub scale: f64,
    pub adjustments: Vec<Adjustment>,
    pub zeroed: Zeroed,
}

/// The data of one call.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub slices: &'a [Option<Slice<'a>>],
    /// The keys that a query may see, given its head and its index. The others score -∞. Those
    /// after the last that any query of a head sees are never read, in any source.
    pub visible: &'a (dyn Fn(usize, usize) -> Range<usize> + Sync),
}

/// How far [`Attention::scores`] goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scores {
    Adjusted,
    Normalised,
}

impl Zeroed {
    /// Whether it applies to a query whose exponentials sum to `total`.
    pub(super) fn covers(self, total: f64) -> bool {
        match self {
            Self::Never => false,
            Self::WhenMasked => total == 0.0,
            Self::WhenNan => total == 0.0 || total.is_nan(),
        }
    }
}

impl<'a> Inputs<'a> {
    pub(super) fn of(&self, source: &Source) -> Slice<'a> {
        self.slices[source.input].expect("a source names an input that is there")
    }
}
