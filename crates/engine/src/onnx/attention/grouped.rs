//! ONNX Runtime's GroupQueryAttention.
//!
//! It becomes the steps that other exporters write out: a rotation, a `Concat` for each cache, and attention. So
//! the same passes serve both.

use std::sync::Arc;

use halfwise_graph::{DType, Tensor};

use super::cache::Placement;
use super::traced::{self, TracedHeads, plain};
use super::{required_head_count, rotary};
use crate::Result;
use crate::ir::{Adjustment, Band, Len, Matrices, Op, Source, View, fixed};
use crate::onnx::support::broadcast::check_fills;
use crate::onnx::support::parts::part;
use crate::operator::{Layout, Loader, Operator, Outputs, RoutineFn, Setting, Traced, Tracer};

const PAST_KEY: usize = 3;
const PAST_VALUE: usize = 4;
const LASTS: usize = 5;
const TOTAL: usize = 6;
const COSINES: usize = 7;
const SINES: usize = 8;
const POSITIONS: usize = 9;
const BIAS: usize = 10;
const SINKS: usize = 11;
/// The inputs after those.
const UNSUPPORTED: [&str; 5] = ["k_scale", "v_scale", "q_norm_weight", "k_norm_weight", "query_seqlens"];

struct Grouped {
    /// Of the query, and of the key and the value.
    heads: [usize; 2],
    scale: Option<f32>,
    softcap: f64,
    is_causal: bool,
    window: Option<usize>,
    /// Whether the softmax has one more score, of zero, unless the sinks are given.
    is_smooth: bool,
    /// For the query and for the key.
    rotations: Option<[Arc<RoutineFn>; 2]>,
    lasts: Setting,
    total: Setting,
}

pub fn group_query_attention(node: &mut Loader) -> Result<Operator> {
    refuse_unsupported(node)?;
    for index in [0, 1, 2, PAST_KEY, PAST_VALUE, COSINES, SINES, BIAS, SINKS] {
        node.has_input(index).then(|| node.vector_dtype(index)).transpose()?;
    }
    for (first, names) in [(1, "key and value"), (PAST_KEY, "past_key and past_value")] {
        ensure!(node.has_input(first) == node.has_input(first + 1), "{names} must be given together");
    }
    let heads = [required_head_count(node, "num_heads")?, required_head_count(node, "kv_num_heads")?];
    ensure!(
        heads[0].is_multiple_of(heads[1]) && heads[0] <= i32::MAX as usize,
        "{} heads cannot share {} keys and values",
        heads[0],
        heads[1]
    );
    let (rotates, is_interleaved) = (node.flag("do_rotary")?, node.flag("rotary_interleaved")?);
    ensure!(
        !rotates || node.has_input(COSINES) && node.has_input(SINES),
        "do_rotary needs cos_cache and sin_cache"
    );
    let (is_causal, window) = (node.int("causal")? != Some(0), node.int("local_window_size")?.unwrap_or(-1));
    ensure!(
        window == -1 || window > 0 && is_causal,
        "local_window_size is {window}, but must be -1 or, if it is causal, positive"
    );
    let grouped = Grouped {
        heads,
        scale: node.float("scale")?.filter(|&scale| scale != 0.0),
        softcap: node.float("softcap")?.unwrap_or(0.0).into(),
        is_causal,
        window: usize::try_from(window).ok(),
        is_smooth: node.int("smooth_softmax")? == Some(1),
        rotations: rotates.then(|| heads.map(|count| rotary::by_table(Some(count), None, is_interleaved))),
        lasts: node.setting(LASTS)?,
        total: node.setting(TOTAL)?,
    };
    Operator::traced(move |tracer| grouped.trace(tracer))
}

fn refuse_unsupported(node: &mut Loader) -> Result<()> {
    for (index, name) in (SINKS + 1..).zip(UNSUPPORTED) {
        ensure_supported!(!node.has_input(index), "the input {name} is not supported");
    }
    for name in ["sliding_window_cache", "qk_output", "kv_cache_bit_width"] {
        ensure_supported!(!node.flag(name)?, "{name} is not supported");
    }
    ensure_supported!(!node.has_output(3), "the output output_qk is not supported");
    for name in ["k_quant_type", "v_quant_type"] {
        node.choice(name, &[("NONE", ())])?;
    }
    // They count only with the weights of the norms.
    ["qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"]
        .into_iter()
        .try_for_each(|name| node.float(name).map(drop))
}

