//! Tools from Debian's packages.

use std::path::Path;

use xshell::{Shell, cmd};

use crate::{Result, shell};

/// Installs those of `packages` that are missing, through `sudo` for any user but root.
pub fn install(packages: &[&str]) -> Result {
    let sh = shell()?;
    let is_installed = |package: &str| {
        let query = cmd!(sh, "dpkg-query --show --showformat").args(["${db:Status-Status}", package]);
        query.ignore_stderr().read().is_ok_and(|status| status == "installed")
    };
    let missing: Vec<_> = packages.iter().filter(|package| !is_installed(package)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let sudo = (cmd!(sh, "id -u").read()? != "0").then_some("sudo");
    let apt = || cmd!(sh, "env {sudo...} env DEBIAN_FRONTEND=noninteractive apt-get -qq").ignore_stdout();
    apt().arg("update").run()?;
    Ok(apt().args(["install", "--no-install-recommends"]).args(missing).run()?)
}

/// Unpacks `packages` into `folder` without installing them, unless it exists.
pub fn unpack(sh: &Shell, packages: &[&str], folder: &Path) -> Result {
    if folder.exists() {
        return Ok(());
    }
    let partial = folder.with_extension("partial");
    sh.remove_path(&partial)?;
    let _inside = sh.push_dir(sh.create_dir(&partial)?);
    cmd!(sh, "apt-get -qq -o APT::Sandbox::User=root download {packages...}").run()?;
    for archive in sh.read_dir(".")? {
        cmd!(sh, "dpkg-deb --extract {archive} .").quiet().run()?;
        sh.remove_path(archive)?;
    }
    Ok(std::fs::rename(partial, folder)?)
}

/// The package that a metapackage stands for.
pub fn resolve(sh: &Shell, metapackage: &str) -> Result<String> {
    let dependencies = cmd!(sh, "apt-cache depends {metapackage}").env("LC_ALL", "C").read()?;
    let first = dependencies.lines().find_map(|line| line.trim().strip_prefix("Depends: "));
    Ok(first.ok_or_else(|| format!("apt knows no package {metapackage}"))?.to_owned())
}
