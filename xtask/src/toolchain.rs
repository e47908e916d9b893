//! The oldest supported Rust, with the standard libraries of other targets.

use std::env;
use std::path::PathBuf;

use xshell::{Shell, cmd};

use crate::{Result, root, shell};

const VERSION: &str = concat!(env!("CARGO_PKG_RUST_VERSION"), ".0");

/// Installs it, and gives a shell whose `cargo` uses it and builds in a folder of its own.
pub fn install(targets: &[&str]) -> Result<Shell> {
    let sh = shell()?;
    let has_micromamba = cmd!(sh, "micromamba --version").quiet().ignore_stdout().run().is_ok();
    let prefix = if has_micromamba { from_conda_forge(&sh, targets)? } else { from_rustup(&sh, targets)? };
    let path = sh.var_os("PATH").unwrap_or_default();
    sh.set_var("PATH", env::join_paths([prefix.join("bin")].into_iter().chain(env::split_paths(&path)))?);
    sh.set_var("CARGO_TARGET_DIR", root().join("target/cross/build"));
    sh.set_var("CARGO_INCREMENTAL", "0");
    Ok(sh)
}

fn from_conda_forge(sh: &Shell, targets: &[&str]) -> Result<PathBuf> {
    let (cache, prefix) = (root().join("target/cross/mamba"), root().join("target/cross/rust"));
    if !targets.iter().all(|target| prefix.join("lib/rustlib").join(target).exists()) {
        let verb = if prefix.exists() { "install" } else { "create" };
        let host = cmd!(sh, "rustc --print host-tuple").read()?;
        let libraries =
            targets.iter().copied().chain([&*host]).map(|target| format!("rust-std-{target}={VERSION}"));
        // Its dependencies are a C toolchain, and the system's will do.
        cmd!(sh, "micromamba {verb} --yes --quiet --no-deps --root-prefix {cache} --prefix {prefix}")
            .args(["--override-channels", "--channel", "conda-forge", &format!("rust={VERSION}")])
            .args(libraries)
            .run()?;
    }
    Ok(prefix)
}

fn from_rustup(sh: &Shell, targets: &[&str]) -> Result<PathBuf> {
    let targets = targets.join(",");
    cmd!(sh, "rustup toolchain install {VERSION} --profile minimal --target {targets}").run()?;
    Ok(cmd!(sh, "rustup run {VERSION} rustc --print sysroot").read()?.into())
}
