//! Reads and writes trace.dat, the file format of Linux's trace-cmd.

mod error;
mod expr;
mod parallel;
mod validate;

#[cfg(feature = "arrow")]
pub mod arrow;

#[cfg(feature = "export")]
pub mod export;

pub mod format;

pub mod limits;

pub mod output;

#[cfg(all(feature = "import", unix))]
pub mod perf;
pub mod print;

pub mod profile;

pub mod read;

#[cfg(all(feature = "record", target_os = "linux"))]
pub mod record;

pub mod rewrite;

pub mod schema;

#[cfg(all(feature = "import", unix))]
pub mod symbolize;

pub mod write;

pub use error::{Error, ErrorKind, Result};
pub use read::{Event, Events, Trace};
pub use validate::validate;
