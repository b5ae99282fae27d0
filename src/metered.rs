//! Output that stops where it is out of all proportion to its input.

use std::io::{self, Write};

use crate::Trace;
use crate::limits::{self, Budget, Scaled};
use crate::profile::Profile;

/// A writer that fails, with the name of the limit, once too much has gone through it.
pub struct Metered<W> {
    out: W,
    budget: Budget,
}

impl<W> Metered<W> {
    /// Holds the output that is made of `traces` to a limit.
    pub fn new(out: W, limit: Scaled, traces: &[Trace]) -> Self {
        Self { out, budget: limit.budget("bytes of output", traces.iter().map(Trace::size).sum()) }
    }

    /// The same for output that has each event of `traces`, and each sample with its stack.
    pub fn for_events(out: W, traces: &[Trace]) -> Self {
        Self::new(out, event_limit(traces), traces)
    }
}

pub(crate) fn event_limit(traces: &[Trace]) -> Scaled {
    if traces.iter().any(Profile::is_in) { limits::STACK_OUTPUT_BYTES } else { limits::OUTPUT_BYTES }
}

impl<W: Write> Write for Metered<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.budget.spend(bytes.len()).map_err(io::Error::other)?;
        self.out.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
