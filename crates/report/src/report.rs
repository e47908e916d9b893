//! What a conversion or a comparison found. It is data only.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::{DType, FilesInUse};

/// What `convert` or `compare` found.
///
/// An error is the relative L2 distance from the float32 result, in the sample where it is largest.
/// An output of fewer than 8 elements is measured over all samples together.
/// It is infinite where a NaN or an infinity appeared, which JSON shows as `null`. Names come from
/// the model and are not escaped.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// How far the result was checked, and whether it passed.
    pub status: Status,
    /// The half-precision type.
    #[serde(serialize_with = "as_text")]
    pub half: DType,
    /// The largest error that an output may have.
    pub tolerance: f64,
    /// The number of samples that were run.
    pub samples: usize,
    /// What the errors were measured against, if samples were run.
    pub reference: Option<Baseline>,
    /// The size of the source, or of the reference.
    pub before: Size,
    /// The size of the converted model, or of the candidate.
    pub after: Size,
    /// The number of casts to or from half precision in the result.
    pub casts: usize,
    /// Each output of the model.
    pub outputs: Vec<OutputCheck>,
    /// Each node that computes with floats, in running order, those in subgraphs and functions too.
    pub layers: Vec<Layer>,
    /// The first node that went wrong, if one did.
    pub culprit: Option<Culprit>,
    /// What else the user should know, such as that the opset was raised. Each is a sentence.
    pub notes: Vec<String>,
    /// What was read and written, and so must not be replaced by the page.
    #[doc(hidden)]
    #[serde(skip)]
    pub files: FilesInUse,
    /// What the model that was measured is called, and then the one that it was measured against.
    #[doc(hidden)]
    #[serde(skip)]
    pub sides: [&'static str; 2],
}

impl Report {
    /// The layers that a conversion kept in float32. Each has a [`reason`](Layer::reason).
    pub fn kept_f32(&self) -> impl Iterator<Item = &Layer> {
        self.layers.iter().filter(|layer| layer.reason.is_some())
    }
}

/// How far a model was checked, and whether it passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// Every output was computed, and is within the tolerance.
    Verified,
    /// Some nodes cannot be run here, or an output has no value to compare with. The rest is within the tolerance.
    PartlyVerified,
    /// There were no samples, no node could be run, or there was no finite value to compare with.
    Unverified,
    /// An output is beyond the tolerance.
    ToleranceMissed,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Verified => "verified",
            Self::PartlyVerified => "partly verified",
            Self::Unverified => "unverified",
            Self::ToleranceMissed => "tolerance missed",
        })
    }
}

/// What a model was measured against.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Baseline {
    /// The source, or the reference of a comparison, as it is. It has no half-precision values.
    Original,
    /// That model widened to float32, because it is already in half precision, in whole or in part.
    Widened,
}

/// The size of a model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Size {
    /// The bytes of its stored floats.
    pub weight_bytes: u64,
    /// The number of its nodes, subgraphs and function calls laid out.
    pub nodes: usize,
}

/// How far one output is from the float32 result.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct OutputCheck {
    /// The output's name.
    pub name: String,
    /// Its error, if it was measured. For integers and truth values, the share that differ.
    pub error: Option<f64>,
    /// Why it fails, if it does, in words that follow its name: `has 12 new NaN or infinite values`.
    pub failure: Option<String>,
    /// The error of its worst row, which is what a session checks.
    #[doc(hidden)]
    #[serde(skip)]
    pub row_error: f64,
}

/// One node that computes with floats.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Layer {
    /// The node's name or, if it has none, that of its first output.
    pub name: String,
    /// Its operator.
    pub op_type: String,
    /// The type in which it works.
    #[serde(serialize_with = "as_text")]
    pub dtype: DType,
    /// Why a conversion kept it in float32, in words that follow its name:
    /// `reaches 3.1e5; float16 ends at 65504`.
    pub reason: Option<String>,
    /// The range of its results in float32, if it was measured.
    pub range: Option<Range>,
    /// The error of its results, that of earlier nodes included, if it was measured. For a large
    /// tensor it is estimated from some of the elements.
    pub error: Option<f64>,
}

/// The magnitudes of the finite values that a node yielded. All are 0 if it yielded only zeros.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Range {
    /// The smallest but zero.
    pub smallest: f32,
    /// The root mean square.
    pub typical: f32,
    /// The largest.
    pub largest: f32,
    /// The share of the values, from 0 to 1, that are not zero but too small for a normal number of the half type.
    pub underflow: f64,
}

/// The node to blame.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Culprit {
    /// The node's name or, if it has none, that of its first output.
    pub name: String,
    /// Its operator.
    pub op_type: String,
    /// What goes wrong there.
    pub fault: Fault,
    /// The same with figures, in words that follow its name.
    pub description: String,
}

/// What goes wrong at a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Fault {
    /// It yields infinities or NaN where float32 does not.
    Overflows,
    /// Its results are too small for its type.
    Vanishes,
    /// Its error passes the tolerance.
    Drifts,
}

fn as_text<S: Serializer>(dtype: &DType, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(dtype)
}
