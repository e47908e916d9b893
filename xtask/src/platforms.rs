//! `cargo xtask platforms [TARGET...]`: `cargo check` with the oldest supported Rust.

use crate::{Result, cargo, toolchain};

const TARGETS: [&str; 5] = [
    "x86_64-unknown-linux-gnu",
    "aarch64-apple-darwin",
    "x86_64-apple-darwin",
    "x86_64-pc-windows-msvc",
    "armv7-linux-androideabi",
];

pub fn run(arguments: &[String]) -> Result {
    let named: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let targets = if named.is_empty() { &TARGETS[..] } else { &named };
    let sh = toolchain::install(targets)?;
    // ring's build script wants each platform's C compiler, and a check has no use for what it builds.
    let lock = sh.read_file("Cargo.lock")?;
    let ring = lock.split_once("name = \"ring\"\nversion = \"").and_then(|(_, rest)| rest.split('"').next());
    let library = format!("ring_core_{}_", ring.ok_or("Cargo.lock has no ring")?.replace('.', "_"));
    for target in targets {
        let check = cargo::command(&sh).args(["check", "--locked", "--workspace", "--target", target]);
        check.args(["--config", &format!("target.{target}.{library}.rustc-link-lib=[]")]).run()?;
    }
    Ok(())
}
