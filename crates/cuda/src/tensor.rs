//! Tensors on a GPU that belong to someone else.

use std::ops::Range;

use halfwise_kernels::DType;
use halfwise_kernels::strided::{View, dense_strides};

use crate::launch::Array;
use crate::nvidia::Address;
use crate::{Gpu, Result};

/// A strided tensor in a GPU's memory, which it does not own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceTensor {
    ordinal: usize,
    address: Address,
    dtype: DType,
    shape: Vec<usize>,
    strides: Vec<isize>,
}

impl DeviceTensor {
    /// The strides count elements. Without them it is row-major.
    ///
    /// # Safety
    /// Every element lies in the memory of that GPU, which stays allocated for as long as any work
    /// on it is queued.
    pub unsafe fn new(
        ordinal: usize,
        address: Address,
        dtype: DType,
        shape: Vec<usize>,
        strides: Option<Vec<isize>>,
    ) -> Result<Self> {
        if halfwise_graph::element_count(&shape).is_none() || !address.is_multiple_of(dtype.size() as u64) {
            return Err(error!(
                "the {dtype} tensor of shape {shape:?} is too large, or its elements are not aligned"
            ));
        }
        let strides =
            strides.unwrap_or_else(|| dense_strides(&shape).into_iter().map(|it| it as isize).collect());
        assert_eq!(strides.len(), shape.len());
        Ok(Self { ordinal, address, dtype, shape, strides })
    }

    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Evenly spaced elements of it, at most `most` to a row. Neighbours along the last axis are parted last.
    pub fn thinned(&self, most: usize) -> Self {
        let (mut thinned, rank) = (self.clone(), self.shape.len());
        let first = usize::from(rank > 1);
        while thinned.shape[first..].iter().product::<usize>() > most {
            let outer = (first..rank - 1).filter(|&axis| thinned.shape[axis] > 1);
            let axis = outer.max_by_key(|&axis| thinned.shape[axis]).unwrap_or(rank - 1);
            thinned.shape[axis] = thinned.shape[axis].div_ceil(2);
            thinned.strides[axis] *= 2;
        }
        thinned
    }

    /// Its elements in row-major order, once it is known to be on `gpu`.
    pub(crate) fn on(&self, gpu: &Gpu) -> Result<Array> {
        self.seen_as(gpu, &self.shape, &(0..self.shape.len()).collect::<Vec<_>>())
    }

    /// Its elements, broadcast to `shape`, with the axes in `order`.
    pub(crate) fn seen_as(&self, gpu: &Gpu, shape: &[usize], order: &[usize]) -> Result<Array> {
        if self.ordinal != gpu.ordinal() {
            return Err(error!(
                "a tensor is on cuda:{}, but the work is on cuda:{}",
                self.ordinal,
                gpu.ordinal()
            ));
        }
        let stride = |axis: usize| match (axis + self.shape.len()).checked_sub(shape.len()) {
            Some(own) if self.shape[own] > 1 => self.strides[own],
            _ => 0,
        };
        let view = View::new(0, order.iter().map(|&axis| (shape[axis], stride(axis))));
        Ok(Array { address: self.address, dtype: self.dtype, view })
    }

    /// The axes from outermost in memory to innermost.
    pub(crate) fn order(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.shape.len()).collect();
        order.sort_by_key(|&axis| std::cmp::Reverse(self.strides[axis].unsigned_abs()));
        order
    }

    /// Whether writing this tensor could change an element of `input` other than the one in the same place.
    pub(crate) fn disturbs(&self, input: &Self) -> bool {
        self != input && self.overlaps(input)
    }

    /// Whether the two may share memory.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.bytes(), other.bytes());
        ours.start.max(theirs.start) < ours.end.min(theirs.end)
    }

    fn bytes(&self) -> Range<i128> {
        let size = self.dtype.size() as i128;
        let spans = self
            .shape
            .iter()
            .zip(&self.strides)
            .map(|(&len, &stride)| (len as i128 - 1) * stride as i128 * size);
        let [low, high] =
            [i128::min, i128::max].map(|side| spans.clone().map(|span| side(span, 0)).sum::<i128>());
        i128::from(self.address) + low..i128::from(self.address) + high + size
    }
}
