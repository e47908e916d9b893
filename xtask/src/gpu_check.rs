//! `cargo xtask gpu-check`: a bundle that checks the CUDA back end on a machine with a GPU.

use xshell::cmd;

use crate::{Result, cargo, root, shell};

const MAX_BYTES: u64 = 64_000_000;
/// `ml_dtypes` is built for each, and PyTorch does not bring it.
const PYTHONS: [&str; 5] = ["3.10", "3.11", "3.12", "3.13", "3.14"];

pub fn run(_: &[String]) -> Result {
    let (sh, target) = (shell()?, root().join("target"));
    let build = cargo::command(&sh)
        .args(["build", "--release", "--package", "halfwise-python", "--package", "halfwise-cuda"])
        .args(["--lib", "--test", "gpu"]);
    let [tests] = cargo::executables(build, ["gpu"])?;
    let extension =
        tests.ancestors().nth(2).ok_or("the tests are in no folder")?.join("libhalfwise_python.so");

    let folder = target.join("gpu-check");
    sh.remove_path(&folder)?;
    cmd!(sh, "cp --recursive crates/cuda/check {folder}").run()?;
    cmd!(sh, "cp --recursive python/halfwise {folder}").run()?;
    cmd!(sh, "strip {extension} -o {folder}/halfwise/_native.abi3.so").run()?;
    cmd!(sh, "strip {tests} -o {folder}/kernel-tests").run()?;
    // Writing the models takes the `onnx` package, which the machine with the GPU need not have.
    let has_own_python = sh.var_os("VIRTUAL_ENV").is_none() && sh.path_exists(".venv/bin/python");
    let python = if has_own_python { ".venv/bin/python" } else { "python3" };
    cmd!(sh, "{python} tests/cuda/networks.py {folder}/models").env("PYTHONPATH", "tests/python").run()?;
    for python in PYTHONS {
        cmd!(
            sh,
            "python3 -m pip install --quiet --disable-pip-version-check --no-deps --no-compile ml_dtypes"
        )
        .args(["--only-binary=:all:", "--python-version", python, "--target"])
        .arg(folder.join(format!("python{python}")))
        .run()?;
    }

    let bundle = target.join("gpu-check.tar.gz");
    cmd!(sh, "tar --create --gzip --file {bundle} --exclude __pycache__ --directory {target} gpu-check")
        .run()?;
    let bytes = bundle.metadata()?.len();
    if bytes > MAX_BYTES {
        return Err(format!("the bundle has {bytes} bytes, which is more than {MAX_BYTES}").into());
    }
    println!(
        "{} ({:.1} MB): unpack it and run `python gpu-check/check.py`",
        bundle.display(),
        bytes as f64 / 1e6
    );
    Ok(())
}
