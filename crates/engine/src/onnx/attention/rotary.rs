//! Rotary position embedding.

use std::sync::Arc;

use halfwise_kernels::{Scratch, halt, staging, vectorized};

use super::head_count;
use super::heads::Heads;
use crate::Result;
use crate::cpu::movement::{for_each_band, position};
use crate::cpu::numeric::read;
use crate::ir::{Description, Positions, Rotation};
use crate::operator::{Io, Loader, Operator, Routine, RoutineFn, Site};

pub fn rotary_embedding(node: &mut Loader) -> Result<Operator> {
    (0..3).try_for_each(|index| node.vector_dtype(index).map(drop))?;
    let (count, is_interleaved) = (head_count(node, "num_heads")?, node.flag("interleaved")?);
    let rotated = node.int("rotary_embedding_dim")?.filter(|&len| len != 0);
    Operator::opaque(move |site| {
        let shape = site.shape(0);
        let heads = Heads::of("input", shape, count.filter(|_| shape.len() != 4))?;
        let pairs = pair_count(heads, rotated.unwrap_or(heads.size[3] as i64))?;
        let (angles, positions) = (angle_rows(site, heads, pairs)?, Positions::Standard);
        Ok(Rotation::of(heads, pairs, is_interleaved, angles, positions).routine(shape))
    })
}

/// ONNX Runtime's has the positions before the tables.
pub fn microsoft_rotary_embedding(node: &mut Loader) -> Result<Operator> {
    [0, 2, 3].into_iter().try_for_each(|index| node.vector_dtype(index).map(drop))?;
    ensure_supported!(!node.flag("is_packed_batching")?, "is_packed_batching is not supported");
    ensure_supported!(
        node.float("scale")?.is_none_or(|scale| scale == 1.0),
        "a scale other than 1 is not supported"
    );
    let (count, is_interleaved) = (head_count(node, "num_heads")?, node.flag("interleaved")?);
    let rotated = node.int("rotary_embedding_dim")?.filter(|&len| len != 0);
    ensure!(rotated.is_none() || count.is_some(), "rotary_embedding_dim needs num_heads");
    let rotation = by_table(count, rotated, is_interleaved);
    Operator::traced(move |tracer| {
        let inputs = [0, 2, 3, 1].map(|index| tracer.optional(index).cloned());
        tracer.part(&inputs, tracer.dtypes(), |tracer| tracer.opaque(&rotation))
    })
}

/// Rotates as ONNX Runtime's operators do. It takes the heads, the cosines, the sines, and positions that are either
/// each token's or the first token's. By default, as much of a head turns as the tables have angles for.
pub(super) fn by_table(count: Option<usize>, rotated: Option<i64>, is_interleaved: bool) -> Arc<RoutineFn> {
    Arc::new(move |site| {
        let (shape, cosines, sines) = (site.shape(0), site.shape(1), site.shape(2));
        let (&[angles, width], true) = (cosines, cosines == sines) else {
            bail!("the cosines {cosines:?} and sines {sines:?} must be matrices of one size")
        };
        let whole_heads = shape.last().and_then(|len| len.checked_div(2 * width)).filter(|&count| count > 0);
        let heads = Heads::of("input", shape, count.or(whole_heads).filter(|_| shape.len() != 4))?;
        let pairs = pair_count(heads, rotated.unwrap_or(2 * width as i64))?;
        let is_whole = count.is_some() || 2 * pairs == heads.size[3];
        ensure!(pairs == width && is_whole, "the cosines {cosines:?} do not fit the input {shape:?}");
        let [batch, _, tokens, _] = heads.size;
        let positions = match *site.shape(3) {
            [] | [1] => Positions::First,
            [rows] if rows == batch => Positions::First,
            [rows, columns] if (rows == batch || rows == 1) && columns == tokens => Positions::Each,
            ref shape => bail!("the positions {shape:?} do not fit {batch} sequences of {tokens} tokens"),
        };
        Ok(Rotation::of(heads, pairs, is_interleaved, angles, positions).routine(shape))
    })
}

fn pair_count(heads: Heads, rotated: i64) -> Result<usize> {
    let depth = heads.size[3] as i64;
    ensure!(
        (0..=depth).contains(&rotated) && rotated % 2 == 0,
        "{rotated} elements of each head of {depth} cannot be rotated in pairs"
    );
    Ok(rotated as usize / 2)
}

