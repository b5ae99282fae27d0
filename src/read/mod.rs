//! Reading: a [`Trace`], and [`Events`] to walk it in time order.

mod block;
mod chunks;
mod clock;
mod container;
mod event;
mod events;
mod merge;
mod piece;
mod pipeline;
mod prefetch;
mod salvage;
mod sniff;
mod source;
mod trace;
mod v6;
mod v7;

pub use clock::ClockSettings;
pub use container::{Buffer, StoredSection};
pub use event::{Event, Position};
pub use events::{Events, Stream};
pub use pipeline::Batch;
pub use sniff::FileKind;
pub use trace::Trace;

pub(crate) use events::Place;
pub(crate) use piece::Piece;
