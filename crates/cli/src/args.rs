//! The command line.

use std::num::NonZero;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use halfwise::data::PhotoOptions;
use halfwise::{Accumulate, DType, Device, Guard, Precision, Session, SessionBuilder};

const MODEL_HELP: &str = "An .onnx file, a folder with timm's config.json and model.safetensors, \
                          hf:OWNER/REPO[@REVISION] or hf:OWNER/REPO[@REVISION]/PATH.onnx";
const INPUT_HELP: &str = "An image, a .npy file, a .npz file keyed by input name, or a folder of them";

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
    Run(RunArgs),
    /// Time a model, on seeded inputs if none are given
    Bench(BenchArgs),
    /// Write a model in mixed precision, and verify it on samples
    Convert(ConvertArgs),
    /// Find where a half-precision model parts from its float32 original
    Compare(CompareArgs),
    /// Show what halfwise runs on, and what a model holds
    Info(InfoArgs),
}

#[derive(Args)]
pub struct Common {
    /// The number of threads [default: one for each physical core]
    #[arg(long, value_name = "N", global = true, display_order = 100)]
    pub threads: Option<usize>,
    /// Print the result as JSON
    #[arg(long, global = true, display_order = 101)]
    pub json: bool,
}

impl Common {
    pub fn builder(&self) -> SessionBuilder {
        Session::builder().threads(self.threads)
    }
}

// It is not global, because those after the subcommand would replace those before it.
#[derive(Args)]
pub struct LimitChanges {
    /// Change a limit on what a model may ask for: nesting, function_bytes, rank, tensor_bytes,
    /// image_pixels or loop_iterations
    #[arg(long = "limit", value_name = "NAME=N", value_parser = parse_limit, display_order = 102)]
    pub changed: Vec<(String, usize)>,
}

#[derive(Args)]
#[command(mut_arg("tokens", |it| it.requires("profile").conflicts_with_all(["output", "top", "labels"])))]
pub struct RunArgs {
    #[command(flatten)]
    pub job: Workload,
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
    #[command(flatten)]
    pub decoding: Decoding,
}

#[derive(Args)]
pub struct BenchArgs {
    #[command(flatten)]
    pub job: Workload,
    /// The length of the inputs' first axis
    #[arg(long, value_name = "N")]
    pub batch: Option<NonZero<usize>>,
    #[command(flatten)]
    pub decoding: Decoding,
}

#[derive(Args)]
pub struct Decoding {
    /// Step a language model through N seeded tokens, one at a time, after a prompt
    #[arg(long, value_name = "N", conflicts_with = "inputs", help_heading = "Decoders")]
    pub tokens: Option<NonZero<usize>>,
    /// The tokens in that prompt
    #[arg(long, value_name = "N", default_value = "32", requires = "tokens", help_heading = "Decoders")]
    pub prompt: NonZero<usize>,
    /// Feed each present output back as an input, in place of keeping the cache in a stream
    #[arg(long, requires = "tokens", help_heading = "Decoders")]
    pub feed_back: bool,
}

#[derive(Args)]
pub struct ConvertArgs {
    #[arg(help = MODEL_HELP)]
    pub model: PathBuf,
    /// Where to write the result
    #[arg(short, long, value_name = "OUT.onnx")]
    pub output: PathBuf,
    /// Images, arrays or folders like the model's real inputs. Without them the result is unverified
    #[arg(long, value_name = "INPUT", num_args = 1..)]
    pub calibration: Vec<PathBuf>,
    /// The half-precision type: f16 or bf16
    #[arg(long, default_value = "f16", value_parser = parse_half)]
    pub to: DType,
    /// Keep in float32 the nodes whose name or operator matches this glob
    #[arg(long, value_name = "PATTERN")]
    pub keep_f32: Vec<String>,
    /// Put in half precision the nodes whose name or operator matches this glob, safe or not
    #[arg(long, value_name = "PATTERN")]
    pub force_half: Vec<String>,
    /// Make float32 inputs and outputs half precision too
    #[arg(long)]
    pub half_io: bool,
    /// Write nothing and exit with 1 unless every output is verified
    #[arg(long)]
    pub require_verified: bool,
    #[command(flatten)]
    pub judging: Judging,
}

