use super::{Number, cast, saturate, scalar};
use crate::access::staging::{narrow, widen};
use crate::testing::{Array, FLOATS, Random, affordable, assert_same_on_every_set, cpus, trusted};
use crate::{AlignedVec, Bool, Cpu, DType, Isa, Slice, SliceMut, bf16, f16};

/// A half type as IEEE 754 defines it, in terms of numbers rather than bit tricks.
struct Format {
    dtype: DType,
    /// The value of each pattern from zero on. That of infinity holds the number that would come next.
    ladder: Vec<f64>,
}

const SIGN: u16 = 0x8000;

impl Format {
    fn both() -> [Self; 2] {
        [Self::new(DType::F16, 5, 10), Self::new(DType::BF16, 8, 7)]
    }

    fn new(dtype: DType, exponent_bits: i32, fraction_bits: i32) -> Self {
        let (bias, steps) = ((1 << (exponent_bits - 1)) - 1, 1 << fraction_bits);
        let value = |bits: i32| {
            let (field, fraction) = (bits / steps, f64::from(bits % steps) / f64::from(steps));
            (fraction + f64::from(field > 0)) * 2f64.powi(field.max(1) - bias)
        };
        Self { dtype, ladder: (0..=((1 << exponent_bits) - 1) * steps).map(value).collect() }
    }

    fn infinity(&self) -> u16 {
        self.ladder.len() as u16 - 1
    }

    fn value(&self, bits: u16) -> f64 {
        let size = match (bits & !SIGN).cmp(&self.infinity()) {
            std::cmp::Ordering::Less => self.ladder[usize::from(bits & !SIGN)],
            std::cmp::Ordering::Equal => f64::INFINITY,
            std::cmp::Ordering::Greater => f64::NAN,
        };
        if bits & SIGN == 0 { size } else { -size }
    }

    /// The numbers halfway between each pattern and the next.
    fn ties(&self) -> Vec<f64> {
        self.ladder.windows(2).map(|pair| pair[0].midpoint(pair[1])).collect()
    }

    /// Checks a value just below each tie, the tie, and one just above, made by `around` where it can.
    fn check_ties<A: Number>(&self, around: impl Fn(f64) -> Option<[A; 3]>, sign: u16) {
        let (mut inputs, mut expected) = (Vec::new(), Vec::new());
        for (below, tie) in (0u16..).zip(self.ties()) {
            if let Some(values) = around(if sign == 0 { tie } else { -tie }) {
                inputs.extend(values);
                expected.extend([below, below.next_multiple_of(2), below + 1].map(|bits| bits | sign));
            }
        }
        assert!(inputs.len() > 1000);
        let one = |&value: &A| match self.dtype {
            DType::F16 => scalar::<A, f16>(value, false).to_bits(),
            _ => scalar::<A, bf16>(value, false).to_bits(),
        };
        assert!(inputs.iter().map(one).eq(expected.iter().copied()), "one {} to {}", A::DTYPE, self.dtype);
        let trusted = |bits: Vec<u16>| bits.into_iter().map(|bits| trusted(self.dtype, bits));
        for cpu in cpus() {
            assert!(
                trusted(self.bits_of(&cpu, &inputs)).eq(trusted(expected.clone())),
                "{} to {} on {}",
                A::DTYPE,
                self.dtype,
                cpu.isa()
            );
        }
    }

    fn bits_of<A: Number>(&self, cpu: &Cpu, values: &[A]) -> Vec<u16> {
        let mut bits = vec![0; values.len()];
        cast(
            cpu,
            values.into(),
            SliceMut::from_bytes(self.dtype, bytemuck::cast_slice_mut(&mut bits)),
            false,
        );
        bits
    }
}

fn converted<B: Number>(cpu: &Cpu, source: Slice, saturate: bool) -> Vec<B> {
    let mut target = vec![B::default(); source.len()];
    cast(cpu, source, target.as_mut_slice().into(), saturate);
    target
}

#[track_caller]
fn check<A: Number, B: Number>(source: &[A], saturate: bool, expected: &[B]) {
    assert_eq!(source.iter().map(|&value| scalar(value, saturate)).collect::<Vec<B>>(), expected);
    for cpu in cpus() {
        assert_eq!(converted::<B>(&cpu, source.into(), saturate), expected);
    }
}

