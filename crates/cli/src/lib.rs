//! The `halfwise` command. It is a library so that the Python package can install it too.

#![forbid(unsafe_code)]

mod args;
mod bench;
mod convert;
mod decoder;
mod failure;
mod info;
mod run;
mod terminal;
mod timing;

use std::ffi::OsString;
use std::io::{self, Write};

use args::{Cli, Command};
use clap::Parser;
use clap::error::ErrorKind;
use failure::{Failure, Result};

/// Runs the command and returns its exit status. The first argument is the program's name.
pub fn main_with_args(args: impl IntoIterator<Item = impl Into<OsString>>) -> u8 {
    let outcome = match Cli::try_parse_from(args.into_iter().map(Into::into).collect::<Vec<OsString>>()) {
        Ok(cli) => execute(&cli),
        Err(help) if matches!(help.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion) => {
            help.print().map_err(Failure::from)
        }
        Err(error) => Err(error.into()),
    };
    match outcome.and_then(|()| Ok(io::stdout().flush()?)) {
        Ok(()) => 0,
        Err(failure) => {
            terminal::say("error", &failure);
            failure.status
        }
    }
}

fn execute(cli: &Cli) -> Result<()> {
    // Checked first, so that a wrong thread count or instruction set costs no download.
    let hardware = cli.common.builder().hardware()?;
    match &cli.command {
        Command::Run(args) => run::run(args, &cli.common),
        Command::Bench(args) => bench::bench(args, &cli.common),
        Command::Convert(args) => convert::convert(args, &cli.common),
        Command::Compare(args) => convert::compare(args, &cli.common),
        Command::Info(args) => info::info(args, &cli.common, hardware),
    }
}