impl Grouped {
    fn trace(&self, tracer: &mut Tracer) -> Result<Outputs> {
        let [mut query, mut key, value] = self.projections(tracer)?;
        let past = past(tracer, &key.size)?;
        let placement = self.placement(tracer, &key.size, past.as_ref().map(|[key, _]| &key.shape[2]))?;
        let past = [0, 1].map(|index| past.as_ref().map(|past| &past[index]));
        let cache_dtypes = past.map(|past| past.map_or(query.dtype, |past| past.dtype));
        if let Some(rotations) = &self.rotations {
            let positions = positions(tracer, &placement, &key.size)?;
            query = rotated(tracer, &rotations[0], &query, &positions, query.dtype)?;
            key = rotated(tracer, &rotations[1], &key, &positions, cache_dtypes[0])?;
        }
        let keys = placement.present(tracer, past[0], &key, cache_dtypes[0])?;
        let values = placement.present(tracer, past[1], &value, cache_dtypes[1])?;

        let (mut attention, shape) =
            traced::attention(tracer, [&query, &keys, &values], self.scale, self.softcap);
        attention.adjustments.extend(bias(tracer, &placement, &query.size)?);
        attention.sinks = self.sinks(tracer, &query.size[0])?;
        attention.band =
            Some(Band { sequences: placement.sequences, is_causal: self.is_causal, window: self.window });
        let mut outputs = tracer.step(Op::Attention(attention.into()), &[shape], Layout::Plain)?;
        outputs.extend([Some(keys.value()), Some(values.value())]);
        Ok(outputs)
    }

    /// The query, the key and the value, which may be packed into one input.
    fn projections(&self, tracer: &mut Tracer) -> Result<[TracedHeads; 3]> {
        let (symbols, [heads, groups], first) = (tracer.symbols, self.heads, plain(tracer, 0)?);
        let [batch, tokens, width] = &first.shape[..] else {
            bail!("the query {:?} must have three axes", first.shape)
        };
        let count = if tracer.optional(1).is_some() { heads } else { heads + 2 * groups };
        let width = symbols.fix(width) as usize;
        ensure!(
            width > 0 && width.is_multiple_of(count),
            "the query {:?} cannot be split into {count} heads",
            first.shape
        );
        let depth = width / count;
        let mut projection = |index: usize, start: usize, heads: usize| {
            let shape = [batch.clone(), tokens.clone(), (heads * depth).into()];
            let Traced { buffer, dtype, .. } = if tracer.optional(1).is_some() {
                let (name, given) = (["query", "key", "value"][index], tracer.shape(index));
                ensure!(symbols.all_equal(given, &shape), "the {name} is {given:?}, but must be {shape:?}");
                plain(tracer, index)?
            } else {
                let view = View::new(
                    (start * depth).into(),
                    [(batch * tokens, width.into()), (shape[2].clone(), Len::ONE)],
                );
                tracer.intermediate(
                    Op::Views { input: first.buffer, views: vec![view] },
                    first.dtype,
                    &shape,
                )?
            };
            let size = [batch.clone(), heads.into(), tokens.clone(), depth.into()];
            Ok(TracedHeads { buffer, dtype, size, is_joined: true })
        };
        Ok([projection(0, 0, heads)?, projection(1, heads, groups)?, projection(2, heads + groups, groups)?])
    }

    fn placement(&self, tracer: &mut Tracer, new: &[Len; 4], past: Option<&Len>) -> Result<Placement> {
        let [lasts, total] =
            [tracer.lens(&self.lasts)?, tracer.lens(&self.total)?].map(Option::unwrap_or_default);
        let [total] = &total[..] else {
            bail!("total_sequence_length must be one value, but has {}", total.len())
        };
        let batch = tracer.symbols.fix(&new[0]);
        ensure!(
            lasts.len() as i64 == batch,
            "seqlens_k has {} values, but the batch has {batch} sequences",
            lasts.len()
        );
        Placement::new(tracer.symbols, &lasts, [total, past.unwrap_or(&Len::ZERO), &new[2]])
    }

    fn sinks(&self, tracer: &mut Tracer, batch: &Len) -> Result<Option<Source>> {
        let heads = self.heads[0];
        let (buffer, stride) = match tracer.optional(SINKS) {
            Some(sinks) => {
                let fits = tracer.symbols.all_equal(&sinks.shape, &fixed(&[heads]));
                ensure!(fits, "head_sink is {:?}, but there are {heads} heads", sinks.shape);
                (tracer.buffer(SINKS, Layout::Plain)?, Len::ONE)
            }
            None if self.is_smooth => (tracer.literal(Tensor::scalar(0f32)).buffer, Len::ZERO),
            None => return Ok(None),
        };
        Ok(Some(Source {
            buffer,
            matrices: matrices([(batch.clone(), Len::ZERO), (heads.into(), stride)], &Len::ONE),
        }))
    }
}

