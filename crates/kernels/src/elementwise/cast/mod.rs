//! Conversions among all element types, each with one rounding.

mod number;
#[cfg(test)]
mod tests;

use half::{bf16, f16};
pub use number::{Exact, Number, scalar};

use crate::access::operand::{Stage, for_each_block, for_each_piece};
use crate::access::staging::{copy_bytes, narrow, widen};
use crate::access::uncached;
use crate::elementwise::activation::Activation;
use crate::{Bool, Cpu, DType, Float, Isa, Slice, SliceMut, vectorized, with_type_among};

/// Converts `source`, which need not be aligned, to the type of `target`.
///
/// | To | Rule | With `saturate` |
/// | --- | --- | --- |
/// | a float | nearest, ties to even; overflow gives infinity | overflow and infinity give the largest finite value |
/// | an integer, from a float | towards zero, clamped to the range; NaN gives 0 | the same |
/// | an integer, from an integer | the low bits | clamped to the range |
/// | bool | whether it differs from zero, as NaN does | the same |
pub fn cast(cpu: &Cpu, source: Slice, target: SliceMut, saturate: bool) {
    assert_eq!(source.len(), target.len());
    let (isa, from, to) = (cpu.isa(), source.dtype(), target.dtype());
    let streaming = uncached::pays(source.len() * (from.size() + to.size()));
    let direct: fn(Isa, bool, &[u8], SliceMut) = match (from, to, saturate) {
        (DType::F32, DType::F16, false) => cast_directly::<f32, f16>,
        (DType::F32, DType::BF16, false) => cast_directly::<f32, bf16>,
        (DType::F16, DType::F32, false) => cast_directly::<f16, f32>,
        (DType::BF16, DType::F32, false) => cast_directly::<bf16, f32>,
        _ if from == to && !saturate => |_, _, source, target| target.bytes().copy_from_slice(source),
        _ => {
            return for_each_block(cpu, target, |range, target, stages| {
                cast_block(isa, source.range(range), target, saturate, stages);
            });
        }
    };
    for_each_piece(cpu, target, |range, target| direct(isa, streaming, source.range(range).bytes(), target));
}

/// The casts of mixed precision, in one pass.
fn cast_directly<A: Float, B: Float>(isa: Isa, streaming: bool, source: &[u8], target: SliceMut) {
    vectorized!(isa, simd => uncached::write(simd, streaming, target.typed::<B>(), #[inline(always)] |start, part| {
        copy_bytes::<_, A, B>(simd, &source[start * size_of::<A>()..][..part.len() * size_of::<A>()], part);
    }));
}

/// A saturating [`cast`] in place, which turns infinities into the largest finite values.
pub fn saturate(cpu: &Cpu, values: SliceMut) {
    for_each_block(cpu, values, |_, values, [copy, stages @ ..]: &mut [Stage; 3]| {
        cast_block(cpu.isa(), copy.keep(values.as_slice()), values, true, stages);
    });
}

fn cast_block(isa: Isa, source: Slice, target: SliceMut, saturate: bool, stages: &mut [Stage; 2]) {
    let [carried, floats] = stages;
    let (from, to, len) = (source.dtype(), target.dtype(), target.len());
    if to.is_half() {
        let floats = floats.floats(len);
        if from.is_vectorised() {
            widen(isa, source, floats);
        } else {
            let source = carry(isa, source, carried);
            with_carrier!(source.dtype(), A => each(source, floats, |value: A| value.exact().to_odd_f32()));
        }
        if saturate {
            let max = if to == DType::F16 { f16::MAX.to_f32() } else { bf16::MAX.to_f32() };
            Activation::Clip { min: -max, max }.apply(isa, floats);
        }
        narrow(isa, floats, target);
    } else {
        let source = carry(isa, source, carried);
        with_carrier!(source.dtype(), A => with_type_among!(
            to,
            [Bool: Bool, U8: u8, U16: u16, U32: u32, U64: u64, I8: i8, I16: i16, I32: i32, I64: i64, F32: f32, F64: f64],
            B => each(source, target.typed(), |value| scalar::<A, B>(value, saturate))
        ));
    }
}

/// Evaluates `$body` with `$T` naming a type that [`carry`] returns.
macro_rules! with_carrier {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_type_among!($dtype, [I32: i32, I64: i64, U64: u64, F32: f32, F64: f64], $T => $body)
    };
}
use with_carrier;

/// Widens exactly to one of five types, which spares a loop for every pair of the thirteen.
fn carry<'a>(isa: Isa, source: Slice<'a>, stage: &'a mut Stage) -> Slice<'a> {
    let len = source.len();
    match source.dtype() {
        DType::I32 | DType::I64 | DType::U64 | DType::F32 | DType::F64 => source,
        DType::F16 | DType::BF16 => {
            let floats = stage.floats(len);
            widen(isa, source, floats);
            Slice::from(&*floats)
        }
        DType::U32 => {
            let wide = stage.slice(DType::I64, len).typed();
            each(source, wide, |value: u32| i64::from(value));
            Slice::from(&*wide)
        }
        small => {
            let wide = stage.slice(DType::I32, len).typed();
            with_type_among!(small, [Bool: Bool, U8: u8, U16: u16, I8: i8, I16: i16], A => {
                each(source, wide, |value| scalar::<A, i32>(value, false));
            });
            Slice::from(&*wide)
        }
    }
}

fn each<A: Number, B>(source: Slice, target: &mut [B], convert: impl Fn(A) -> B) {
    for (target, bytes) in target.iter_mut().zip(source.bytes().chunks_exact(size_of::<A>())) {
        *target = convert(bytemuck::pod_read_unaligned(bytes));
    }
}