#[derive(Args)]
pub struct CompareArgs {
    /// The float32 model. One in half precision is widened to float32
    pub reference: PathBuf,
    /// The same model as any tool converted it
    pub candidate: PathBuf,
    #[arg(value_name = "INPUT", required = true, help = INPUT_HELP)]
    pub inputs: Vec<PathBuf>,
    #[command(flatten)]
    pub judging: Judging,
}

/// How a half-precision model is measured, and where the findings go.
#[derive(Args)]
pub struct Judging {
    /// The largest relative L2 error of an output [default: 5e-3 for f16, 4e-2 for bf16]
    #[arg(long, value_name = "T")]
    pub tolerance: Option<f64>,
    /// Write a page that draws each layer's range and error
    #[arg(long, value_name = "OUT.html")]
    pub report: Option<PathBuf>,
    #[command(flatten)]
    pub limits: LimitChanges,
    #[command(flatten)]
    pub photo: Photo,
}

#[derive(Args)]
pub struct InfoArgs {
    #[arg(help = MODEL_HELP)]
    pub model: Option<PathBuf>,
    #[command(flatten)]
    pub limits: LimitChanges,
}

/// A model, how to run it, and on what.
#[derive(Args)]
pub struct Workload {
    #[arg(help = MODEL_HELP)]
    pub model: PathBuf,
    #[arg(value_name = "INPUT", help = INPUT_HELP)]
    pub inputs: Vec<PathBuf>,
    /// The types to compute in: f16, bf16, f32 or exact
    #[arg(long, default_value_t)]
    pub precision: Precision,
    /// Where to compute: cpu, or an NVIDIA GPU as cuda or cuda:N
    #[arg(long, default_value_t)]
    pub device: Device,
    /// What an overflow or a miss of the tolerance does: repair, raise or off
    #[arg(long, default_value_t)]
    pub guard: Guard,
    /// The largest relative error of a row in a checked run [default: 5e-3 for f16, 4e-2 for bf16]
    #[arg(long, value_name = "ERROR")]
    pub tolerance: Option<f64>,
    /// The type to sum products in: f32, or f16, which is faster and less accurate on ARM CPUs that have it
    #[arg(long, default_value_t)]
    pub accumulate: Accumulate,
    #[command(flatten)]
    pub limits: LimitChanges,
    #[command(flatten)]
    pub photo: Photo,
}

impl Workload {
    pub fn builder(&self, common: &Common) -> SessionBuilder {
        common
            .builder()
            .precision(self.precision)
            .device(self.device)
            .guard(self.guard)
            .tolerance(self.tolerance)
            .accumulate(self.accumulate)
    }
}

#[derive(Args)]
pub struct Photo {
    /// The size that photos are given to the model in: SIDE or HEIGHTxWIDTH
    #[arg(long, value_parser = parse_size, help_heading = "Photos")]
    size: Option<[usize; 2]>,
    /// The share of the scaled photo's side that is kept; 1 keeps all of a square photo
    #[arg(long, value_name = "SHARE", help_heading = "Photos")]
    crop: Option<f64>,
    /// What is subtracted from pixels that go from 0 to 1: one number, or one for each channel
    #[arg(
        long,
        value_name = "R,G,B",
        value_delimiter = ',',
        allow_hyphen_values = true,
        help_heading = "Photos"
    )]
    mean: Option<Vec<f32>>,
    /// What the pixels are then divided by
    #[arg(long, value_name = "R,G,B", value_delimiter = ',', help_heading = "Photos")]
    std: Option<Vec<f32>>,
}

impl Photo {
    pub fn options(&self) -> PhotoOptions {
        let mut options = PhotoOptions::default();
        (options.size, options.crop) = (self.size, self.crop);
        (options.mean, options.std) = (self.mean.clone(), self.std.clone());
        options
    }
}

fn parse_half(text: &str) -> Result<DType, &'static str> {
    match text {
        "f16" | "float16" => Ok(DType::F16),
        "bf16" | "bfloat16" => Ok(DType::BF16),
        _ => Err("it must be f16 or bf16"),
    }
}

fn parse_limit(text: &str) -> Result<(String, usize), &'static str> {
    let limit = text.split_once('=').and_then(|(name, value)| Some((name.to_owned(), value.parse().ok()?)));
    limit.ok_or("write it like rank=8")
}

fn parse_size(text: &str) -> Result<[usize; 2], &'static str> {
    let (height, width) = text.split_once(['x', 'X']).unwrap_or((text, text));
    height.parse().and_then(|height| Ok([height, width.parse()?])).map_err(|_| "write it like 224 or 480x640")
}
