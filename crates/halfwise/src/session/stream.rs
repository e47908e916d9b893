//! Runs that keep state between them.

use std::fmt;

use halfwise_session::{Outcome, Pending, State};

use super::job::HostJob;
use super::{Session, Step};
use crate::feeds::check_feeds;
use crate::{Result, Value, ValueRef};

/// Runs of a [`Session`] that keep state between them, as a decoder or a recurrent model needs.
///
/// State starts as zeros, and empty along an axis that grows. An input of it that is fed takes the place of what
/// was kept. A run that fails or is [interrupted](crate::interruptible) changes no state. A stream keeps its
/// session's weights alive, and a session may have many.
///
/// ```
/// use halfwise::{Result, Session, Tensor, Value};
///
/// /// The logits for each of some tokens, fed one at a time.
/// fn read(decoder: &Session, tokens: &[i64]) -> Result<Vec<Value>> {
///     let (mut stream, mut logits) = (decoder.stream()?, Vec::new());
///     for (past, &token) in tokens.iter().enumerate() {
///         let ids = Tensor::new(&[1, 1], &[token])?;
///         let mask = Tensor::new(&[1, past + 1], &vec![1i64; past + 1])?;
///         let feeds = [("input_ids", ids.view().into()), ("attention_mask", mask.view().into())];
///         logits.extend(stream.run_outputs(&["logits"], &feeds)?);
///     }
///     Ok(logits)
/// }
/// ```
pub struct Stream {
    session: Session,
    state: State,
    /// What the run that has begun would make of the state.
    pending: Option<Pending>,
}

impl Session {
    /// Starts a stream that feeds a decoder's `present.*` outputs back as its `past_key_values.*` inputs.
    pub fn stream(&self) -> Result<Stream> {
        Ok(self.stream_of(State::of_decoder(&self.guarded)?))
    }

    /// Starts a stream whose `state` is pairs of an output and the input that it feeds in the next run.
    pub fn stream_with(&self, state: &[(&str, &str)]) -> Result<Stream> {
        Ok(self.stream_of(State::new(&self.guarded, state)?))
    }

    fn stream_of(&self, state: State) -> Stream {
        let session =
            Self { model: self.model.clone(), cuda: self.cuda.clone(), guarded: self.guarded.clone() };
        Stream { session, state, pending: None }
    }
}

impl Stream {
    /// Each output that is kept, and the input that it feeds.
    pub fn state(&self) -> impl Iterator<Item = (&str, &str)> {
        self.state.pairs()
    }

    /// Computes the outputs that are not state, in the model's order, and keeps the new state.
    pub fn run(&mut self, feeds: &[(&str, ValueRef)]) -> Result<Vec<Value>> {
        let outputs = self.execute(&self.state.other_outputs(), feeds, false)?.0;
        self.commit();
        Ok(outputs)
    }

    /// Like [`run`](Self::run), returning the outputs named, in that order. They may include copies of the state.
    pub fn run_outputs(&mut self, names: &[&str], feeds: &[(&str, ValueRef)]) -> Result<Vec<Value>> {
        self.begin(names, feeds).inspect(|_| self.commit())
    }

    /// Like [`run`](Self::run), also timing each step.
    pub fn profile(&mut self, feeds: &[(&str, ValueRef)]) -> Result<(Vec<Value>, Vec<Step>)> {
        self.execute(&self.state.other_outputs(), feeds, true).inspect(|_| self.commit())
    }

    /// Forgets the state, so that the next run is a first one.
    pub fn reset(&mut self) {
        self.pending = None;
        self.state.reset();
    }

    /// [`run_outputs`](Self::run_outputs) in two halves, for Python, which may raise between them.
    #[doc(hidden)]
    pub fn begin(&mut self, names: &[&str], feeds: &[(&str, ValueRef)]) -> Result<Vec<Value>> {
        Ok(self.execute(&self.session.positions(names)?, feeds, false)?.0)
    }

    #[doc(hidden)]
    pub fn commit(&mut self) {
        self.pending.take().into_iter().for_each(|pending| self.state.commit(pending));
    }

    fn execute(
        &mut self,
        wanted: &[usize],
        feeds: &[(&str, ValueRef)],
        is_profiled: bool,
    ) -> Result<(Vec<Value>, Vec<Step>)> {
        let Self { session, state, pending } = self;
        *pending = None;
        session.model.within_limits(|| {
            check_feeds(&session.model, feeds, |name| state.supplies(name))?;
            let declared = |&(name, value)| Some((session.model.input(name)?, value));
            let job = HostJob::new(
                &session.model,
                feeds.iter().filter_map(declared).collect(),
                Vec::new(),
                is_profiled,
            )?;
            let Outcome { outputs, steps, change } =
                state.run(&Vec::from_iter(job.named()), wanted, is_profiled)?;
            let public = |(&place, value): (&usize, _)| job.public_value(&session.outputs()[place], value);
            let outputs = wanted.iter().zip(outputs).map(public).collect::<Result<_>>()?;
            *pending = Some(change);
            Ok((outputs, session.public_steps(steps)))
        })
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("session", &self.session).finish_non_exhaustive()
    }
}
