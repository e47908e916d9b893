//! ONNX Runtime's Attention, which has its own projection, and its MultiHeadAttention.

use halfwise_graph::{DType, Tensor};
use halfwise_kernels::attention::{Adjustment, Inputs, Scores};
use halfwise_kernels::binary::{self, Arithmetic};
use halfwise_kernels::epilogue::Epilogue;
use halfwise_kernels::gemm::{self, Matrix, PackedMatrices, Right, Sizes};
use halfwise_kernels::{Cpu, Slice, SliceMut, halt};

use super::heads::{Cache, Heads};
use super::{Problem, required_head_count};
use crate::Result;
use crate::cpu::numeric::read;
use crate::onnx::matrix::ProductShape;
use crate::onnx::support::broadcast::broadcast_to;
use crate::operator::{Io, Loader, Operator, Packing, Routine, Site};

/// Both operators have the bias of the scores here.
const SCORE_BIAS: usize = 5;

#[derive(Clone, Copy)]
struct Attributes {
    heads: usize,
    scale: Option<f32>,
    is_causal: bool,
    /// What is added to the score of a key that is padding.
    penalty: f32,
}

impl Attributes {
    /// `floats` are the inputs that hold floats, and those from `unsupported` on concern shared buffers.
    fn load(node: &mut Loader, floats: &[usize], unsupported: usize) -> Result<Self> {
        for &index in floats.iter().filter(|&&index| node.has_input(index)) {
            node.vector_dtype(index)?;
        }
        let shares_buffer = (unsupported..node.node.inputs.len()).any(|index| node.has_input(index));
        ensure!(!shares_buffer, "past_sequence_length and cache_indirection are not supported");
        Ok(Self {
            heads: required_head_count(node, "num_heads")?,
            scale: node.float("scale")?.filter(|&scale| scale != 0.0),
            is_causal: node.flag("unidirectional")?,
            penalty: node.float("mask_filter_value")?.unwrap_or(-10000.0),
        })
    }
}

pub fn attention(node: &mut Loader) -> Result<Operator> {
    let attributes = Attributes::load(node, &[0, 1, 2, 4, SCORE_BIAS], 6)?;
    for name in ["do_rotary", "past_present_share_buffer"] {
        ensure!(!node.flag(name)?, "{name} is not supported");
    }
    node.int("rotary_embedding_dim")?;
    let widths = node.ints("qkv_hidden_sizes")?;
    let size = |[shape]: [Option<&[usize]>; 1]| match shape.unwrap_or_default() {
        &[depth @ (1..), columns @ (1..)] => Ok([depth, columns]),
        shape => bail!("the weights {shape:?} must have two axes, and not be empty"),
    };
    let weights = Packing::load(node, [1], size, |cpu, &[depth, columns], [weights]| {
        let weights = weights.expect("it is required");
        PackedMatrices::new(cpu, weights.dtype, Matrix::row_major(weights.data, columns), depth, columns)
    })?;
    Operator::opaque(move |site| {
        let (input, (size @ [depth, total], packed)) = (site.shape(0), weights.at(site)?);
        let &[batch, tokens, _] = input else { bail!("the input {input:?} must have three axes") };
        ProductShape::fixed([input, &size], [false; 2])?;
        let sizes = Sizes { products: 1, rows: batch * tokens, depth, columns: total };
        let heads = projected_heads([batch, tokens, total], widths.as_deref(), attributes.heads)?;
        check_bias(site, 2, total)?;
        let past = match site.optional(4).map(|past| &past.shape[..]) {
            None => None,
            Some([2, each @ ..]) => Some([each; 2]),
            Some(past) => bail!("the past {past:?} must hold keys and values along its first axis"),
        };
        let call = Call::new(site, attributes, heads, past, 3)?;
        let [keys, values] = call.problem.present;
        let mut shapes = vec![call.output_shape().to_vec()];
        shapes.extend((keys == values).then(|| [&[2][..], &keys].concat()));
        let flops = ((2 * sizes.rows * depth) as u64)
            .saturating_mul(total as u64)
            .saturating_add(call.problem.kernel.flops());
        let routine = Routine::new(shapes, move |io| {
            let mut projected = Tensor::zeros(DType::F32, &[batch, tokens, total])?;
            let bias = io.optional_input(2).map_or(vec![0.0; total].into(), |bias| read(io.cpu, bias));
            let scale = vec![1.0; total];
            let epilogue = Epilogue::affine(&scale, &bias);
            let left = Matrix::row_major(io.input(0), depth);
            gemm::matmul(
                io.cpu,
                sizes,
                &|_| left,
                Right::Packed(&packed(io)),
                epilogue,
                projected.data_mut(),
            );
            let caches = stacked_caches(io.optional_input(4), io.optional_output(1));
            call.run(io, [projected.data(); 3], caches)
        });
        Ok(Routine { flops, ..routine })
    })
}

