//! The `trace-rs` command: a file for each subcommand, on the library's public API alone.

mod input;
mod report;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use trace_rs::{ErrorKind, Result};

/// Record, read and convert trace.dat, the file format of Linux's trace-cmd
#[derive(Parser)]
#[command(name = "trace-rs", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Print events in time order, as trace-cmd report does
    Report(Box<report::Args>),
}

fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Report(args) => report::run(*args),
    }
}

fn main() -> ExitCode {
    match run(Cli::parse().command) {
        Ok(code) => code,
        Err(error) if error.kind() == ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            input::warn(error);
            ExitCode::FAILURE
        }
    }
}
