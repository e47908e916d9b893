//! From bytes to messages, within the limits.

use buffa::DecodeOptions;
use bytes::Bytes;

use super::diagnose;
use super::proto::ModelProto;
use crate::{Error, limits};

pub fn parse(bytes: &Bytes) -> Result<ModelProto, Error> {
    // A subgraph takes three levels of messages, and a declared type a few more.
    let depth = u32::try_from(limits::current().nesting.saturating_mul(3).saturating_add(16));
    // Two bytes of a file can stand for a whole message, so the memory they may claim is bounded.
    let memory = bytes.len().saturating_mul(8).saturating_add(256 << 20);
    let options = DecodeOptions::new().with_recursion_limit(depth.unwrap_or(u32::MAX));
    match options.with_element_memory_limit(memory).decode::<ModelProto>(&mut bytes.clone()) {
        Ok(proto) if proto.graph.is_set() => Ok(proto),
        outcome => Err(diagnose::not_a_model(bytes, outcome.err())),
    }
}
