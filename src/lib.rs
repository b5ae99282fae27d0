//! Reads and writes trace.dat, the file format of Linux's trace-cmd.
//!
//! | To | Start at |
//! |---|---|
//! | Go through events in time order | [`Trace`], [`Events`] |
//! | Read their fields | [`schema`] |
//! | Get their text, or filter them | [`print`](mod@print) |
//! | Name the stacks of samples, and look up addresses | [`profile`] |
//! | Look at sections, options and pages | [`format`](mod@format), [`validate()`] |
//! | Write a file, or one from another | [`write`](mod@write), [`rewrite`] |
//!
//! Those need no features. The default ones add `export` for other viewers, `perf` and `symbolize` for perf.data and
//! binaries, and `record` for live processes.
//!
//! ```
//! # fn main() -> trace_rs::Result<()> {
//! let trace = trace_rs::Trace::open("testdata/traces/x86_64-6.12-date.v7-zstd.dat")?;
//! let mut events = trace.events();
//! while let Some(event) = events.next()? {
//!     println!("{} {:?}", event.time(), event.field("next_pid"));
//! }
//! # Ok(()) }
//! ```

mod error;
mod expr;
mod metered;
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
pub use metered::Metered;
pub use read::{Event, Events, Trace};
pub use validate::validate;

#[cfg(doctest)]
#[doc = include_str!("../docs/libraries.md")]
struct Manual;
