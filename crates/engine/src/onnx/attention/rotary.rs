//! Rotary position embedding.

use halfwise_kernels::{Scratch, halt, staging, vectorized};

use super::head_count;
use super::heads::Heads;
use crate::Result;
use crate::cpu::movement::for_each_band;
use crate::cpu::movement::position;
use crate::cpu::numeric::read;
use crate::operator::{Io, Loader, Operator, Routine, Site};

pub fn rotary_embedding(node: &mut Loader) -> Result<Operator> {
    (0..3).try_for_each(|index| node.vector_dtype(index).map(drop))?;
    let (count, is_interleaved) = (head_count(node, "num_heads")?, node.flag("interleaved")?);
    let rotated = node.int("rotary_embedding_dim")?.filter(|&len| len != 0);
    Operator::opaque(move |site| {
        let shape = site.shape(0);
        let heads = Heads::of("input", shape, count.filter(|_| shape.len() != 4))?;
        let depth = heads.size[3] as i64;
        let rotated = rotated.unwrap_or(depth);
        ensure!(
            (0..=depth).contains(&rotated) && rotated % 2 == 0,
            "{rotated} elements of each head of {depth} cannot be rotated in pairs"
        );
        let pairs = rotated as usize / 2;
        let rotation = Rotation { heads, pairs, is_interleaved, angles: angle_rows(site, heads, pairs)? };
        Ok(Routine::new([shape], move |io| rotation.run(io)).with_any_vector_types())
    })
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

struct Rotation {
    heads: Heads,
    pairs: usize,
    /// Whether a pair is two neighbours, rather than one element from each half.
    is_interleaved: bool,
    angles: usize,
}

impl Rotation {
    fn run(&self, io: &mut Io) -> Result<()> {
        let rows: Vec<usize> = match io.optional_input(3) {
            Some(ids) => {
                read(io.cpu, ids).iter().map(|&id| position(id, self.angles)).collect::<Result<_>>()?
            }
            None => halt::collected(0..self.angles),
        };
        let (Heads { size: [_, _, tokens, depth], strides, .. }, pairs) = (self.heads, self.pairs);
        let (isa, [input, cosines, sines]) = (io.cpu.isa(), [0, 1, 2].map(|index| io.input(index)));
        for_each_band(io.cpu, io.output(0), depth, |first, mut band| {
            let [mut values, mut cosine, mut sine] = [band.len(), pairs, pairs].map(Scratch::new);
            staging::widen(isa, input.range(first * depth..first * depth + band.len()), &mut values);
            let mut loaded = None;
            for (start, head) in (first * depth..).step_by(depth).zip(values.chunks_exact_mut(depth)) {
                let row = rows[(start / strides[0] * tokens + start / strides[2] % tokens) % rows.len()];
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
