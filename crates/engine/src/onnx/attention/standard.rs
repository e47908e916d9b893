//! ONNX's own Attention.

use std::ops::Range;
use std::sync::Arc;

use halfwise_graph::{DType, Tensor};
use halfwise_kernels::Slice;
use halfwise_kernels::attention::{Adjustment, Attention, Inputs, Scores};

use super::heads::{Cache, Heads};
use super::traced::{self, TracedHeads, plain};
use super::{Problem, converted, head_count};
use crate::Result;
use crate::cpu::numeric::read;
use crate::ir::{self, Band, Len, Matrices, Op, Symbols, View};
use crate::onnx::support::broadcast::check_fills;
use crate::onnx::support::types::{Kind, common_dtype};
use crate::operator::{Io, Layout, Loader, Operator, Outputs, Routine, RoutineFn, Site, Traced, Tracer};

const MASK: usize = 3;
const PAST_KEY: usize = 4;
const PAST_VALUE: usize = 5;
const LENGTHS: usize = 6;

#[derive(Clone, Copy)]
struct Attributes {
    /// Of the query, and of the key and the value.
    heads: [Option<usize>; 2],
    scale: Option<f32>,
    softcap: f64,
    /// How far before and after its own position a query sees.
    reach: [Option<i64>; 2],
    /// How much is done to the scores that the last output shows.
    shown: i64,
    /// Whether a mask with one column hides all keys but the first, rather than being repeated.
    pads_one_column: bool,
}

pub fn attention(node: &mut Loader) -> Result<Operator> {
    for index in [0, 1, 2, PAST_KEY, PAST_VALUE].into_iter().filter(|&index| node.has_input(index)) {
        common_dtype(node, index..index + 1, Kind::Floats)?;
    }
    ensure!(
        node.has_input(PAST_KEY) == node.has_input(PAST_VALUE),
        "past_key and past_value must be given together"
    );
    ensure!(
        !(node.has_input(PAST_KEY) && node.has_input(LENGTHS)),
        "nonpad_kv_seqlen cannot be given with past_key"
    );
    // The softmax is float32 or wider, whatever is asked.
    node.int("softmax_precision")?;
    let (before, after) = (window(node, "left_window_size")?, window(node, "right_window_size")?);
    let attributes = Attributes {
        heads: [head_count(node, "q_num_heads")?, head_count(node, "kv_num_heads")?],
        scale: node.float("scale")?,
        softcap: node.float("softcap")?.unwrap_or(0.0).into(),
        reach: [before, if node.flag("is_causal")? { Some(0) } else { after }],
        shown: node.int("qk_matmul_output_mode")?.unwrap_or(0),
        pads_one_column: node.opset() > 23,
    };
    ensure!(
        (0..4).contains(&attributes.shown),
        "qk_matmul_output_mode is {}, but must be from 0 to 3",
        attributes.shown
    );
    let routine: Arc<RoutineFn> = Arc::new(move |site| plan(site, attributes));
    Operator::traced(move |tracer| as_steps(tracer, attributes)?.map_or_else(|| tracer.opaque(&routine), Ok))
}

