//! Why a node stays in float32.

use std::fmt;

use halfwise_graph::DType;

use crate::contents::Limits;

/// Why a node stays in float32. It displays as plain words that follow the node's name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    Requested,
    Overflowed,
    UnknownOperator,
    NoHalfForm(DType),
    Container,
    HugeConstant { largest: f32, half: DType },
    TinyConstant { typical: f32, half: DType },
    ExtremeVariance(f32),
    ShapeArithmetic,
    Centring,
    Power,
    LongSum,
    ExpOrLog,
    Threshold,
    Position,
    NoGain,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::Requested => "was asked to stay in float32",
            Self::Overflowed => "handles values that were seen to overflow",
            Self::UnknownOperator => "is an unknown operator, whose types are left alone",
            Self::NoHalfForm(half) => return write!(f, "has no {half} form at this opset"),
            Self::Container => "passes on sequences or the values of a subgraph",
            Self::HugeConstant { largest, half } => {
                let end = Limits::of(half).largest;
                return write!(
                    f,
                    "works with a constant that reaches {largest:.1e}; {half} ends at {end:.2e}"
                );
            }
            Self::TinyConstant { typical, half } => {
                let end = Limits::of(half).smallest_normal;
                return write!(
                    f,
                    "works with a constant near {typical:.1e}; {half} loses bits below {end:.1e}"
                );
            }
            Self::ExtremeVariance(variance) => {
                return write!(
                    f,
                    "handles values with a variance of {variance:.1e}, which half precision cannot hold"
                );
            }
            Self::ShapeArithmetic => "computes with sizes, positions or counts, which must stay exact",
            Self::Centring => "subtracts a mean, which cancels the leading bits",
            Self::Power => {
                "handles squares or other powers, as in a written-out norm, which overflow or vanish"
            }
            Self::LongSum => "handles a sum or product of many values, which may overflow",
            Self::ExpOrLog => "is part of a chain with exp or log, which needs a wide range",
            Self::Threshold => "leads to a ranking, rounding or comparison, where near ties must stay apart",
            Self::Position => "computes angles, coordinates or parameters, which need all their bits",
            Self::NoGain => "would gain nothing from half precision",
        })
    }
}
