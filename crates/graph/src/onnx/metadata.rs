//! What a file says about its model, beside the graph.

use std::collections::BTreeMap;

use buffa::{UnknownFieldData, UnknownFields};

use super::proto::{GraphProto, ModelProto};
use crate::Model;

/// What a model's file says about it. A field that the file leaves out is empty or zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// The tool that wrote it.
    pub producer_name: String,
    /// The name of its main graph.
    pub graph_name: String,
    /// Its namespace, such as `org.example`.
    pub domain: String,
    /// The model's documentation.
    pub description: String,
    /// The main graph's documentation.
    pub graph_description: String,
    /// The version that its author gave it.
    pub version: i64,
    /// Whatever else its author stored, such as labels or an alphabet.
    pub custom: BTreeMap<String, String>,
}

#[doc(hidden)]
impl From<&Model> for Metadata {
    fn from(model: &Model) -> Self {
        let (file, graph): (ModelProto, GraphProto) = (model.extra.rest(), model.graph.extra.rest());
        let (file, graph) = (&file.__buffa_unknown_fields, &graph.__buffa_unknown_fields);
        Self {
            producer_name: text(file, 2),
            graph_name: model.graph.name.clone(),
            domain: text(file, 4),
            description: text(file, 6),
            graph_description: text(graph, 10),
            version: if let Some(&UnknownFieldData::Varint(bits)) = field(file, 5) { bits as i64 } else { 0 },
            custom: model.metadata.iter().cloned().collect(),
        }
    }
}

/// These fields are read by number, so that one that is malformed does not keep a model from loading.
fn field(fields: &UnknownFields, number: u32) -> Option<&UnknownFieldData> {
    fields.iter().rfind(|field| field.number == number).map(|field| &field.data)
}

fn text(fields: &UnknownFields, number: u32) -> String {
    match field(fields, number) {
        Some(UnknownFieldData::LengthDelimited(bytes)) => String::from_utf8_lossy(bytes).into_owned(),
        _ => String::new(),
    }
}