fn same(a: f64, b: f64) -> bool {
    a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())
}

#[test]
fn every_half_value_widens_exactly_and_comes_back() {
    let patterns: Vec<u16> = (0..=u16::MAX).collect();
    for (format, cpu) in
        Format::both().iter().flat_map(|format| cpus().into_iter().map(move |cpu| (format, cpu)))
    {
        let source = Slice::from_bytes(format.dtype, bytemuck::cast_slice(&patterns));
        let (singles, doubles) =
            (converted::<f32>(&cpu, source, false), converted::<f64>(&cpu, source, false));
        let returned = [format.bits_of(&cpu, &singles), format.bits_of(&cpu, &doubles)];
        for (index, &bits) in patterns.iter().enumerate() {
            let [first, second] = returned.each_ref().map(|bits| format.value(bits[index]));
            let results = [singles[index].into(), doubles[index], first, second];
            assert!(results.iter().all(|&got| same(got, format.value(bits))), "{} {bits:#x}", format.dtype);
        }
    }
}

#[test]
fn every_value_of_one_half_type_goes_to_the_nearest_of_the_other() {
    let patterns: Vec<u16> = (0..=u16::MAX).collect();
    let [a, b] = &Format::both();
    for (from, to) in [(a, b), (b, a)] {
        let ties = to.ties();
        for cpu in cpus() {
            let results = match from.dtype {
                DType::F16 => to.bits_of::<f16>(&cpu, bytemuck::cast_slice(&patterns)),
                _ => to.bits_of::<bf16>(&cpu, bytemuck::cast_slice(&patterns)),
            };
            for (&bits, got) in patterns.iter().zip(results) {
                let value = from.value(bits);
                let nearest = ties.binary_search_by(|tie| tie.total_cmp(&value.abs()));
                let nearest = nearest.map_or_else(|above| above, |tie| tie.next_multiple_of(2)) as u16;
                let expected =
                    if value.is_nan() { value } else { to.value(trusted(to.dtype, nearest) | (bits & SIGN)) };
                assert!(same(to.value(trusted(to.dtype, got)), expected), "{} {bits:#x}", from.dtype);
            }
        }
    }
}

#[test]
fn every_tie_goes_to_even_and_its_neighbours_to_the_nearest() {
    for format in Format::both() {
        for sign in [0, SIGN] {
            format.check_ties(
                |tie| {
                    Some(
                        [-1, 0, 1]
                            .map(|step| f32::from_bits((tie as f32).to_bits().wrapping_add_signed(step))),
                    )
                },
                sign,
            );
            format.check_ties(
                |tie| Some([-1, 0, 1].map(|step| f64::from_bits(tie.to_bits().wrapping_add_signed(step)))),
                sign,
            );
            format.check_ties(integers_around::<i32>, sign);
            format.check_ties(integers_around::<i64>, sign);
        }
        format.check_ties(integers_around::<u32>, 0);
        format.check_ties(integers_around::<u64>, 0);
    }
}

fn integers_around<T: TryFrom<i128>>(tie: f64) -> Option<[T; 3]> {
    let fits = |step: i128| T::try_from(tie as i128 + step * tie.signum() as i128).ok();
    if tie.fract() != 0.0 || tie.abs() > 1e30 { None } else { Some([fits(-1)?, fits(0)?, fits(1)?]) }
}

#[test]
fn wide_sources_are_rounded_once() {
    let inputs =
        [1.0 + 2f64.powi(-11) + 2f64.powi(-30), 2047.49999998, 65519.999999999, 65520.0, 1e300, 1e-300];
    check(&inputs, false, &[0x3c01, 0x67ff, 0x7bff, 0x7c00, 0x7c00, 0].map(f16::from_bits));
    check(&[(1i64 << 60) + (1 << 36) + 1, i64::MIN], false, &[2f32.powi(60).next_up(), -(2f32.powi(63))]);
    check(&[u64::MAX], false, &[bf16::from_bits(0x5f80)]);
}

