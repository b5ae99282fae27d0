//! Cutting a stream of bytes into records, and putting records in time order, without copying them.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::rc::Rc;

use crate::perf::bytes::Bytes;
use crate::perf::record::Raw;

/// Large enough for the longest record after the start of another, and small enough to stay in the cache.
const CHUNK: usize = 256 << 10;
/// How many bytes of records may wait to be sorted. perf marks how far its records are in order, usually every few
/// megabytes; this bounds files that have no marks.
const WAITING_BYTES: usize = 48 << 20;

/// Where a record is.
#[derive(Clone)]
pub(super) struct Held {
    chunk: Rc<Vec<u8>>,
    start: u32,
    len: u32,
}

impl Held {
    #[inline]
    pub(super) fn raw(&self, big_endian: bool) -> Option<Raw<'_>> {
        Raw::new(Bytes::new(&self.chunk[self.start as usize..][..self.len as usize], big_endian))
    }
}

/// Bytes that have been read and not yet cut into records.
#[derive(Default)]
pub(super) struct Chunks {
    current: Rc<Vec<u8>>,
    start: usize,
    end: usize,
    /// Earlier chunks, oldest first, which are used again once no record of theirs is waiting.
    earlier: VecDeque<Rc<Vec<u8>>>,
    /// The bytes that have been taken.
    pub taken: u64,
}

/// What comes next in [`Chunks`].
pub(super) enum Next {
    Record(Held),
    /// Not a whole record yet.
    More,
    /// A length that no record can have.
    Broken,
}

impl Chunks {
    pub(super) fn unread(&self) -> &[u8] {
        &self.current[self.start..self.end]
    }

    pub(super) fn skip(&mut self, len: usize) {
        self.start += len;
        self.taken += len as u64;
    }

    /// Reads on, into a chunk that starts with what is unread. `false` if nothing more came.
    pub(super) fn fill(&mut self, input: &mut dyn Read) -> io::Result<bool> {
        let spare = self.earlier.pop_front_if(|chunk| Rc::strong_count(chunk) == 1);
        let mut chunk =
            spare.and_then(Rc::into_inner).filter(|chunk| chunk.len() == CHUNK).unwrap_or_else(|| vec![0; CHUNK]);
        let kept = self.unread().len();
        chunk[..kept].copy_from_slice(self.unread());
        let (mut end, mut result) = (kept, Ok(()));
        while end < CHUNK && result.is_ok() {
            match input.read(&mut chunk[end..]) {
                Ok(0) => break,
                Ok(len) => end += len,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => result = Err(error),
            }
        }
        if end < CHUNK / 4 {
            // A compressed record may hold little, and its chunk may have to wait for long.
            self.earlier.push_front(Rc::new(std::mem::take(&mut chunk)));
            chunk = self.earlier[0][..end].to_vec();
        }
        let old = std::mem::replace(&mut self.current, Rc::new(chunk));
        self.earlier.extend((old.len() == CHUNK).then_some(old));
        (self.start, self.end) = (0, end);
        result.map(|()| end > kept)
    }

    #[inline]
    pub(super) fn next(&mut self, big_endian: bool) -> Next {
        match Raw::header(Bytes::new(self.unread(), big_endian)) {
            Some((_, _, ..8)) => Next::Broken,
            Some((_, _, len)) if len <= self.end - self.start => {
                let held = Held { chunk: self.current.clone(), start: self.start as u32, len: len as u32 };
                self.skip(len);
                Next::Record(held)
            }
            _ => Next::More,
        }
    }
}

/// Records that wait until nothing earlier can come.
///
/// perf reads each CPU's ring in turn and then writes a mark. A record after one mark can be older than records
/// before it, but not older than any before the mark before that.
#[derive(Default)]
pub(super) struct Sorter {
    /// The time, the event's index, and the record.
    waiting: Vec<(u64, u32, Held)>,
    /// The chunks that they keep in memory, roughly.
    bytes: usize,
    newest: u64,
    newest_at_mark: u64,
}

impl Sorter {
    #[inline]
    pub(super) fn push(&mut self, time: u64, event: usize, held: Held) {
        if self.waiting.last().is_none_or(|last| !Rc::ptr_eq(&last.2.chunk, &held.chunk)) {
            self.bytes += held.chunk.len();
        }
        self.bytes += 2 * size_of::<(u64, u32, Held)>();
        self.newest = self.newest.max(time);
        self.waiting.push((time, event as u32, held));
    }

    /// If too much is waiting, the time up to which to release it: enough to free the older half of the chunks.
    #[inline]
    pub(super) fn overflow(&self) -> Option<u64> {
        let older = || self.waiting[..self.waiting.len().div_ceil(2)].iter().map(|entry| entry.0).max();
        if self.bytes > WAITING_BYTES { older() } else { None }
    }

    /// Notes a mark, and returns the time up to which records are now complete.
    pub(super) fn mark(&mut self) -> u64 {
        std::mem::replace(&mut self.newest_at_mark, self.newest)
    }

    /// Takes the records up to a time, in order. The others keep their order in the file.
    pub(super) fn release(&mut self, until: u64) -> Vec<(u64, u32, Held)> {
        let mut released = std::mem::take(&mut self.waiting);
        self.bytes = 0;
        for (time, event, held) in released.extract_if(.., |entry| entry.0 > until) {
            self.push(time, event as usize, held);
        }
        released.sort_by_key(|entry| entry.0);
        released
    }
}
