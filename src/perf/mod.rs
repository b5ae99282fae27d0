//! From perf's records to a profile: decoding, address spaces over time, unwinding and naming.
//!
//! The recorder and [`import`] feed the same pipeline. Stack copies are unwound as they arrive and never stored, and
//! each distinct address is named once.

// Some of the pipeline is only used by the recorder.
#![cfg_attr(not(all(feature = "record", target_os = "linux")), allow(dead_code))]

pub(crate) mod attr;
pub(crate) mod bytes;
mod data;
mod ftrace;
pub(crate) mod host;
mod jit;
pub(crate) mod kernel;
#[cfg(all(feature = "record", target_os = "linux"))]
mod live;
mod modules;
mod namer;
pub(crate) mod names;
mod open;
mod outbox;
pub(crate) mod pipeline;
mod provenance;
pub(crate) mod record;
mod schedule;
mod space;
mod stacks;
mod tasks;
pub(crate) mod unwind;

pub use data::{Imported, Input, import};
pub use ftrace::{Symbolized, symbolize};
pub use namer::MissingBinary;
pub use open::{Source, open};
pub use schedule::{BARRED, BLOCKED, IN_KERNEL};

use crate::output::{Access, Output};
use crate::{Error, Result, Trace};

/// Opens, as `name`, a trace that `write` makes in a scratch file.
fn scratch<T>(name: &str, write: impl FnOnce(Output) -> Result<T>) -> Result<(Trace, T)> {
    let folder = tempfile::tempdir().map_err(|error| Error::io("cannot create a temporary folder", error))?;
    let path = folder.path().join("trace.dat");
    let result = write(Output::create(&path, Access::Private)?)?;
    Ok((Trace::from_file(std::fs::File::open(&path)?, name)?, result))
}
