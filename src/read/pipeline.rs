//! Going through events on all cores, with the results in order.

use std::sync::Arc;

use super::block::{Block, Record};
use super::{Event, Events};
use crate::{Result, parallel};

/// The plain bytes after which a batch takes no more blocks.
const BATCH_BYTES: usize = 4 << 20;

/// Events in a row, which one thread can work on while others take the next.
#[derive(Default)]
pub struct Batch {
    blocks: Vec<Arc<Block>>,
    /// Each event's block and its record there, and then the same for the event that follows the batch.
    entries: Vec<(usize, Record)>,
    count: usize,
    progress: f64,
    /// For each lane, where its latest block may be in `blocks`.
    slots: Vec<u32>,
}

impl Batch {
    /// The number of events.
    pub fn len(&self) -> usize {
        self.count
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The events, in order.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Event<'_>> + DoubleEndedIterator + Clone {
        self.entries[..self.count].iter().map(|entry| self.event(entry))
    }

    /// One event. At [`len`](Self::len) is the first event of the next batch, if there is one.
    #[inline]
    pub fn get(&self, index: usize) -> Option<Event<'_>> {
        self.entries.get(index).map(|entry| self.event(entry))
    }

    /// The share of all data that has been read with this batch, from 0 to 1.
    pub fn progress(&self) -> f64 {
        self.progress
    }

    #[inline]
    fn event(&self, &(block, record): &(usize, Record)) -> Event<'_> {
        Event::new(&self.blocks[block], record)
    }

    /// Takes up to `most` events from the cursor, and tells whether there were any.
    pub fn fill(&mut self, events: &mut Events, most: usize) -> bool {
        self.blocks.clear();
        self.entries.clear();
        self.slots.resize(events.lanes.len(), 0);
        let (mut most, mut bytes) = (most.max(1), 0);
        self.count = 0;
        while let Some(index) = events.settle() {
            let (lane, slot) = (&events.lanes[index], &mut self.slots[index]);
            if !self.blocks.get(*slot as usize).is_some_and(|block| Arc::ptr_eq(block, &lane.block)) {
                *slot = self.blocks.len() as u32;
                self.blocks.push(lane.block.clone());
                // A block that the cursor held already costs nothing more.
                bytes += if lane.next == 0 { lane.block.bytes.len() } else { 0 };
                if bytes > BATCH_BYTES {
                    most = most.min(self.count + 1);
                }
            }
            self.entries.push((*slot as usize, lane.block.records[lane.next]));
            if self.count == most {
                break;
            }
            self.count += 1;
            events.step(index);
        }
        self.progress = events.progress();
        self.count > 0
    }
}

impl Events {
    /// Runs the rest of the events through three stages, in batches of at most `batch_size`.
    ///
    /// `prepare` sees the batches in order, and should be cheap. `work` runs on all cores. `sink` sees them in order
    /// again. A job made by `new_job` carries a batch's results from stage to stage, and is then used again, so a
    /// slow sink holds the reading back. Damage is passed over and listed by [`Trace::damage`](super::Trace::damage).
    pub fn pipeline<J: Send>(
        &mut self,
        batch_size: usize,
        new_job: impl Fn() -> J + Sync,
        mut prepare: impl FnMut(&Batch, &mut J) -> Result<()> + Send,
        work: impl Fn(&Batch, &mut J) -> Result<()> + Sync,
        mut sink: impl FnMut(&Batch, &mut J) -> Result<()> + Send,
    ) -> Result<()> {
        // The pipeline's own threads load ahead.
        self.stay_on_this_thread();
        let prefetch = self.prefetch.clone();
        parallel::ordered(
            || (Batch::default(), new_job()),
            || prefetch.catch_up(),
            |(batch, job)| if batch.fill(self, batch_size) { prepare(batch, job).map(|()| true) } else { Ok(false) },
            |(batch, job)| work(batch, job),
            |(batch, job)| sink(batch, job).map(|()| batch.blocks.clear()),
        )
    }
}
