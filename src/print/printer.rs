//! The text of single events, for viewers and scripts.

use super::Style;
use super::cache::Cache;
use super::kind::{Context, Kinds, Workspace};
use crate::read::{Event, Trace};
use crate::schema::EventFormat;
use crate::{Error, ErrorKind, Result};

/// Turns the events of one trace into text. Each thread needs its own.
pub struct Printer {
    kinds: Kinds,
    space: Workspace,
}

impl Printer {
    /// A printer for the events of `trace`. Making one is cheap, and it gets faster as it is used.
    pub fn new(trace: &Trace, style: Style) -> Self {
        Self { kinds: Kinds::new(trace, style), space: Workspace::default() }
    }

    /// What `report` prints after an event's name. It need not be UTF-8, and it may have several lines.
    ///
    /// The text depends on this event alone, so a traced function is not indented and an entry of function_graph is
    /// not joined with its exit.
    pub fn text(&mut self, event: &Event<'_>) -> &[u8] {
        self.space.out.clear();
        let kind = self.kinds.get(event.type_id());
        Cache::with(|cache| self.kinds.write_body(&mut self.space, cache, kind, event, Context::default()));
        if self.space.out.is_overfull() { b"[TEXT TOO LONG]" } else { self.space.out.text() }
    }

    /// Says, once for each kind, which events have been printed as their fields for want of a usable format.
    pub fn take_warnings(&mut self) -> Vec<String> {
        self.kinds.take_warnings()
    }

    /// Compiles the print format of a kind of event, and says why not if it cannot be.
    pub fn check(&self, format: &EventFormat) -> Result<()> {
        let fail = |reason| Error::new(ErrorKind::Unsupported, format!("{}:{}: {reason}", format.system, format.name));
        self.kinds.check(format).map_err(fail)
    }
}
