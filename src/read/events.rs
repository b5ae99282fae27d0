//! The cursor that merges streams in time order.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::block::{Block, Origin, Pool};
use super::merge::Tournament;
use super::prefetch::Prefetch;
use super::{ClockSettings, Event, Piece, Position, Trace};
use crate::schema::EventFormat;
use crate::{Error, Result, limits, parallel};

/// After this many blocks in a row, other threads start to load ahead.
const LONG_READ: usize = 24;

/// One CPU of one buffer of one trace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Stream {
    /// The place of the trace among those that are merged.
    pub trace: usize,
    /// The place of the buffer in [`Trace::buffers`].
    pub buffer: usize,
    /// The CPU.
    pub cpu: u32,
}

/// A place between two events of a stream: a chunk, and the offset in it before which events are passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place(pub usize, pub u32);

/// Where the cursor is in one stream: before `block.records[next]`.
pub(super) struct Lane {
    pub block: Arc<Block>,
    pub next: usize,
    /// The chunks that `block` stands for: one, or none at a place that has not been loaded.
    chunks: Range<usize>,
}

/// A cursor over events in time order. It stands between two events, and moves either way.
///
/// Of events at one time, those of top buffers come first, then those of instances, each by trace and then by CPU.
///
/// ```
/// # fn main() -> trace_rs::Result<()> {
/// let trace = trace_rs::Trace::open("testdata/traces/x86_64-6.12-marker.v7-zstd.dat")?;
/// let (mut events, mut count) = (trace.events(), 0);
/// while let Some(_event) = events.next()? {
///     count += 1;
/// }
/// assert_eq!(count, 45);
/// # Ok(()) }
/// ```
pub struct Events {
    pub(super) lanes: Vec<Lane>,
    order: Tournament,
    /// Whether `order` ranks the events before the cursor, and not those after it.
    backwards: bool,
    last_time: u64,
    pub(super) prefetch: Arc<Prefetch>,
    /// Blocks to go until threads are started to load ahead.
    until_helpers: Option<usize>,
    unreported: VecDeque<Error>,
    /// The errors that have been returned, and the traces whose other damage is to be returned at the end.
    reported: Vec<Error>,
    unchecked: Vec<Trace>,
    /// The events that have been loaded since the last seek or turn, and the bytes in the traces that have them.
    loaded: u64,
    input_size: u64,
}

impl Events {
    /// Merges the streams of `traces` that `keep` accepts.
    pub fn new(traces: &[Trace], keep: impl Fn(Stream) -> bool) -> Self {
        let (mut origins, pool) = (Vec::new(), Arc::<Pool>::default());
        for (index, trace) in traces.iter().enumerate() {
            for (buffer, listed) in trace.buffers().iter().enumerate() {
                for (row, extent) in listed.cpus.iter().enumerate() {
                    let (stream, endian) = (Stream { trace: index, buffer, cpu: extent.cpu }, trace.layout().endian);
                    if extent.size > 0 && keep(stream) {
                        origins.push(Origin {
                            trace: trace.clone(),
                            stream,
                            row,
                            lane: 0,
                            endian,
                            wanted: None,
                            keeps_neighbours: false,
                            pool: pool.clone(),
                        });
                    }
                }
            }
        }
        origins.sort_by_key(|Origin { stream, .. }| (stream.buffer > 0, stream.trace, stream.buffer, stream.cpu));
        Self::from_origins(origins, traces.to_vec())
    }

    fn from_origins(origins: Vec<Origin>, unchecked: Vec<Trace>) -> Self {
        let origins: Vec<_> =
            origins.into_iter().enumerate().map(|(lane, origin)| Arc::new(Origin { lane, ..origin })).collect();
        let sizes: foldhash::HashMap<_, _> =
            origins.iter().map(|origin| (origin.stream.trace, origin.trace.size())).collect();
        let mut events = Self {
            loaded: 0,
            input_size: sizes.values().sum(),
            lanes: origins.iter().map(|origin| Lane::unloaded(origin, 0)).collect(),
            order: Tournament::new(origins.len()),
            backwards: false,
            last_time: u64::MAX,
            until_helpers: Some(LONG_READ + origins.len()),
            prefetch: Arc::new(Prefetch::new(origins)),
            unreported: VecDeque::new(),
            reported: Vec::new(),
            unchecked,
        };
        events.rank(false);
        events
    }

