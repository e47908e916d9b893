//! How a chain is described.

use crate::elementwise::activation::Activation;
use crate::elementwise::binary::{Arithmetic, Comparison};

/// One value of a chain. It names others by their places in the list, which are before its own.
#[derive(Clone, Debug)]
pub enum Link {
    /// What the kernel that runs the chain has at hand, such as a product's sums.
    Given,
    /// The [source](super::Source) of this number.
    Source(usize),
    /// One or more values, which repeat through the output.
    Constant(Vec<f32>),
    Activation {
        function: Activation,
        input: usize,
        accuracy: Accuracy,
    },
    Arithmetic {
        op: Arithmetic,
        left: usize,
        right: usize,
        accuracy: Accuracy,
    },
    /// One where the relation holds, and zero elsewhere.
    Compare {
        relation: Comparison,
        left: usize,
        right: usize,
    },
    /// `no` where the condition is zero, and `yes` elsewhere.
    Select {
        condition: usize,
        yes: usize,
        no: usize,
    },
}

/// How close a link's value must be to that of the operation's own float32 kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Accuracy {
    /// The very same.
    Exact,
    /// The last bits may differ, so constant factors are merged and divisors are inverted.
    Float32,
    /// It would have been rounded to float16, so an activation may also take a shorter formula.
    Float16,
}
