//! `cargo xtask platforms [TARGET...]`: `cargo check` with the oldest supported Rust.

use xshell::cmd;

use crate::{Result, cargo, root, toolchain};

const TARGETS: [&str; 4] =
    ["x86_64-unknown-linux-gnu", "aarch64-apple-darwin", "x86_64-apple-darwin", "x86_64-pc-windows-msvc"];

/// Takes the place of another platform's C compiler and archiver, which some dependencies call for code
/// that a check never links. It leaves an empty library.
const STAND_IN: &str = r#"#!/bin/sh
for argument; do
    case $argument in *.a) touch "${argument#-out:}" ;; esac
done
"#;

pub fn run(arguments: &[String]) -> Result {
    let named: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let targets = if named.is_empty() { &TARGETS[..] } else { &named };
    let sh = toolchain::install(targets)?;
    let stand_in = root().join("target/cross/stand-in");
    sh.write_file(&stand_in, STAND_IN)?;
    cmd!(sh, "chmod +x {stand_in}").quiet().run()?;
    for target in targets {
        let check = cargo::command(&sh).args(["check", "--locked", "--workspace", "--target", target]);
        check.envs([("TARGET_CC", &stand_in), ("TARGET_AR", &stand_in)]).run()?;
    }
    Ok(())
}
