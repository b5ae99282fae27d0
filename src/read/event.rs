//! One event, borrowed from the pages that hold it.

use super::block::{AFTER_LOSS, Block, Record};
use super::{Stream, Trace};
use crate::format::Lost;
use crate::schema::{EventFormat, Field, Value};

/// An event. It borrows its page, and decodes a field only when asked.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    block: &'a Block,
    record: Record,
}

/// Where an event is, for [`Events::seek_to`](super::Events::seek_to). It is plain data that a viewer can keep.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Position {
    /// The event's time.
    pub time: u64,
    /// Its stream.
    pub stream: Stream,
    /// Its chunk in that stream.
    pub chunk: u32,
    /// Its offset in that chunk.
    pub offset: u32,
}

impl<'a> Event<'a> {
    #[inline]
    pub(super) fn new(block: &'a Block, record: Record) -> Self {
        Self { block, record }
    }

    /// Its time with the trace's corrections applied: nanoseconds, unless the clock counts something else.
    #[inline]
    pub fn time(&self) -> u64 {
        self.record.time
    }

    /// The trace, buffer and CPU that it comes from.
    #[inline]
    pub fn stream(&self) -> Stream {
        self.block.origin.stream
    }

    /// The place of its stream in [`Events::streams`](super::Events::streams), for tables of state by stream.
    #[inline]
    pub fn stream_index(&self) -> usize {
        self.block.lane
    }

    /// Its CPU.
    #[inline]
    pub fn cpu(&self) -> u32 {
        self.stream().cpu
    }

    /// The place of its buffer in [`Trace::buffers`]: 0 for the top one.
    #[inline]
    pub fn buffer(&self) -> usize {
        self.stream().buffer
    }

    /// Its trace.
    #[inline]
    pub fn trace(&self) -> &'a Trace {
        &self.block.origin.trace
    }

    /// Its payload, from the common fields on.
    #[inline]
    pub fn data(&self) -> &'a [u8] {
        let start = self.record.offset as usize;
        &self.block.bytes[start..start + (self.record.size & !AFTER_LOSS) as usize]
    }

    /// The id of its format.
    #[inline]
    pub fn type_id(&self) -> u16 {
        self.data().get(..2).map_or(0, |bytes| self.block.endian.unsigned(bytes) as u16)
    }

    /// The thread that was running: `common_pid`.
    #[inline]
    pub fn pid(&self) -> i32 {
        self.data().get(4..8).map_or(-1, |bytes| self.block.endian.unsigned(bytes) as i32)
    }

    /// What was lost on its CPU just before it.
    #[inline]
    pub fn lost(&self) -> Option<Lost> {
        if self.record.size & AFTER_LOSS == 0 {
            return None;
        }
        let losses = &self.block.losses;
        losses.binary_search_by_key(&self.record.offset, |loss| loss.0).ok().map(|at| losses[at].1)
    }

    /// Its format, unless the trace lacks it.
    #[inline]
    pub fn format(&self) -> Option<&'a EventFormat> {
        self.trace().formats().get(self.type_id())
    }

    /// The value of a field of its format.
    #[inline]
    pub fn get(&self, field: &Field) -> Value<'a> {
        field.value(self.data())
    }

    /// The value of the field of that name. In a loop, resolve the [`Field`] once and use [`get`](Self::get).
    pub fn field(&self, name: &str) -> Option<Value<'a>> {
        Some(self.get(self.format()?.field(name)?))
    }

    /// Says in `error` where in the file this event is.
    pub fn locate(&self, error: crate::Error) -> crate::Error {
        self.block.locate(error, self.record.offset as usize)
    }

    /// Where it is.
    pub fn position(&self) -> Position {
        Position {
            time: self.time(),
            stream: self.stream(),
            chunk: self.block.index as u32,
            offset: self.record.offset,
        }
    }
}

impl std::fmt::Debug for Event<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Event")
            .field("position", &self.position())
            .field("type_id", &self.type_id())
            .finish_non_exhaustive()
    }
}
