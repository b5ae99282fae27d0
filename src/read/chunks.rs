//! The index of a CPU's data: its compressed chunks, or runs of its plain pages.

use super::container::{Buffer, Container};
use crate::format::{Compression, CpuExtent};
use crate::{Error, Result, limits};

/// The bytes of plain pages that are read at once, when memory allows.
const PLAIN_RUN: u64 = 64 << 10;
/// What the runs of all CPUs may take together.
const ALL_RUNS: u64 = 16 << 20;

/// Whole pages that are read and unpacked together.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Chunk {
    /// The file offset of the stored bytes, after any size words.
    pub offset: u64,
    pub stored: u32,
    pub plain: u32,
}

impl Chunk {
    /// The compressed chunk whose size words are at `offset`, if they make sense and it stops by `end`.
    pub fn at(file: &Container, offset: u64, end: u64) -> Option<Self> {
        Self::from_start(file, offset, &file.source.array::<12>(offset).ok()?).filter(|chunk| chunk.end() <= end)
    }

    fn from_start(file: &Container, offset: u64, bytes: &[u8]) -> Option<Self> {
        let word = |at: usize| file.header.endian.unsigned(&bytes[at..at + 4]) as u32;
        let chunk = file.header.compression.starts(&bytes[8..]).then(|| Self {
            offset: offset + 8,
            stored: word(0),
            plain: word(4),
        });
        chunk.filter(|chunk| chunk.stored > 0)
    }

    pub fn end(&self) -> u64 {
        self.offset + u64::from(self.stored)
    }
}

/// How one CPU's data is cut up.
pub(crate) enum Chunks {
    Plain { start: u64, size: u64, run: u64 },
    Compressed(Vec<Chunk>),
}

impl Chunks {
    pub const NONE: Self = Self::Compressed(Vec::new());

    /// Indexes one CPU of `streams` in all, and reports what cannot be read.
    pub fn index(
        file: &Container,
        buffer: &Buffer,
        extent: CpuExtent,
        streams: usize,
        damage: &mut dyn FnMut(Error),
    ) -> Self {
        if extent.size == 0 {
            return Self::NONE;
        }
        let whole = file.source.check(extent.offset, extent.size).map_err(&mut *damage).is_ok();
        let size = extent.size.min(file.source.size().saturating_sub(extent.offset));
        if buffer.compressed {
            // A cut has been reported once already.
            let damage = &mut |error| {
                if whole {
                    damage(error)
                }
            };
            return Self::Compressed(walk(file, extent.offset, size, damage));
        }
        let page_size = u64::from(buffer.page_size);
        let run = (PLAIN_RUN.min(ALL_RUNS / streams as u64) / page_size).max(1) * page_size;
        Self::Plain { start: extent.offset, size, run }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Plain { size, run, .. } => size.div_ceil(*run) as usize,
            Self::Compressed(chunks) => chunks.len(),
        }
    }

    pub fn get(&self, index: usize) -> Chunk {
        match self {
            Self::Plain { start, size, run } => {
                let skipped = index as u64 * run;
                let size = (size - skipped).min(*run) as u32;
                Chunk { offset: start + skipped, stored: size, plain: size }
            }
            Self::Compressed(chunks) => chunks[index],
        }
    }

    pub fn compression(&self, file: &Container) -> Compression {
        if matches!(self, Self::Plain { .. }) { Compression::None } else { file.header.compression }
    }

    /// The plain bytes of the largest chunk, and of all.
    pub fn plain_sizes(&self) -> (u64, u64) {
        match self {
            Self::Plain { size, run, .. } => (*run.min(size), *size),
            Self::Compressed(chunks) => chunks
                .iter()
                .fold((0, 0), |(most, all), chunk| (most.max(chunk.plain.into()), all + u64::from(chunk.plain))),
        }
    }
}

/// Refuses data that unpacks to far more than any trace of this size does.
pub(crate) fn check_expansion<'a>(all: impl Iterator<Item = &'a Chunks>, file_size: u64) -> Result<()> {
    let (resident, total) = all.map(Chunks::plain_sizes).fold((0, 0), |sum, sizes| (sum.0 + sizes.0, sum.1 + sizes.1));
    let what = "bytes in one chunk of every CPU after decompression";
    limits::RESIDENT_BYTES.check(what, resident, file_size)?;
    limits::EVENT_BYTES.check("bytes of events after decompression", total, file_size)
}

/// Follows the size words from chunk to chunk. After bad ones it looks for the next chunk, so they cost only theirs.
fn walk(file: &Container, start: u64, size: u64, damage: &mut dyn FnMut(Error)) -> Vec<Chunk> {
    let Ok(count) = file.source.array::<4>(start).map(|word| file.header.endian.unsigned(&word)) else {
        return Vec::new();
    };
    // The size may or may not include the count.
    let end = (start + size + 4).min(file.source.size());
    let (mut chunks, mut at, mut seen) = (Vec::<Chunk>::new(), start + 4, 0);
    let mut searched = at;
    while at + 8 < end {
        if let Some(chunk) = Chunk::at(file, at, end) {
            match limits::check("bytes in a chunk", chunk.plain.into(), limits::CHUNK_BYTES) {
                Ok(()) => chunks.push(chunk),
                Err(error) => damage(error.at(at)),
            }
            (at, seen) = (chunk.end(), seen + 1);
            continue;
        }
        if seen == count && count > 0 {
            break;
        }
        damage(Error::damaged("the header of a chunk is corrupt").at(at));
        // It may be the chunk before whose size is wrong.
        searched = searched.max(chunks.last().map_or(at, |last| last.offset));
        let Some(found) = search(file, searched, end) else { return chunks };
        chunks.pop_if(|last| last.end() > found);
        (at, searched, seen) = (found, found + 1, seen + 1);
    }
    if seen != count {
        damage(Error::damaged(format!("there are {seen} chunks where {count} are announced")).at(start));
    }
    chunks
}

/// The offset of the next thing that looks like a chunk of whole pages.
fn search(file: &Container, mut at: u64, end: u64) -> Option<u64> {
    const STEP: u64 = 16 << 10;
    while at < end {
        let bytes = file.source.read_up_to(at, (STEP + 11).min(end - at)).ok()?;
        let likely = |chunk: Chunk| {
            let plain = u64::from(chunk.plain);
            chunk.end() <= end
                && (1..=limits::CHUNK_BYTES).contains(&plain)
                && plain.is_multiple_of(file.header.page_size.min(4096).into())
        };
        let found = bytes
            .windows(12)
            .zip(at..)
            .find(|&(start, offset)| Chunk::from_start(file, offset, start).is_some_and(likely));
        if let Some((_, offset)) = found {
            return Some(offset);
        }
        at += STEP;
    }
    None
}