    /// A cursor at the start of the same streams, over only the events whose format `keep` accepts.
    ///
    /// The others are dropped while their pages are unpacked, which is much faster than passing over them. A loss
    /// is reported by the next event that is kept, if its chunk has one.
    #[must_use]
    pub fn only(self, keep: impl Fn(&EventFormat) -> bool) -> Self {
        self.narrowed(false, |origin, id| origin.trace.formats().get(id).is_some_and(&keep))
    }

    /// Like [`only`](Self::only), by the place of the trace and the type id, but some other events stay: each that
    /// carries a loss, and each that comes straight before a wanted one in its stream.
    pub(crate) fn thinned(self, keep: impl Fn(usize, u16) -> bool) -> Self {
        self.narrowed(true, |origin, id| keep(origin.stream.trace, id))
    }

    fn narrowed(self, keeps_neighbours: bool, keep: impl Fn(&Origin, u16) -> bool) -> Self {
        let mut tables = foldhash::HashMap::default();
        let narrowed = self.lanes.iter().map(|lane| {
            let origin = &*lane.block.origin;
            let table = || (0..=origin.trace.formats().id_limit()).map(|id| keep(origin, id as u16)).collect();
            let wanted: &Arc<[bool]> = tables.entry(origin.stream.trace).or_insert_with(table);
            Origin { wanted: Some(wanted.clone()), keeps_neighbours, ..origin.clone() }
        });
        Self::from_origins(narrowed.collect(), self.unchecked.clone())
    }

    /// A cursor at the start of each stream by itself.
    pub(crate) fn into_streams(self) -> Vec<Self> {
        self.lanes.iter().map(|lane| Self::from_origins(vec![(*lane.block.origin).clone()], Vec::new())).collect()
    }

    /// Keeps the cursor from starting threads to load ahead.
    pub(crate) fn stay_on_this_thread(&mut self) {
        self.until_helpers = None;
    }

    /// Makes the cursor end after the last event at or before `time`, going forwards.
    pub fn stop_after(&mut self, time: u64) {
        self.last_time = time;
    }

    /// The streams that are merged, without those that have no data.
    pub fn streams(&self) -> impl ExactSizeIterator<Item = Stream> {
        self.lanes.iter().map(|lane| lane.block.origin.stream)
    }