#[test]
fn a_nan_whose_payload_is_cut_off_stays_nan() {
    let formats = Format::both();
    for (cpu, format) in cpus().iter().flat_map(|cpu| formats.each_ref().map(|format| (cpu, format))) {
        let singles = format.bits_of(cpu, &[0x7f80_0001, 0xffff_ffff].map(f32::from_bits).repeat(8));
        let doubles = format.bits_of(cpu, &[0x7ff0_0000_0000_0001, u64::MAX].map(f64::from_bits).repeat(8));
        assert!(singles.iter().chain(&doubles).all(|&bits| format.value(bits).is_nan()));
    }
}

#[test]
fn every_instruction_set_gives_the_same_bits_even_for_nan() {
    let halves: Vec<u16> = (0..=u16::MAX).collect();
    let mut random = Random(2);
    let singles: Vec<u32> =
        halves.iter().map(|&high| u32::from(high) << 16 | random.bits() as u32 >> 16).collect();
    for (from, to) in FLOATS.into_iter().flat_map(|from| FLOATS.map(|to| (from, to))) {
        let bytes =
            if from.is_half() { bytemuck::cast_slice(&halves) } else { bytemuck::cast_slice(&singles) };
        assert_same_on_every_set(&format!("{from} to {to}"), |cpu| {
            let mut target = Array::unwritten(to, halves.len());
            cast(cpu, Slice::from_bytes(from, bytes), target.slice_mut(), false);
            bytemuck::cast_slice(target.slice().bytes()).iter().map(|&bits| trusted(to, bits)).collect()
        });
    }
}

#[test]
fn saturation_stops_at_the_largest_finite_value() {
    check(&[65520.0, f32::NEG_INFINITY, 1.0], true, &[f16::MAX, f16::MIN, f16::ONE]);
    check(&[f32::MAX, f32::MIN], true, &[bf16::MAX, bf16::MIN]);
    check(&[bf16::MAX], true, &[f16::MAX]);
    check(&[f16::INFINITY], true, &[f32::MAX]);
    check(&[1e300, -1e300], true, &[f32::MAX, f32::MIN]);
    check(&[u64::MAX], true, &[f16::MAX]);
    check(&[-1i64, 300, 7], true, &[0u8, 255, 7]);
    check(&[u64::MAX], true, &[i64::MAX]);
    check(&[-1i8], true, &[0u64]);
    assert!(scalar::<f64, f16>(f64::NAN, true).is_nan());
    let mut values = [f16::NAN, f16::NEG_INFINITY, f16::ONE];
    saturate(&cpus()[0], values[..].as_mut().into());
    assert!(values[0].is_nan() && values[1..] == [f16::MIN, f16::ONE]);
}

#[test]
fn integers_truncate_floats_and_wrap_integers() {
    check(&[2.9f32, -2.9, -0.9, 127.9, -128.9], false, &[2i8, -2, 0, 127, -128]);
    check(&[f32::NAN, f32::INFINITY, -1e20], false, &[0, i32::MAX, i32::MIN]);
    check(&[f16::MAX, f16::NEG_ONE], false, &[65504u16, 0]);
    check(&[1.8e19f64], false, &[18_000_000_000_000_000_000u64]);
    check(&[-1i64, 300], false, &[255u8, 44]);
    check(&[-1i8], false, &[u64::MAX]);
    check(&[u32::MAX], false, &[-1i32]);
    check(&[i64::MAX - 1], false, &[i64::MAX as u64 - 1]);
}

#[test]
fn whatever_is_not_zero_is_true() {
    check(&[0.0, -0.0, 1e-300, f64::NAN], false, &[false, false, true, true].map(Bool::from));
    check(&[1i64 << 40, 0], false, &[true, false].map(Bool::from));
    check(&bytemuck::cast::<_, [Bool; 3]>([0u8, 1, 200]), false, &[f16::ZERO, f16::ONE, f16::ONE]);
}