/// The usual forms become steps, which passes can join to a cache. The routine has the rest, and names misfits.
fn as_steps(tracer: &mut Tracer, attributes: Attributes) -> Result<Option<Outputs>> {
    let (symbols, Attributes { heads: [count, groups], reach: [before, after], .. }) =
        (tracer.symbols, attributes);
    let is_usual =
        |input: &Traced| (input.dtype.is_vectorised() || input.dtype == DType::Bool) && input.volume() != 0;
    let is_causal = after == Some(0);
    if !tracer.inputs.iter().take(PAST_KEY).flatten().all(is_usual)
        || tracer.optional(LENGTHS).is_some()
        || tracer.dtypes().get(3).is_some_and(Option::is_some)
        || !is_causal && before.or(after).is_some()
    {
        return Ok(None);
    }
    let given = [
        TracedHeads::of(tracer, 0, count)?,
        TracedHeads::of(tracer, 1, groups)?,
        TracedHeads::of(tracer, 2, groups)?,
    ];
    let [Some(query), Some(mut key), Some(mut value)] = given else { return Ok(None) };
    let ([batch, heads, queries, depth], [_, groups, new, _]) = (&query.size, key.size.clone());
    let past_len = tracer.optional(PAST_KEY).and_then(|past| past.shape.get(2).cloned()).unwrap_or(Len::ZERO);
    let sizes =
        |tokens: &Len| [depth, &value.size[3]].map(|depth| [batch, &groups, tokens, depth].map(Len::clone));
    let fits_past = |(index, size): (usize, [Len; 4])| {
        tracer
            .optional(index)
            .is_none_or(|past| past.dtype.is_vectorised() && symbols.all_equal(&past.shape, &size))
    };
    let scores = [batch.clone(), heads.clone(), queries.clone(), &past_len + &new];
    let fits = [&key, &value].iter().zip(sizes(&new)).all(|(own, size)| symbols.all_equal(&own.size, &size))
        && (PAST_KEY..).zip(sizes(&past_len)).all(fits_past)
        && symbols.fix(heads) % symbols.fix(&groups) == 0
        && (before.is_none() || symbols.equal(&new, queries));
    let mask =
        tracer.optional(MASK).filter(|_| fits).map(|mask| mask_matrices(symbols, &mask.shape, &scores));
    if !fits || mask.as_ref().is_some_and(Option::is_none) {
        return Ok(None);
    }

    let mut presents = Vec::new();
    for (index, new) in [&mut key, &mut value].into_iter().enumerate() {
        if tracer.optional(PAST_KEY).is_some() {
            let past = plain(tracer, PAST_KEY + index)?;
            *new = new.after(tracer, &past)?;
        }
        let dtype = tracer.dtypes().get(1 + index).copied().flatten();
        presents.push(dtype.map(|dtype| new.apart(tracer, dtype)).transpose()?.map(|it| it.value()));
    }
    let (mut attention, shape) =
        traced::attention(tracer, [&query, &key, &value], attributes.scale, attributes.softcap);
    if let Some(matrices) = mask.flatten() {
        let mask = ir::Source { buffer: tracer.buffer(MASK, Layout::Plain)?, matrices };
        attention.adjustments.push(match tracer.input(MASK).dtype {
            DType::Bool => ir::Adjustment::Replace { mask, when: false, fill: f32::NEG_INFINITY },
            _ => ir::Adjustment::Add(mask),
        });
    }
    let window = before.map(|before| (before as usize).saturating_add(1));
    attention.band =
        is_causal.then(|| Band { sequences: vec![[past_len, scores[3].clone()]], is_causal, window });
    let result = tracer.step(Op::Attention(attention.into()), &[shape], Layout::Plain)?;
    Ok(Some(result.into_iter().chain(presents).collect()))
}

/// Each head's part of a mask, if that has a column for each key and can be broadcast to the `scores`.
fn mask_matrices(symbols: &Symbols, shape: &[Len], scores: &[Len; 4]) -> Option<Matrices> {
    (symbols.equal(shape.last()?, &scores[3]) && check_fills(symbols, "mask", shape, scores).is_ok())
        .then_some(())?;
    let own = scores[4 - shape.len()..]
        .iter()
        .zip(shape)
        .map(|(len, own)| if *own == 1 { own } else { len }.clone());
    View::broadcast(&Vec::from_iter(own), scores).matrices([&scores[2], &scores[3]], symbols)
}

fn window(node: &mut Loader, name: &str) -> Result<Option<i64>> {
    let size = node.int(name)?.unwrap_or(-1);
    ensure!(size >= -1, "{name} is {size}, but must be -1 or more");
    Ok((size >= 0).then_some(size))
}

fn plan(site: &Site, attributes: Attributes) -> Result<Routine> {
    let query = Heads::of("query", site.shape(0), attributes.heads[0])?;
    let key = Heads::of("key", site.shape(1), attributes.heads[1])?;
    let value = Heads::of("value", site.shape(2), attributes.heads[1])?;
    let past = site.optional(PAST_KEY).map(|key| [&key.shape[..], site.shape(PAST_VALUE)]);
    let is_joined = site.shape(0).len() == 3;
    let layout = if is_joined { Heads::side_by_side } else { Heads::apart };
    let mut problem = Problem::new([query, key, value], past, attributes.scale, layout)?;
    let [batch, heads, queries, mut covered] = problem.scores;
    if let Some(lengths) = site.optional(LENGTHS).filter(|lengths| lengths.shape != [batch]) {
        bail!("nonpad_kv_seqlen is {:?}, but the batch has {batch} sequences", lengths.shape)
    }

    if attributes.softcap > 0.0 {
        let cap = attributes.softcap;
        problem.kernel.adjustments =
            vec![Adjustment::Scale(cap.recip()), Adjustment::Tanh, Adjustment::Scale(cap)];
    }
    let mut unmasked = problem.kernel.clone();
    if attributes.shown == 0 {
        unmasked.adjustments.clear();
    }
    if let Some(mask) = site.optional(MASK) {
        let columns = mask.shape.last().filter(|&&len| len != 1 || attributes.pads_one_column);
        covered = columns.map_or(covered, |&columns| covered.min(columns));
        let source = problem.mask(MASK, &mask.shape, covered)?;
        problem.kernel.adjustments.push(match mask.dtype {
            DType::Bool => Adjustment::Replace { mask: source, when: false, fill: f32::NEG_INFINITY },
            _ => Adjustment::Add(source),
        });
    }

    let result = layout([batch, heads, queries, value.size[3]]);
    let output = if is_joined { &result.joined_shape()[..] } else { &result.size[..] };
    let shapes = [output, &problem.present[0], &problem.present[1], &problem.scores].map(<[usize]>::to_vec);
    let flops = problem.kernel.flops();
    let call = Call { problem, unmasked, new: [key, value], covered, attributes };
    Ok(Routine { flops, ..Routine::new(shapes, move |io| call.run(io)).with_any_vector_types() })
}

