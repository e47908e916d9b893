//! The cuDNN engine that was chosen for each problem, in this process or in an earlier one.

use std::collections::HashMap;
use std::sync::Mutex;

use crate::nvidia::cudnn::{Convolution, Engine, Tail};
use crate::{Gpu, Result, lock};

/// Inputs of ever new shapes must not fill the memory with engines.
const MAX_CHOICES: usize = 4096;

pub(crate) type Choices = Mutex<HashMap<Problem, Choice>>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Problem {
    /// With the tail that an engine may apply.
    Convolution(Convolution, Option<Tail>),
}

#[derive(Clone)]
pub(crate) struct Choice {
    pub engine: Engine,
    pub applies_tail: bool,
}

impl Gpu {
    /// `search` is the last resort, and says whether its choice is sure enough to keep on disk. One that
    /// comes from there must pass `check`.
    pub(super) fn choose(
        &'static self,
        problem: Problem,
        check: impl FnOnce(&Choice) -> bool,
        search: impl FnOnce() -> Result<(Choice, bool)>,
    ) -> Result<Choice> {
        if let Some(known) = lock(&self.choices).get(&problem) {
            return Ok(known.clone());
        }
        let cudnn = &self.libraries()?.0;
        let key = (cudnn.versions, problem);
        let stored = self.cache.get(key).and_then(|bytes| {
            let (&applies_tail, saved) = bytes.split_first()?;
            Some(Choice { engine: cudnn.restore(saved).ok()?, applies_tail: applies_tail != 0 })
        });
        let (choice, is_kept) = stored.filter(check).map_or_else(search, |choice| Ok((choice, false)))?;
        if is_kept && let Ok(saved) = choice.engine.save() {
            self.cache.put(key, &[&[choice.applies_tail.into()], &saved[..]].concat());
        }
        let mut choices = lock(&self.choices);
        if choices.len() >= MAX_CHOICES {
            choices.clear();
        }
        Ok(choices.entry(problem).or_insert(choice).clone())
    }
}
