//! Numbers and tensors of the kinds that break code.

use fastrand::Rng;
use halfwise_graph::{DType, ElemType, Tensor};
use halfwise_kernels::{Cpu, Slice, cast};

pub fn integer(rng: &mut Rng) -> i64 {
    let edges = [
        i64::MIN,
        i64::MIN + 1,
        -1 << 31,
        255,
        1 << 12,
        1 << 16,
        1 << 24,
        (1 << 31) - 1,
        1 << 32,
        1 << 62,
        i64::MAX,
    ];
    match rng.u8(..8) {
        0 | 1 => edges[rng.usize(..edges.len())],
        2 => rng.i64(-40..70),
        _ => rng.i64(-2..5),
    }
}

pub fn float(rng: &mut Rng) -> f32 {
    let edges =
        [0.0, 1e-45, 1e-8, 0.5, 1.0, 2.0, 300.0, 65504.0, 1e6, 1e19, f32::MAX, f32::INFINITY, f32::NAN];
    edges[rng.usize(..edges.len())] * if rng.u8(..3) == 0 { -1.0 } else { 1.0 }
}

/// Around the sizes of vectors and tiles. The longest fit only in an empty tensor.
pub fn length(rng: &mut Rng) -> usize {
    let lengths = [0, 0, 0, 1, 1, 1, 2, 2, 3, 4, 5, 6, 7, 8, 9, 15, 16, 17, 31, 33, 64, 65, 130, 1 << 12];
    lengths[rng.usize(..lengths.len())]
}

pub fn dtype(rng: &mut Rng) -> DType {
    let code = if rng.bool() { [1, 10, 11, 16][rng.usize(..4)] } else { rng.i32(1..14) };
    ElemType::from_code(code).dtype().unwrap_or(DType::I64)
}

/// The same values in another shape, repeated or cut short.
pub fn reshaped(tensor: &Tensor, shape: &[usize]) -> Option<Tensor> {
    let mut result = Tensor::zeros(tensor.dtype(), shape).ok()?;
    let source = tensor.data().bytes().iter().cycle();
    result.data_mut().bytes().iter_mut().zip(source).for_each(|(byte, &old)| *byte = old);
    Some(result)
}

pub fn retyped(tensor: &Tensor, dtype: DType) -> Option<Tensor> {
    let mut result = Tensor::zeros(dtype, tensor.shape()).ok()?;
    cast::cast(&cpu(), tensor.detached().data(), result.data_mut(), false);
    Some(result)
}

/// The same tensor with one element changed, or all of them.
pub fn revalued(rng: &mut Rng, tensor: &Tensor) -> Option<Tensor> {
    let (mut result, chosen) = (tensor.detached(), rng.choice(0..tensor.len())?);
    let (float, integer) = ([float(rng)], [integer(rng)]);
    let value = if tensor.dtype().is_float() { Slice::from(&float[..]) } else { Slice::from(&integer[..]) };
    let (cpu, places) = (cpu(), if rng.u8(..4) == 0 { 0..tensor.len() } else { chosen..chosen + 1 });
    places.for_each(|place| cast::cast(&cpu, value, result.data_mut().range(place..place + 1), false));
    Some(result)
}

fn cpu() -> Cpu {
    Cpu::with_isa(halfwise_kernels::Isa::selected().expect("HALFWISE_ISA is valid"), 1)
}
