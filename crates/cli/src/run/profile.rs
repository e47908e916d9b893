//! `--profile`

use std::io;
use std::time::{Duration, Instant};

use halfwise::data::Sample;
use halfwise::{Device, Session, Step, Value};
use serde::Serialize;

use crate::Result;
use crate::decoder::{Decoder, Outputs};
use crate::terminal::{self, Align};
use crate::timing::{Overheads, milliseconds, timed};

const MEASURE: Duration = Duration::from_secs(1);
const MAX_RUNS: usize = 25;

#[derive(Serialize)]
pub struct Profile {
    #[serde(rename = "profile")]
    steps: Vec<ProfileRow>,
    /// The whole of the run that these are from.
    run_ms: f64,
    /// Those of all the runs.
    #[serde(flatten)]
    overheads: Overheads,
    #[serde(skip)]
    device: Device,
}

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
    /// Runs `sample` once for its outputs, and then several times for its steps.
    pub fn of_sample(session: &Session, sample: &Sample) -> Result<(Vec<Value>, Self)> {
        let (feeds, mut runs) = (sample.feeds(), Vec::new());
        let (outputs, overheads) = Overheads::during(|| {
            let (outputs, start) = (session.run(&feeds)?, Instant::now());
            while runs.is_empty() || (runs.len() < MAX_RUNS && start.elapsed() < MEASURE) {
                runs.push(timed(|| Ok(session.profile(&feeds)?.1))?);
            }
            Ok(outputs)
        })?;
        Ok((outputs, Self::of_median(session, runs, overheads)))
    }

    /// Reads a prompt and then some `tokens`, and gives the outputs of the last.
    pub fn of_decoder(session: &Session, mut decoder: Decoder, tokens: usize) -> Result<(Outputs, Self)> {
        let (mut last, mut runs) = (Vec::new(), Vec::new());
        let ((), overheads) = Overheads::during(|| {
            decoder.read_prompt()?;
            for _ in 0..tokens {
                let ((outputs, steps), ms) = timed(|| decoder.read_token(true))?;
                last = outputs;
                runs.push((steps, ms));
            }
            Ok(())
        })?;
        Ok((last, Self::of_median(session, runs, overheads)))
    }

    /// Takes the steps and the milliseconds of at least one run.
    fn of_median(session: &Session, mut runs: Vec<(Vec<Step>, f64)>, overheads: Overheads) -> Self {
        runs.sort_by(|a, b| a.1.total_cmp(&b.1));
        let (steps, run_ms) = runs.swap_remove((runs.len() - 1) / 2);
        let rows = steps.into_iter().map(|step| {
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
        Self { steps: rows.collect(), run_ms, overheads, device: session.hardware().device }
    }

    pub fn print(&self) -> io::Result<()> {
        use Align::{Left, Right};

        let total_ms: f64 = self.steps.iter().map(|row| row.ms).sum();
        let total_flops = self.steps.iter().map(|row| row.flops).sum();
        let line = |name: &str, operation: &str, shape: String, ms: f64, gflops: Option<f64>| {
            let share = format!("{:.1}%", 100.0 * ms / total_ms.max(f64::MIN_POSITIVE));
            let gflops = gflops.map(|gflops| format!("{gflops:.1}")).unwrap_or_default();
            [name.to_owned(), operation.to_owned(), shape, format!("{ms:.3}"), share, gflops]
        };
        let header = ["step", "operation", "output", "ms", "share", "GFLOP/s"].map(str::to_owned);
        let steps = self.steps.iter().map(|it| {
            let place = if it.device == self.device.to_string() { "" } else { " (on the CPU)" };
            line(&it.name, &format!("{}{place}", it.operation), format!("{:?}", it.shape), it.ms, it.gflops)
        });
        let total = line("total", "", String::new(), total_ms, rate(total_flops, total_ms));
        terminal::print_table(
            [Left, Left, Left, Right, Right, Right],
            [header].into_iter().chain(steps).chain([total]),
        )?;
        let rows = [("whole run", format!("{:.3} ms", self.run_ms))].into_iter().chain(self.overheads.rows());
        terminal::print_table([Left; 2], rows.map(|(name, value)| [name.to_owned(), value]))?;
        terminal::print_line("")
    }
}

fn rate(flops: u64, ms: f64) -> Option<f64> {
    (flops > 0 && ms > 0.0).then(|| flops as f64 / ms / 1e6)
}