/// The query, the key and the value, which follow each other in each token.
fn projected_heads(
    [batch, tokens, total]: [usize; 3],
    widths: Option<&[i64]>,
    count: usize,
) -> Result<[Heads; 3]> {
    let thirds = [total as i64 / 3; 3];
    let widths = widths.unwrap_or(&thirds);
    let fits = |&width: &i64| (1..=total as i64).contains(&width) && (width as usize).is_multiple_of(count);
    ensure!(
        widths.len() == 3
            && widths.iter().all(fits)
            && widths.iter().map(|&width| i128::from(width)).sum::<i128>() == total as i128,
        "{total} columns of weights cannot be split into widths of {widths:?} with {count} heads each"
    );
    Ok([0, 1, 2].map(|index| {
        let (offset, depth) = (widths[..index].iter().sum::<i64>() as usize, widths[index] as usize / count);
        Heads { size: [batch, count, tokens, depth], strides: [tokens * total, depth, total], offset }
    }))
}

/// The caches of keys and of values, which are the halves of one tensor.
fn stacked_caches<'a>(past: Option<Slice<'a>>, present: Option<SliceMut<'a>>) -> [Cache<'a>; 2] {
    let past = |half: usize| past.map(|past| past.range(half * past.len() / 2..(half + 1) * past.len() / 2));
    let (keys, values) = present
        .map(|present| {
            let (dtype, bytes) = (present.dtype(), present.bytes());
            let (keys, values) = bytes.split_at_mut(bytes.len() / 2);
            (SliceMut::from_bytes(dtype, keys), SliceMut::from_bytes(dtype, values))
        })
        .unzip();
    [Cache::new(past(0), keys), Cache::new(past(1), values)]
}

fn check_bias(site: &Site, index: usize, len: usize) -> Result<()> {
    match site.optional(index).filter(|bias| bias.shape != [len]) {
        Some(bias) => {
            bail!("the bias is {:?}, but the query, the key and the value have {len} channels", bias.shape)
        }
        None => Ok(()),
    }
}

pub fn multi_head_attention(node: &mut Loader) -> Result<Operator> {
    let attributes = Attributes::load(node, &[0, 1, 2, 3, SCORE_BIAS, 6, 7], 8)?;
    ensure!(node.has_input(6) == node.has_input(7), "past_key and past_value must be given together");
    Operator::opaque(move |site| {
        let (inputs, given) = given_heads(site, attributes.heads)?;
        let widths = given.map(|heads| heads.joined_shape()[2]);
        check_bias(site, 3, widths.iter().sum())?;
        // Keys and values with their heads apart come from a cache, and have had their biases.
        let is_biased =
            inputs.map(|input| site.optional(3).is_some() && (input == 0 || site.shape(input).len() != 4));
        let heads = [0, 1, 2]
            .map(|index| if is_biased[index] { Heads::apart(given[index].size) } else { given[index] });
        let past = site.optional(6).map(|key| [&key.shape[..], site.shape(7)]);
        let call = Call::new(site, attributes, heads, past, 4)?;
        let Problem { present: [keys, values], scores, .. } = call.problem;
        let flops = call.problem.kernel.flops();
        let routine = Routine::new([&call.output_shape()[..], &keys, &values, &scores], move |io| {
            let mut biased: [Option<Tensor>; 3] = Default::default();
            for index in (0..3).filter(|&index| is_biased[index]) {
                let start: usize = widths[..index].iter().sum();
                let bias = io.input(3).range(start..start + widths[index]);
                biased[index] = Some(with_bias(io.cpu, given[index], io.input(inputs[index]), bias)?);
            }
            let slices =
                [0, 1, 2].map(|index| biased[index].as_ref().map_or(io.input(inputs[index]), Tensor::data));
            let caches =
                [0, 1].map(|index| Cache::new(io.optional_input(6 + index), io.optional_output(1 + index)));
            call.run(io, slices, caches)
        });
        Ok(Routine { flops, ..routine })
    })
}

/// The inputs that hold the query, the key and the value, which may be packed together, and their heads.
fn given_heads(site: &Site, count: usize) -> Result<([usize; 3], [Heads; 3])> {
    let separate = |index: usize| Heads::of(["query", "key", "value"][index], site.shape(index), Some(count));
    let packed = |index: usize, parts: usize, part: usize| match *site.shape(index) {
        [batch, tokens, heads, given, depth] if heads == count && given == parts => {
            let Heads { strides, .. } = Heads::side_by_side([batch, heads, tokens, parts * depth]);
            Ok(Heads { size: [batch, heads, tokens, depth], strides, offset: part * depth })
        }
        ref shape => {
            bail!("input {index} is {shape:?}, but must be [batch, tokens, {count}, {parts}, depth]")
        }
    };
    Ok(match (site.optional(1), site.optional(2)) {
        (Some(_), Some(_)) => ([0, 1, 2], [separate(0)?, separate(1)?, separate(2)?]),
        (Some(_), None) => ([0, 1, 1], [separate(0)?, packed(1, 2, 0)?, packed(1, 2, 1)?]),
        (None, None) => ([0; 3], [packed(0, 3, 0)?, packed(0, 3, 1)?, packed(0, 3, 2)?]),
        (None, Some(_)) => bail!("a value is given without a key"),
    })
}

