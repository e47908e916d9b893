//! `halfwise bench`

use std::num::NonZero;
use std::time::{Duration, Instant};

use halfwise::data::{self, Sample};
use halfwise::{Model, Session, ValueRef};
use serde::Serialize;

use crate::Result;
use crate::args::{BenchArgs, Common};
use crate::decoder::Decoder;
use crate::terminal::{self, Align};
use crate::timing::{Overheads, median, milliseconds, timed};

const WARM_UP: Duration = Duration::from_millis(200);
const MEASURE: Duration = Duration::from_secs(2);
const MIN_RUNS: usize = 5;
const MAX_RUNS: usize = 10_000;

#[derive(Serialize)]
struct Timing {
    median_ms: f64,
    min_ms: f64,
    max_ms: f64,
    /// Unlike the median, it includes the checks.
    mean_ms: f64,
    runs: usize,
    /// Reading the model and preparing its weights.
    load_ms: f64,
    /// From the file to the first answer.
    first_ms: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt_ms: Option<f64>,
    #[serde(flatten)]
    overheads: Overheads,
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

/// The milliseconds that a session's runs took.
struct Runs {
    first: f64,
    /// That of a decoder, once it is warm.
    prompt: Option<f64>,
    later: Vec<f64>,
}

pub fn bench(args: &BenchArgs, common: &Common) -> Result<()> {
    let model = terminal::open_model(&args.job.model, &args.job.limits)?;
    let samples = samples(&model, args)?;
    let (session, load_ms) = timed(|| Ok(args.job.builder(common).build(&model)?))?;
    let (batch, decoding) = (args.batch.map_or(1, NonZero::get), &args.decoding);
    let (Runs { first, prompt, later: mut times }, overheads) =
        Overheads::during(|| match decoding.tokens {
            Some(tokens) => time_tokens(Decoder::new(&session, decoding, &samples[0], batch)?, tokens.get()),
            None => time_samples(&session, &samples),
        })?;
    let (runs, hardware) = (times.len(), session.hardware());
    let (median_ms, mean_ms) = (median(&mut times), times.iter().sum::<f64>() / runs as f64);
    let timing = Timing {
        median_ms: median_ms.expect("there was a run"),
        min_ms: times[0],
        max_ms: times[runs - 1],
        mean_ms,
        runs,
        load_ms,
        first_ms: load_ms + first,
        prompt_ms: prompt,
        overheads,
        threads: hardware.threads,
        isa: hardware.isa,
        device: hardware.device.to_string(),
        gpu: hardware.gpu,
        precision: args.job.precision.to_string(),
        accumulate: hardware.accumulate.to_string(),
        inputs: match decoding.tokens {
            Some(_) => {
                vec![TimedInput { name: "input_ids".into(), shape: vec![batch, decoding.prompt.get()] }]
            }
            None => inputs(&samples[0]),
        },
    };
    Ok(if common.json { terminal::print_json(&timing) } else { timing.print() }?)
}

fn time_samples(session: &Session, samples: &[Sample]) -> Result<Runs> {
    let first = time_runs(session, &samples[..1], 1, Duration::ZERO)?[0];
    time_runs(session, samples, samples.len(), WARM_UP)?;
    Ok(Runs {
        first,
        prompt: None,
        later: time_runs(session, samples, MIN_RUNS.max(samples.len()), MEASURE)?,
    })
}

fn time_tokens(mut decoder: Decoder, tokens: usize) -> Result<Runs> {
    // The first prompt is checked, and the second is not.
    let [first, prompt] = [timed(|| decoder.read_prompt())?.1, timed(|| decoder.read_prompt())?.1];
    let later = (0..tokens).map(|_| Ok(timed(|| decoder.read_token(false))?.1));
    Ok(Runs { first, prompt: Some(prompt), later: later.collect::<Result<_>>()? })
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
        let rates = self.prompt_ms.into_iter().flat_map(|prompt_ms| {
            let (shape, mean_ms) = (&self.inputs[0].shape, self.mean_ms);
            let rate = |tokens: usize, ms: f64| {
                format!("{:.1} tokens a second", (shape[0] * tokens) as f64 / ms * 1e3)
            };
            [
                ("mean", format!("{mean_ms:.3} ms, or {}", rate(1, mean_ms))),
                ("prompt", format!("{prompt_ms:.3} ms, or {}", rate(shape[1], prompt_ms))),
            ]
        });
        let rows = rows.chain(rates).chain(self.overheads.rows());
        terminal::print_table([Align::Left; 2], rows.map(|(name, value)| [name.to_owned(), value]))
    }
}
