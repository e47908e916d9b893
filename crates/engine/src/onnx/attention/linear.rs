//! Linear attention: each head keeps a matrix, which each token decays, updates and then reads.

use std::borrow::Cow;

use halfwise_graph::{DType, Tensor};
use halfwise_kernels::strided::View;
use halfwise_kernels::{Cpu, SliceMut, cast, halt, vectorized};

use super::heads::Heads;
use super::{head_count, required_head_count};
use crate::Result;
use crate::cpu::numeric::read;
use crate::onnx::support::types::all_vectorised;
use crate::operator::{Io, Loader, Operator, Routine, Site};

const PAST: usize = 3;
const DECAY: usize = 4;
const BETA: usize = 5;

pub fn linear_attention(node: &mut Loader) -> Result<Operator> {
    ensure!(all_vectorised(node)?, "float64 is not supported");
    let rules = [
        ("gated_delta", [true, true]),
        ("gated", [true, false]),
        ("delta", [false, true]),
        ("linear", [false, false]),
    ];
    let needed = node.choice("update_rule", &rules)?;
    for ((index, name), is_needed) in [(DECAY, "decay"), (BETA, "beta")].into_iter().zip(needed) {
        let verb = if is_needed { "needs" } else { "does not take" };
        ensure!(node.has_input(index) == is_needed, "the update_rule {verb} the input \"{name}\"");
    }
    let (queries, keys) =
        (required_head_count(node, "q_num_heads")?, required_head_count(node, "kv_num_heads")?);
    let values = head_count(node, "v_num_heads")?.unwrap_or(keys);
    ensure!(
        queries.is_multiple_of(keys) && values.is_multiple_of(keys) && (queries == keys || values == keys),
        "{queries} query heads, {keys} key heads and {values} value heads do not fit together"
    );
    // Only a hint.
    node.int("chunk_size")?;
    let (scale, keeps_history) = (node.float("scale")?.filter(|&scale| scale != 0.0), node.has_output(2));
    Operator::opaque(move |site| {
        let recurrence = Recurrence::new(site, [queries, keys, values], scale, keeps_history)?;
        let Recurrence { batch, tokens, depths: [depth, value_depth], .. } = recurrence;
        let output = [batch, tokens, queries.max(values) * value_depth];
        let shapes =
            [&output[..], &[batch, values, depth, value_depth], &[batch, tokens, values, depth, value_depth]];
        Ok(Routine::new(shapes, move |io| recurrence.run(io)))
    })
}

#[derive(Clone, Copy)]
struct Recurrence {
    batch: usize,
    tokens: usize,
    /// Of the query, the key and the value. Each value head has a state.
    heads: [usize; 3],
    /// Of a key and of a value.
    depths: [usize; 2],
    scale: f32,
    keeps_history: bool,
}

impl Recurrence {
    fn new(site: &Site, heads: [usize; 3], scale: Option<f32>, keeps_history: bool) -> Result<Self> {
        let size = |index: usize, name| {
            Heads::of(name, site.shape(index), Some(heads[index])).map(|heads| heads.size)
        };
        let ([batch, _, tokens, depth], [.., value_depth]) = (size(0, "query")?, size(2, "value")?);
        let states = [batch, heads[2], depth, value_depth];
        let sizes = [batch, tokens, heads[0], heads[2], depth, value_depth];
        ensure!(depth > 0 && value_depth > 0, "the heads of the query and the value must not be empty");
        ensure!(halfwise_graph::element_count(&sizes).is_some(), "the sizes {sizes:?} are too large");
        let per_token = |widths: &[usize]| widths.iter().map(|&width| vec![batch, tokens, width]).collect();
        let allowed: [(&str, Vec<Vec<usize>>); 6] = [
            ("query", per_token(&[heads[0] * depth])),
            ("key", per_token(&[heads[1] * depth])),
            ("value", per_token(&[heads[2] * value_depth])),
            ("past state", vec![states.to_vec()]),
            ("decay", per_token(&[heads[2], heads[2] * depth])),
            ("beta", per_token(&[heads[2], 1])),
        ];
        for (input, (name, shapes)) in site.inputs.iter().zip(allowed) {
            if let Some(input) = input.as_ref().filter(|input| !shapes.contains(&input.shape)) {
                bail!("the {name} is {:?}, but must be one of {shapes:?}", input.shape)
            }
        }
        let scale = scale.unwrap_or((depth as f32).sqrt().recip());
        Ok(Self { batch, tokens, heads, depths: [depth, value_depth], scale, keeps_history })
    }

