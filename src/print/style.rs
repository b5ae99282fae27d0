//! The choices that change an event's text.

use crate::expr::Pattern;
use crate::schema::EventFormat;
use crate::{Error, Result};

/// How function_graph shows return values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReturnValues {
    /// Error codes in decimal, and the rest in hexadecimal.
    #[default]
    Automatic,
    /// All in decimal.
    Decimal,
    /// All in hexadecimal.
    Hex,
    /// Not at all.
    Hidden,
}

/// A pattern for events: a basic regular expression that matches all of an event's name or of its system's.
#[derive(Clone, Debug)]
pub struct EventPattern {
    system: Option<Pattern>,
    name: Pattern,
}

impl EventPattern {
    /// Compiles `NAME` or `SYSTEM/NAME`. Case does not matter.
    pub fn new(pattern: &str) -> Result<Self> {
        let whole = |pattern: &str| Pattern::whole(pattern.trim()).map_err(Error::invalid);
        Ok(match pattern.split_once('/') {
            Some((system, name)) if !system.is_empty() && !name.is_empty() => {
                Self { system: Some(whole(system)?), name: whole(name)? }
            }
            _ => Self { system: None, name: whole(pattern.trim_matches('/'))? },
        })
    }

    /// Compiles the form that `trace-cmd report --event` takes: `NAME` or `SYSTEM:NAME`, matching any part.
    pub fn partial(pattern: &str) -> Result<Self> {
        let search = |pattern| Pattern::search(pattern).map_err(Error::invalid);
        Ok(match pattern.split_once(':') {
            Some((system, name)) if !name.is_empty() => Self { system: Some(search(system)?), name: search(name)? },
            _ => Self { system: None, name: search(pattern.trim_end_matches(':'))? },
        })
    }

    /// Whether it matches the event `system:name`.
    pub fn matches(&self, system: &str, name: &str) -> bool {
        match &self.system {
            Some(pattern) => pattern.matches(system.as_bytes()) && self.name.matches(name.as_bytes()),
            None => self.name.matches(name.as_bytes()) || self.name.matches(system.as_bytes()),
        }
    }
}

/// How events are turned into text. The default is that of `trace-cmd report`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Style {
    /// Prints the events that trace-cmd's plugins know in their way, and samples with their stacks. `-N` clears it.
    pub handlers: bool,
    /// Events that get no such handling: `-n`.
    pub unhandled_events: Vec<EventPattern>,
    /// Prints every event as its fields: `-R`.
    pub raw: bool,
    /// Events that are printed as their fields: `-r`.
    pub raw_events: Vec<EventPattern>,
    /// Shows each traced function's caller: `-O parent`.
    pub function_parent: bool,
    /// Indents traced functions under their callers: `-O indent`.
    pub function_indent: bool,
    /// Shows offsets into functions, there and in kernel stacks: `-O offset`.
    pub function_offsets: bool,
    /// Names the function at each `}` of function_graph: `-O fgraph:tailprint`.
    pub graph_exit_names: bool,
    /// Shows each call's depth: `-O fgraph:depth`.
    pub graph_depth: bool,
    /// `-O fgraph:retval-skip`, `retval-dec` or `retval-hex`.
    pub return_values: ReturnValues,
    /// Shows times to the nanosecond: `-t`.
    pub nanoseconds: bool,
    /// The text of a `/proc/kallsyms` to name addresses from, in place of the trace's own.
    pub kallsyms: Option<Vec<u8>>,
}

impl Default for Style {
    fn default() -> Self {
        Self {
            handlers: true,
            unhandled_events: Vec::new(),
            raw: false,
            raw_events: Vec::new(),
            function_parent: false,
            function_indent: true,
            function_offsets: false,
            graph_exit_names: false,
            graph_depth: false,
            return_values: ReturnValues::default(),
            nanoseconds: false,
            kallsyms: None,
        }
    }
}

impl Style {
    /// Applies one of trace-cmd's plugin options, written `[PLUGIN:]OPTION[=VALUE]` as after `-O`.
    pub fn set_option(&mut self, option: &str) -> Result<()> {
        let (name, value) = option.split_once('=').unwrap_or((option, "1"));
        let on = !(value == "0" || value.eq_ignore_ascii_case("false"));
        let mut values = |style| self.return_values = if on { style } else { ReturnValues::Automatic };
        match &name.rsplit(':').next().unwrap_or(name).to_ascii_lowercase()[..] {
            "retval-skip" => values(ReturnValues::Hidden),
            "retval-dec" => values(ReturnValues::Decimal),
            "retval-hex" => values(ReturnValues::Hex),
            "parent" => self.function_parent = on,
            "indent" => self.function_indent = on,
            "offset" => self.function_offsets = on,
            "tailprint" => self.graph_exit_names = on,
            "depth" => self.graph_depth = on,
            _ => {
                return Err(Error::invalid(format!(
                    "there is no option {name:?}; the options are parent, indent, offset, fgraph:tailprint, \
                     fgraph:depth, fgraph:retval-skip, fgraph:retval-dec and fgraph:retval-hex"
                )));
            }
        }
        Ok(())
    }

    pub(super) fn is_raw(&self, event: &EventFormat) -> bool {
        self.raw || self.raw_events.iter().any(|pattern| pattern.matches(&event.system, &event.name))
    }

    pub(super) fn is_handled(&self, event: &EventFormat) -> bool {
        self.handlers && !self.unhandled_events.iter().any(|pattern| pattern.matches(&event.system, &event.name))
    }
}
