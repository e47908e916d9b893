//! Where GroupQueryAttention's new tokens go among the past ones.

use std::sync::Arc;

use halfwise_graph::DType;

use super::traced::TracedHeads;
use crate::Result;
use crate::ir::{Len, Op, Symbols};
use crate::operator::{Routine, RoutineFn, Setting, Traced, Tracer};

/// The sequences of a batch, which may differ in length.
pub(super) struct Placement {
    /// For each, the position of its first new token, and the number of its tokens afterwards.
    pub sequences: Vec<[Len; 2]>,
    /// The tokens that the present has room for.
    pub room: Len,
    /// Whether the new tokens are the first, whatever the past holds.
    pub is_prompt: bool,
    /// Whether each sequence's new tokens follow the whole of the past, and end the present.
    appends: bool,
}

impl Placement {
    /// `lasts` is the position of each sequence's last token, `total` the longest that any may be, and `past` and
    /// `new` are the tokens that the inputs have room for.
    pub fn new(symbols: &Symbols, lasts: &[Len], [total, past, new]: [&Len; 3]) -> Result<Self> {
        ensure!(
            !symbols.less(total, new),
            "total_sequence_length is {total:?}, but there are {new:?} new tokens"
        );
        let (is_prompt, both) = (symbols.equal(total, new), past + new);
        let room = if symbols.equal(total, &both) { both.clone() } else { symbols.max(total, past) };
        let sequence = |last: &Len| {
            let end = last + 1;
            if symbols.equal(&end, &both) && room == both {
                return Ok([past.clone(), both.clone()]);
            }
            let is_inside = !symbols.less(last, &Len::ZERO) && symbols.less(last, total);
            ensure!(is_inside, "seqlens_k holds {last:?}, but total_sequence_length is {total:?}");
            // A prompt may be padded at its end. Later tokens are the last of their sequence.
            let first = if is_prompt { Len::ZERO } else { &end - new };
            ensure!(
                !symbols.less(&first, &Len::ZERO) && !symbols.less(past, &first),
                "seqlens_k makes a sequence {end:?} tokens long, but there are {past:?} past and {new:?} new ones"
            );
            Ok([first, end])
        };
        let sequences: Vec<_> = lasts.iter().map(sequence).collect::<Result<_>>()?;
        let appends = room == both && sequences.iter().all(|[first, _]| first == past);
        Ok(Self { sequences, room, is_prompt, appends })
    }

    /// The position of each sequence's first new token.
    pub fn firsts(&self) -> Vec<Len> {
        self.sequences.iter().map(|[first, _]| first.clone()).collect()
    }

    /// The present keys or values, of `dtype`.
    pub fn present(
        &self,
        tracer: &mut Tracer,
        past: Option<&Traced>,
        new: &TracedHeads,
        dtype: DType,
    ) -> Result<TracedHeads> {
        if self.appends {
            return match past {
                Some(past) => new.after(tracer, past),
                None => new.apart(tracer, dtype),
            };
        }
        let (mut heads, places) =
            (new.apart(tracer, dtype)?, [vec![self.room.clone()], self.firsts()].concat());
        let places = tracer.intermediate(Op::Lengths(places), DType::I64, &[&new.size[0] + 1])?;
        let (inputs, routine) = ([Some(heads.value()), past.cloned(), Some(places)], ragged());
        let present =
            tracer.part_with_settings(&inputs, vec![2], &[Some(dtype)], |it| it.opaque(&routine))?;
        let present = present.into_iter().flatten().next().expect("it has a type");
        (heads.buffer, heads.size[2]) = (present.buffer, self.room.clone());
        present.shape.iter().zip(&heads.size).for_each(|(own, len)| tracer.symbols.assume_equal(own, len));
        Ok(heads)
    }
}

/// Writes each sequence's past tokens, its new ones and then zeros. It takes the new tokens, the past, and a list of
/// the room and the position of each sequence's first new token.
fn ragged() -> Arc<RoutineFn> {
    Arc::new(|site| {
        let places = site.values::<i64>(&Setting::Input(2)).expect("it is given");
        let (&[batch, heads, tokens, depth], room) = (site.shape(0), places[0] as usize) else {
            unreachable!("it has four axes")
        };
        let past_len = site.optional(1).map_or(0, |past| past.shape[2]);
        Ok(Routine::new([[batch, heads, room, depth]], move |io| {
            let (new, past) =
                (io.input(0).bytes(), io.optional_input(1).map_or(&[][..], |past| past.bytes()));
            let token = depth * io.input(0).dtype().size();
            io.cpu.for_each_piece(io.output(0), room * depth, |start, present| {
                let head = start / (room * depth);
                let (kept, rest) = present.bytes().split_at_mut(places[1 + head / heads] as usize * token);
                let (added, unused) = rest.split_at_mut(tokens * token);
                kept.copy_from_slice(&past[head * past_len * token..][..kept.len()]);
                added.copy_from_slice(&new[head * added.len()..][..added.len()]);
                unused.fill(0);
            });
            Ok(())
        }))
    })
}
