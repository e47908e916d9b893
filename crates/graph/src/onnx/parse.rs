//! From bytes to messages, within the limits.

use buffa::DecodeOptions;
use bytes::{Buf, Bytes};

use super::diagnose;
use super::proto::ModelProto;
use crate::{Error, limits, release_pages};

/// At each field of this many bytes, the pages before it are released.
const LARGE_FIELD: usize = 1 << 18;

pub fn parse(bytes: &Bytes) -> Result<ModelProto, Error> {
    // A subgraph takes three levels of messages, and a declared type a few more.
    let depth = u32::try_from(limits::current().nesting.saturating_mul(3).saturating_add(16));
    // Two bytes of a file can stand for a whole message, so the memory they may claim is bounded.
    let memory = bytes.len().saturating_mul(8).saturating_add(256 << 20);
    let options = DecodeOptions::new().with_recursion_limit(depth.unwrap_or(u32::MAX));
    match options
        .with_element_memory_limit(memory)
        .decode::<ModelProto>(&mut Reader { all: bytes, rest: bytes.clone() })
    {
        Ok(proto) if proto.graph.is_set() => Ok(proto),
        outcome => Err(diagnose::not_a_model(bytes, outcome.err())),
    }
}

/// Reading the name of a tensor may map megabytes of the weights around it. Left alone, those would add up to most of the file.
struct Reader<'a> {
    all: &'a [u8],
    rest: Bytes,
}

impl Buf for Reader<'_> {
    fn remaining(&self) -> usize {
        self.rest.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.rest
    }

    fn advance(&mut self, len: usize) {
        self.rest.advance(len);
    }

    fn copy_to_bytes(&mut self, len: usize) -> Bytes {
        if len >= LARGE_FIELD {
            release_pages(&self.all[..self.all.len() - self.rest.len()]);
        }
        self.rest.copy_to_bytes(len)
    }
}
