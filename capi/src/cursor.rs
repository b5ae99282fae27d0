//! Going through events.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::Arc;

use library::print::{Printer, Style};
use library::read::{Position, Stream};
use library::{Error, Event, Events, Result};

use crate::trace::{Shared, trace_rs_trace};
use crate::{given, guard, trace_rs_text};

/// A place between two events, in time order.
pub struct trace_rs_cursor {
    /// The event that was last given. It borrows from `events`, and is dropped whenever that moves.
    current: Option<Event<'static>>,
    events: Events,
    printer: Option<Printer>,
    pub(crate) shared: Arc<Shared>,
}

/// An event. `data` lasts until its cursor moves.
#[repr(C)]
pub struct trace_rs_event {
    /// Nanoseconds, unless the trace's clock counts something else.
    pub time: u64,
    /// The events lost on its CPU just before it; -1 if they were not counted.
    pub lost: i64,
    /// Its payload.
    pub data: *const u8,
    pub size: u32,
    pub cpu: u32,
    /// The thread that was running.
    pub pid: i32,
    /// The id of its type.
    pub type_id: u16,
    /// 0 for the top buffer, or else its instance.
    pub buffer: u16,
}

/// Where an event is. It is plain data, and holds for every cursor over the same file that has the event's CPU.
#[repr(C)]
pub struct trace_rs_position {
    pub time: u64,
    pub buffer: u32,
    pub cpu: u32,
    pub chunk: u32,
    pub offset: u32,
}

impl trace_rs_cursor {
    pub(crate) fn current(&self) -> Result<&Event<'_>> {
        self.current.as_ref().ok_or_else(|| Error::invalid("the cursor has not just given an event"))
    }

    /// Takes the cursor for a move, which ends the life of its event.
    #[inline]
    fn moving(&mut self) -> &mut Events {
        self.current = None;
        &mut self.events
    }

    #[inline]
    fn step(
        &mut self,
        out: &mut MaybeUninit<trace_rs_event>,
        step: impl FnOnce(&mut Events) -> Result<Option<Event<'_>>>,
    ) -> Result<c_int> {
        let Some(event) = step(self.moving())? else { return Ok(0) };
        let (data, lost) = (event.data(), event.lost().map_or(0, |lost| lost.count().map_or(-1, |count| count as i64)));
        let (time, cpu, buffer) = (event.time(), event.cpu(), event.buffer() as u16);
        out.write(trace_rs_event {
            time,
            lost,
            data: data.as_ptr(),
            size: data.len() as u32,
            cpu,
            pid: event.pid(),
            type_id: event.type_id(),
            buffer,
        });
        // SAFETY: the event points to a block on the heap that `events` keeps until it moves, and only `moving` moves it.
        self.current = Some(unsafe { std::mem::transmute::<Event<'_>, Event<'static>>(event) });
        Ok(1)
    }
}

/// A cursor before the first event of one CPU or, for a `cpu` of -1, of all.
#[unsafe(no_mangle)]
pub extern "C" fn trace_rs_cursor_new(trace: Option<&trace_rs_trace>, cpu: i32) -> Option<Box<trace_rs_cursor>> {
    guard(None, || {
        let shared = given(trace)?.0.clone();
        let events = Events::new(std::slice::from_ref(&shared.trace), |stream| cpu < 0 || stream.cpu == cpu as u32);
        Ok(Some(Box::new(trace_rs_cursor { current: None, events, printer: None, shared })))
    })
}

/// Frees a cursor.
#[unsafe(no_mangle)]
pub extern "C" fn trace_rs_cursor_free(cursor: Option<Box<trace_rs_cursor>>) {
    drop(cursor);
}

/// Fills in the next event and gives 1. Gives 0 at the end, and -1 for a part that cannot be read: call again to go on.
#[unsafe(no_mangle)]
pub extern "C" fn trace_rs_next(
    cursor: Option<&mut trace_rs_cursor>,
    event: Option<&mut MaybeUninit<trace_rs_event>>,
) -> c_int {
    guard(-1, || given(cursor)?.step(given(event)?, Events::next))
}

/// The same, backwards.
#[unsafe(no_mangle)]
pub extern "C" fn trace_rs_previous(
    cursor: Option<&mut trace_rs_cursor>,
    event: Option<&mut MaybeUninit<trace_rs_event>>,
) -> c_int {
    guard(-1, || given(cursor)?.step(given(event)?, Events::previous))
}

/// Moves to before the first event at or after a time. `UINT64_MAX` is the end.
#[unsafe(no_mangle)]
pub extern "C" fn trace_rs_seek(cursor: Option<&mut trace_rs_cursor>, time: u64) -> bool {
    guard(false, || given(cursor).map(|cursor| cursor.moving().seek(time)).map(|()| true))
}

/// Fills in the position of the event that the cursor last gave.
#[unsafe(no_mangle)]
pub extern "C" fn trace_rs_tell(
    cursor: Option<&trace_rs_cursor>,
    position: Option<&mut MaybeUninit<trace_rs_position>>,
) -> bool {
    guard(false, || {
        let Position { time, stream, chunk, offset } = given(cursor)?.current()?.position();
        given(position)?.write(trace_rs_position {
            time,
            buffer: stream.buffer as u32,
            cpu: stream.cpu,
            chunk,
            offset,
        });
        Ok(true)
    })
}

/// Moves to before the event at a position, so that it is the next.
#[unsafe(no_mangle)]
pub extern "C" fn trace_rs_seek_to(cursor: Option<&mut trace_rs_cursor>, position: Option<&trace_rs_position>) -> bool {
    guard(false, || {
        let &trace_rs_position { time, buffer, cpu, chunk, offset } = given(position)?;
        let stream = Stream { trace: 0, buffer: buffer as usize, cpu };
        given(cursor)?.moving().seek_to(Position { time, stream, chunk, offset }).map(|()| true)
    })
}

/// What `report` prints after the name of the event that the cursor last gave. It lasts until this is called again.
#[unsafe(no_mangle)]
pub extern "C" fn trace_rs_event_text(cursor: Option<&mut trace_rs_cursor>) -> trace_rs_text {
    guard(Default::default(), || {
        let cursor = given(cursor)?;
        cursor.current()?;
        let printer = cursor.printer.get_or_insert_with(|| Printer::new(&cursor.shared.trace, Style::default()));
        Ok(cursor.current.as_ref().map_or_default(|event| trace_rs_text::of(printer.text(event))))
    })
}
