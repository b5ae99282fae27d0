//! Writing a trace for other viewers and data tools, a file for each format.
//!
//! Folded stacks, flame graphs and pprof hold sums, and are made of a [`CallTree`](crate::profile::CallTree) or of
//! [`Totals`](crate::profile::Totals). The others hold every event, and are made of a [`Source`].

mod firefox;
mod flamegraph;
mod folded;
mod jsonl;
#[cfg(feature = "parquet")]
mod parquet;
mod perfetto;
mod pprof;
mod protobuf;

#[cfg(feature = "parquet")]
pub use self::parquet::parquet;
pub use firefox::firefox;
pub use flamegraph::flamegraph;
pub use folded::folded;
pub use jsonl::jsonl;
pub use perfetto::perfetto;
pub use pprof::pprof;

use crate::{Error, Events, Result, Trace, limits};

/// The events to export.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    /// Their trace.
    pub trace: &'a Trace,
    /// The earliest time.
    pub from: Option<u64>,
    /// The latest time.
    pub to: Option<u64>,
    /// Is told what share of the work is done, from 0 to 1.
    pub progress: &'a (dyn Fn(f64) + Sync),
}

impl<'a> Source<'a> {
    /// All events of a trace.
    pub fn new(trace: &'a Trace) -> Self {
        Self { trace, from: None, to: None, progress: &|_| () }
    }

    /// A cursor before the first of them. It is an error if there are none.
    fn events(&self) -> Result<Events> {
        self.trace.refuse_latency()?;
        let mut events = self.trace.events();
        events.seek(self.from.unwrap_or(0));
        events.stop_after(self.to.unwrap_or(u64::MAX));
        if events.peek().is_some() {
            return Ok(events);
        }
        let cause = match self.from.or(self.to) {
            Some(_) => "it has no events in that time",
            None => "it has no events",
        };
        Err(Error::invalid(format!("nothing to convert in {}: {cause}", self.trace.name())))
    }
}

/// The output after which a batch is written out before more of it is made.
const ENOUGH_BYTES: usize = limits::EVENT_TEXT_BYTES;

/// Refuses an event whose fields or frames, which may overlap or repeat, come to more than any real one's.
fn check_event_bytes(bytes: usize) -> Result<()> {
    limits::check("bytes in the text of an event", bytes as u64, limits::EVENT_TEXT_BYTES as u64)
}

/// The name of the track that a count belongs to.
fn counter_name(count: &crate::profile::Count<'_>) -> String {
    let place = [count.cpu.map(|cpu| format!(" CPU {cpu}")), count.thread.map(|thread| format!(" thread {thread}"))];
    place.into_iter().flatten().fold(count.event.to_owned(), |name, place| name + &place)
}
