//! State that grows in place.

use halfwise_graph::{DType, Tensor, TensorView, limits};
use halfwise_kernels::cast::cast;
use halfwise_kernels::strided::View;
use halfwise_kernels::{AlignedVec, Cpu, Slice, SliceMut, all_finite};
use halfwise_report::Result;

/// A cache has room for this many more tokens, and half as many again as it holds, whenever it is moved.
const SPARE_TOKENS: usize = 64;

/// A tensor with the axis that grows put first, so that new tokens go at its end.
pub(super) struct Cache {
    /// The model's number for that axis.
    pub axis: usize,
    dtype: DType,
    /// With the tokens first.
    shape: Vec<usize>,
    /// Beyond the tokens there is room for more.
    bytes: AlignedVec<u8>,
}

impl Cache {
    /// A cache of `past`, in the type and shape of the `new` tokens that are to follow, if that type can hold it.
    pub fn new(cpu: &Cpu, past: TensorView, axis: usize, new: TensorView) -> Result<Self> {
        let mut shape = new.shape().to_vec();
        shape[0] = 0;
        let mut cache = Self { axis, dtype: new.dtype(), shape, bytes: AlignedVec::default() };
        if !past.data().is_empty() {
            let order =
                Vec::from_iter([axis].into_iter().chain((0..past.shape().len()).filter(|&it| it != axis)));
            let tokens = permuted(cpu, past, &order)?;
            cache.write(cpu, tokens.view())?;
            cache.lengthen(past.shape()[axis]);
            if !all_finite(cpu, cache.view().data()) && cache.dtype != past.dtype() {
                (cache.dtype, cache.shape[0]) = (past.dtype(), 0);
                cache.write(cpu, tokens.view())?;
                cache.lengthen(past.shape()[axis]);
            }
        }
        Ok(cache)
    }

    pub fn view(&self) -> TensorView<'_> {
        let bytes = &self.bytes[..self.shape[0] * self.token_bytes()];
        TensorView::new(&self.shape, Slice::from_bytes(self.dtype, bytes)).expect("it has these elements")
    }

    /// The shape as the model sees it.
    pub fn declared_shape(&self) -> Vec<usize> {
        let mut shape = self.shape.clone();
        shape[..=self.axis].rotate_left(1);
        shape
    }

    /// Whether it can take `new` tokens without rounding them.
    pub fn takes(&self, new: TensorView) -> bool {
        self.dtype == new.dtype() || self.dtype == DType::F32
    }

    /// Writes tokens after those that it holds. They count only once it is [lengthened](Self::lengthen).
    pub fn write(&mut self, cpu: &Cpu, new: TensorView) -> Result<()> {
        let mut shape = self.shape.clone();
        shape[0] += new.shape()[0];
        let (used, needed) = (self.shape[0] * self.token_bytes(), limits::tensor_bytes(self.dtype, &shape)?);
        if self.bytes.len() < needed {
            let roomy = needed
                .saturating_add(needed / 2)
                .saturating_add(SPARE_TOKENS.saturating_mul(self.token_bytes()));
            let mut larger = AlignedVec::try_zeroed(roomy).unwrap_or_else(|| AlignedVec::zeroed(needed));
            larger[..used].copy_from_slice(&self.bytes[..used]);
            self.bytes = larger;
        }
        cast(cpu, new.data(), SliceMut::from_bytes(self.dtype, &mut self.bytes[used..needed]), false);
        Ok(())
    }

    pub fn lengthen(&mut self, tokens: usize) {
        self.shape[0] += tokens;
    }

    /// A copy as the model declares it.
    pub fn to_tensor(&self, cpu: &Cpu, dtype: DType) -> Result<Tensor> {
        let mut order = Vec::from_iter(0..self.shape.len());
        order[..=self.axis].rotate_left(1);
        let tensor = permuted(cpu, self.view(), &order)?;
        if dtype == self.dtype {
            return Ok(tensor);
        }
        let mut converted = Tensor::zeros(dtype, tensor.shape())?;
        cast(cpu, tensor.data(), converted.data_mut(), false);
        Ok(converted)
    }

    fn token_bytes(&self) -> usize {
        self.shape[1..].iter().product::<usize>() * self.dtype.size()
    }
}

/// The copy of `tensor` whose axis `i` is its axis `order[i]`.
fn permuted(cpu: &Cpu, tensor: TensorView, order: &[usize]) -> Result<Tensor> {
    let shape = Vec::from_iter(order.iter().map(|&axis| tensor.shape()[axis]));
    let mut copy = Tensor::zeros(tensor.dtype(), &shape)?;
    View::permuted(tensor.shape(), order).copy(cpu, tensor.data(), copy.data_mut());
    Ok(copy)
}
