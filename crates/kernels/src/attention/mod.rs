//! `softmax(adjust(scale · Q Kᵀ)) V`, without ever storing the matrix of scores.
//!
//! Every operand is strided, so heads are read where a projection left them and written where the
//! next one wants them, and heads that share keys simply repeat an origin.

mod blocked;
pub mod compact;
mod description;
mod few;
mod float64;
mod head;
mod running;
#[cfg(test)]
mod tests;

pub use description::{Adjustment, Attention, HeadSizes, Inputs, Past, Scores, Source, Zeroed};
pub use few::FEW_QUERIES;

use crate::{Cpu, DType, SliceMut};

impl Attention {
    pub fn run(&self, cpu: &Cpu, inputs: Inputs, output: SliceMut) {
        let HeadSizes { heads, queries, value_depth, .. } = self.sizes;
        assert_eq!(output.len(), heads * queries * value_depth);
        if output.is_empty() {
            return;
        }
        assert!(self.output.column_stride == 1 && self.output.is_permutation(heads, queries, value_depth));
        match output.dtype() {
            dtype if dtype.is_vectorised() && queries <= FEW_QUERIES => {
                few::attend(cpu, self, inputs, output)
            }
            _ if self.past.is_some() => panic!("only few queries of a vector type may have a past"),
            DType::F64 => float64::attend(self, inputs, output.typed()),
            _ => blocked::attend(cpu, self, inputs, output),
        }
    }

    /// Writes the `[heads, queries, keys]` scores, for those who ask to see them.
    pub fn scores(&self, cpu: &Cpu, inputs: Inputs, stage: Scores, output: SliceMut) {
        assert_eq!(output.len(), self.sizes.heads * self.sizes.queries * self.sizes.keys);
        assert!(self.past.is_none());
        match output.dtype() {
            _ if output.is_empty() => {}
            DType::F64 => float64::scores(self, inputs, stage, output.typed()),
            _ => blocked::scores(cpu, self, inputs, stage, output),
        }
    }

    /// Multiplications and additions in the two products, with every key visible.
    pub fn flops(&self) -> u64 {
        let HeadSizes { heads, queries, keys, depth, value_depth } = self.sizes;
        [heads, queries, keys, depth + value_depth]
            .iter()
            .fold(2, |flops, &len| flops.saturating_mul(len as u64))
    }
}
