//! `cargo xtask cross [arm|avx512]`: the kernel tests and a small network on other CPUs than this one.

use std::path::PathBuf;
use std::thread;
use std::time::Instant;

use xshell::Cmd;

use crate::{Result, arm, bochs, cargo, debian, shell};

/// Tells the tests which instruction set must be chosen, and to run only that one, at reduced sizes.
const EXPECTED: &str = "HALFWISE_EXPECTED_ISA";
/// Each of qemu's CPUs has one tier. An instruction from a higher one traps.
const ARM_CPUS: [(&str, &str); 3] =
    [("max", "neon-fmlal"), ("cortex-a76", "neon-fp16"), ("cortex-a53", "neon")];

pub fn run(arguments: &[String]) -> Result {
    match arguments {
        [] => {
            debian::install(&[arm::PACKAGES, bochs::PACKAGES].concat())?;
            // Bochs keeps one core busy, so it runs beside the ARM build.
            in_parallel([on_avx512 as fn() -> Result, on_arm], |job| job())
        }
        [only] if only == "arm" => debian::install(arm::PACKAGES).and_then(|()| on_arm()),
        [only] if only == "avx512" => debian::install(bochs::PACKAGES).and_then(|()| on_avx512()),
        _ => Err(format!("cross takes arm, avx512 or nothing, but was given {arguments:?}").into()),
    }
}

/// The kernel tests and the network test for this machine. Selecting the whole workspace lets them be
/// the ones that `cargo test --workspace` built.
pub fn native_tests() -> Result<[PathBuf; 2]> {
    let sh = shell()?;
    cargo::executables(
        cargo::command(&sh).args(["test", "--no-run", "--workspace"]),
        ["halfwise_kernels", "network"],
    )
}

/// Builds them with a `cargo test` command for some target.
pub fn kernel_tests(command: Cmd) -> Result<PathBuf> {
    let command = command.args(["--no-run", "--package", "halfwise-kernels", "--lib"]);
    let [tests] = cargo::executables(command, ["halfwise_kernels"])?;
    Ok(tests)
}

fn on_avx512() -> Result {
    let (programs, start) = (native_tests()?, Instant::now());
    if !shell()?.read_file("/proc/cpuinfo")?.contains("avx512bw") {
        let (passed, printed) = bochs::run(&programs, (EXPECTED, "avx512"))?;
        return report("Bochs", "avx512", start, passed, &printed);
    }
    programs.iter().try_for_each(|program| test("this CPU", "avx512", shell()?.cmd(program)))
}

fn on_arm() -> Result {
    let sh = arm::shell()?;
    let kernels = kernel_tests(arm::cargo(&sh, "test"))?;
    let command =
        arm::cargo(&sh, "test").args(["--no-run", "--package", "halfwise-engine", "--test", "network"]);
    // The kernels' own tests run their optimised code, and optimising it again would take minutes.
    let command = command.args(["--config", "profile.dev.package.halfwise-kernels.opt-level=0"]);
    let [network] = cargo::executables(command, ["network"])?;
    in_parallel(ARM_CPUS, |(cpu, isa)| {
        let sh = shell()?;
        [&kernels, &network]
            .iter()
            .try_for_each(|program| test(&format!("qemu's {cpu}"), isa, arm::qemu(&sh, cpu, program)))
    })
}

fn test(machine: &str, isa: &str, program: Cmd) -> Result {
    let start = Instant::now();
    let output = program
        .arg("--show-output")
        .env(EXPECTED, isa)
        .env_remove("HALFWISE_ISA")
        .ignore_status()
        .output()?;
    report(
        machine,
        isa,
        start,
        output.status.success(),
        &String::from_utf8_lossy(&[output.stdout, output.stderr].concat()),
    )
}

/// A run counts only if the tests themselves say that they used `isa`.
fn report(machine: &str, isa: &str, start: Instant, passed: bool, printed: &str) -> Result {
    let results: Vec<_> = printed.lines().filter_map(|line| line.strip_prefix("test result: ")).collect();
    let confirmations =
        printed.lines().filter(|line| *line == format!("instruction sets tested: {isa}")).count();
    if !passed || results.is_empty() || confirmations != results.len() {
        return Err(format!("the tests of {isa} failed on {machine}:\n{printed}").into());
    }
    let counts: Vec<_> = results.iter().filter_map(|result| result.split(';').next()).collect();
    println!("{isa} on {machine}, in {} s: {}", start.elapsed().as_secs(), counts.join(", "));
    Ok(())
}

/// Lets every job end, and then gives all their errors.
fn in_parallel<T: Send, const N: usize>(jobs: [T; N], work: impl Fn(T) -> Result + Sync) -> Result {
    let outcomes = thread::scope(|scope| {
        jobs.map(|job| scope.spawn(|| work(job))).map(|thread| thread.join().expect("no job panics"))
    });
    let errors: Vec<_> =
        outcomes.into_iter().filter_map(Result::err).map(|error| error.to_string()).collect();
    if errors.is_empty() { Ok(()) } else { Err(errors.join("\n").into()) }
}