/// The number of rows in the tables of cosines and sines, once they are known to fit.
fn angle_rows(site: &Site, heads: Heads, pairs: usize) -> Result<usize> {
    let ([batch, _, tokens, _], cosines, sines) = (heads.size, site.shape(1), site.shape(2));
    let fits = |rows: usize, columns: usize| (rows == batch || rows == 1) && columns == tokens;
    let rows = match (site.optional(3).map(|positions| &positions.shape[..]), cosines) {
        (Some(&[rows, columns]), &[len, width]) if fits(rows, columns) && width == pairs => Some(len),
        (None, &[rows, columns, width]) if fits(rows, columns) && width == pairs => Some(rows * columns),
        (Some(positions), _) if !matches!(*positions, [rows, columns] if fits(rows, columns)) => {
            bail!("the positions {positions:?} do not fit {batch} sequences of {tokens} tokens")
        }
        _ => None,
    };
    match rows.filter(|_| cosines == sines) {
        Some(rows) => Ok(rows),
        None => bail!(
            "the cosines {cosines:?} and sines {sines:?} do not fit {batch} sequences of {tokens} tokens with {pairs} pairs"
        ),
    }
}

impl Rotation {
    fn of(heads: Heads, pairs: usize, is_interleaved: bool, angles: usize, positions: Positions) -> Self {
        let Heads { size: [_, _, tokens, depth], strides: [sequence, _, token], .. } = heads;
        Self { tokens, depth, strides: [sequence, token], pairs, is_interleaved, angles, positions }
    }

    fn routine(self, shape: &[usize]) -> Routine {
        let routine = Routine::new([shape], move |io| self.run(io));
        routine.with_any_vector_types().described(move || Description::Rotation(self))
    }

    /// Each token's row in the tables. They repeat if all the sequences have the same.
    fn rows(&self, io: &Io) -> Result<Vec<usize>> {
        let Some(ids) = io.optional_input(3) else { return Ok(halt::collected(0..self.angles)) };
        let (ids, angles, tokens) = (read::<i64>(io.cpu, ids), self.angles, self.tokens as i64);
        let row = |id: i64| {
            ensure!(
                (0..angles as i64).contains(&id),
                "position {id} is beyond the {angles} that have angles"
            );
            Ok(id as usize)
        };
        match self.positions {
            Positions::Standard => ids.iter().map(|&id| position(id, angles)).collect(),
            Positions::Each => ids.iter().copied().map(row).collect(),
            Positions::First => {
                ids.iter().flat_map(|id| (0..tokens).map(|token| row(id.saturating_add(token)))).collect()
            }
        }
    }

    fn run(&self, io: &mut Io) -> Result<()> {
        let rows = self.rows(io)?;
        let Self { tokens, depth, strides, pairs, .. } = *self;
        let (isa, [input, cosines, sines]) = (io.cpu.isa(), [0, 1, 2].map(|index| io.input(index)));
        for_each_band(io.cpu, io.output(0), depth, |first, mut band| {
            let [mut values, mut cosine, mut sine] = [band.len(), pairs, pairs].map(Scratch::new);
            staging::widen(isa, input.range(first * depth..first * depth + band.len()), &mut values);
            let mut loaded = None;
            for (start, head) in (first * depth..).step_by(depth).zip(values.chunks_exact_mut(depth)) {
                let row = rows[(start / strides[0] * tokens + start / strides[1] % tokens) % rows.len()];
                if loaded.replace(row) != Some(row) {
                    staging::widen(isa, cosines.range(row * pairs..(row + 1) * pairs), &mut cosine);
                    staging::widen(isa, sines.range(row * pairs..(row + 1) * pairs), &mut sine);
                }
                vectorized!(isa, _simd => self.rotate(head, &cosine, &sine));
            }
            staging::narrow(isa, &values, band.reborrow());
        });
        Ok(())
    }

    #[inline(always)]
    fn rotate(&self, head: &mut [f32], cosines: &[f32], sines: &[f32]) {
        let turned =
            |[x, y]: [f32; 2], (cosine, sine): (&f32, &f32)| [x * cosine - y * sine, x * sine + y * cosine];
        let angles = cosines.iter().zip(sines);
        if self.is_interleaved {
            for (pair, angle) in head.as_chunks_mut().0.iter_mut().zip(angles) {
                *pair = turned(*pair, angle);
            }
        } else {
            let (xs, ys) = head.split_at_mut(self.pairs);
            for ((x, y), angle) in xs.iter_mut().zip(ys).zip(angles) {
                [*x, *y] = turned([*x, *y], angle);
            }
        }
    }
}
