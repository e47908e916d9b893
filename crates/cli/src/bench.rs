//! `halfwise bench`

use std::time::{Duration, Instant};

use halfwise::data::{self, Sample};
use halfwise::{Model, Session, ValueRef};
use serde::Serialize;

use crate::Result;
use crate::args::{BenchArgs, Common};
use crate::terminal::{self, Align};

const WARM_UP: Duration = Duration::from_millis(200);
const MEASURE: Duration = Duration::from_secs(2);
const MIN_RUNS: usize = 5;
const MAX_RUNS: usize = 10_000;

#[derive(Serialize)]
struct Timing {
    median_ms: f64,
    min_ms: f64,
    max_ms: f64,
    runs: usize,
    /// Reading the model and preparing its weights.
    load_ms: f64,
    /// From the file to the first answer.
    first_ms: f64,
    threads: usize,
    isa: &'static str,
    device: String,
    gpu: Option<String>,
    precision: String,
    /// What is in effect, which may not be what was asked for.
    accumulate: String,
    inputs: Vec<TimedInput>,
}

#[derive(Serialize)]
struct TimedInput {
    name: String,
    shape: Vec<usize>,
}

pub fn bench(args: &BenchArgs, common: &Common) -> Result<()> {
    let model = terminal::open_model(&args.job.model, &args.job.limits)?;
    let samples = samples(&model, args)?;
    let start = Instant::now();
    let session = args.job.builder(common).build(&model)?;
    let load_ms = milliseconds(start.elapsed());
    let first_ms = load_ms + time_runs(&session, &samples[..1], 1, Duration::ZERO)?[0];
    time_runs(&session, &samples, samples.len(), WARM_UP)?;
    let mut times = time_runs(&session, &samples, MIN_RUNS.max(samples.len()), MEASURE)?;
    times.sort_by(f64::total_cmp);
    let (runs, hardware) = (times.len(), session.hardware());
    let timing = Timing {
        median_ms: times[(runs - 1) / 2].midpoint(times[runs / 2]),
        min_ms: times[0],
        max_ms: times[runs - 1],
        runs,
        load_ms,
        first_ms,
        threads: hardware.threads,
        isa: hardware.isa,
        device: hardware.device.to_string(),
        gpu: hardware.gpu,
        precision: args.job.precision.to_string(),
        accumulate: hardware.accumulate.to_string(),
        inputs: inputs(&samples[0]),
    };
    Ok(if common.json { terminal::print_json(&timing) } else { timing.print() }?)
}

/// At least one sample.
fn samples(model: &Model, args: &BenchArgs) -> halfwise::Result<Vec<Sample>> {
    let options = args.job.photo.options();
    let batched = |sample: halfwise::Result<Sample>| match args.batch {
        Some(batch) => sample?.with_batch(model, batch.get()),
        None => sample,
    };
    if args.job.inputs.is_empty() {
        return Ok(vec![batched(Sample::seeded(model, &options))?]);
    }
    data::samples(model, &args.job.inputs, &options)?.map(batched).collect()
}

/// Runs the samples in turn, `min_runs` times and then until `duration` has passed.
fn time_runs(session: &Session, samples: &[Sample], min_runs: usize, duration: Duration) -> Result<Vec<f64>> {
    let feeds: Vec<_> = samples.iter().map(Sample::feeds).collect();
    let (begin, mut times) = (Instant::now(), Vec::new());
    while times.len() < min_runs || (times.len() < MAX_RUNS && begin.elapsed() < duration) {
        let start = Instant::now();
        session.run(&feeds[times.len() % feeds.len()])?;
        times.push(milliseconds(start.elapsed()));
    }
    Ok(times)
}

pub fn milliseconds(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e6
}

fn inputs(sample: &Sample) -> Vec<TimedInput> {
    let input = |(name, value): (&str, _)| match value {
        ValueRef::Tensor(tensor) => {
            Some(TimedInput { name: name.to_owned(), shape: tensor.shape().to_vec() })
        }
        _ => None,
    };
    sample.feeds().into_iter().filter_map(input).collect()
}

impl Timing {
    fn print(&self) -> std::io::Result<()> {
        let Self {
            median_ms, min_ms, max_ms, runs, load_ms, first_ms, threads, isa, precision, inputs, ..
        } = self;
        let inputs = inputs.iter().map(|TimedInput { name, shape }| ("input", format!("{name} {shape:?}")));
        let rows = inputs.chain([
            (
                "device",
                self.gpu
                    .as_ref()
                    .map_or_else(|| self.device.clone(), |gpu| format!("{} ({gpu})", self.device)),
            ),
            ("precision", precision.clone()),
            ("accumulate", self.accumulate.clone()),
            ("instruction set", (*isa).to_owned()),
            ("threads", threads.to_string()),
            ("first answer", format!("{first_ms:.3} ms, of which loading took {load_ms:.3}")),
            ("median", format!("{median_ms:.3} ms ({runs} runs, from {min_ms:.3} to {max_ms:.3})")),
        ]);
        terminal::print_table([Align::Left; 2], rows.map(|(name, value)| [name.to_owned(), value]))
    }
}
