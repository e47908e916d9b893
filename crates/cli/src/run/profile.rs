//! `--profile`

use std::io;
use std::time::{Duration, Instant};

use halfwise::data::Sample;
use halfwise::{Device, Session};
use serde::Serialize;

use crate::Result;
use crate::bench::milliseconds;
use crate::terminal::{self, Align};

const MEASURE: Duration = Duration::from_secs(1);
const MAX_RUNS: usize = 25;

#[derive(Serialize)]
#[serde(transparent)]
pub struct Profile(Vec<ProfileRow>, #[serde(skip)] Device);

#[derive(Serialize)]
struct ProfileRow {
    name: String,
    operation: String,
    device: String,
    shape: Vec<usize>,
    ms: f64,
    flops: u64,
    gflops: Option<f64>,
}

impl Profile {
    /// The run of median length among several, on a session that has already run `sample`.
    pub fn measure(session: &Session, sample: &Sample) -> Result<Self> {
        let (start, mut runs) = (Instant::now(), Vec::new());
        while runs.is_empty() || (runs.len() < MAX_RUNS && start.elapsed() < MEASURE) {
            runs.push(session.profile(&sample.feeds())?.1);
        }
        runs.sort_by_key(|steps| steps.iter().map(|step| step.duration).sum::<Duration>());
        let rows = runs.swap_remove(runs.len() / 2).into_iter().map(|step| {
            let (ms, flops) = (milliseconds(step.duration), step.flops);
            ProfileRow {
                name: step.name,
                operation: step.operation,
                device: step.device.to_string(),
                shape: step.shape,
                ms,
                flops,
                gflops: rate(flops, ms),
            }
        });
        Ok(Self(rows.collect(), session.hardware().device))
    }

    pub fn print(&self) -> io::Result<()> {
        use Align::{Left, Right};

        let total_ms: f64 = self.0.iter().map(|row| row.ms).sum();
        let total_flops = self.0.iter().map(|row| row.flops).sum();
        let line = |name: &str, operation: &str, shape: String, ms: f64, gflops: Option<f64>| {
            let share = format!("{:.1}%", 100.0 * ms / total_ms.max(f64::MIN_POSITIVE));
            let gflops = gflops.map(|gflops| format!("{gflops:.1}")).unwrap_or_default();
            [name.to_owned(), operation.to_owned(), shape, format!("{ms:.3}"), share, gflops]
        };
        let header = ["step", "operation", "output", "ms", "share", "GFLOP/s"].map(str::to_owned);
        let steps = self.0.iter().map(|it| {
            let place = if it.device == self.1.to_string() { "" } else { " (on the CPU)" };
            line(&it.name, &format!("{}{place}", it.operation), format!("{:?}", it.shape), it.ms, it.gflops)
        });
        let total = line("total", "", String::new(), total_ms, rate(total_flops, total_ms));
        terminal::print_table(
            [Left, Left, Left, Right, Right, Right],
            [header].into_iter().chain(steps).chain([total]),
        )?;
        terminal::print_line("")
    }
}

fn rate(flops: u64, ms: f64) -> Option<f64> {
    (flops > 0 && ms > 0.0).then(|| flops as f64 / ms / 1e6)
}
