//! Choosing an instruction set at run time.

use std::fmt;

use super::portable::Portable;
use super::token::Simd;
#[cfg(target_arch = "x86_64")]
use super::{avx2::Avx2, avx512::Avx512};
#[cfg(target_arch = "aarch64")]
use super::{fp16::Fp16, neon::Neon};

/// An instruction set that this CPU has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    Portable(Portable),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512),
    #[cfg(target_arch = "aarch64")]
    Neon(Neon),
}

impl Isa {
    /// Every instruction set that this CPU can run, fastest last.
    pub fn available() -> Vec<Self> {
        let sets = [Self::Portable(Portable)].into_iter();
        #[cfg(target_arch = "x86_64")]
        let sets = sets
            .chain(
                [Avx2::detect(), Avx2::detect().and_then(Avx2::with_vnni)]
                    .into_iter()
                    .flatten()
                    .map(Self::Avx2),
            )
            .chain(Avx512::detect().map(Self::Avx512));
        #[cfg(target_arch = "aarch64")]
        let sets = sets.chain(Neon::detect().map(Self::Neon));
        sets.collect()
    }

    /// The name that `HALFWISE_ISA` takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Portable(_) => "scalar",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(simd) if simd.has_vnni() => "avx-vnni",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "avx512",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(neon) => neon.name(),
        }
    }

    /// Float32 values per vector.
    pub(crate) fn lanes(self) -> usize {
        fn of<S: Simd>(_: S) -> usize {
            S::LANES
        }
        crate::with_simd!(self, simd => of(simd))
    }

    /// This set, or a narrower one, for a kernel that needs a whole vector and has only `len` values.
    /// Eight values are enough.
    pub(crate) fn fitting(self, len: usize) -> Self {
        match (self, len) {
            #[cfg(target_arch = "x86_64")]
            (Self::Avx512(wide), ..Avx512::LANES) => Self::Avx2(wide.avx2()),
            _ => self,
        }
    }

    /// The same set, with products of float16 values summed in float16 for short runs. A set that
    /// cannot compute in float16 stays as it is.
    pub fn with_half_sums(self) -> Self {
        match self {
            #[cfg(target_arch = "aarch64")]
            Self::Neon(mut neon) => {
                neon.half_sums = Fp16::of(neon).is_some();
                Self::Neon(neon)
            }
            _ => self,
        }
    }

    pub fn has_half_sums(self) -> bool {
        match self {
            #[cfg(target_arch = "aarch64")]
            Self::Neon(neon) => neon.half_sums,
            _ => false,
        }
    }

    #[cfg(target_arch = "aarch64")]
    pub(crate) fn fp16(self) -> Option<Fp16> {
        if let Self::Neon(neon) = self { Fp16::of(neon) } else { None }
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Evaluates `$body` with `$simd` bound to the token of `$isa`, without enabling its instructions.
#[macro_export]
macro_rules! with_simd {
    ($isa:expr, $simd:ident => $body:expr) => {
        match $isa {
            $crate::Isa::Portable($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx2($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx512($simd) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::Isa::Neon($simd) => $body,
        }
    };
}

/// Evaluates `$body`, compiled for `$isa`, with `$simd` bound to its token.
///
/// The instructions reach only inlined code, so use this inside a parallel task, not around one.
#[macro_export]
macro_rules! vectorized {
    ($isa:expr, $simd:ident => $body:expr) => {
        $crate::with_simd!($isa, $simd => $crate::simd::Simd::vectorize($simd, #[inline(always)] || $body))
    };
}
