//! Project commands that need more than cargo: `cargo xtask COMMAND`. Each has a module of its own.

#![forbid(unsafe_code)]

mod arm;
mod bochs;
mod cargo;
mod cross;
mod debian;
mod gpu_check;
mod loops;
mod platforms;
mod toolchain;

use std::path::Path;
use std::process::ExitCode;

use xshell::Shell;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// A command's name, what it does, and the function that takes its arguments.
type Command = (&'static str, &'static str, fn(&[String]) -> Result);

const COMMANDS: &[Command] = &[
    ("arm", "run halfwise on one of qemu's ARM CPUs", arm::run),
    ("cross", "test the ARM and AVX-512 kernels, in emulators if need be", cross::run),
    ("gpu-check", "make a bundle that checks the CUDA back end on a GPU", gpu_check::run),
    ("loops", "model the speed of the products' inner loops", loops::run),
    ("platforms", "check the workspace with the oldest Rust, for each platform", platforms::run),
];

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let Some((.., run)) = COMMANDS.iter().find(|(name, ..)| arguments.first().is_some_and(|it| it == name))
    else {
        eprintln!("usage: cargo xtask COMMAND\n");
        COMMANDS.iter().for_each(|(name, purpose, _)| eprintln!("  {name:<11}{purpose}"));
        return ExitCode::from(2);
    };
    match run(&arguments[1..]) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this crate is in the workspace")
}

/// A shell in the workspace's root.
fn shell() -> Result<Shell> {
    let shell = Shell::new()?;
    shell.change_dir(root());
    Ok(shell)
}
