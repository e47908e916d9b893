//! Building for 64-bit ARM and running under qemu.
//!
//! `cargo xtask arm CPU ARGUMENT...` runs the `halfwise` command that way.

use std::path::Path;

use xshell::{Cmd, Shell, cmd};

use crate::{Result, cargo, debian, toolchain};

const TARGET: &str = "aarch64-unknown-linux-gnu";
pub const PACKAGES: &[&str] = &["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross", "qemu-user"];

pub fn run(arguments: &[String]) -> Result {
    let [cpu, arguments @ ..] = arguments else {
        return Err("name one of qemu's CPUs, such as max, and then the arguments of halfwise".into());
    };
    debian::install(PACKAGES)?;
    let sh = shell()?;
    let [halfwise] =
        cargo::executables(cargo(&sh, "build").args(["--package", "halfwise-cli"]), ["halfwise"])?;
    sh.change_dir(std::env::current_dir()?);
    Ok(qemu(&sh, cpu, &halfwise).args(arguments).run()?)
}

/// A shell for [`cargo()`]. The [`PACKAGES`] must be installed before anything is linked.
pub fn shell() -> Result<Shell> {
    let sh = toolchain::install(&[TARGET])?;
    sh.set_var("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc");
    sh.set_var("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUSTFLAGS", "--cfg emulated");
    Ok(sh)
}

pub fn cargo<'a>(sh: &'a Shell, subcommand: &str) -> Cmd<'a> {
    cargo::command(sh).args([subcommand, "--target", TARGET])
}

pub fn qemu<'a>(sh: &'a Shell, cpu: &str, program: &Path) -> Cmd<'a> {
    cmd!(sh, "qemu-aarch64 -cpu {cpu} -L /usr/aarch64-linux-gnu {program}")
}
