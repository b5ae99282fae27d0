//! A chunk of one CPU's pages, unpacked and with its events listed.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};

use super::chunks::Chunks;
use super::trace::in_buffer;
use super::{Event, Stream, Trace};
use crate::format::page::Page;
use crate::format::{Blob, Codec, Compression, Endian, Lost};
use crate::parallel::lock;
use crate::{Error, Result};

/// One event in a block.
#[derive(Clone, Copy, Debug)]
pub(super) struct Record {
    pub time: u64,
    /// Where its payload starts in the block.
    pub offset: u32,
    /// The size of its payload, and [`AFTER_LOSS`].
    pub size: u32,
}

/// In a record's size: events were lost before this one.
pub(super) const AFTER_LOSS: u32 = 1 << 31;

type Buffers = (Vec<u8>, Vec<Record>);

/// Spare buffers of blocks, so that reading allocates nothing once it runs.
#[derive(Default)]
pub(super) struct Pool(Mutex<Vec<Buffers>>);

/// One CPU of one buffer of one trace.
#[derive(Clone)]
pub(super) struct Origin {
    pub trace: Trace,
    pub stream: Stream,
    /// Its place in the buffer's list of CPUs.
    pub row: usize,
    /// Its place among the streams that are merged.
    pub lane: usize,
    pub endian: Endian,
    /// By type id, the events to list; `None` lists all.
    pub wanted: Option<Arc<[bool]>>,
    /// Whether an unwanted event stays if it starts or ends a page, or comes before a wanted one.
    pub keeps_neighbours: bool,
    pub pool: Arc<Pool>,
}

pub(super) struct Block {
    pub origin: Arc<Origin>,
    /// Copies of the origin's, which every event needs.
    pub lane: usize,
    pub endian: Endian,
    /// Its place among the stream's chunks.
    pub index: usize,
    pub bytes: Vec<u8>,
    pub records: Vec<Record>,
    /// The offset of each event that follows a loss, and that loss.
    pub losses: Vec<(u32, Lost)>,
    pub damage: Vec<Error>,
}

thread_local! {
    static SCRATCH: RefCell<(Codec, Blob)> = RefCell::default();
}

impl Origin {
    pub fn chunks(&self) -> &Chunks {
        self.trace.chunks(self.stream.buffer, self.row)
    }

    pub fn page_size(&self) -> usize {
        self.trace.buffers()[self.stream.buffer].page_size as usize
    }

    pub fn load(self: &Arc<Self>, index: usize) -> Block {
        let (bytes, mut records) = lock(&self.pool.0).pop().unwrap_or_default();
        records.clear();
        let mut block = Block::empty(self);
        (block.index, block.bytes, block.records) = (index, bytes, records);
        let unpacked = SCRATCH.with_borrow_mut(|(codec, blob)| -> Result<()> {
            if self.chunks().compression(self.trace.file()) == Compression::None {
                let chunk = self.chunks().get(index);
                return self.trace.file().source.read_into(chunk.offset, chunk.stored.into(), &mut block.bytes);
            }
            self.trace.read_chunk(self.chunks(), index, blob)?;
            codec.unpack(blob, &mut block.bytes)
        });
        match unpacked {
            Ok(()) => block.list_events(),
            Err(error) => {
                block.bytes.clear();
                block.add_damage(error, 0);
            }
        }
        block
    }
}

impl Block {
    /// A block with no events, for a stream that has not been read yet.
    pub fn empty(origin: &Arc<Origin>) -> Self {
        Self {
            origin: origin.clone(),
            lane: origin.lane,
            endian: origin.endian,
            index: 0,
            bytes: Vec::new(),
            records: Vec::new(),
            losses: Vec::new(),
            damage: Vec::new(),
        }
    }

    fn list_events(&mut self) {
        let origin = self.origin.clone();
        let (layout, page_size) = (origin.trace.layout(), origin.page_size());
        let mut unreported = None;
        for start in (0..self.bytes.len()).step_by(page_size) {
            let bytes = &self.bytes[start..self.bytes.len().min(start + page_size)];
            let (first, records) = (self.records.len(), &mut self.records);
            let listed = Page::parse(bytes, page_size, layout).and_then(|page| {
                unreported = page.lost.map(|lost| lost.after(unreported)).or(unreported);
                let mut list = |time, at: std::ops::Range<usize>| {
                    records.push(Record { time, offset: (start + at.start) as u32, size: at.len() as u32 });
                };
                let Some(wanted) = &origin.wanted else { return page.events(list) };
                let is_wanted =
                    |at: usize| wanted.get(layout.endian.unsigned(&bytes[at..at + 2]) as usize) == Some(&true);
                if origin.keeps_neighbours {
                    let listed = page.events(list);
                    thin(records, first, |record| is_wanted(record.offset as usize - start));
                    return listed;
                }
                page.events(|time, at| {
                    if is_wanted(at.start) {
                        list(time, at);
                    }
                })
            });
            if let Some(record) = self.records.get_mut(first)
                && let Some(lost) = unreported.take()
            {
                record.size |= AFTER_LOSS;
                self.losses.push((record.offset, lost));
            }
            if let Err(error) = listed {
                self.add_damage(error, start);
            }
        }
        if !origin.trace.clock.is_plain() {
            for record in &mut self.records {
                record.time = origin.trace.clock.correct(record.time, origin.stream.cpu);
            }
        }
    }

    #[cold]
    fn add_damage(&mut self, error: Error, offset: usize) {
        if self.damage.len() < crate::limits::DAMAGE_REPORTS {
            self.damage.push(self.locate(error, offset));
        }
    }

    /// Says in `error` where the byte at `offset` in this block is.
    #[cold]
    pub fn locate(&self, error: Error, offset: usize) -> Error {
        let Origin { trace, stream, .. } = &*self.origin;
        let chunks = self.origin.chunks();
        let start = chunks.get(self.index).offset;
        let error = match chunks.compression(trace.file()) {
            Compression::None => error.at(start + offset as u64),
            _ if self.bytes.is_empty() => error.at(start - 8),
            _ => error.context(format_args!("page {} of a chunk", offset / self.origin.page_size())).at(start - 8),
        };
        in_buffer(error, &trace.buffers()[stream.buffer]).on_cpu(stream.cpu)
    }

    /// Lists the block's damage with its trace. This waits until the block is reached, since reading ahead may not be.
    pub fn report_damage(&self) {
        self.damage.iter().for_each(|error| self.origin.trace.note_damage(error.clone()));
    }

    #[inline]
    pub fn event(&self, record: usize) -> Event<'_> {
        Event::new(self, self.records[record])
    }
}

/// Drops each record after `first` that is not wanted, not last, and not followed by a wanted one.
fn thin(records: &mut Vec<Record>, first: usize, is_wanted: impl Fn(&Record) -> bool) {
    let Some(&last) = records[first..].last() else { return };
    let (mut kept, mut keep) = (first, true);
    for index in first..records.len() - 1 {
        let next_is_wanted = is_wanted(&records[index + 1]);
        records[kept] = records[index];
        kept += usize::from(keep | next_is_wanted);
        keep = next_is_wanted;
    }
    records.truncate(kept);
    records.push(last);
}

impl Drop for Block {
    fn drop(&mut self) {
        const SPARES: usize = 64;
        let mut pool = lock(&self.origin.pool.0);
        if pool.len() < SPARES && (1..=1 << 20).contains(&self.bytes.capacity()) {
            pool.push((std::mem::take(&mut self.bytes), std::mem::take(&mut self.records)));
        }
    }
}
