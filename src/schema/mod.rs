//! What a trace says about its events: their formats, and the tables that name addresses and tasks.

mod event_format;
mod field;
mod tables;

pub use event_format::{EventFormat, Formats};
pub use field::{Field, FieldKind, Integers, Value};
pub use tables::{Cmdlines, Kallsyms, KernelSymbol, Printk};

pub(crate) use event_format::{format_text, kernel_long_size};
pub(crate) use tables::{hex_prefix, lines};
