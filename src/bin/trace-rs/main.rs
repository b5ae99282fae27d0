//! The `trace-rs` command: a file for each subcommand, on the library's public API alone.

mod convert;
mod dump;
mod import;
mod input;
mod lookup;
mod manual;
#[cfg(target_os = "linux")]
mod perf;
mod recover;
mod report;
mod script;
mod split;
mod stacks;
#[cfg(target_os = "linux")]
mod stat;
#[cfg(target_os = "linux")]
mod target;
mod terminal;
mod top;

use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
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
    #[cfg(target_os = "linux")]
    Perf(perf::Args),
    #[cfg(target_os = "linux")]
    Stat(stat::Args),
    /// Print events in time order, as trace-cmd report does
    Report(Box<report::Args>),
    Top(top::Args),
    Convert(convert::Args),
    Dump(dump::Args),
    Lookup(lookup::Args),
    Split(split::Args),
    Recover(recover::Args),
    Script(script::Args),
    Completions(manual::Completions),
    Man(manual::Man),
}

fn run(matches: &ArgMatches) -> Result<ExitCode> {
    match Cli::from_arg_matches(matches).unwrap_or_else(|error| error.exit()).command {
        #[cfg(target_os = "linux")]
        Command::Perf(args) => perf::run(args),
        #[cfg(target_os = "linux")]
        Command::Stat(args) => stat::run(args),
        Command::Report(args) => report::run(*args),
        Command::Top(args) => top::run(args),
        Command::Convert(args) => convert::run(args),
        Command::Dump(args) => dump::run(args),
        Command::Lookup(args) => lookup::run(args),
        Command::Split(args) => split::run(args, matches.subcommand().map_or(matches, |(_, matches)| matches)),
        Command::Recover(args) => recover::run(args),
        Command::Script(args) => script::run(args),
        Command::Completions(args) => manual::completions(&args, Cli::command()),
        Command::Man(args) => manual::man(&args, Cli::command()),
    }
}

fn main() -> ExitCode {
    match run(&Cli::command().get_matches()) {
        Ok(code) => code,
        Err(error) if error.kind() == ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            input::warn(error);
            ExitCode::FAILURE
        }
    }
}
