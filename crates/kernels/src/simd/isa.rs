//! Choosing an instruction set at run time.

use std::fmt;

#[cfg(target_arch = "x86_64")]
use super::Avx2;
use super::Portable;
use crate::CpuError;

/// An instruction set that this CPU has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    Portable(Portable),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
}

impl Isa {
    /// Every instruction set that this CPU can run, fastest last.
    pub fn available() -> Vec<Self> {
        let detected = [
            Some(Self::Portable(Portable)),
            #[cfg(target_arch = "x86_64")]
            Avx2::detect().map(Self::Avx2),
        ];
        detected.into_iter().flatten().collect()
    }

    /// The one that `HALFWISE_ISA` names, or else the fastest.
    pub fn selected() -> Result<Self, CpuError> {
        let available = Self::available();
        let wanted = std::env::var_os("HALFWISE_ISA").unwrap_or_default();
        let chosen = available.iter().rfind(|isa| wanted.is_empty() || wanted == isa.name());
        chosen.copied().ok_or_else(|| CpuError::UnavailableIsa {
            wanted: wanted.to_string_lossy().into_owned(),
            available: available.iter().map(|isa| isa.name()).collect::<Vec<_>>().join(", "),
        })
    }

    /// The name that `HALFWISE_ISA` takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Portable(_) => "scalar",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
        }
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
