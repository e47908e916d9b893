//! What is decided for a node, and why.

use std::fmt;

use halfwise_graph::DType;

use crate::half_range::HalfRange;

/// What becomes of a node that computes in float32.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    Half,
    Float32(Reason),
}

/// Why a node stays in float32. It displays as plain words that follow the node's name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    Requested,
    UnknownOperator,
    NoHalfForm(DType),
    Container,
    HugeConstant {
        largest: f32,
        half: DType,
    },
    TinyConstant {
        typical: f32,
        half: DType,
    },
    ExtremeVariance(f32),
    ShapeArithmetic,
    RawInput,
    Centring,
    FeedsNorm,
    Cancelling,
    Power,
    LongSum,
    ResidualStream,
    ExpOrLog,
    Threshold,
    Position,
    NoGain,
    Parameters,
    /// Its result or, if `is_input`, one of its inputs was measured to be this large.
    Reaches {
        largest: f32,
        half: DType,
        is_input: bool,
    },
    Vanishes {
        size: f32,
        half: DType,
        is_input: bool,
    },
    /// The share of an output's squared error that its roundings cause.
    Drift(f64),
    Fails(DType),
    Settled,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::Requested => "was asked to stay in float32",
            Self::UnknownOperator => "is an unknown operator, whose types are left alone",
            Self::NoHalfForm(half) => return write!(f, "has no {half} form at this opset"),
            Self::Container => "passes on sequences, maps or the values of a subgraph",
            Self::HugeConstant { largest, half } => {
                return write!(f, "works with a constant that reaches {}", Beside(largest, half));
            }
            Self::Reaches { largest, half, is_input } => {
                let subject = if is_input { "reads a value that " } else { "" };
                return write!(f, "{subject}reaches {}", Beside(largest, half));
            }
            Self::Vanishes { size, half, is_input } => {
                let (subject, end) =
                    (if is_input { "reads a value that " } else { "" }, HalfRange::of(half).smallest_normal);
                return write!(f, "{subject}falls to {size:.1e}; {half} loses bits below {end:.1e}");
            }
            Self::Drift(share) if share < 0.01 => "adds to an error that was too large",
            Self::Drift(share) => {
                return write!(f, "causes about {:.0}% of an error that was too large", 100.0 * share);
            }
            Self::Fails(half) => return write!(f, "fails to run in {half}"),
            Self::Settled => "was left in float32 by an earlier conversion",
            Self::Parameters => "needs float32 parameters, which this opset allows only with float32 data",
            Self::TinyConstant { typical, half } => {
                let end = HalfRange::of(half).smallest_normal;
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
            Self::RawInput => "handles an input that may have yet to be centred and scaled",
            Self::Cancelling => "leads to a difference, which may cancel the leading bits",
            Self::FeedsNorm => {
                "feeds a written-out layer norm, which ONNX Runtime refuses straight after a cast"
            }
            Self::Centring => "subtracts a mean, which cancels the leading bits",
            Self::Power => {
                "handles squares or other powers, as in a written-out norm, which overflow or vanish"
            }
            Self::LongSum => "handles a sum or product of many values, which may overflow",
            Self::ResidualStream => {
                "hands on a residual sum, whose roundings would add up from layer to layer"
            }
            Self::ExpOrLog => "is part of a chain with exp or log, which needs a wide range",
            Self::Threshold => "leads to a ranking, rounding or comparison, where near ties must stay apart",
            Self::Position => "computes angles, coordinates or parameters, which need all their bits",
            Self::NoGain => "would gain nothing from half precision",
        })
    }
}

/// A large magnitude beside the end of a half type's range.
struct Beside(f32, DType);

impl fmt::Display for Beside {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(largest, half) = *self;
        let end = HalfRange::of(half).largest;
        let remark = if largest <= end { ", which leaves little room" } else { "" };
        write!(f, "{largest:.1e}{remark}; {half} ends at ")?;
        if half == DType::F16 { write!(f, "{end}") } else { write!(f, "{end:.1e}") }
    }
}
