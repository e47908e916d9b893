//! Buffers that lie inside others, so that a `Concat` or a `Slice` has nothing to copy.

use super::BufferId;
use super::len::Len;

/// Where a buffer with no memory of its own lies.
#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    /// It is no part itself.
    pub whole: BufferId,
    /// The index of its first element there.
    pub offset: Len,
    /// Absent if its elements lie together.
    pub rows: Option<Rows>,
}

/// Runs of `width` elements with a `gap` between them, as some channels of channels-last images are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rows {
    pub width: usize,
    pub gap: usize,
}

impl Rows {
    pub fn stride(self) -> usize {
        self.width + self.gap
    }

    /// The elements from the first of `len` to the last.
    pub fn extent(self, len: usize) -> usize {
        len + (len / self.width).saturating_sub(1) * self.gap
    }
}

impl Part {
    /// Where it lies once its whole lies at `outer`, if a part can say that.
    pub fn within(&self, outer: &Self) -> Option<Self> {
        let rows = match (self.rows, outer.rows) {
            (own, None) => own,
            (Some(own), Some(outer)) if own.stride() == outer.width => {
                Some(Rows { gap: own.gap + outer.gap, ..own })
            }
            _ => return None,
        };
        Some(Self { whole: outer.whole, offset: &outer.offset + &self.offset, rows })
    }
}
