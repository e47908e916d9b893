//! Calling cargo from within `cargo xtask`.

use std::path::PathBuf;

use xshell::{Cmd, Shell};

use crate::Result;

/// `cargo`, without the variables that describe this crate. Build scripts that watch them would run again.
pub fn command(sh: &Shell) -> Cmd<'_> {
    let own = |name: &String| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    names.filter(own).fold(sh.cmd("cargo"), Cmd::env_remove)
}

/// Runs a cargo `command` that builds, and returns the executables of the targets with these `names`.
pub fn executables<const N: usize>(command: Cmd, names: [&str; N]) -> Result<[PathBuf; N]> {
    let messages = command.args(["--locked", "--message-format", "json-render-diagnostics"]).read()?;
    let find = |name: &str| {
        let mut artifacts = messages.lines().filter(|line| line.contains(&format!(r#""name":"{name}""#)));
        let path = artifacts.find_map(|line| line.split_once(r#""executable":""#)?.1.split('"').next());
        path.map(PathBuf::from).ok_or_else(|| format!("cargo built no executable named {name}"))
    };
    let paths = names.into_iter().map(find).collect::<std::result::Result<Vec<_>, _>>()?;
    Ok(paths.try_into().expect("there is a path for each name"))
}
