//! The options that a command line or a settings file gives by name.

use std::fmt;
use std::str::FromStr;

use halfwise_report::{Error, Result};

/// Implements `Display` and `FromStr` with the name of each choice.
macro_rules! names {
    ($option:ident, $what:literal: $($choice:ident = $name:literal),*) => {
        impl fmt::Display for $option {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$choice => $name),*
                })
            }
        }

        impl FromStr for $option {
            type Err = Error;

            #[doc = concat!("Reads one of:" $(, " `", $name, "`")*, ".")]
            fn from_str(name: &str) -> Result<Self> {
                match name {
                    $($name => Ok(Self::$choice),)*
                    _ => {
                        let names = [$($name),*].join(", ");
                        Err(Error::wrong_value(format!("the {} is {name:?}, but must be one of {names}", $what)))
                    }
                }
            }
        }
    };
}

/// The types in which a session computes. Inputs and outputs keep the types that the model declares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// A float32 model runs in float16 wherever that is safe and pays. One that was converted, or has
    /// half-precision nodes, keeps its types.
    #[default]
    F16,
    /// The same with bfloat16.
    BF16,
    /// Every half-precision value is widened to float32.
    F32,
    /// Every node yields exactly the type that the model declares, and nothing is fused.
    Exact,
}

names!(Precision, "precision": F16 = "f16", BF16 = "bf16", F32 = "f32", Exact = "exact");

/// The type in which matrix products and convolutions may be summed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Accumulate {
    /// Always float32.
    #[default]
    F32,
    /// Short runs in float16, which doubles the arithmetic rate and costs some accuracy. It has an effect
    /// only in [`Precision::F16`], on a CPU that computes in float16: see `Hardware::accumulate`.
    F16,
}

names!(Accumulate, "type to accumulate in": F32 = "f32", F16 = "f16");

/// What a session does about a wrong result.
///
/// Every run is watched for float16 overflow. Some are also checked against float32: the first, any whose
/// inputs are unlike those checked so far, and ever fewer of the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Guard {
    /// The caller gets the float32 result, the nodes to blame move to float32 for good, and the session warns.
    /// In [`Precision::Exact`] nothing moves or is checked, and an overflow gets only the warning.
    #[default]
    Repair,
    /// The run fails, naming the node that overflows or the output that is too far off.
    Raise,
    /// Nothing is watched or checked.
    Off,
}

names!(Guard, "guard": Repair = "repair", Raise = "raise", Off = "off");
