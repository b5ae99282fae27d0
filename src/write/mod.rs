//! Writing: a [`Writer`] takes events in any order of CPUs, and makes a trace.dat of either version.

mod file;
mod page;
mod writer;

pub use writer::{BufferId, Settings, Writer};

pub(crate) use file::{BufferPlan, FileWriter, Plan};
pub(crate) use page::PageBuilder;
