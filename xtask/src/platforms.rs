//! `cargo xtask platforms [TARGET...]`: `cargo check` with the oldest supported Rust.

use xshell::cmd;

use crate::{Result, toolchain};

const TARGETS: [&str; 1] = ["x86_64-unknown-linux-gnu"];

pub fn run(arguments: &[String]) -> Result {
    let targets =
        if arguments.is_empty() { TARGETS.to_vec() } else { arguments.iter().map(|it| &**it).collect() };
    let sh = toolchain::install(&targets)?;
    for target in targets {
        cmd!(sh, "cargo check --locked --workspace --target {target}").run()?;
    }
    Ok(())
}
