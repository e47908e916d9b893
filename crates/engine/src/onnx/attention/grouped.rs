//! ONNX Runtime's GroupQueryAttention.
//!
//! It becomes the steps that other exporters write out: a rotation, a `Concat` for each cache, and attention. So
//! the same passes serve both.

use std::sync::Arc;

use halfwise_graph::{DType, Tensor};
use halfwise_kernels::attention::Zeroed;

use super::cache::Placement;
use super::{required_head_count, rotary};
use crate::Result;
use crate::ir::{Adjustment, Attention, Band, Len, Matrices, Op, Source, View, fixed};
use crate::onnx::support::broadcast::check_fills;
use crate::onnx::support::parts::{cast, part};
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
        let ([mut query, mut key, value], depth) = self.projections(tracer)?;
        let ([heads, groups], [batch, tokens]) = (self.heads, [0, 1].map(|axis| query.shape[axis].clone()));
        let new_shape = [batch.clone(), groups.into(), tokens.clone(), depth.clone()];
        let past = past(tracer, &new_shape)?;
        let placement = self.placement(tracer, &new_shape, past.as_ref().map(|[key, _]| &key.shape[2]))?;
        let cache_dtypes = [0, 1].map(|index| past.as_ref().map_or(query.dtype, |past| past[index].dtype));

        if let Some(rotations) = &self.rotations {
            let positions = positions(tracer, &placement, &new_shape)?;
            query = rotated(tracer, &rotations[0], query.dtype, [query, positions.clone()])?;
            key = rotated(tracer, &rotations[1], cache_dtypes[0], [key, positions])?;
        }
        let mut present = |index: usize, new: Traced| {
            let new = heads_apart(tracer, new, &new_shape, cache_dtypes[index])?;
            placement.present(tracer, past.as_ref().map(|past| past[index].clone()), new)
        };
        let (keys, values) = (present(0, key)?, present(1, value)?);

        let (room, width) = (&placement.room, &depth * heads);
        let in_cache =
            matrices([(&batch * groups, room * &depth), ((heads / groups).into(), Len::ZERO)], &depth);
        let side_by_side =
            matrices([(batch.clone(), &tokens * &width), (heads.into(), depth.clone())], &width);
        let rounded =
            cache_dtypes.map(|own| (own == DType::F32 && query.dtype.is_half()).then_some(query.dtype));
        let attention = Attention {
            heads: &batch * heads,
            queries: tokens.clone(),
            keys: room.clone(),
            depth: depth.clone(),
            value_depth: depth.clone(),
            query: Source { buffer: query.buffer, matrices: side_by_side.clone() },
            key: Source { buffer: keys.buffer, matrices: in_cache.transposed() },
            value: Source { buffer: values.buffer, matrices: in_cache },
            past: None,
            rounded,
            sinks: self.sinks(tracer, &batch)?,
            output: side_by_side,
            scale: self.scale.map_or((depth.example() as f64).sqrt().recip(), f64::from),
            adjustments: self.adjustments(tracer, &placement, [&batch, &tokens])?,
            band: Some(Band {
                sequences: placement.sequences,
                is_causal: self.is_causal,
                window: self.window,
            }),
            zeroed: Zeroed::WhenMasked,
        };
        let mut outputs =
            tracer.step(Op::Attention(attention.into()), &[[batch, tokens, width]], Layout::Plain)?;
        outputs.extend([Some(keys), Some(values)]);
        Ok(outputs)
    }

    /// The query, the key and the value as `[batch, tokens, heads × depth]`, and that depth.
    fn projections(&self, tracer: &mut Tracer) -> Result<([Traced; 3], Len)> {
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
        let shape = |heads: usize| vec![batch.clone(), tokens.clone(), (heads * depth).into()];
        let mut projection = |index: usize, start: usize, heads: usize| match tracer.optional(1) {
            Some(_) => {
                let (given, wanted) = (plain(tracer, index)?, shape(heads));
                let name = ["query", "key", "value"][index];
                ensure!(
                    symbols.all_equal(&given.shape, &wanted),
                    "the {name} is {:?}, but must be {wanted:?}",
                    given.shape
                );
                Ok(Traced { shape: wanted, ..given })
            }
            None => {
                let axes = [(batch * tokens, width.into()), ((heads * depth).into(), Len::ONE)];
                let op =
                    Op::Views { input: first.buffer, views: vec![View::new((start * depth).into(), axes)] };
                tracer.intermediate(op, first.dtype, &shape(heads))
            }
        };
        let all =
            [projection(0, 0, heads)?, projection(1, heads, groups)?, projection(2, heads + groups, groups)?];
        Ok((all, depth.into()))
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

    fn adjustments(
        &self,
        tracer: &mut Tracer,
        placement: &Placement,
        [batch, tokens]: [&Len; 2],
    ) -> Result<Vec<Adjustment>> {
        let mut all = match self.softcap {
            cap if cap > 0.0 => {
                vec![Adjustment::Scale(cap.recip()), Adjustment::Tanh, Adjustment::Scale(cap)]
            }
            _ => Vec::new(),
        };
        let Some(bias) = tracer.optional(BIAS) else { return Ok(all) };
        let (symbols, heads) = (tracer.symbols, Len::from(self.heads[0]));
        let [sequences, own_heads, rows, keys] = &bias.shape[..] else {
            bail!("the bias {:?} must have four axes", bias.shape)
        };
        check_fills(
            symbols,
            "bias",
            &bias.shape,
            &[batch.clone(), heads.clone(), tokens.clone(), keys.clone()],
        )?;
        for [_, end] in &placement.sequences {
            ensure!(
                !symbols.less(keys, end),
                "the bias {:?} is too short for a sequence of {end:?} tokens",
                bias.shape
            );
        }
        let stride = |len: &Len, stride: Len| if *len == 1 { Len::ZERO } else { stride };
        let origins = [
            (batch.clone(), stride(sequences, own_heads * rows * keys)),
            (heads, stride(own_heads, rows * keys)),
        ];
        let matrices = matrices(origins, &stride(rows, keys.clone()));
        all.push(Adjustment::Add(Source { buffer: tracer.buffer(BIAS, Layout::Plain)?, matrices }));
        Ok(all)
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

fn plain(tracer: &mut Tracer, index: usize) -> Result<Traced> {
    Ok(Traced {
        buffer: tracer.buffer(index, Layout::Plain)?,
        layout: Layout::Plain,
        ..tracer.input(index).clone()
    })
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
    dtype: DType,
    [heads, positions]: [Traced; 2],
) -> Result<Traced> {
    let shape = heads.shape.clone();
    let inputs = [heads, tracer.input(COSINES).clone(), tracer.input(SINES).clone(), positions].map(Some);
    Ok(Traced { shape, ..part(tracer, &inputs, dtype, |tracer| tracer.opaque(rotation))? })
}

/// A key or a value as `[batch, heads, tokens, depth]`, in the type of its cache.
fn heads_apart(tracer: &mut Tracer, mut new: Traced, shape: &[Len; 4], dtype: DType) -> Result<Traced> {
    let [batch, heads, tokens, depth] = shape.clone();
    let (width, within) = (&heads * &depth, (depth.clone(), Len::ONE));
    let view = View::new(Len::ZERO, [(batch, &tokens * &width), (heads, depth), (tokens, width), within]);
    new.shape = shape.to_vec();
    if !view.is_dense() {
        new = tracer.intermediate(Op::Views { input: new.buffer, views: vec![view] }, new.dtype, shape)?;
    }
    cast(tracer, &new, dtype)
}