#[test]
fn every_pair_of_types_carries_small_integers_from_any_address() {
    use DType::*;
    const ALL: [DType; 13] = [Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64];
    let values: Vec<u8> = (0..2051).map(|index| (index % 127) as u8).collect();
    for cpu in cpus() {
        for (from, to) in ALL.into_iter().flat_map(|from| ALL.map(|to| (from, to))) {
            let [mut source, mut target] =
                [from, to].map(|dtype| AlignedVec::zeroed(values.len() * dtype.size()));
            cast(&cpu, values[..].into(), SliceMut::from_bytes(from, &mut source), false);
            let shifted = [&[0], &source[..]].concat();
            cast(&cpu, Slice::from_bytes(from, &shifted[1..]), SliceMut::from_bytes(to, &mut target), false);
            let most = if from == Bool || to == Bool { 1 } else { u8::MAX };
            let got = converted::<u8>(&cpu, Slice::from_bytes(to, &target), false);
            assert!(got.into_iter().eq(values.iter().map(|&value| value.min(most))), "{from} to {to}");
        }
    }
}

#[test]
fn every_length_and_misalignment_stays_within_its_buffers() {
    let mut random = Random(1);
    for (cpu, dtype) in cpus().iter().flat_map(|cpu| FLOATS.map(|dtype| (cpu, dtype))) {
        for len in (0..=40).chain([1023, 1024, 1025, affordable(100_001, 65)]) {
            let (case, values) = (format!("{} {dtype}, {len} long", cpu.isa()), random.values(len));
            let mut narrowed = Array::unwritten(dtype, len);
            narrow(cpu.isa(), &values, narrowed.slice_mut());
            narrowed
                .assert_close(&values.iter().map(|&value| (value.into(), 0.0)).collect::<Vec<_>>(), &case);
            let exact: Vec<_> = narrowed.to_f64().into_iter().map(|value| (value, 0.0)).collect();

            let shifted = [&[0; 3][..len % 4], narrowed.slice().bytes()].concat();
            let source = Slice::from_bytes(dtype, &shifted[len % 4..]);
            let mut widened = Array::unwritten(DType::F32, len);
            widen(cpu.isa(), source, widened.slice_mut().typed());
            assert_eq!(widened.to_f64(), narrowed.to_f64(), "{case}");
            for to in FLOATS {
                let mut target = Array::unwritten(to, len);
                cast(cpu, source, target.slice_mut(), false);
                target.assert_close(&exact, &case);
            }
        }
    }
}

#[test]
fn a_tensor_beyond_the_cache_makes_the_round_trip() {
    let patterns: Vec<u16> =
        (0..affordable(6_000_011, 100_003)).map(|index| (index % 0x7c01) as u16).collect();
    for (format, cpu) in
        Format::both().iter().flat_map(|format| cpus().into_iter().map(move |cpu| (format, cpu)))
    {
        let wide =
            converted::<f32>(&cpu, Slice::from_bytes(format.dtype, bytemuck::cast_slice(&patterns)), false);
        assert!(wide.iter().zip(&patterns).all(|(&value, &bits)| f64::from(value) == format.value(bits)));
        assert!(format.bits_of(&cpu, &wide) == patterns);
    }
}

#[test]
#[ignore = "slow: takes minutes"]
fn every_float32_goes_to_the_nearest_half_value() {
    const CHUNK: u32 = 1 << 16;
    for (format, isa) in
        Format::both().iter().flat_map(|format| Isa::available().into_iter().map(move |isa| (format, isa)))
    {
        let (cpu, ties) = (Cpu::with_isa(isa, 1), format.ties());
        // The magnitudes come in order, so the count of ties below them only grows.
        let mut passed = 0;
        for first in (0..1 << 31).step_by(CHUNK as usize) {
            let sizes: Vec<_> = (first..first + CHUNK).map(f32::from_bits).collect();
            let negated: Vec<_> = sizes.iter().map(|size| -size).collect();
            let results = format.bits_of(&cpu, &sizes).into_iter().zip(format.bits_of(&cpu, &negated));
            for (size, (positive, negative)) in sizes.into_iter().map(f64::from).zip(results) {
                passed += usize::from(ties.get(passed).is_some_and(|&tie| tie < size));
                let nearest =
                    if ties.get(passed) == Some(&size) { passed.next_multiple_of(2) } else { passed };
                let right = if size.is_nan() {
                    format.value(positive).is_nan()
                } else {
                    usize::from(positive) == nearest
                };
                assert!(right && negative == positive | SIGN, "{size:e} to {} on {isa}", format.dtype);
            }
        }
    }
}
