//! Events as text, the way `trace-cmd report` prints them.
//!
//! A [`Printer`] gives one event's text, a [`Filter`] chooses events, and a [`Report`] prints whole traces on all cores.
//! Each print format is compiled once, when the first event of its kind is met.
//!
//! ```
//! # fn main() -> trace_rs::Result<()> {
//! use trace_rs::print::{Filter, Printer, Style};
//!
//! let trace = trace_rs::Trace::open("testdata/traces/x86_64-6.12-date.v7-zstd.dat")?;
//! let mut filter = Filter::new(&trace);
//! filter.include(r#"sched_switch: next_comm == "migration/1""#)?;
//! let mut printer = Printer::new(&trace, Style::default());
//! let mut events = trace.events();
//! while let Some(event) = events.next()? {
//!     if filter.matches(&event) {
//!         assert_eq!(printer.text(&event), b"w-shell:720 [120] R ==> migration/1:27 [0]");
//!         break;
//!     }
//! }
//! # Ok(()) }
//! ```

mod blktrace;
mod bprint;
mod btf;
mod cache;
mod compile;
mod decoders;
mod escape;
mod filter;
mod function;
mod graph;
mod handlers;
mod helpers;
mod kernel;
mod kind;
mod line;
mod names;
mod out;
mod pointer;
mod printer;
mod printf;
mod program;
mod raw;
mod report;
mod scsi;
mod sequence;
mod stacks;
mod style;
mod time;
mod wakeups;

pub use escape::escape_controls;
pub use filter::Filter;
pub use names::{NameTable, name_tables};
pub use printer::Printer;
pub use report::{Report, ReportSettings};
pub use style::{EventPattern, ReturnValues, Style};
pub use time::{counts_nanoseconds, time_text};