/// The heads apart, each with its part of `bias` added.
fn with_bias(cpu: &Cpu, heads: Heads, data: Slice, bias: Slice) -> Result<Tensor> {
    let walk = broadcast_to("bias", &[heads.size[1], 1, heads.size[3]], &heads.size)?;
    let (apart, mut sums) = (heads.gather(cpu, data)?, Tensor::zeros(DType::F32, &heads.size)?);
    binary::arithmetic(cpu, Arithmetic::Add, &walk, bias.into(), apart.data().into(), sums.data_mut());
    Ok(sums)
}

/// What follows once the query, the key and the value are there.
struct Call {
    problem: Problem,
    new: [Heads; 2],
    attributes: Attributes,
    /// The input that marks the padding, and whether it does so by where the tokens end and start.
    padding: Option<(usize, bool)>,
}

impl Call {
    fn new(
        site: &Site,
        attributes: Attributes,
        heads: [Heads; 3],
        past: Option<[&[usize]; 2]>,
        mask: usize,
    ) -> Result<Self> {
        let mut problem = Problem::new(heads, past, attributes.scale, Heads::side_by_side)?;
        let [batch, _, queries, keys] = problem.scores;
        // ONNX Runtime then lets the last query see every key, which no definition asks for.
        ensure_supported!(
            !attributes.is_causal || queries <= 1 || problem.past + queries >= keys,
            "unidirectional is not supported with more new keys than queries"
        );
        if let Some(shape) = site.optional(mask).map(|mask| &mask.shape[..]) {
            let penalties = match *shape {
                [len] if len == batch || len == 2 * batch => [batch, 1, 1, keys],
                [rows, columns] => [rows, 1, 1, columns],
                [rows, tokens, columns] => [rows, 1, tokens, columns],
                _ => {
                    return Err(crate::Error::unsupported(format!(
                        "a mask of {shape:?} is not supported with {batch} sequences of {queries} queries and {keys} keys"
                    )));
                }
            };
            problem.kernel.adjustments.push(Adjustment::Add(problem.mask(3, &penalties, keys)?));
        }
        if let Some(bias) = site.optional(SCORE_BIAS) {
            problem.kernel.adjustments.push(Adjustment::Add(problem.mask(4, &bias.shape, keys)?));
        }
        let padding = site.optional(mask).map(|fact| (mask, fact.shape.len() == 1));
        Ok(Self { problem, new: [heads[1], heads[2]], attributes, padding })
    }

    fn output_shape(&self) -> [usize; 3] {
        let [batch, heads, queries, _] = self.problem.scores;
        [batch, queries, heads * self.problem.kernel.sizes.value_depth]
    }

    fn run(
        &self,
        io: &mut Io,
        [query, key, value]: [Slice; 3],
        [mut keys, mut values]: [Cache; 2],
    ) -> Result<()> {
        let (cpu, Problem { kernel, scores: [.., queries, total], past, .. }) = (io.cpu, &self.problem);
        let penalties =
            self.padding.map(|(input, by_ends)| self.penalties(&read(cpu, io.input(input)), by_ends));
        let penalties = penalties.transpose()?;
        let slices = [
            Some(query),
            Some(keys.append(cpu, self.new[0], key)?),
            Some(values.append(cpu, self.new[1], value)?),
            penalties.as_deref().map(Slice::from),
            io.optional_input(SCORE_BIAS),
        ];
        // A single query is the newest token, so it sees every key.
        let is_causal = self.attributes.is_causal && *queries > 1;
        let visible = |_, query: usize| 0..if is_causal { (past + query + 1).min(*total) } else { *total };
        let inputs = Inputs { slices: &slices, visible: &visible };
        kernel.run(cpu, inputs, io.output(0));
        if let Some(scores) = io.optional_output(3) {
            kernel.scores(cpu, inputs, Scores::Adjusted, scores);
        }
        Ok(())
    }

    /// What to add to the scores for the padding that `mask` describes.
    fn penalties(&self, mask: &[i64], by_ends: bool) -> Result<Vec<f32>> {
        let penalty = |is_token: bool| if is_token { 0.0 } else { self.attributes.penalty };
        if !by_ends {
            return Ok(halt::collected(mask.iter().map(|&mark| penalty(mark > 0))));
        }
        let (batch, keys) = (self.problem.scores[0], self.problem.scores[3] as i64);
        if let Some(position) = mask.iter().find(|position| !(0..=keys).contains(position)) {
            bail!("the mask holds the position {position}, but there are {keys} keys")
        }
        let tokens = (0..batch).map(|row| mask.get(batch + row).copied().unwrap_or(0)..mask[row]);
        Ok(halt::collected(
            tokens.flat_map(|tokens| (0..keys).map(move |key| penalty(tokens.contains(&key)))),
        ))
    }
}
