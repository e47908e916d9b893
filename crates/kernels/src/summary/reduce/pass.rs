//! One step of a reduction.

/// Takes `[outer, len, inner]` to `[outer, parts, inner]`, folding `run` steps of `len` into each part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pass {
    pub outer: usize,
    pub len: usize,
    pub inner: usize,
    pub run: usize,
}

impl Pass {
    pub fn parts(self) -> usize {
        self.len.div_ceil(self.run).max(1)
    }

    pub fn output_len(self) -> usize {
        self.outer * self.parts() * self.inner
    }

    /// For row `row` of the output: the index of the first input element, and how many rows follow from there.
    #[inline]
    pub fn source(self, row: usize) -> (usize, usize) {
        if self.len <= self.run {
            return (row * self.len * self.inner, self.len);
        }
        let first = row % self.parts() * self.run;
        ((row / self.parts() * self.len + first) * self.inner, self.run.min(self.len - first))
    }
}
