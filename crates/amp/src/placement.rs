//! Gives the vertices that are safe in either type the one that needs the fewest casts.

use halfwise_graph::Class;

use crate::cut::{Member, smallest_half};
use crate::flat::{Demand, FlatGraph, FlatValue, Vertex, VertexId};
use crate::{Decision, Reason, Target};

/// A table of this many elements is worth halving even if it is only copied from.
const LARGE_TABLE: usize = 1 << 14;
/// Where activations are spared, so is a table this many times smaller than the largest, as one of positions is.
const MINOR_TABLE: usize = 8;
/// In a session, a product with fewer weights takes the type of its neighbours. A filter over images
/// needs far fewer, since it gains by the bytes of its activations.
const SIZEABLE_LAYER: usize = 1 << 14;
const SIZEABLE_FILTER: usize = 1 << 8;
/// A model with fewer weights stays in a core's cache even in float32.
const SIZEABLE_MODEL: usize = 1 << 16;

pub fn decide(flat: &FlatGraph, pins: &[Option<Reason>], is_forced: &[bool]) -> Vec<Decision> {
    let is_sizeable = flat.target == Target::File || !(is_small(flat) || multiplies_bytes(flat));
    let member = |id: VertexId| match pins[id] {
        Some(_) => Member::Float32,
        None if is_forced[id] || is_sizeable && gains(flat, &flat.vertices[id]) => Member::Half,
        None if flat.spares_activations => Member::Float32,
        None => Member::Free(id),
    };
    let members: Vec<_> = (0..flat.vertices.len()).map(member).collect();
    let groups = flat.values.iter().filter(|value| !value.is_constant).map(|value| sharers(value, &members));
    let mut is_half = smallest_half(flat.vertices.len(), groups);
    for (id, vertex) in flat.vertices.iter().enumerate() {
        is_half[id] = match members[id] {
            Member::Free(_) => is_half[id] || finishes_half_vertex(flat, vertex, &is_half),
            fixed => fixed == Member::Half,
        };
    }
    for (id, vertex) in flat.vertices.iter().enumerate().rev().filter(|(id, _)| pins[*id].is_none()) {
        is_half[id] |= flat.target == Target::File && arranges_half_weight(flat, vertex, &is_half);
    }
    let decision = |(is_half, pin): (bool, &Option<Reason>)| match is_half {
        true => Decision::Half,
        false => Decision::Float32(pin.unwrap_or(Reason::NoGain)),
    };
    is_half.into_iter().zip(pins).map(decision).collect()
}

/// Whether half precision pays for the casts around the vertex.
pub fn gains(flat: &FlatGraph, vertex: &Vertex) -> bool {
    let largest = || flat.values.iter().filter_map(FlatValue::stored_len).max().unwrap_or(0);
    let is_large = |len| len >= LARGE_TABLE && (!flat.spares_activations || len >= largest() / MINOR_TABLE);
    let is_large_table =
        |value: &FlatValue| value.is_constant && value.contents.is_some_and(|it| is_large(it.len));
    if vertex.class == Class::Product {
        let has_weights = || vertex.inputs.iter().take(2).any(|&id| flat.values[id].is_constant);
        let is_spared = flat.spares_activations && !has_weights();
        return flat.target == Target::File || !(is_spared || has_few_weights(flat, vertex));
    }
    let copies = vertex.class == Class::Move || vertex.node.op_type == "EmbedLayerNormalization";
    copies && vertex.operands().any(|id| is_large_table(&flat.values[id]))
}

fn has_few_weights(flat: &FlatGraph, vertex: &Vertex) -> bool {
    let weights = vertex.inputs.iter().take(2).map(|&id| &flat.values[id]).max_by_key(|it| it.stored_len());
    let is_filter = |value: &FlatValue| value.stored_shape.as_ref().is_some_and(|shape| shape.len() > 3);
    // A recurrent layer's weights are in two inputs, and attention has none.
    let all: Option<usize> =
        vertex.operands().filter_map(|id| flat.values[id].stored_len()).reduce(usize::saturating_add);
    weights
        .filter(|it| it.stored_shape.is_some())
        .zip(all)
        .is_some_and(|(weights, len)| len < if is_filter(weights) { SIZEABLE_FILTER } else { SIZEABLE_LAYER })
}

/// The size of a model whose products have no stored weights is not known.
fn is_small(flat: &FlatGraph) -> bool {
    let vertices =
        flat.vertices.iter().filter(|vertex| vertex.class == Class::Product || gains(flat, vertex));
    let weights = vertices.flat_map(Vertex::operands).filter_map(|id| flat.values[id].stored_len());
    weights.reduce(usize::saturating_add).is_some_and(|len| len < SIZEABLE_MODEL)
}

/// A dynamically quantised model has little left to gain. And wherever rounding moves a value to the next
/// step, the error is that of 8 bits.
fn multiplies_bytes(flat: &FlatGraph) -> bool {
    let quantizers = ["DynamicQuantizeLinear", "DynamicQuantizeMatMul"];
    flat.vertices.iter().any(|vertex| quantizers.contains(&&*vertex.node.op_type))
}

/// Those who make and use a value. It takes one cast unless they all have the same type.
fn sharers(value: &FlatValue, members: &[Member]) -> Vec<Member> {
    let user = |&(vertex, demand): &(VertexId, Demand)| {
        if demand == Demand::Data { members[vertex] } else { Member::Float32 }
    };
    let outside = |is_half| if is_half { Member::Half } else { Member::Float32 };
    let maker = value.producer.map_or(outside(value.arrives_half), |vertex| members[vertex]);
    value
        .uses
        .iter()
        .map(user)
        .chain([maker])
        .chain(value.is_output.then_some(outside(value.leaves_half)))
        .collect()
}

/// Where the count of casts is the same either way, float32 is safer. But a cast must not part a
/// product from the bias, batch norm or rectifier that runtimes fuse into it.
fn finishes_half_vertex(flat: &FlatGraph, vertex: &Vertex, is_half: &[bool]) -> bool {
    let mut variables = vertex.operands().map(|id| &flat.values[id]).filter(|value| !value.is_constant);
    let (Some(input), None) = (variables.next(), variables.next()) else { return false };
    let is_finish =
        vertex.class == Class::Filter || vertex.node.is("BatchNormalization") || vertex.node.is("Add");
    is_finish && input.uses.len() == 1 && !input.is_output && input.producer.is_some_and(|id| is_half[id])
}

/// Whether the vertex only rearranges a constant for half-precision vertices, so that it can be stored in their type.
fn arranges_half_weight(flat: &FlatGraph, vertex: &Vertex, is_half: &[bool]) -> bool {
    let is_half_weight = |value: &FlatValue| {
        let is_only_for_half =
            value.uses.iter().all(|&(user, demand)| demand == Demand::Data && is_half[user]);
        value.is_constant
            && !value.is_output
            && !value.is_read_as_it_is
            && !value.uses.is_empty()
            && is_only_for_half
    };
    vertex.class == Class::Move && vertex.outputs.iter().all(|&id| is_half_weight(&flat.values[id]))
}