fn bias(
    tracer: &mut Tracer,
    placement: &Placement,
    [batch, heads, tokens, _]: &[Len; 4],
) -> Result<Option<Adjustment>> {
    let Some(Traced { shape, .. }) = tracer.optional(BIAS) else { return Ok(None) };
    let [sequences, own_heads, rows, keys] = &shape[..] else {
        bail!("the bias {shape:?} must have four axes")
    };
    check_fills(tracer.symbols, "bias", shape, &[batch, heads, tokens, keys].map(Len::clone))?;
    for [_, end] in &placement.sequences {
        ensure!(
            !tracer.symbols.less(keys, end),
            "the bias {shape:?} is too short for a sequence of {end:?} tokens"
        );
    }
    let stride = |len: &Len, stride: Len| if *len == 1 { Len::ZERO } else { stride };
    let origins = [
        (batch.clone(), stride(sequences, own_heads * rows * keys)),
        (heads.clone(), stride(own_heads, rows * keys)),
    ];
    let matrices = matrices(origins, &stride(rows, keys.clone()));
    Ok(Some(Adjustment::Add(Source { buffer: tracer.buffer(BIAS, Layout::Plain)?, matrices })))
}

/// Row-major matrices, given the lengths and strides of their origins.
fn matrices(origins: [(Len, Len); 2], row_stride: &Len) -> Matrices {
    Matrices {
        origins: View::new(Len::ZERO, origins),
        row_stride: row_stride.clone(),
        column_stride: Len::ONE,
    }
}

/// The past keys and values, once they are known to fit `new` ones. If they have no token, any depth will do, since
/// exporters leave it open.
fn past(tracer: &mut Tracer, new: &[Len; 4]) -> Result<Option<[Traced; 2]>> {
    let Some(key) = tracer.optional(PAST_KEY) else { return Ok(None) };
    let (past, mut wanted) = ([plain(tracer, PAST_KEY)?, plain(tracer, PAST_VALUE)?], new.clone());
    wanted[2] = key.shape.get(2).cloned().unwrap_or(Len::ZERO);
    let axes = if wanted[2] == 0 { 3 } else { 4 };
    let fits =
        |it: &Traced| it.shape.len() == 4 && tracer.symbols.all_equal(&it.shape[..axes], &wanted[..axes]);
    let [key, value] = past.each_ref().map(|it| &it.shape);
    ensure!(
        past.iter().all(fits),
        "the past keys and values are {key:?} and {value:?}, but must be {wanted:?}"
    );
    Ok(Some(past))
}

/// Each token's position, or else that of each sequence's first token.
fn positions(tracer: &mut Tracer, placement: &Placement, [batch, _, tokens, _]: &[Len; 4]) -> Result<Traced> {
    if tracer.optional(POSITIONS).is_none() {
        return tracer.intermediate(Op::Lengths(placement.firsts()), DType::I64, std::slice::from_ref(batch));
    }
    let given = plain(tracer, POSITIONS)?;
    let fits = tracer.symbols.all_equal(&given.shape, &[batch.clone(), tokens.clone()]);
    ensure!(
        fits,
        "position_ids is {:?}, but there are {batch:?} sequences of {tokens:?} tokens",
        given.shape
    );
    if !placement.is_prompt || given.volume() == 0 {
        return Ok(given);
    }
    // The schema has a prompt count on from the very first of them.
    let first = Op::Views { input: given.buffer, views: vec![View::dense(Len::ONE)] };
    tracer.intermediate(first, given.dtype, &[Len::ONE])
}

fn rotated(
    tracer: &mut Tracer,
    rotation: &Arc<RoutineFn>,
    heads: &TracedHeads,
    positions: &Traced,
    dtype: DType,
) -> Result<TracedHeads> {
    let inputs =
        [&heads.value(), tracer.input(COSINES), tracer.input(SINES), positions].map(|it| Some(it.clone()));
    let buffer = part(tracer, &inputs, dtype, |tracer| tracer.opaque(rotation))?.buffer;
    Ok(TracedHeads { buffer, dtype, ..heads.clone() })
}
