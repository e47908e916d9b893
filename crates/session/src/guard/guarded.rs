//! What the guard knows of one session.

use std::collections::HashMap;
use std::sync::Arc;

use halfwise_convert::{RowRanges, tolerance};
use halfwise_kernels::fork::Lock;
use halfwise_report::{DType, Result};

use super::samples::CheckedRuns;
use super::schedule::Schedule;
use super::warnings::{Listener, Warnings};
use crate::{Guard, Precision, Programs};

/// A session's programs, run under its guard.
pub struct Guarded {
    pub programs: Programs,
    pub(crate) tolerance: f64,
    pub(crate) samples: CheckedRuns,
    pub(super) guard: Guard,
    pub(super) warnings: Warnings,
    pub(super) schedule: Lock<Schedule>,
    /// What the overflow of each step was found to be, so that raising it again takes no reference.
    pub(super) overflows: Lock<HashMap<Arc<str>, String>>,
}

impl Guarded {
    pub fn new(programs: Programs, guard: Guard, asked: Option<f64>, listener: Listener) -> Result<Self> {
        let compiler = &programs.compiler;
        let is_coarse =
            compiler.precision == Precision::BF16 || compiler.own_types.contains(&DType::BF16.inner());
        let record = compiler.record.clone().unwrap_or_default();
        let tolerance =
            tolerance(asked.or(record.tolerance), if is_coarse { DType::BF16 } else { DType::F16 })?;
        // A conversion verifies on the CPU, and a GPU rounds values that the CPU does not.
        let vouches =
            compiler.backend.is_none() && record.tolerance.is_some_and(|verified| verified <= tolerance);
        let schedule = Lock::new(Schedule::new(if vouches { record.inputs } else { RowRanges::default() }));
        let (warnings, (samples, overflows)) = (Warnings::new(listener), Default::default());
        Ok(Self { programs, tolerance, samples, guard, warnings, schedule, overflows })
    }

    /// `exact` exists to show what a file does, so its types never change.
    pub(super) fn may_repair(&self) -> bool {
        self.programs.compiler.precision != Precision::Exact
    }

    pub(super) fn checks(&self) -> bool {
        self.may_repair() || self.guard == Guard::Raise
    }

    pub(super) fn watches(&self) -> bool {
        self.guard != Guard::Off && (self.checks() || !self.warnings.has_told_of_overflow())
    }
}
