//! Times of runs, and of the planning and the checks that come with them.

use std::time::{Duration, Instant};

use halfwise::Overhead;
use serde::Serialize;

use crate::Result;

#[derive(Serialize)]
pub struct Overheads {
    planning: Cost,
    checks: Cost,
}

#[derive(Serialize)]
struct Cost {
    count: usize,
    median_ms: Option<f64>,
    total_ms: f64,
}

impl Overheads {
    pub fn during<R>(work: impl FnOnce() -> Result<R>) -> Result<(R, Self)> {
        let (outcome, all) = halfwise::Overheads::during(work);
        let [planning, checks] = [Overhead::Planning, Overhead::Check].map(|kind| {
            let mut times = Vec::from_iter(all.of(kind).into_iter().map(milliseconds));
            let total_ms = times.iter().fold(0.0, |total, time| total + time);
            Cost { count: times.len(), median_ms: median(&mut times), total_ms }
        });
        Ok((outcome?, Self { planning, checks }))
    }

    /// A name and a description for each.
    pub fn rows(&self) -> [(&'static str, String); 2] {
        let describe = |cost: &Cost| match (cost.count, cost.median_ms, cost.total_ms) {
            (_, None, _) => "never".to_owned(),
            (1, _, total) => format!("{total:.3} ms, once"),
            (count, Some(median), total) => format!("{median:.3} ms ({count} times, {total:.3} ms in all)"),
        };
        [("planning", describe(&self.planning)), ("checks", describe(&self.checks))]
    }
}

pub fn milliseconds(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e6
}

/// What `work` gives, and the milliseconds that it takes.
pub fn timed<R>(work: impl FnOnce() -> Result<R>) -> Result<(R, f64)> {
    let start = Instant::now();
    Ok((work()?, milliseconds(start.elapsed())))
}

/// Sorts the times too.
pub fn median(times: &mut [f64]) -> Option<f64> {
    times.sort_by(f64::total_cmp);
    Some(times[times.len().checked_sub(1)? / 2].midpoint(times[times.len() / 2]))
}
