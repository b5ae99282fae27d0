//! Remembers short pieces of text that are slow to make, such as a symbol's name or a list of flags.

use std::sync::atomic::{AtomicU64, Ordering};

use super::out::Out;

const SLOTS: usize = 1 << 13;
/// A slot holds a key, then a topic and the text's length in one word, then the text.
const SLOT: usize = 128;
const TEXT: usize = SLOT - 16;
/// How much text shares a cache line with the key.
const SHORT: usize = 48;

/// Names one function from a number to text. A later topic is greater than an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) struct Topic(u64);

impl Topic {
    /// A topic that no other function has.
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed) << 8)
    }
}

/// A direct-mapped cache that belongs to one thread.
pub(super) struct Cache {
    bytes: Vec<u8>,
    /// Where the first slot starts, so that slots are aligned with cache lines.
    start: usize,
}

impl Default for Cache {
    fn default() -> Self {
        let bytes = vec![0; (SLOTS + 1) * SLOT];
        Self { start: bytes.as_ptr().addr().wrapping_neg() % SLOT, bytes }
    }
}

impl Cache {
    #[inline(always)]
    fn slot(&mut self, topic: Topic, key: u64) -> &mut [u8; SLOT] {
        let hash = (key ^ key >> 29 ^ topic.0 << 13).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let at = self.start + (hash >> (64 - SLOTS.ilog2())) as usize * SLOT;
        self.bytes[at..].first_chunk_mut().expect("the cache has a spare slot")
    }

    /// Adds the text for `key` to `out`, calling `make` unless it is remembered.
    #[inline(always)]
    pub fn write(&mut self, out: &mut Out, topic: Topic, key: u64, make: impl FnOnce(&mut Out, &mut Self)) {
        let slot = self.slot(topic, key);
        let [stored_key, tag, ..] = slot.as_chunks::<8>().0 else { return };
        let len = u64::from_le_bytes(*tag) ^ topic.0;
        if u64::from_le_bytes(*stored_key) != key || len > TEXT as u64 {
            return self.miss(out, topic, key, make);
        }
        match (slot[16..].first_chunk::<SHORT>(), slot.last_chunk::<TEXT>()) {
            (Some(text), _) if len <= SHORT as u64 => out.first(text, len as usize),
            (_, Some(text)) => out.first(text, len as usize),
            _ => {}
        }
    }

    #[inline(never)]
    fn miss(&mut self, out: &mut Out, topic: Topic, key: u64, make: impl FnOnce(&mut Out, &mut Self)) {
        let start = out.len();
        make(out, self);
        let text = &out.text()[start..];
        if text.len() <= TEXT {
            let slot = self.slot(topic, key);
            slot[..8].copy_from_slice(&key.to_le_bytes());
            slot[8..16].copy_from_slice(&(topic.0 | text.len() as u64).to_le_bytes());
            slot[16..16 + text.len()].copy_from_slice(text);
        }
    }
}
