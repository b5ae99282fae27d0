//! Remembers pieces of text that are slow to make, such as a symbol's name or a list of flags.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;

use super::out::{Out, zeroed};

const SLOTS: usize = 1 << 14;
/// A slot's head is one cache line: a key, then a topic and the text's length in one word, then the start of the text.
const LINE: usize = 64;
const SHORT: usize = LINE - 16;
/// The rest of a longer text is in a line of its own, apart from the heads.
const TEXT: usize = SHORT + LINE;
/// The room for texts that fit no slot, such as a frame with all that is inlined in it.
const LONG_TEXTS: usize = 2 << 20;

/// Names one function from a number to text. A later topic is greater than an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Hash)]
pub(super) struct Topic(u64);

impl Topic {
    /// A topic that no other function has.
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed) << 8)
    }
}

/// A cache that belongs to one thread. A text that is pushed out of its slot moves to the neighbouring one.
pub(super) struct Cache {
    bytes: Box<[u8; (2 * SLOTS + 1) * LINE]>,
    /// Where the first whole cache line starts.
    start: usize,
    long: LongTexts,
}

/// Texts of any length, which are all forgotten when there is no more room.
#[derive(Default)]
struct LongTexts {
    places: HashMap<(Topic, u64), Range<usize>>,
    bytes: Vec<u8>,
}

impl LongTexts {
    fn get(&self, topic: Topic, key: u64) -> Option<&[u8]> {
        self.places.get(&(topic, key)).map(|place| &self.bytes[place.clone()])
    }

    fn insert(&mut self, topic: Topic, key: u64, text: &[u8]) {
        if self.bytes.len() + text.len() > LONG_TEXTS {
            self.places.clear();
            self.bytes.clear();
        }
        self.places.insert((topic, key), self.bytes.len()..self.bytes.len() + text.len());
        self.bytes.extend_from_slice(text);
    }
}

impl Default for Cache {
    fn default() -> Self {
        let bytes = zeroed();
        Self { start: bytes.as_ptr().addr().wrapping_neg() % LINE, bytes, long: LongTexts::default() }
    }
}

impl Cache {
    /// Lends out this thread's cache. Topics are never reused, so all that the thread prints can share it.
    pub fn with<T>(run: impl FnOnce(&mut Self) -> T) -> T {
        thread_local!(static CACHE: RefCell<Cache> = RefCell::default());
        CACHE.with_borrow_mut(run)
    }

    #[inline(always)]
    fn line(&mut self, index: usize) -> &mut [u8; LINE] {
        let at = self.start % LINE + index % (2 * SLOTS) * LINE;
        self.bytes[at..].first_chunk_mut().expect("the cache has a spare line")
    }

    /// Adds the text in a slot if it is the one that is asked for.
    #[inline(always)]
    fn recall(&mut self, out: &mut Out, slot: usize, topic: Topic, key: u64) -> bool {
        let head = self.line(slot);
        let word = |index: usize| u64::from_le_bytes(head.as_chunks().0[index]);
        let len = word(1) ^ topic.0;
        if word(0) != key || len > TEXT as u64 {
            return false;
        }
        let (len, text) = (len as usize, head.last_chunk::<SHORT>().expect("a line is longer"));
        out.first(text, len.min(SHORT));
        if len > SHORT {
            out.first(self.line(SLOTS + slot), len - SHORT);
        }
        true
    }

    /// Adds the text for `key` to `out`, calling `make` unless it is remembered.
    #[inline(always)]
    pub fn write(&mut self, out: &mut Out, topic: Topic, key: u64, make: impl FnOnce(&mut Out, &mut Self)) {
        let hash = (key ^ topic.0 << 17).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = (hash >> (64 - SLOTS.ilog2())) as usize;
        if !self.recall(out, slot, topic, key) {
            self.miss(out, slot, topic, key, make);
        }
    }

    #[cold]
    #[inline(never)]
    fn miss(&mut self, out: &mut Out, slot: usize, topic: Topic, key: u64, make: impl FnOnce(&mut Out, &mut Self)) {
        if self.recall(out, slot ^ 1, topic, key) {
            return;
        }
        if let Some(text) = self.long.get(topic, key) {
            return out.push(text);
        }
        let start = out.len();
        make(out, self);
        let len = out.len() - start;
        if len > LONG_TEXTS || out.is_overfull() {
            return;
        }
        if len > TEXT {
            return self.long.insert(topic, key, out.since(start));
        }
        let old_len = usize::from(self.line(slot)[8]);
        for line in [slot, SLOTS + slot].into_iter().take(old_len.div_ceil(SHORT)) {
            *self.line(line ^ 1) = *self.line(line);
        }
        let (first, rest) = out.since(start).split_at(len.min(SHORT));
        let head = self.line(slot);
        head[..8].copy_from_slice(&key.to_le_bytes());
        head[8..16].copy_from_slice(&(topic.0 | len as u64).to_le_bytes());
        head[16..16 + first.len()].copy_from_slice(first);
        self.line(SLOTS + slot)[..rest.len()].copy_from_slice(rest);
    }
}

#[cfg(test)]
mod tests {
    use super::{Cache, LONG_TEXTS, Out, TEXT, Topic};

    #[test]
    fn texts_of_every_length_come_back_as_they_were_made() {
        let (mut cache, mut out, topics) = (Cache::default(), Out::default(), [Topic::new(), Topic::new()]);
        // The longest push all other long ones out, and the last has no room.
        let lengths = (0..=2 * TEXT).chain([LONG_TEXTS / 2, LONG_TEXTS, LONG_TEXTS + 1]);
        for len in lengths.clone().chain(lengths) {
            for (index, topic) in topics.into_iter().enumerate() {
                let text: Vec<u8> = (0..len).map(|at| (at * 7 + len + index) as u8).collect();
                for is_repeat in [false, true] {
                    out.clear();
                    cache.write(&mut out, topic, len as u64, |out, _| {
                        assert!(!is_repeat || len > LONG_TEXTS, "{len} bytes were made twice");
                        out.push(&text);
                    });
                    assert!(out.text() == text, "{len} bytes");
                }
            }
        }
    }
}
