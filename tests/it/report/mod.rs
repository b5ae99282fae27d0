//! `report` and the `print` module.

mod crafted;
mod differences;
mod filters;
mod flags;
mod kernel_text;
mod language;
mod peer;
mod plugins;
mod samples;

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{testdata, trace_rs};

fn report(file: &Path, flags: &[&str]) -> Command {
    let mut command = trace_rs(["report"]);
    command.args(flags).arg("-i").arg(file);
    command
}

/// One of the small recorded traces.
fn recorded(name: &str) -> PathBuf {
    testdata(&format!("traces/{name}.dat"))
}

/// Bytes as text, each its own character, so that nothing is lost.
fn latin1(bytes: &[u8]) -> String {
    bytes.iter().map(|&byte| char::from(byte)).collect()
}

fn unpacked(path: &Path) -> String {
    latin1(&zstd::decode_all(std::fs::File::open(path).unwrap()).unwrap())
}

/// Whether the stored text of trace-cmd is to be made anew, by running it.
fn refreshing() -> bool {
    std::env::var_os("TRACE_RS_REFRESH").is_some()
}

/// Runs `check` on each item, on all cores.
fn in_parallel<T: Sync>(items: &[T], check: impl Fn(&T) + Sync) {
    let next = std::sync::atomic::AtomicUsize::new(0);
    let work = || {
        while let Some(item) = items.get(next.fetch_add(1, std::sync::atomic::Ordering::Relaxed)) {
            check(item);
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().map_or(1, usize::from)).for_each(|_| _ = scope.spawn(work))
    });
}
