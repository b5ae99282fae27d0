//! Other tools' recordings: perf.data, and ftrace's user addresses.

mod binaries;
mod corpus;
mod crafted;
mod ftrace;
mod recordings;

use std::path::Path;
use std::process::Command;

use crate::record::programs::User;
use crate::record::recorded::Recorded;
use crate::support::{Run, tool};

/// The command `perf record`, with some flags. Unless they say `--buildid-cache`, it links nothing into its cache:
/// that would change the times of libraries and workloads, which other tests' recordings are checked against.
fn recorder(user: &User, perf: &Path, flags: &str) -> Command {
    let mut command = user.command(perf);
    command.args(format!("record -q --no-buildid-cache {flags} --").split_whitespace());
    command
}

/// Runs Debian's `perf record` with some flags on a program, into `perf.data` in a user's folder.
fn perf_record(user: &User, flags: &str, program: &Path, arguments: &str) -> Option<()> {
    let mut perf = recorder(user, &tool("perf")?, &format!("-o perf.data {flags}"));
    perf.arg(program).args(arguments.split_whitespace()).bytes();
    Some(())
}

/// Converts `perf.data` in a user's folder.
fn import(user: &User, flags: &str) -> Recorded {
    Recorded::by(&mut user.trace_rs(&format!("convert -i perf.data -o trace.dat {flags}")))
}
