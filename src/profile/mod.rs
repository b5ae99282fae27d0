//! Call stacks inside a trace: their tables, their look-up and their aggregation.
//!
//! [`ProfileWriter`] makes a self-contained profile. [`Profile`] gives its samples' named frames, and [`Symbols`]
//! answers look-ups by process and address. `format-spec/profile.md` has the encoding.

pub(crate) mod addresses;
mod assemble;
mod builder;
mod calls;
mod encoding;
mod events;
mod ftrace;
mod journal;
mod names;
mod quality;
mod reader;
mod samples;
mod stacked;
mod symbols;
mod tables;
mod tree;
mod writer;

pub use assemble::Summary;
pub use builder::{Builder, Function, SourceLine};
pub use events::{Count, Sample, Switch};
pub use journal::{recover, unfinished};
pub use names::{Learned, NameLearner, ThreadNames, UNKNOWN_THREAD};
pub use quality::Quality;
pub use reader::{Frame, Profile};
pub use samples::{Sampler, Selection, Total, Totals, Unit};
pub use stacked::StackedEvents;
pub use symbols::{Symbol, SymbolLine, Symbols};
pub use tables::{Binding, EventId, EventInfo, EventKind, FrameId, LocationId, Module, ModuleId, ModuleKind, StackId};
pub use tree::{CallTree, Grouping, Label, Node, NodeKind, View, Weights};
pub use writer::{Machine, ProfileWriter};

/// The root frame of a stack that was cut short.
pub const TRUNCATED: &str = "[truncated]";
