//! Observing live processes and CPUs through `perf_event_open`.
//!
//! | To | Use |
//! |---|---|
//! | Sample call stacks into a trace.dat | [`Sampler`] |
//! | Count events on chosen CPUs and threads | [`Counters`] |
//! | Count events for a process, command or machine, as `trace-rs stat` does | [`Stat`] |
//! | Hear of forks, exits, names and samples as they happen | [`Watcher`] |
//!
//! Each raises this process's soft limits on open files and locked memory. Commands start with the old limits.

mod barred;
mod counters;
mod event;
mod host;
mod map_file;
mod plan;
mod pmu;
mod refusal;
mod rings;
mod sampler;
mod session;
mod stat;
mod streams;
mod sys;
mod system;
mod target;
mod tracefs;
mod waiting;
mod watcher;

pub use counters::{Count, Counters, Scope};
pub use event::Event;
pub use plan::MAX_STACK_SIZE;
pub use sampler::{Options, Progress, Recording, Sampler, Setup};
pub use stat::{Grouping, Row, Stat};
pub use system::{Flag, online_cpus, parse_cpus, threads_of};
pub use target::{Exit, Target};
pub use watcher::{Happening, Notice, Watcher};

use crate::perf::attr::Attr;
use crate::perf::bytes::Bytes;

/// An attr as the decoder needs it.
pub(crate) fn decoded(attr: &perf_event_open_sys::bindings::perf_event_attr) -> Attr {
    Attr::parse(Bytes::native(sys::attr_bytes(attr))).unwrap_or_default()
}
