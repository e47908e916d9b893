//! What the kernels' tests share: seeded data, guarded outputs and derived error bounds.

use std::hint::black_box;
use std::sync::LazyLock;

use crate::activation::Activation;
use crate::epilogue::Epilogue;
use crate::simd::Portable;
use crate::window::{Axis, Window};
use crate::{AlignedVec, Cpu, DType, Float, Isa, Slice, SliceMut, f16, with_float};

pub const FLOATS: [DType; 3] = [DType::F16, DType::BF16, DType::F32];

/// The instruction set that `cargo xtask cross` expects, if this is one of its runs.
fn expected_isa() -> Option<String> {
    std::env::var("HALFWISE_EXPECTED_ISA").ok()
}

/// The instruction sets to test: all that are here, or under an emulator only the one it is there for.
pub fn isas() -> Vec<Isa> {
    let Some(name) = expected_isa() else { return Isa::available() };
    let chosen = Isa::selected().expect("HALFWISE_ISA is valid");
    assert_eq!(chosen.name(), name, "this CPU gets another instruction set");
    vec![chosen]
}

/// `full`, or `reduced` where an emulator could not afford that.
pub fn affordable<T>(full: T, reduced: T) -> T {
    if expected_isa().is_some() { reduced } else { full }
}

/// The bits of a half value that a test may hold a kernel to: all of them, on any real CPU.
///
/// Bochs 2.7 rounds ties between float16 values away from zero. Where the CPU's own instruction, called
/// through the `half` crate, shows that fault, the last bit is dropped.
pub fn trusted(dtype: DType, bits: u16) -> u16 {
    const TIE: f32 = 1.0 + 1.0 / 2048.0;
    static MISROUNDS: LazyLock<bool> = LazyLock::new(|| f16::from_f32(black_box(TIE)) != f16::ONE);
    if dtype == DType::F16 && *MISROUNDS { bits & !1 } else { bits }
}

/// A CPU for each instruction set, with enough threads to split work unevenly. Its products are of floats.
pub fn cpus() -> Vec<Cpu> {
    isas().into_iter().map(|isa| Cpu::with_isa(isa, 3).without_int16()).collect()
}

/// The CPUs that multiply in block-scaled int16.
pub fn int16_cpus() -> Vec<Cpu> {
    isas().into_iter().map(|isa| Cpu::with_isa(isa, 3)).filter(Cpu::multiplies_in_int16).collect()
}

/// Checks that `compute` gives on each instruction set what it gives in portable code.
#[track_caller]
pub fn assert_same_on_every_set<T: PartialEq>(case: &str, compute: impl Fn(&Cpu) -> Vec<T>) {
    let expected = compute(&Cpu::with_isa(Isa::Portable(Portable), 1));
    for cpu in cpus() {
        let got = compute(&cpu);
        let first_difference = got.iter().zip(&expected).position(|(got, expected)| got != expected);
        assert_eq!((got.len(), first_difference), (expected.len(), None), "{case} on {}", cpu.isa());
    }
}

/// The largest relative error of rounding to `dtype`.
pub fn unit_roundoff(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => 2f64.powi(-11),
        DType::BF16 => 2f64.powi(-8),
        _ => 2f64.powi(-24),
    }
}

/// A seeded generator (SplitMix64).
pub struct Random(pub u64);

impl Random {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    /// Values from -1 to 1.
    pub fn values(&mut self, len: usize) -> Vec<f32> {
        (0..len).map(|_| (self.bits() >> 40) as f32 / (1 << 23) as f32 - 1.0).collect()
    }

    /// Values from -1 to 1, rounded to `dtype`.
    pub fn array(&mut self, dtype: DType, len: usize) -> Array {
        Array::new(dtype, &self.values(len))
    }

