//! Where the heads of a query, a key or a value lie.

use halfwise_graph::Tensor;
use halfwise_kernels::strided::{Matrices, View};
use halfwise_kernels::{Cpu, Slice, SliceMut, cast};

use super::converted;
use crate::Result;
use crate::cpu::movement::interleave;

#[derive(Clone, Copy, Debug)]
pub struct Heads {
    /// `[batch, heads, tokens, depth]`
    pub size: [usize; 4],
    /// Of the first three axes. A token's elements lie together.
    pub strides: [usize; 3],
    pub offset: usize,
}

impl Heads {
    /// Stored in the order of `size`.
    pub fn apart(size @ [_, heads, tokens, depth]: [usize; 4]) -> Self {
        Self { size, strides: [heads * tokens * depth, tokens * depth, depth], offset: 0 }
    }

    /// Stored as `[batch, tokens, heads, depth]`.
    pub fn side_by_side(size @ [_, heads, tokens, depth]: [usize; 4]) -> Self {
        Self { size, strides: [tokens * heads * depth, depth, heads * depth], offset: 0 }
    }

    /// The heads in an input of four axes, or else in one of three, given their count.
    pub fn of(name: &str, shape: &[usize], count: Option<usize>) -> Result<Self> {
        match (shape, count) {
            (&[batch, heads, tokens, depth], _) => {
                let count = count.unwrap_or(heads);
                ensure!(
                    count == heads,
                    "the {name} {shape:?} has {heads} heads, but the attribute says {count}"
                );
                Ok(Self::apart([batch, heads, tokens, depth]))
            }
            (&[batch, tokens, width], Some(heads)) => {
                ensure!(
                    width.is_multiple_of(heads),
                    "the {name} {shape:?} cannot be split into {heads} heads"
                );
                let size = [batch, heads, tokens, width / heads];
                ensure!(halfwise_graph::element_count(&size).is_some(), "{heads} heads are too many");
                Ok(Self::side_by_side(size))
            }
            ([_, _, _], None) => {
                bail!("the {name} {shape:?} has three axes, so its number of heads must be given")
            }
            _ => bail!("the {name} {shape:?} must have three or four axes"),
        }
    }

    /// The shape that holds the heads side by side.
    pub fn joined_shape(self) -> [usize; 3] {
        let [batch, heads, tokens, depth] = self.size;
        [batch, tokens, heads * depth]
    }

    /// Each head, `repeats` times over, as `[tokens, depth]`.
    pub fn matrices(self, repeats: usize) -> Matrices {
        let batch = [(self.size[0], self.strides[0]), (self.size[1], self.strides[1]), (repeats, 0)];
        Matrices::new(self.offset, &batch, [self.strides[2], 1])
    }

    /// A copy with the heads [apart](Self::apart).
    pub fn gather(self, cpu: &Cpu, data: Slice) -> Result<Tensor> {
        let strides = self.strides.into_iter().chain([1]).map(|stride| stride as isize);
        let mut copy = Tensor::zeros(data.dtype(), &self.size)?;
        View::new(self.offset, self.size.into_iter().zip(strides)).copy(cpu, data, copy.data_mut());
        Ok(copy)
    }
}

/// The keys or the values of earlier calls.
pub struct Cache<'a> {
    past: Option<Slice<'a>>,
    present: Option<SliceMut<'a>>,
    /// Stands in for `present` if the node leaves that out.
    spare: Option<Tensor>,
}

impl<'a> Cache<'a> {
    pub fn new(past: Option<Slice<'a>>, present: Option<SliceMut<'a>>) -> Self {
        Self { past, present, spare: None }
    }

    /// Writes the past and the new tokens as the present, and returns what the kernel is to read.
    pub fn append<'s>(&'s mut self, cpu: &Cpu, heads: Heads, new: Slice<'s>) -> Result<Slice<'s>> {
        let Some(past) = self.past else {
            if let Some(present) = self.present.take() {
                cast::cast(cpu, heads.gather(cpu, new)?.data(), present, false);
            }
            return Ok(new);
        };
        let new = heads.gather(cpu, new)?;
        let mut present = match &mut self.present {
            Some(present) => present.reborrow(),
            None => self.spare.insert(Tensor::zeros(past.dtype(), &[past.len() + new.len()])?).data_mut(),
        };
        let dtype = present.dtype();
        let (past_copy, new) =
            (converted(cpu, past, dtype)?, converted(cpu, new.data(), dtype)?.unwrap_or(new));
        let parts = [past_copy.as_ref().map_or(past, Tensor::data), new.data()];
        interleave(cpu, &parts, heads.size[0] * heads.size[1], present.reborrow());
        Ok(Slice::from_bytes(dtype, present.bytes()))
    }
}
