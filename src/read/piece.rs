//! Parts of chunks, for copying to another file.

use std::ops::Range;
use std::sync::Arc;

use super::Event;
use super::block::{Block, Origin};
use crate::Result;
use crate::format::{Blob, Compression};

/// One chunk of one stream, or some of its events. Their times are as they were recorded.
pub(crate) struct Piece {
    pub(super) origin: Arc<Origin>,
    pub(super) index: usize,
    /// The offsets in the chunk of the events that are wanted.
    pub(super) offsets: Range<u32>,
}

/// A piece, unpacked.
pub(crate) struct Loaded {
    block: Block,
    offsets: Range<u32>,
}

impl Piece {
    pub fn plain_size(&self) -> usize {
        self.origin.chunks().get(self.index).plain as usize
    }

    pub fn compression(&self) -> Compression {
        self.origin.chunks().compression(self.origin.trace.file())
    }

    /// Reads the whole chunk as it is stored.
    pub fn read_stored(&self, blob: &mut Blob) -> Result<()> {
        self.origin.trace.read_chunk(self.origin.chunks(), self.index, blob)
    }

    pub fn load(&self) -> Loaded {
        let block = self.origin.load(self.index);
        block.report_damage();
        Loaded { block, offsets: self.offsets.clone() }
    }
}

impl Loaded {
    /// The pages, if they are all wanted, sound and of this size.
    pub fn whole_pages(&self, page_size: usize) -> Option<&[u8]> {
        let Block { origin, bytes, damage, .. } = &self.block;
        let sized = origin.page_size() == page_size && bytes.len().is_multiple_of(page_size);
        (sized && self.offsets == (0..u32::MAX) && damage.is_empty()).then_some(bytes)
    }

    /// The events in the whole chunk.
    pub fn most_events(&self) -> usize {
        self.block.records.len()
    }

    /// The events that are wanted and can be read.
    pub fn events(&self) -> impl Iterator<Item = Event<'_>> {
        let wanted = self.block.records.iter().filter(|record| self.offsets.contains(&record.offset));
        wanted.map(|&record| Event::new(&self.block, record))
    }
}