    /// The lengths of a state, and of what one token reads from it and leaves of its history.
    fn lens(self) -> [usize; 3] {
        let ([depth, value_depth], readers) = (self.depths, self.heads[0].div_ceil(self.heads[2]));
        [depth * value_depth, readers * value_depth, if self.keeps_history { depth * value_depth } else { 0 }]
    }

    /// Each state head fills a record of its own, from which the outputs are then gathered.
    fn run(self, io: &mut Io) -> Result<()> {
        let (cpu, [state, results, history]) = (io.cpu, self.lens());
        let inputs = std::array::from_fn(|index| {
            io.optional_input(index).map_or_else(Cow::default, |data| read(cpu, data))
        });
        let (heads, record) = (self.heads[2], state + self.tokens * (results + history));
        let mut records = Tensor::zeros(DType::F32, &[self.batch, heads, record])?;
        cpu.for_each_piece(records.data_mut(), record, |start, piece| {
            vectorized!(cpu.isa(), _simd => self.follow(&inputs, start / record, piece.typed()));
        });
        let by_token = |offset, len| {
            let axes =
                [(self.batch, heads * record), (self.tokens, results + history), (heads, record), (len, 1)];
            View::new(offset, axes.map(|(len, stride)| (len, stride as isize)))
        };
        let last_states = View::new(0, [(self.batch * heads, record as isize), (state, 1)]);
        let views = [by_token(state, results), last_states, by_token(state + results, history)];
        views
            .iter()
            .enumerate()
            .try_for_each(|(index, view)| gather(cpu, view, &records, io.optional_output(index)))
    }

    #[inline(always)]
    fn follow(self, inputs: &[Cow<[f32]>; 6], index: usize, record: &mut [f32]) {
        let ([depth, value_depth], [state_len, results_len, history_len]) = (self.depths, self.lens());
        let (sequence, head) = (index / self.heads[2], index % self.heads[2]);
        let (state, steps) = record.split_at_mut(state_len);
        if let Some(past) = inputs[PAST].chunks_exact(state_len).nth(index) {
            state.copy_from_slice(past);
        }
        let mut update = vec![0.0; value_depth];
        for (token, step) in (sequence * self.tokens..).zip(steps.chunks_exact_mut(results_len + history_len))
        {
            halt::checkpoint();
            // The token's elements from this head's place on. An input that is left out has none.
            let from_head = |input: usize, unit: usize| {
                let width = inputs[input].len() / (self.batch * self.tokens);
                &inputs[input][token * width..][..width][head * (width / unit) / self.heads[2] * unit..]
            };
            let (key, decays) = (&from_head(1, depth)[..depth], from_head(DECAY, 1));
            let is_by_row = inputs[DECAY].len() > self.batch * self.tokens * self.heads[2];
            for (row, values) in
                state.chunks_exact_mut(value_depth).enumerate().filter(|_| !decays.is_empty())
            {
                let factor = decays[if is_by_row { row } else { 0 }].exp();
                values.iter_mut().for_each(|value| *value *= factor);
            }
            update.copy_from_slice(&from_head(2, value_depth)[..value_depth]);
            if let Some(beta) = from_head(BETA, 1).first() {
                add_product(&mut update, -1.0, key, state);
                update.iter_mut().for_each(|value| *value *= beta);
            }
            for (row, &factor) in state.chunks_exact_mut(value_depth).zip(key) {
                add_product(row, factor, &[1.0], &update);
            }
            let (results, history) = step.split_at_mut(results_len);
            for (result, query) in
                results.chunks_exact_mut(value_depth).zip(from_head(0, depth).chunks_exact(depth))
            {
                add_product(result, self.scale, query, state);
            }
            history.copy_from_slice(&state[..history_len]);
        }
    }
}

/// `sums += scale · vector × matrix`
#[inline(always)]
fn add_product(sums: &mut [f32], scale: f32, vector: &[f32], matrix: &[f32]) {
    for (element, row) in vector.iter().zip(matrix.chunks_exact(sums.len())) {
        let factor = scale * element;
        sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += factor * value);
    }
}

fn gather(cpu: &Cpu, view: &View, records: &Tensor, output: Option<SliceMut>) -> Result<()> {
    let Some(output) = output else { return Ok(()) };
    let mut values = Tensor::zeros(DType::F32, &[output.len()])?;
    view.copy(cpu, records.data(), values.data_mut());
    cast::cast(cpu, values.data(), output, false);
    Ok(())
}
