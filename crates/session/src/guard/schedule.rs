//! Which runs are checked. It counts runs and not time, so that a session's results repeat.

use std::collections::VecDeque;

use halfwise_convert::RowRanges;

use super::footprint::Footprint;

/// However long a session lives, one run in this many is checked.
const LONGEST_GAP: u64 = 2048;
/// After a miss, and while the next error could pass the tolerance, every run is checked, up to this many checks.
const UNBROKEN_CHECKS: u64 = 24;
/// A verified file starts as if it had had this many runs.
const HEAD_START: u64 = 4;
/// The checks that say how near the tolerance the next run may come.
const RECENT: usize = 4;
/// By what factor that run's error is taken to exceed the worst of theirs at least, by their number.
const CAUTION: [f64; RECENT] = [8.0, 3.0, 1.5, 1.2];
/// How many of the inputs that raised an error are remembered.
const MOST_RAISED: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Due {
    No,
    Now,
    /// The run is unlike those checked, but a check that is under way may yet cover it.
    UnlessCovered,
}

#[derive(Default)]
pub(super) struct Schedule {
    inputs: RowRanges,
    outputs: RowRanges,
    /// Whether float32 too was seen to make NaN of finite inputs.
    yields_nan: bool,
    raised: VecDeque<RowRanges>,
    /// Since the types last changed: the runs, the checks, and the run to be checked next.
    runs: u64,
    checks: u64,
    next: u64,
    /// How many runs in a row were due but repeated an input that was checked.
    repeats: u64,
    /// The risks that the last checks found, as shares of the tolerance.
    risks: VecDeque<f64>,
    /// How often lost bits were repaired.
    misses: usize,
}

impl Schedule {
    /// Starts with the inputs that a conversion verified, which may be none.
    pub fn new(verified: RowRanges) -> Self {
        if verified.is_empty() {
            return Self::default();
        }
        let mut schedule =
            Self { inputs: verified, runs: HEAD_START, risks: [0.0].into(), ..Self::default() };
        schedule.plan_next();
        schedule
    }

    pub fn count_run(&mut self, run: &Footprint) -> Due {
        self.runs += 1;
        // A conversion records no outputs, so those of the first run that it vouches for stand in.
        if self.outputs.is_empty() && self.covers_inputs(run) {
            self.outputs.widen(&run.outputs);
        }
        if self.runs >= self.next {
            // Other threads go on while this one checks.
            self.plan_next();
            Due::Now
        } else if run.makes_nan && !self.yields_nan || self.raised.iter().any(|it| run.inputs.covers(it, 0.5))
        {
            Due::Now
        } else if self.covers(run) {
            Due::No
        } else {
            Due::UnlessCovered
        }
    }

    pub fn covers(&self, run: &Footprint) -> bool {
        self.covers_inputs(run) && (run.outputs.is_empty() || self.outputs.covers(&run.outputs, 1.0))
    }

    fn covers_inputs(&self, run: &Footprint) -> bool {
        !self.risks.is_empty() && self.inputs.covers(&run.inputs, if self.misses > 0 { 0.5 } else { 1.0 })
    }

    pub fn misses(&self) -> usize {
        self.misses
    }

    /// Notes a check that found this `risk`. Returns whether its inputs were unlike those before.
    pub fn passed(&mut self, run: &Footprint, risk: f64) -> bool {
        let is_new = !self.covers_inputs(run);
        self.widen(run);
        self.risks.truncate(RECENT - 1);
        self.risks.push_front(risk);
        (self.checks, self.repeats) = (self.checks + 1, 0);
        self.plan_next();
        is_new
    }

    /// Notes a run that needs no check because an equal one had it. That says nothing of other inputs.
    pub fn repeated(&mut self, run: &Footprint) {
        self.widen(run);
        self.repeats += 1;
        self.next = self.runs + self.repeats.min(LONGEST_GAP);
    }

    /// Starts afresh with new types. They round less, so the inputs that were checked still hold.
    pub fn repaired(&mut self, run: &Footprint, risk: f64, has_drifted: bool) {
        (self.runs, self.checks, self.misses) = (1, 0, self.misses + usize::from(has_drifted));
        self.risks.clear();
        self.passed(&Footprint { inputs: run.inputs.clone(), ..Footprint::default() }, risk);
    }

    /// Notes a miss that was not repaired, so that every input like it is checked.
    pub fn raised(&mut self, run: &Footprint) {
        if !self.raised.contains(&run.inputs) {
            self.raised.truncate(MOST_RAISED - 1);
            self.raised.push_front(run.inputs.clone());
        }
    }

    fn widen(&mut self, run: &Footprint) {
        self.inputs.widen(&run.inputs);
        self.outputs.widen(&run.outputs);
        self.yields_nan |= run.makes_nan;
    }

    /// Checks thin out quickly if the risks are small or steady, and slowly if not.
    fn plan_next(&mut self) {
        let (least, worst) =
            self.risks.iter().fold((f64::MAX, 0f64), |(low, high), &it| (low.min(it), high.max(it)));
        let caution = (worst / least).min(CAUTION[0]).max(CAUTION[self.risks.len().saturating_sub(1)]);
        let gap = match !self.risks.is_empty() && worst * caution <= 1.0 {
            true if self.misses == 0 => 3 * self.runs,
            // After a miss, a few small errors prove little: one input in ten may lose ten times as much.
            _ if self.checks < UNBROKEN_CHECKS => 1,
            true => self.runs / 2,
            false => self.runs / 4,
        };
        self.next = self.runs + gap.clamp(1, LONGEST_GAP);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The runs that are checked among the first `count`, if the checks find these risks in turn.
    fn checked(count: u64, risks: &[f64]) -> Vec<u64> {
        let (mut schedule, run, mut risks) =
            (Schedule::default(), Footprint::default(), risks.iter().cycle());
        let is_checked = |_: &u64| {
            let is_due = schedule.count_run(&run) != Due::No;
            is_due.then(|| schedule.passed(&run, *risks.next().unwrap())).is_some()
        };
        (1..=count).filter(is_checked).collect()
    }

    #[test]
    fn checks_thin_out_but_never_end() {
        assert_eq!(checked(7200, &[0.1]), [1, 4, 16, 64, 256, 1024, 3072, 5120, 7168]);
        assert_eq!(checked(1000, &[0.6]), [1, 2, 3, 12, 48, 192, 768]);
    }

    #[test]
    fn every_run_is_checked_for_a_while_after_a_miss() {
        let (mut schedule, run) = (Schedule::default(), Footprint::default());
        schedule.repaired(&run, 0.1, true);
        let is_checked =
            |_: &u64| (schedule.count_run(&run) != Due::No).then(|| schedule.passed(&run, 0.1)).is_some();
        assert_eq!(Vec::from_iter((2..=60).filter(is_checked)), Vec::from_iter((2..=24).chain([36, 54])));
    }

    #[test]
    fn risks_that_vary_near_the_tolerance_keep_them_frequent() {
        assert_eq!(checked(60, &[0.6, 0.2]), Vec::from_iter((1..=24).chain([30, 37, 46, 57])));
    }
}
