//! The cuDNN engine that was chosen for each problem, in this process or in an earlier one.

use std::collections::HashMap;
use std::sync::Mutex;

use crate::nvidia::cudnn::{Attention, Convolution, Engine, Tail};
use crate::{Gpu, Result, lock};

/// Inputs of ever new shapes must not fill the memory with engines.
const MAX_CHOICES: usize = 4096;

pub(crate) type Choices = Mutex<HashMap<Problem, Option<Choice>>>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Problem {
    /// With the tail that an engine may apply.
    Convolution(Convolution, Option<Tail>),
    /// With whether a query that sees no key gets zeros.
    Attention(Attention, bool),
}

#[derive(Clone)]
pub(crate) struct Choice {
    pub engine: Engine,
    pub applies_tail: bool,
}

impl Choice {
    fn save(&self) -> Result<Vec<u8>> {
        Ok([vec![self.applies_tail.into()], self.engine.save()?].concat())
    }
}

impl Gpu {
    /// `search` is the last resort. It may find that no engine will do, and says whether its finding is sure
    /// enough to keep on disk. A choice that comes from there must pass `check`.
    pub(super) fn choose(
        &'static self,
        problem: Problem,
        check: impl FnOnce(&Choice) -> bool,
        search: impl FnOnce() -> Result<(Option<Choice>, bool)>,
    ) -> Result<Option<Choice>> {
        if let Some(known) = lock(&self.choices).get(&problem) {
            return Ok(known.clone());
        }
        let cudnn = &self.libraries()?.0;
        let key = (cudnn.versions, problem);
        let stored = self.cache.get(key).and_then(|bytes| {
            let Some((&applies_tail, saved)) = bytes.split_first() else { return Some(None) };
            let choice = Choice { engine: cudnn.restore(saved).ok()?, applies_tail: applies_tail != 0 };
            check(&choice).then_some(Some(choice))
        });
        let (choice, is_kept) = stored.map_or_else(search, |choice| Ok((choice, false)))?;
        if is_kept && let Ok(bytes) = choice.as_ref().map_or(Ok(Vec::new()), Choice::save) {
            self.cache.put(key, &bytes);
        }
        let mut choices = lock(&self.choices);
        if choices.len() >= MAX_CHOICES {
            choices.clear();
        }
        Ok(choices.entry(problem).or_insert(choice).clone())
    }
}
