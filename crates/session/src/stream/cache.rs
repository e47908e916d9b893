//! State that grows in place.

use halfwise_graph::{DType, Tensor, TensorView, limits};
use halfwise_kernels::attention::compact;
use halfwise_kernels::cast::cast;
use halfwise_kernels::strided::View;
use halfwise_kernels::{AlignedVec, Cpu, Slice, SliceMut, all_finite};
use halfwise_report::Result;

/// A cache has room for this many more tokens, and half as many again as it holds, whenever it is moved.
const SPARE_TOKENS: usize = 64;
/// The last axis of keys and values, which follows the batch, the heads and the tokens.
const DEPTH: usize = 3;

/// A tensor with the axis that grows put first, so that new tokens go at its end.
pub(super) struct Cache {
    /// The model's number for that axis.
    pub axis: usize,
    dtype: DType,
    /// Whether it holds float32 values as [`compact`] int16.
    is_compact: bool,
    /// With the tokens first.
    shape: Vec<usize>,
    /// Beyond the tokens there is room for more.
    bytes: AlignedVec<u8>,
}

impl Cache {
    /// A cache of `past` and then the `new` tokens. It is compact if it may be and they fit, or else has the type of
    /// the new ones, if that can hold them all.
    pub fn new(cpu: &Cpu, past: TensorView, axis: usize, new: TensorView, may_compact: bool) -> Result<Self> {
        let order =
            Vec::from_iter([axis].into_iter().chain((0..past.shape().len()).filter(|&it| it != axis)));
        let old = (!past.data().is_empty()).then(|| permuted(cpu, past, &order)).transpose()?;
        let parts = || old.iter().map(Tensor::view).chain([new]);
        let is_compact = may_compact
            && axis < DEPTH
            && past.dtype() == DType::F32
            && parts().all(|tokens| fits(cpu, tokens));
        let filled = |dtype| {
            let shape = [&[0], &new.shape()[1..]].concat();
            let mut cache = Self { axis, dtype, is_compact, shape, bytes: AlignedVec::default() };
            for tokens in parts() {
                cache.write(cpu, tokens)?;
                cache.lengthen(tokens.shape()[0]);
            }
            Result::Ok(cache)
        };
        match filled(if is_compact { DType::I16 } else { new.dtype() })? {
            cache if is_compact || new.dtype() == past.dtype() || all_finite(cpu, cache.view().data()) => {
                Ok(cache)
            }
            _ => filled(past.dtype()),
        }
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

    /// Whether it can take `new` tokens in the form that it has.
    pub fn takes(&self, cpu: &Cpu, new: TensorView, may_compact: bool) -> bool {
        match self.is_compact {
            true => may_compact && fits(cpu, new),
            false => self.dtype == new.dtype() || self.dtype == DType::F32,
        }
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
        let room = SliceMut::from_bytes(self.dtype, &mut self.bytes[used..needed]);
        match self.is_compact {
            true => compact::compress(cpu, new.data().typed(), self.shape[DEPTH], room.typed()),
            false => cast(cpu, new.data(), room, false),
        }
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
        let mut converted = Tensor::unwritten(dtype, tensor.shape())?;
        match self.is_compact {
            true => {
                compact::expand(cpu, tensor.data().typed(), self.shape[DEPTH], converted.data_mut().typed())
            }
            false => cast(cpu, tensor.data(), converted.data_mut(), false),
        }
        Ok(converted)
    }

    fn token_bytes(&self) -> usize {
        self.shape[1..].iter().product::<usize>() * self.dtype.size()
    }
}

/// Whether `tokens` are float32 keys or values that a compact cache can hold.
fn fits(cpu: &Cpu, tokens: TensorView) -> bool {
    (tokens.dtype(), tokens.shape().len()) == (DType::F32, DEPTH + 1)
        && compact::fits(cpu, tokens.data().typed(), tokens.shape()[DEPTH])
}

/// The copy of `tensor` whose axis `i` is its axis `order[i]`.
fn permuted(cpu: &Cpu, tensor: TensorView, order: &[usize]) -> Result<Tensor> {
    let shape = Vec::from_iter(order.iter().map(|&axis| tensor.shape()[axis]));
    let mut copy = Tensor::zeros(tensor.dtype(), &shape)?;
    View::permuted(tensor.shape(), order).copy(cpu, tensor.data(), copy.data_mut());
    Ok(copy)
}
