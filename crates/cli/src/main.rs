use std::process::ExitCode;

fn main() -> ExitCode {
    halfwise_cli::main_with_args(std::env::args_os()).into()
}
