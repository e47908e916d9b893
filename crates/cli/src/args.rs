//! The command line.

use std::num::NonZero;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use halfwise::data::PhotoOptions;
use halfwise::{Precision, Session, SessionBuilder};

const MODEL_HELP: &str = "An .onnx file, a folder with timm's config.json and model.safetensors, \
                          hf:OWNER/REPO or hf:OWNER/REPO/PATH.onnx";

/// Half precision for neural networks that is safe and really faster
#[derive(Parser)]
#[command(name = "halfwise", bin_name = "halfwise", version, arg_required_else_help = false)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a model on photos or arrays
    Run(Run),
    /// Time a model, on seeded inputs if none are given
    Bench(Bench),
    /// Show what halfwise runs on, and what a model holds
    Info(Info),
}

#[derive(Args)]
pub struct Common {
    /// The number of threads [default: every core]
    #[arg(long, value_name = "N", global = true, display_order = 100)]
    threads: Option<usize>,
    /// Print the result as JSON
    #[arg(long, global = true, display_order = 101)]
    pub json: bool,
}

impl Common {
    pub fn builder(&self) -> SessionBuilder {
        Session::builder().threads(self.threads)
    }
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub job: Job,
    /// Save the outputs, keyed by name
    #[arg(short, long, value_name = "OUT.npz")]
    pub output: Option<PathBuf>,
    /// Show the K likeliest classes [default for photos: 5]
    #[arg(long, value_name = "K")]
    pub top: Option<NonZero<usize>>,
    /// A text file with the name of one class on each line
    #[arg(long, value_name = "FILE")]
    pub labels: Option<PathBuf>,
    /// Show the time and GFLOP/s of each step, for the first input
    #[arg(long)]
    pub profile: bool,
}

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    pub job: Job,
    /// The length of the inputs' first axis
    #[arg(long, value_name = "N")]
    pub batch: Option<NonZero<usize>>,
}

#[derive(Args)]
pub struct Info {
    #[arg(help = MODEL_HELP)]
    pub model: Option<PathBuf>,
}

/// A model, how to run it, and on what.
#[derive(Args)]
pub struct Job {
    #[arg(help = MODEL_HELP)]
    pub model: PathBuf,
    /// An image, a .npy file, a .npz file keyed by input name, or a folder of them
    #[arg(value_name = "INPUT")]
    pub inputs: Vec<PathBuf>,
    /// The types to compute in: f16, bf16, f32 or exact
    #[arg(long, default_value_t)]
    pub precision: Precision,
    #[command(flatten)]
    pub photo: Photo,
}

#[derive(Args)]
pub struct Photo {
    /// The size that photos are given to the model in: SIDE or HEIGHTxWIDTH
    #[arg(long, value_parser = parse_size, help_heading = "Photos")]
    size: Option<[usize; 2]>,
    /// What is subtracted from pixels that go from 0 to 1: one number, or one for each channel
    #[arg(long, value_name = "R,G,B", value_delimiter = ',', help_heading = "Photos")]
    mean: Option<Vec<f32>>,
    /// What the pixels are then divided by
    #[arg(long, value_name = "R,G,B", value_delimiter = ',', help_heading = "Photos")]
    std: Option<Vec<f32>>,
}

impl Photo {
    pub fn options(&self) -> PhotoOptions {
        let mut options = PhotoOptions::default();
        (options.size, options.mean, options.std) = (self.size, self.mean.clone(), self.std.clone());
        options
    }
}

fn parse_size(text: &str) -> Result<[usize; 2], &'static str> {
    let (height, width) = text.split_once(['x', 'X']).unwrap_or((text, text));
    height.parse().and_then(|height| Ok([height, width.parse()?])).map_err(|_| "write it like 224 or 480x640")
}
