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
#[command(defer = true)]
enum Command {
    /// Sample call stacks into a trace.dat that holds its own symbols
    ///
    /// It stops when the target exits, after --duration, or on Ctrl-C, SIGTERM or SIGHUP. With a command, it exits with that
    /// command's status.
    #[cfg(target_os = "linux")]
    Perf(perf::Args),
    /// Count events for processes, a command or CPUs
    ///
    /// Without -e it counts task-clock, context-switches, cpu-migrations, page-faults, cycles, instructions, branches and
    /// branch-misses. A count that had to share the hardware is scaled up, and shows for how much of the time it ran.
    #[cfg(target_os = "linux")]
    Stat(stat::Args),
    /// Print events in time order, as trace-cmd report does
    Report(Box<report::Args>),
    /// Show where the time went: functions, call tree, callers, lines, differences
    ///
    /// It takes profiles, perf.data files, ftrace's kernel and user stacks and function_graph. In a trace with no stacks it
    /// counts events by type and by task.
    Top(top::Args),
    /// Convert a trace.dat or perf.data to a trace.dat, a flame graph, or the format of another tool
    Convert(convert::Args),
    /// Show a file's structure, or check all of it
    Dump(dump::Args),
    /// Name addresses of a recorded process, from the file alone
    ///
    /// Prints a line for each address: the address, function+offset, the file, and where the function starts. An address
    /// that is in none of the process's stacks gets `?` and the file that was mapped there, and the exit status is 1.
    Lookup(lookup::Args),
    /// Cut a trace by time, count, CPU or instance
    Split(split::Args),
    /// Make a sound file of a damaged trace.dat or perf.data, or of what a killed `perf -o FILE` left
    Recover(recover::Args),
    /// Call a Python script's handlers for each event, as `perf script -s` does
    ///
    /// It needs the Python package trace_rs in the python3 on PATH, or in the one that TRACE_RS_PYTHON names.
    Script(script::Args),
    /// Print a shell's completions: `source <(trace-rs completions bash)`
    Completions(manual::Completions),
    /// Write a man page for each command
    Man(manual::Man),
    #[command(hide = true)]
    Record {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        _arguments: Vec<std::ffi::OsString>,
    },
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
        Command::Record { .. } => Err(trace_rs::Error::invalid(
            "`trace-rs perf` records samples and tracepoints; for ftrace's tracers use `trace-cmd record`, and read its file here",
        )),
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
