//! `--tokens`: stepping a language model, so that every run has a length of its own.

use halfwise::data::Sample;
use halfwise::{DType, Session, Step, Stream, Tensor, Value, ValueInfo, ValueRef, ops};

use crate::args::Decoding;
use crate::{Failure, Result};

/// A stream feeds this by itself. In a seeded sample it is true.
const HAS_PAST: &str = "use_cache_branch";

pub struct Decoder<'a> {
    session: &'a Session,
    options: &'a Decoding,
    stream: Stream,
    /// Each output that is part of the cache, and the input that it feeds.
    state: Vec<(String, String)>,
    /// For the inputs that have nothing to do with the tokens.
    others: &'a Sample,
    batch: usize,
    /// The tokens so far.
    length: usize,
    /// In the order of `state`, if it is fed back.
    cache: Vec<Value>,
}

/// Those of one run that are not part of the cache.
pub type Outputs = Vec<(ValueInfo, Value)>;

impl<'a> Decoder<'a> {
    pub fn new(
        session: &'a Session,
        options: &'a Decoding,
        others: &'a Sample,
        batch: usize,
    ) -> Result<Self> {
        let has_tokens = session.inputs().iter().any(|input| input.name() == "input_ids");
        let Some(stream) = session.stream().ok().filter(|_| has_tokens) else {
            return Err(Failure::new(
                "--tokens needs a decoder, with input_ids, past_key_values.* inputs and present.* outputs",
            ));
        };
        let state = stream.state().map(|(output, input)| (output.to_owned(), input.to_owned())).collect();
        Ok(Self { session, options, stream, state, others, batch, length: 0, cache: Vec::new() })
    }

    /// Starts afresh with the prompt. That goes through the stream, which knows what an empty cache is.
    pub fn read_prompt(&mut self) -> Result<()> {
        self.stream.reset();
        self.length = 0;
        let tokens = self.advance(self.options.prompt.get())?;
        let wanted = self.state.iter().filter(|_| self.options.feed_back).map(|(output, _)| &**output);
        let feeds = feeds(&tokens, self.others, &self.state, false);
        self.cache = self.stream.run_outputs(&Vec::from_iter(wanted), &feeds)?;
        Ok(())
    }

    /// There are steps only if it `is_profiled`.
    pub fn read_token(&mut self, is_profiled: bool) -> Result<(Outputs, Vec<Step>)> {
        let tokens = self.advance(1)?;
        let mut feeds = feeds(&tokens, self.others, &self.state, self.options.feed_back);
        let pasts = self.state.iter().zip(&self.cache);
        feeds.extend(pasts.map(|((_, input), value)| (&**input, ValueRef::from(value))));
        let (values, steps) = match (self.options.feed_back, is_profiled) {
            (true, true) => self.session.profile(&feeds)?,
            (true, false) => (self.session.run(&feeds)?, Vec::new()),
            (false, true) => self.stream.profile(&feeds)?,
            (false, false) => (self.stream.run(&feeds)?, Vec::new()),
        };
        let place = |output: &ValueInfo| self.state.iter().position(|(name, _)| name == output.name());
        let given = self.session.outputs().iter().filter(|it| self.options.feed_back || place(it).is_none());
        let mut outputs = Vec::new();
        for (output, value) in given.zip(values) {
            match place(output) {
                None => outputs.push((output.clone(), value)),
                // A merged decoder gives its encoder's cache only once.
                Some(_) if value.as_tensor().is_ok_and(|tensor| tensor.shape().contains(&0)) => {}
                Some(place) => self.cache[place] = value,
            }
        }
        Ok((outputs, steps))
    }

    /// The inputs that tell of the next `count` tokens.
    fn advance(&mut self, count: usize) -> Result<Vec<(&'a str, Tensor)>> {
        let (session, positions) = (self.session, self.length..self.length.saturating_add(count));
        self.length = positions.end;
        let words = session.outputs().iter().find(|it| it.name() == "logits").and_then(ValueInfo::shape);
        let words = words.and_then(|shape| shape.last()?.fixed()).map_or(2, |words| words.max(1));
        let mut tensors = Vec::new();
        for input in session.inputs() {
            let (len, value): (usize, &dyn Fn(usize) -> usize) = match input.name() {
                "input_ids" => (count, &|at| (positions.start + at + 1).wrapping_mul(2_654_435_761) % words),
                "position_ids" | "cache_position" => (count, &|at| positions.start + at),
                "attention_mask" => (positions.end, &|_| 1),
                _ => continue,
            };
            let has_batch = input.shape().is_none_or(|shape| shape.len() > 1);
            let mut tensor = Tensor::zeros(DType::I64, &[self.batch, len][usize::from(!has_batch)..])?;
            for (index, element) in tensor.view_mut().into_slice::<i64>()?.iter_mut().enumerate() {
                *element = value(index % len) as i64;
            }
            tensors.push((input.name(), ops::cast(&tensor, input.dtype().unwrap_or(DType::I64))?));
        }
        Ok(tensors)
    }
}

/// Every input but the cache.
fn feeds<'a>(
    tokens: &'a [(&'a str, Tensor)],
    others: &'a Sample,
    state: &[(String, String)],
    tells_of_past: bool,
) -> Vec<(&'a str, ValueRef<'a>)> {
    let mut feeds = others.feeds();
    feeds.retain(|&(name, _)| {
        let is_given = tokens.iter().any(|it| it.0 == name) || state.iter().any(|it| it.1 == name);
        !is_given && (tells_of_past || name != HAS_PAST)
    });
    feeds.extend(tokens.iter().map(|(name, tensor)| (*name, tensor.into())));
    feeds
}