    /// Float16 values of any bits, half of which are zeros, limits and the like.
    pub fn awkward_halves(&mut self, len: usize) -> Array {
        let limits = [0, 0, 0, 1, 0x03ff, 0x0400, 0x3c00, 0x7bff, 0x7c00, 0x7e00];
        let mut next = || {
            let bits = self.bits();
            let limit = limits.get((bits >> 16) as usize % (2 * limits.len()));
            f16::from_bits(limit.map_or(bits as u16, |limit| limit | bits as u16 & 0x8000)).widen()
        };
        Array::new(DType::F16, &(0..len).map(|_| next()).collect::<Vec<_>>())
    }
}

/// Floats between guard bytes, which read as NaN and must stay as they are.
pub struct Array {
    dtype: DType,
    bytes: AlignedVec<u8>,
}

impl Array {
    const GUARD: usize = 128;

    pub fn new(dtype: DType, values: &[f32]) -> Self {
        let mut array = Self::unwritten(dtype, values.len());
        with_float!(dtype, T => {
            array.slice_mut().typed::<T>().iter_mut().zip(values).for_each(|(out, &value)| *out = T::narrow(value));
        });
        array
    }

    /// All NaN, so that an element that a kernel skips fails any comparison.
    pub fn unwritten(dtype: DType, len: usize) -> Self {
        let mut bytes = AlignedVec::zeroed(len * dtype.size() + 2 * Self::GUARD);
        bytes.fill(0xff);
        Self { dtype, bytes }
    }

    pub fn slice(&self) -> Slice<'_> {
        Slice::from_bytes(self.dtype, &self.bytes[Self::GUARD..self.bytes.len() - Self::GUARD])
    }

    pub fn slice_mut(&mut self) -> SliceMut<'_> {
        let end = self.bytes.len() - Self::GUARD;
        SliceMut::from_bytes(self.dtype, &mut self.bytes[Self::GUARD..end])
    }

    /// The same values in rows of `width`, with NaN in a `gap` after each row but the last.
    pub fn with_gaps(&self, width: usize, gap: usize) -> Self {
        let values = Vec::from_iter(self.to_f64().into_iter().map(|value| value as f32));
        Self::new(self.dtype, &Vec::from_iter(values.chunks(width)).join(&vec![f32::NAN; gap][..]))
    }

    /// The stored values, after checking the guards.
    pub fn to_f64(&self) -> Vec<f64> {
        let guards = self.bytes[..Self::GUARD].iter().chain(&self.bytes[self.bytes.len() - Self::GUARD..]);
        assert!(guards.into_iter().all(|&byte| byte == 0xff), "a kernel wrote outside its output");
        with_float!(self.dtype, T => self.slice().typed::<T>().iter().map(|value| f64::from(value.widen())).collect())
    }

    /// The bits of each float16 value, which tell the two zeros apart, or `None` for any NaN.
    pub fn bits_but_for_nan(&self) -> Vec<Option<u16>> {
        let values = self.to_f64().into_iter().zip(self.slice().bits::<u16>());
        values.map(|(value, &bits)| (!value.is_nan()).then(|| trusted(self.dtype, bits))).collect()
    }

    /// Checks each value against `(exact, slack)`: one rounding to this type, plus `slack`, may separate them.
    #[track_caller]
    pub fn assert_close(&self, expected: &[(f64, f64)], case: &str) {
        let actual = self.to_f64();
        assert_eq!(actual.len(), expected.len(), "{case}");
        let subnormal_step = if self.dtype == DType::F16 { 2f64.powi(-25) } else { 2f64.powi(-126) };
        for (index, (&got, &(want, slack))) in actual.iter().zip(expected).enumerate() {
            let bound = (want.abs() + slack) * unit_roundoff(self.dtype) + subnormal_step + slack;
            let same = got == want || (got.is_nan() && want.is_nan());
            let near = want.is_finite() && (got - want).abs() <= bound;
            assert!(same || near, "{case}: element {index} is {got}, not {want} ± {bound:e}");
        }
    }
}

/// A random epilogue, and what it should make of exact sums.
pub struct TestEpilogue {
    scale: Vec<f32>,
    bias: Vec<f32>,
    residual: Option<Array>,
    activation: Option<Activation>,
}

