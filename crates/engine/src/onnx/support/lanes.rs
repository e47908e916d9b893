//! Walking along one axis.

/// A row-major array as the lines of elements that run along one axis.
#[derive(Clone, Copy)]
pub struct Lanes {
    pub outer: usize,
    pub len: usize,
    pub inner: usize,
}

impl Lanes {
    pub fn new(shape: &[usize], axis: usize) -> Self {
        let volume = |lens: &[usize]| lens.iter().fold(1, |volume: usize, &len| volume.saturating_mul(len));
        Self { outer: volume(&shape[..axis]), len: shape[axis], inner: volume(&shape[axis + 1..]) }
    }

    pub fn count(self) -> usize {
        self.outer * self.inner
    }

    /// Where element `index` of a lane lies.
    pub fn place(self, lane: usize, index: usize) -> usize {
        (lane / self.inner * self.len + index) * self.inner + lane % self.inner
    }
}
