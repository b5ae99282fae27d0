//! Packing events into ring-buffer pages.

use crate::format::page::{DELTA_BITS, EVENTS_LOST, LOSS_COUNTED, SHORT_PAYLOAD, kind, record_header};
use crate::format::{Layout, Lost};
use crate::{Error, Result};

/// The largest step that a time extend record takes.
const LONGEST_DELTA: u64 = (1 << (32 + DELTA_BITS)) - 1;

/// Builds one CPU's pages.
pub(crate) struct PageBuilder {
    layout: Layout,
    page_size: usize,
    /// The open page, or nothing.
    page: Vec<u8>,
    /// The time of its last event.
    time: u64,
    /// What was lost before it.
    lost: Option<Lost>,
    /// What was lost since its last event.
    pending: Option<Lost>,
}

impl PageBuilder {
    pub fn new(layout: Layout, page_size: usize) -> Self {
        Self { layout, page_size, page: Vec::new(), time: 0, lost: None, pending: None }
    }

    /// Marks a loss before the next event.
    pub fn lose(&mut self, lost: Lost) {
        self.pending = Some(lost.after(self.pending));
    }

    /// Adds an event, and appends the page that it does not fit in to `full`.
    pub fn push(&mut self, time: u64, payload: &[u8], full: &mut Vec<u8>) -> Result<()> {
        let size = payload.len().next_multiple_of(4);
        let largest = self.layout.largest_payload(self.page_size);
        if size == 0 || size > largest {
            return Err(Error::invalid(format!(
                "an event has {} bytes, and a page takes from 1 to {largest}",
                payload.len()
            )));
        }
        let record = size + if size > SHORT_PAYLOAD { 8 } else { 4 };
        let mut delta = time.checked_sub(self.time).unwrap_or(u64::MAX);
        let extend = if delta >> DELTA_BITS > 0 { 8 } else { 0 };
        let count = if matches!(self.lost, Some(Lost::Counted(_))) { self.layout.long_size } else { 0 };
        let fits = self.page.len() + extend + record + count <= self.page_size;
        if self.page.is_empty() || !fits || self.pending.is_some() || delta > LONGEST_DELTA {
            self.flush(full);
            self.lost = self.pending.take();
            if self.layout.page_header_size() + record + self.layout.long_size > self.page_size {
                // As in the kernel, a full page has the mark without the count.
                self.lost = self.lost.and(Some(Lost::Uncounted));
            }
            self.open(time);
            delta = 0;
        } else if extend > 0 {
            self.word(record_header(self.layout.endian, kind::TIME_EXTEND, (delta % (1 << DELTA_BITS)) as u32));
            self.word((delta >> DELTA_BITS) as u32);
            delta = 0;
        }
        if size > SHORT_PAYLOAD {
            self.word(record_header(self.layout.endian, kind::LONG_EVENT, delta as u32));
            self.word(size as u32 + 4);
        } else {
            self.word(record_header(self.layout.endian, size as u32 / 4, delta as u32));
        }
        self.page.extend_from_slice(payload);
        self.page.resize(self.page.len() + size - payload.len(), 0);
        self.time = time;
        Ok(())
    }

    fn open(&mut self, time: u64) {
        self.page.resize(self.layout.page_header_size(), 0);
        self.layout.endian.store(&mut self.page[..8], time);
    }

    #[inline]
    fn word(&mut self, value: u32) {
        let mut bytes = [0; 4];
        self.layout.endian.store(&mut bytes, value.into());
        self.page.extend_from_slice(&bytes);
    }

    /// Appends the open page to `full`.
    pub fn flush(&mut self, full: &mut Vec<u8>) {
        if self.page.is_empty() {
            return;
        }
        let (Layout { endian, long_size }, start, end) = (self.layout, self.layout.page_header_size(), self.page.len());
        self.page.resize(self.page_size, 0);
        let flags = match self.lost.take() {
            None => 0,
            Some(Lost::Uncounted) => EVENTS_LOST,
            Some(Lost::Counted(count)) => {
                endian.store(&mut self.page[end..end + long_size], count.min(u64::MAX >> (64 - 8 * long_size)));
                EVENTS_LOST | LOSS_COUNTED
            }
        };
        endian.store(&mut self.page[8..start], (end - start) as u64 | flags);
        full.append(&mut self.page);
    }
}
