//! The options that `perf` and `stat` share.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;
use std::time::Duration;

use trace_rs::record::{Event, Exit, Target, parse_cpus};
use trace_rs::{Error, Result};

use crate::input;

#[derive(clap::Args)]
pub struct TargetArgs {
    /// Attach to running processes, with all their threads and future children
    #[arg(short, long, value_name = "N[,N…]", value_delimiter = ',')]
    pid: Vec<u32>,
    /// Observe the whole machine
    #[arg(short, long, alias = "all-cpus", conflicts_with = "pid")]
    all: bool,
    /// Only these CPUs, such as 0,2-3; without --pid, everything that runs on them
    #[arg(short = 'C', long, value_name = "LIST")]
    cpu: Option<String>,
    /// Stop after this many seconds; a command that still runs is sent SIGTERM
    #[arg(short, long, value_name = "SECS", value_parser = parse_duration)]
    pub duration: Option<Duration>,
    /// Events by perf's names: cycles:u, page-faults, sched:sched_switch, r01c2, cpu/event=0x3c/
    #[arg(short, long, value_name = "EVENT[,EVENT…]")]
    event: Vec<String>,
    /// The command to run; with --pid, -a or --cpu it only sets how long to observe
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn parse_duration(text: &str) -> Result<Duration> {
    let nanoseconds = input::parse_seconds(text).ok().filter(|&nanoseconds| nanoseconds > 0);
    nanoseconds.map(Duration::from_nanos).ok_or_else(|| Error::invalid("give a number of seconds above 0, such as 2.5"))
}

impl TargetArgs {
    pub fn target(&self) -> Result<Target> {
        let cpus = self.cpu.as_deref().map(parse_cpus).transpose()?.unwrap_or_default();
        if self.pid.is_empty() && self.command.is_empty() && !self.all && cpus.is_empty() {
            return Err(Error::invalid("say what to observe: --pid N, -a for the whole machine, or -- COMMAND"));
        }
        Ok(Target { pids: self.pid.clone(), command: self.command.clone(), all: self.all, cpus })
    }

    pub fn events(&self) -> Result<Vec<Event>> {
        self.event.iter().map(|list| Event::parse_list(list)).collect::<Result<Vec<_>>>().map(|lists| lists.concat())
    }
}

/// The command's exit status, as a shell would give it.
pub fn exit_code(exit: Option<Exit>) -> ExitCode {
    let Some(Exit::Status(status)) = exit else { return ExitCode::SUCCESS };
    ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}
