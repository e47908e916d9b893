//! Joining narrow groups, whose panels would otherwise be mostly padding and whose patches would be
//! gathered a few values at a time.

use super::filter::Filter;
use crate::access::staging;
use crate::runtime::halt;
use crate::{Isa, Slice};

/// The channels that a joined group may have. It is the same on every instruction set.
const WIDTH: usize = 16;

/// How many groups to join.
pub(crate) fn factor(filter: &Filter) -> usize {
    let channels = filter.inputs.max(filter.outputs) / filter.groups;
    (1..=WIDTH / channels.max(1)).rfind(|factor| filter.groups.is_multiple_of(*factor)).unwrap_or(1)
}

/// The same convolution in fewer groups.
pub(crate) fn filter(filter: &Filter) -> Filter {
    Filter { groups: filter.groups / factor(filter), ..*filter }
}

/// Its block-diagonal weights.
pub(super) fn weights(isa: Isa, filter: &Filter, weights: Slice) -> Vec<f32> {
    let (factor, depth) = (factor(filter), filter.depth());
    let mut merged = halt::filled(0.0, weights.len().saturating_mul(factor));
    for output in 0..filter.outputs {
        let place = output / (filter.outputs / filter.groups) % factor;
        let target = &mut merged[(output * factor + place) * depth..][..depth];
        staging::widen(isa, weights.range(output * depth..(output + 1) * depth), target);
    }
    merged
}