    /// The next event.
    ///
    /// An error tells of a page or chunk that cannot be read. Call again to go on after it. Any other
    /// [damage](Trace::damage) that is known, such as a cut, is returned after the last event.
    #[inline]
    #[allow(clippy::should_implement_trait, reason = "the event borrows from the cursor")]
    pub fn next(&mut self) -> Result<Option<Event<'_>>> {
        let lane = self.settle();
        if lane.is_none() || !self.unreported.is_empty() {
            self.report(lane.is_none())?;
        }
        Ok(lane.map(|lane| self.step(lane)))
    }

    /// Fails with the next damage that the caller has not been told of.
    fn report(&mut self, at_end: bool) -> Result<()> {
        if at_end && self.unreported.is_empty() {
            let known = self.unchecked.drain(..).flat_map(|trace| trace.damage());
            self.unreported.extend(known.filter(|error| !self.reported.contains(error)));
        }
        let Some(error) = self.unreported.pop_front() else { return Ok(()) };
        if self.reported.len() <= limits::DAMAGE_REPORTS {
            self.reported.push(error.clone());
        }
        Err(error)
    }

    /// The next event that can be read. Damage on the way is only listed by [`Trace::damage`].
    #[inline]
    pub fn next_readable(&mut self) -> Option<Event<'_>> {
        self.settle().map(|lane| self.step(lane))
    }

    /// The event that [`next_readable`](Self::next_readable) would give, without moving.
    pub fn peek(&mut self) -> Option<Event<'_>> {
        self.settle().map(|lane| self.lanes[lane].block.event(self.lanes[lane].next))
    }

    /// Loads blocks until the next event is known, and gives its lane.
    #[inline]
    pub(super) fn settle(&mut self) -> Option<usize> {
        if self.backwards {
            self.rank(false);
        }
        loop {
            let index = self.order.winner()?;
            let lane = &self.lanes[index];
            match lane.block.records.get(lane.next) {
                Some(record) => return (record.time <= self.last_time).then_some(index),
                None => self.load_next(index),
            }
        }
    }

    /// Moves over the event that [`settle`](Self::settle) found.
    #[inline]
    pub(super) fn step(&mut self, index: usize) -> Event<'_> {
        let lane = &mut self.lanes[index];
        lane.next += 1;
        self.order.set(index, lane.next_key());
        lane.block.event(lane.next - 1)
    }

    #[inline(never)]
    fn load_next(&mut self, index: usize) {
        let chunk = self.lanes[index].chunks.end;
        if chunk == self.lanes[index].block.origin.chunks().len() {
            return self.order.retire(index);
        }
        if let Err(error) = limits::EVENTS.check("events", self.loaded, self.input_size) {
            self.lanes[index].block.origin.trace.note_damage(error.clone());
            self.unreported.push_back(error);
            return (0..self.lanes.len()).for_each(|index| self.order.retire(index));
        }
        self.enter(index, self.prefetch.take(index, chunk));
        self.loaded += self.lanes[index].block.records.len() as u64;
        self.order.set(index, self.lanes[index].next_key());
        if self.until_helpers == Some(0) {
            for _ in 1..parallel::threads().min(4) {
                let prefetch = self.prefetch.clone();
                // Without a helper the cursor loads its own blocks.
                let _ = std::thread::Builder::new().spawn(move || prefetch.serve());
            }
        }
        self.until_helpers = self.until_helpers.and_then(|blocks| blocks.checked_sub(1));
    }

    fn enter(&mut self, index: usize, block: Block) {
        block.report_damage();
        let room = limits::DAMAGE_REPORTS.saturating_sub(self.unreported.len());
        self.unreported.extend(block.damage.iter().take(room).cloned());
        self.lanes[index] = Lane { chunks: block.index..block.index + 1, block: Arc::new(block), next: 0 };
    }

    /// The event before the cursor, which moves back over it. Errors are as for [`next`](Self::next).
    pub fn previous(&mut self) -> Result<Option<Event<'_>>> {
        if !self.backwards {
            self.rank(true);
        }
        loop {
            self.report(self.order.winner().is_none())?;
            let Some(seat) = self.order.winner() else { return Ok(None) };
            let index = self.lanes.len() - 1 - seat;
            let lane = &mut self.lanes[index];
            if lane.next > 0 {
                lane.next -= 1;
                self.order.set(seat, lane.previous_key());
                return Ok(Some(self.lanes[index].block.event(self.lanes[index].next)));
            }
            match lane.chunks.start.checked_sub(1).map(|chunk| lane.block.origin.load(chunk)) {
                Some(block) => {
                    self.enter(index, block);
                    let lane = &mut self.lanes[index];
                    lane.next = lane.block.records.len();
                    self.order.set(seat, lane.previous_key());
                }
                None => self.order.retire(seat),
            }
        }
    }

    /// Ranks all lanes anew. Backwards the seats are reversed, so that ties are too.
    #[cold]
    fn rank(&mut self, backwards: bool) {
        (self.backwards, self.loaded) = (backwards, 0);
        for (index, lane) in self.lanes.iter().enumerate() {
            if backwards {
                self.order.set(self.lanes.len() - 1 - index, lane.previous_key());
            } else {
                self.order.set(index, lane.next_key());
            }
        }
    }

    /// Moves to before the first event at or after `time`. It reads a few chunks of each stream, not the whole.
    pub fn seek(&mut self, time: u64) {
        (0..self.lanes.len()).for_each(|index| self.seek_lane(index, Some(time)));
        self.rank(false);
    }

    /// Moves to after the last event.
    pub fn seek_to_end(&mut self) {
        (0..self.lanes.len()).for_each(|index| self.seek_lane(index, None));
        self.rank(false);
    }

    /// Moves to before the event at a saved position, so that it is read again next.
    pub fn seek_to(&mut self, position: Position) -> Result<()> {
        let unknown = || Error::invalid("the position is not that of an event of these streams");
        let own = self.streams().position(|stream| stream == position.stream).ok_or_else(unknown)?;
        let origin = &self.lanes[own].block.origin;
        let chunk = Some(position.chunk as usize).filter(|&chunk| chunk < origin.chunks().len()).ok_or_else(unknown)?;
        let block = origin.load(chunk);
        let record =
            block.records.binary_search_by_key(&position.offset, |record| record.offset).map_err(|_| unknown())?;
        self.enter(own, block);
        self.lanes[own].next = record;
        for index in (0..self.lanes.len()).filter(|&index| index != own) {
            self.seek_lane(index, position.time.checked_add((index < own).into()));
        }
        self.rank(false);
        Ok(())
    }

    /// Moves one lane to before its first event at or after `time`, or to its end.
    fn seek_lane(&mut self, index: usize, time: Option<u64>) {
        let lane = &mut self.lanes[index];
        let origin = lane.block.origin.clone();
        let count = origin.chunks().len();
        let Some(time) = time.filter(|&time| time > 0) else {
            return *lane = Lane::unloaded(&origin, if time.is_some() { 0 } else { count });
        };
        let records = &lane.block.records;
        if !(records.first().is_some_and(|first| first.time < time)
            && records.last().is_some_and(|last| last.time >= time))
        {
            // Find the last chunk that starts before `time`. One with no events stands for the next that has some.
            let (mut low, mut high, mut found) = (0, count, None);
            while low < high {
                let middle = low.midpoint(high);
                let probe = (middle..high).map(|chunk| origin.load(chunk)).find(|block| !block.records.is_empty());
                match probe.filter(|block| block.records[0].time < time) {
                    Some(block) => {
                        low = if block.records.last().is_some_and(|last| last.time >= time) {
                            high
                        } else {
                            block.index + 1
                        };
                        found = Some(block);
                    }
                    None => high = middle,
                }
            }
            match found {
                Some(block) => self.enter(index, block),
                None => *lane = Lane::unloaded(&origin, 0),
            }
        }
        let lane = &mut self.lanes[index];
        lane.next = lane.block.records.partition_point(|record| record.time < time);
    }

    /// The time that the earliest first page of the streams starts at. It can be before the first event.
    pub fn first_page_time(&self) -> Option<u64> {
        let first = |origin: &Arc<Origin>| {
            let block = (origin.chunks().len() > 0).then(|| origin.load(0))?;
            Some(origin.trace.clock.correct(origin.endian.unsigned(block.bytes.get(..8)?), origin.stream.cpu))
        };
        self.lanes.iter().filter_map(|lane| first(&lane.block.origin)).min()
    }

    /// The share of the data that is behind the cursor, from 0 to 1.
    pub fn progress(&self) -> f64 {
        let passed: usize = self.lanes.iter().map(|lane| lane.chunks.end).sum();
        let all: usize = self.lanes.iter().map(|lane| lane.block.origin.chunks().len()).sum();
        if all == 0 { 1.0 } else { passed as f64 / all as f64 }
    }

    /// Where the cursor is in each stream.
    pub(crate) fn places(&self) -> Vec<Place> {
        let place = |lane: &Lane| match lane.block.records.get(lane.next) {
            Some(record) => Place(lane.chunks.start, if lane.next == 0 { 0 } else { record.offset }),
            None => Place(lane.chunks.end, 0),
        };
        self.lanes.iter().map(place).collect()
    }

    /// The chunks of one stream between two places, with their times as they were recorded.
    pub(crate) fn pieces(&self, stream: usize, from: Place, to: Place) -> impl Iterator<Item = Piece> + use<> {
        let origin = &*self.lanes[stream].block.origin;
        let raw = origin.trace.with_clock(ClockSettings { raw: true, ..ClockSettings::default() });
        let origin = Arc::new(Origin { trace: raw, ..origin.clone() });
        let end = if from < to { to.0 + usize::from(to.1 > 0) } else { 0 };
        (from.0..end).map(move |index| {
            let offsets = (if index == from.0 { from.1 } else { 0 })..(if index == to.0 { to.1 } else { u32::MAX });
            Piece { origin: origin.clone(), index, offsets }
        })
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.prefetch.close();
    }
}

impl Lane {
    fn unloaded(origin: &Arc<Origin>, chunk: usize) -> Self {
        Self { block: Arc::new(Block::empty(origin)), next: 0, chunks: chunk..chunk }
    }

    /// A lane at the end of its block ranks first, so that its next block is loaded before any event is chosen.
    #[inline]
    fn next_key(&self) -> u64 {
        self.block.records.get(self.next).map_or(0, |record| record.time)
    }

    fn previous_key(&self) -> u64 {
        self.next.checked_sub(1).map_or(0, |record| !self.block.records[record].time)
    }
}