impl TestEpilogue {
    pub fn new(random: &mut Random, dtype: DType, channels: usize, len: usize) -> Self {
        let clip = Activation::Clip { min: -0.5, max: 0.75 };
        Self {
            scale: random.values(channels),
            bias: random.values(channels),
            residual: (random.bits() % 2 == 1).then(|| random.array(dtype, len)),
            activation: [None, Some(Activation::Relu), Some(clip), Some(Activation::Sigmoid)]
                [random.bits() as usize % 4],
        }
    }

    pub fn borrow(&self) -> Epilogue<'_> {
        let residual = self.residual.as_ref().map(Array::slice);
        Epilogue { residual, activation: self.activation, ..Epilogue::affine(&self.scale, &self.bias) }
    }

    /// Takes each sum with its terms' total magnitude, of which summing may lose the share `loss`.
    pub fn expect(&self, sums: &[(f64, f64)], loss: f64) -> Vec<(f64, f64)> {
        let residual = self.residual.as_ref().map_or(vec![0.0; sums.len()], Array::to_f64);
        let finish = |(index, &(sum, magnitude)): (usize, &(f64, f64))| {
            let (scale, bias) = (self.scale[index % self.scale.len()], self.bias[index % self.scale.len()]);
            let value = sum * f64::from(scale) + f64::from(bias) + residual[index];
            let value = match self.activation {
                None => value,
                Some(Activation::Relu) => value.max(0.0),
                Some(Activation::Clip { min, max }) => value.clamp(min.into(), max.into()),
                Some(_) => 1.0 / (1.0 + (-value).exp()),
            };
            // No activation here stretches an error, and the bias and the residual are at most 1.
            (value, magnitude * loss + (magnitude + 2.0) * 2.0 * f64::from(f32::EPSILON))
        };
        sums.iter().enumerate().map(finish).collect()
    }
}

/// Windows with every mix of strides, dilations and uneven padding, in one to three dimensions.
pub fn windows() -> Vec<Window> {
    let axis = |input: usize, kernel: usize, stride: usize, dilation: usize, padding: [usize; 2]| {
        let output = (input + padding[0] + padding[1] - (kernel - 1) * dilation - 1) / stride + 1;
        Axis { input, output, kernel, stride, dilation, padding }
    };
    let axes = [
        axis(5, 1, 1, 1, [0, 0]),
        axis(6, 1, 2, 1, [0, 0]),
        axis(7, 3, 1, 1, [1, 1]),
        axis(8, 3, 2, 1, [0, 1]),
        axis(9, 2, 1, 3, [2, 0]),
        axis(11, 3, 3, 2, [1, 3]),
        axis(2, 5, 1, 1, [2, 2]),
        axis(3, 2, 1, 1, [3, 3]),
    ];
    let next = |index: usize, step: usize| axes[(index + step) % axes.len()];
    (0..axes.len())
        .flat_map(|index| {
            [
                Window::new(2, &[axes[index]]),
                Window::new(2, &[axes[index]; 2]),
                Window::new(1, &[axes[index], next(index, 3)]),
                Window::new(1, &[axes[index], next(index, 1), next(index, 2)]),
            ]
        })
        .step_by(affordable(1, 5))
        .collect()
}

/// For each output pixel, the input pixel under each tap.
pub fn window_sources(window: &Window) -> Vec<Vec<Option<usize>>> {
    let mut pixels: Vec<Vec<Option<usize>>> = (0..window.batch).map(|image| vec![Some(image)]).collect();
    for &Axis { input, output, kernel, stride, dilation, padding } in &window.axes {
        let extend = |outer: Option<usize>, at: usize, tap: usize| {
            let position =
                (at * stride + tap * dilation).checked_sub(padding[0]).filter(|&position| position < input);
            Some(outer? * input + position?)
        };
        let taps = |outer: &[Option<usize>], at: usize| {
            outer.iter().flat_map(|&outer| (0..kernel).map(move |tap| extend(outer, at, tap))).collect()
        };
        pixels = pixels.iter().flat_map(|outer| (0..output).map(|at| taps(outer, at))).collect();
    }
    pixels
}