struct Call {
    problem: Problem,
    /// Gives the scores that are shown from before the masks.
    unmasked: Attention,
    new: [Heads; 2],
    /// The keys for which the mask has a column.
    covered: usize,
    attributes: Attributes,
}

impl Call {
    fn run(&self, io: &mut Io) -> Result<()> {
        let (cpu, output) = (io.cpu, io.output(0));
        let mut keys = Cache::new(io.optional_input(PAST_KEY), io.optional_output(1));
        let mut values = Cache::new(io.optional_input(PAST_VALUE), io.optional_output(2));
        let mut slices = [
            Some(io.input(0)),
            Some(keys.append(cpu, self.new[0], io.input(1))?),
            Some(values.append(cpu, self.new[1], io.input(2))?),
            io.optional_input(MASK),
        ];
        let mut copies: [Option<Tensor>; 4] = Default::default();
        for (slice, copy) in slices.iter_mut().flatten().zip(&mut copies) {
            *copy = converted(cpu, *slice, readable_dtype(slice.dtype(), output.dtype()))?;
            *slice = copy.as_ref().map_or(*slice, Tensor::data);
        }
        let lengths = io.optional_input(LENGTHS).map(|lengths| self.lengths(io, lengths)).transpose()?;
        let [_, heads, _, keys] = self.problem.scores;
        let visible =
            |head: usize, query| self.visible(query, lengths.as_ref().map(|lengths| lengths[head / heads]));
        let inputs = Inputs { slices: &slices, visible: &visible };
        self.problem.kernel.run(cpu, inputs, output);
        if let Some(scores) = io.optional_output(3) {
            match self.attributes.shown {
                0 | 1 => self.unmasked.scores(
                    cpu,
                    Inputs { visible: &|_, _| 0..keys, ..inputs },
                    Scores::Adjusted,
                    scores,
                ),
                2 => self.problem.kernel.scores(cpu, inputs, Scores::Adjusted, scores),
                _ => self.problem.kernel.scores(cpu, inputs, Scores::Normalised, scores),
            }
        }
        Ok(())
    }

    fn lengths(&self, io: &Io, lengths: Slice) -> Result<Vec<i64>> {
        let (lengths, keys) = (read::<i64>(io.cpu, lengths), self.problem.scores[3] as i64);
        if let Some(length) = lengths.iter().find(|length| !(0..=keys).contains(length)) {
            bail!("nonpad_kv_seqlen holds {length}, but there are {keys} keys")
        }
        Ok(lengths.into_owned())
    }

    /// The keys that a query sees. If its sequence has a `length`, the queries are the last of that.
    fn visible(&self, query: usize, length: Option<i64>) -> Range<usize> {
        let first = length.map_or(self.problem.past as i64, |length| length - self.problem.scores[2] as i64);
        let (position, [before, after]) = (first + query as i64, self.attributes.reach);
        let limit = length.unwrap_or(i64::MAX).min(self.covered as i64);
        let end = after.map_or(limit, |after| (position + 1).saturating_add(after).clamp(0, limit));
        before.map_or(0, |before| position.saturating_sub(before).clamp(0, end)) as usize..end as usize
    }
}

/// The type in which the kernel reads an input, given its output's.
fn readable_dtype(dtype: DType, output: DType) -> DType {
    match (dtype, output) {
        (DType::Bool, _) => dtype,
        (_, DType::F64) => output,
        _ if dtype.is_vectorised() => dtype,
        _ => DType::F32,
    }
}
