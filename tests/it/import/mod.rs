//! Other tools' recordings: perf.data, and ftrace's user addresses.

mod binaries;
mod corpus;
mod crafted;
mod ftrace;
mod recordings;

use std::path::Path;

use crate::record::programs::User;
use crate::record::recorded::Recorded;
use crate::support::{Run, tool};

/// Runs Debian's `perf record` with some flags on a program, into `perf.data` in a user's folder.
fn perf_record(user: &User, flags: &str, program: &Path, arguments: &str) -> Option<()> {
    let mut perf = user.command(tool("perf")?);
    perf.args(format!("record -q -o perf.data {flags} --").split_whitespace())
        .arg(program)
        .args(arguments.split_whitespace());
    perf.bytes();
    Some(())
}

/// Converts `perf.data` in a user's folder.
fn import(user: &User, flags: &str) -> Recorded {
    Recorded::by(&mut user.trace_rs(&format!("convert -i perf.data -o trace.dat {flags}")))
}
