//! What a model is known to be right for, as a session learns it and a converted file records it.

mod ranges;

use halfwise_graph as graph;
pub use ranges::RowRanges;
use serde::{Deserialize, Serialize};

const METADATA_KEY: &str = "halfwise.conversion";

/// What a conversion leaves in a file's metadata. A session keeps the types of a file that has one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    pub tolerance: Option<f64>,
    /// Those of the samples on which the file was within the tolerance. Empty if it was not verified.
    pub inputs: RowRanges,
}

impl Record {
    /// A record that cannot be read vouches for nothing.
    pub fn of(model: &graph::Model) -> Option<Self> {
        let (_, text) = model.metadata.iter().find(|(key, _)| key == METADATA_KEY)?;
        let is_sound = |record: &Self| record.tolerance.is_some_and(|tolerance| tolerance >= 0.0);
        Some(serde_json::from_str(text).ok().filter(is_sound).unwrap_or_default())
    }

    pub fn remove_from(model: &mut graph::Model) {
        model.metadata.retain(|(key, _)| key != METADATA_KEY);
    }

    pub fn add_to(&self, model: &mut graph::Model) {
        model.metadata.push((METADATA_KEY.into(), serde_json::to_string(self).expect("it is plain data")));
    }
}
