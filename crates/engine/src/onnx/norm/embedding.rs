//! ONNX Runtime's EmbedLayerNormalization: the norm of a token's word, position and segment embeddings.

use std::sync::Arc;

use halfwise_graph::DType;
use halfwise_kernels::{self as kernels, halt};

use super::row::Normalisation;
use crate::Result;
use crate::cpu::numeric::read;
use crate::ir::{Description, Len, Op};
use crate::onnx::index::check_indices;
use crate::onnx::movement::Selection;
use crate::onnx::support::parts::{add, cast, part};
use crate::operator::{Layout, Loader, Operator, Routine, RoutineFn, Site, Traced, Tracer};

const WORD_IDS: usize = 0;
const SEGMENT_IDS: usize = 1;
const WORDS: usize = 2;
const POSITIONS: usize = 3;
const SEGMENTS: usize = 4;
const SCALE: usize = 5;
const BIAS: usize = 6;
const MASK: usize = 7;
const POSITION_IDS: usize = 8;

pub fn embed_layer_normalization(node: &mut Loader) -> Result<Operator> {
    for index in (0..=POSITION_IDS).filter(|&index| node.has_input(index)) {
        match index {
            WORDS..=BIAS => node.vector_dtype(index).map(drop)?,
            _ => check_indices(node, index)?,
        }
    }
    ensure!(
        node.has_input(SEGMENT_IDS) == node.has_input(SEGMENTS),
        "segment_ids and segment_embedding must be given together"
    );
    // It says only whether the node has its second output.
    node.int("mask_index_type")?;
    let norm = Normalisation::new(-1, true, node.float("epsilon")?.unwrap_or(1e-12), true);
    let count_tokens: Arc<RoutineFn> = Arc::new(count_tokens);
    Operator::traced(move |tracer| {
        check_shapes(tracer)?;
        let (words, positions) = (look_up(tracer, WORDS, WORD_IDS)?, positions(tracer)?);
        let mut sum = add(tracer, [&words, &positions], DType::F32)?;
        if tracer.optional(SEGMENTS).is_some() {
            let segments = look_up(tracer, SEGMENTS, SEGMENT_IDS)?;
            sum = add(tracer, [&sum, &segments], DType::F32)?;
        }
        let dtypes = [0, 1, 2].map(|index| tracer.dtypes().get(index).copied().flatten());
        let inputs = [Some(&sum), tracer.optional(SCALE), tracer.optional(BIAS)].map(|input| input.cloned());
        let mut outputs = tracer.part(&inputs, &dtypes[..1], |tracer| norm.trace(tracer))?;
        let inputs = [WORD_IDS, MASK].map(|index| tracer.optional(index).cloned());
        let count = |dtype| part(tracer, &inputs, dtype, |tracer| tracer.opaque(&count_tokens));
        outputs.push(dtypes[1].map(count).transpose()?);
        outputs.push(dtypes[2].map(|dtype| cast(tracer, &sum, dtype)).transpose()?);
        Ok(outputs)
    })
}

fn check_shapes(tracer: &Tracer) -> Result<()> {
    let (ids, words, symbols) = (tracer.shape(WORD_IDS), tracer.shape(WORDS), tracer.symbols);
    ensure!(ids.len() == 2, "input_ids is {ids:?}, but must be [batch, tokens]");
    ensure!(words.len() == 2, "word_embedding is {words:?}, but must be a matrix");
    let given = |(index, name)| Some((index, name, &tracer.optional(index)?.shape));
    let tables = [(POSITIONS, "position_embedding"), (SEGMENTS, "segment_embedding")];
    for (_, name, shape) in tables.into_iter().filter_map(given) {
        let fits = shape.len() == 2 && symbols.equal(&shape[1], &words[1]);
        ensure!(fits, "{name} is {shape:?}, but word_embedding is {words:?}");
    }
    let by_token = [(SEGMENT_IDS, "segment_ids"), (MASK, "mask"), (POSITION_IDS, "position_ids")];
    for (index, name, shape) in by_token.into_iter().filter_map(given) {
        let is_shared = || index == POSITION_IDS && symbols.all_equal(shape, &[Len::ONE, ids[1].clone()]);
        ensure!(
            symbols.all_equal(shape, ids) || is_shared(),
            "{name} is {shape:?}, but input_ids is {ids:?}"
        );
    }
    Ok(())
}

/// The rows of the input `table` that the input `ids` names.
fn look_up(tracer: &mut Tracer, table: usize, ids: usize) -> Result<Traced> {
    let Traced { dtype, shape, .. } = tracer.input(table);
    let (table, indices) = (tracer.buffer(table, Layout::Plain)?, tracer.buffer(ids, Layout::Plain)?);
    let op = Op::Gather { table, indices, len: shape[0].clone(), run: shape[1].clone() };
    tracer.intermediate(op, *dtype, &[tracer.shape(ids), &shape[1..]].concat())
}

/// Without their ids, the tokens take the table's first rows.
fn positions(tracer: &mut Tracer) -> Result<Traced> {
    if tracer.optional(POSITION_IDS).is_some() {
        return look_up(tracer, POSITIONS, POSITION_IDS);
    }
    let (table, tokens) = (tracer.input(POSITIONS), &tracer.shape(WORD_IDS)[1]);
    let rows = &table.shape[0];
    ensure!(!tracer.symbols.less(rows, tokens), "there are {tokens:?} tokens, but only {rows:?} positions");
    let first = Selection::all(table).narrow(0, &Len::ZERO, tokens.clone(), 1);
    part(tracer, &[Some(table.clone())], table.dtype, |tracer| first.trace(tracer, Layout::Plain))
}

/// From the ids and perhaps a mask to the number of ones in each row of the mask.
fn count_tokens(site: &Site) -> Result<Routine> {
    let (batch, tokens) = (site.shape(0)[0], site.shape(0)[1]);
    let routine = Routine::new([[batch]], move |io| {
        let mut counts = halt::filled(0i64, batch);
        if let Some(mask) = io.optional_input(1).filter(|_| tokens > 0) {
            for (count, row) in counts.iter_mut().zip(read::<i64>(io.cpu, mask).chunks(tokens)) {
                *count = row.iter().filter(|&&mark| mark == 1).count() as i64;
            }
        }
        kernels::cast::cast(io.cpu, counts[..].into(), io.output(0), false);
        Ok(())
    });
    Ok(routine.described(|| Description::CountOfOnes))
}
