//! The journal that a recording grows in. Each block is complete in itself, so a recorder can die at any time.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};

use super::assemble::{Summary, assemble};
use super::encoding::{self, VERSION};
use crate::format::{Blob, Codec, Compression, Decoder, Encoder, Endian};
use crate::output::{Access, Output, cannot_write, create_new, with_suffix};
use crate::read::FileKind;
use crate::{Error, Result, limits};

/// How many unfinished recordings can wait under one name.
const SLOTS: u32 = 16;
/// A block starts with its stored size, its plain size and the size of its largest event.
const BLOCK_HEADER: usize = 12;

/// The kinds of segment that only a journal has.
pub(super) mod tag {
    /// The count of CPUs, and the clock.
    pub const MACHINE: u64 = 64;
    /// An option's id and payload.
    pub const OPTION: u64 = 65;
    /// A system, and a format file.
    pub const FORMAT: u64 = 66;
    /// A section's id, and lines for it.
    pub const LINES: u64 = 67;
    /// A pid, a start, an end and a path.
    pub const MAPPING: u64 = 68;
    /// For each event: its CPU, the samples lost before it, its time as a step, and its payload.
    pub const RECORDS: u64 = 69;
    /// A location that was added without a function, and that function's name, start and size.
    pub const LATE_NAME: u64 = 70;
    /// A wait that has not ended: its kind, pid, tid, start, ip and stack.
    pub const OPEN_WAIT: u64 = 71;
    /// The time up to which the open waits have lasted; 0 once all have their samples.
    pub const WAITED_UNTIL: u64 = 72;
}

fn slots(output: &Path) -> impl Iterator<Item = PathBuf> {
    (1..=SLOTS)
        .map(|slot| with_suffix(output, &if slot == 1 { ".partial".to_owned() } else { format!(".partial.{slot}") }))
}

/// The journals of recordings to `output` that were never finished, the newest first.
pub fn unfinished(output: &Path) -> Vec<PathBuf> {
    let mut found: Vec<_> =
        slots(output).filter_map(|path| Some((fs::metadata(&path).ok()?.modified().ok(), path))).collect();
    found.sort();
    found.into_iter().rev().map(|(_, path)| path).collect()
}

/// Makes a profile of all that a journal holds.
pub fn recover(journal: &Path, output: Output) -> Result<Summary> {
    let mut file =
        File::open(journal).map_err(|error| Error::io(format_args!("cannot open {}", journal.display()), error))?;
    let size = file.metadata()?.len();
    assemble(&mut file, output, size)
}

pub(super) struct Journal {
    pub file: File,
    /// Nothing if the journal is a scratch file.
    pub path: Option<PathBuf>,
    codec: Codec,
    packed: Vec<u8>,
}

impl Journal {
    pub fn create(output: &Output, recoverable: bool) -> Result<Self> {
        let create = || {
            if !recoverable || output.is_stream() {
                return Ok((tempfile::tempfile_in(output.scratch_folder())?, None));
            }
            for path in slots(output.path()) {
                match create_new(&path, Access::Private) {
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                    created => return Ok((created?, Some(path))),
                }
            }
            Err(io::Error::other(format!("{SLOTS} unfinished recordings wait under that name; recover or remove them")))
        };
        let (file, path) = create().map_err(|error| cannot_write(output.path(), error))?;
        let mut journal = Self { file, path, codec: Codec::default(), packed: Vec::new() };
        let start = Encoder::new(Endian::Little).bytes(FileKind::JOURNAL_MAGIC).u32(VERSION).take();
        if let Err(error) = journal.file.write_all(&start) {
            journal.remove();
            return Err(cannot_write(output.path(), error));
        }
        Ok(journal)
    }

    pub fn append(&mut self, segments: &[u8], largest_event: usize) -> Result<()> {
        self.codec.pack(segments, Compression::Zstd, &mut self.packed)?;
        let mut block = Encoder::new(Endian::Little);
        block.u32(self.packed.len() as u32).u32(segments.len() as u32).u32(largest_event as u32).bytes(&self.packed);
        Ok(self.file.write_all(&block.take())?)
    }

    pub fn remove(&self) {
        // One that stays is only a copy of what has been saved.
        let _ = self.path.as_ref().map(fs::remove_file);
    }
}

/// Reads a journal's whole blocks. What follows the last is the block that the recorder died in.
pub(super) struct Blocks<'a> {
    input: BufReader<&'a mut File>,
    at: u64,
    size: u64,
}

pub(super) struct Block {
    pub offset: u64,
    pub largest_event: u32,
    pub blob: Blob,
}

impl<'a> Blocks<'a> {
    pub fn new(file: &'a mut File) -> Result<Self> {
        let (size, mut start) = (file.metadata()?.len(), [0; FileKind::JOURNAL_MAGIC.len() + 4]);
        file.rewind()?;
        if file.read_exact(&mut start).is_err() || !start.starts_with(FileKind::JOURNAL_MAGIC) {
            return Err(Error::damaged("the unfinished recording ends before it starts: nothing was recorded"));
        }
        encoding::check_version(Endian::Little.unsigned(&start[FileKind::JOURNAL_MAGIC.len()..]) as u32)?;
        Ok(Self { input: BufReader::new(file), at: start.len() as u64, size })
    }

    /// The next block; with `skim`, without its bytes.
    pub fn next(&mut self, skim: bool) -> Result<Option<Block>> {
        let (offset, mut header) = (self.at, [0; BLOCK_HEADER]);
        if offset + BLOCK_HEADER as u64 > self.size {
            return Ok(None);
        }
        self.input.read_exact(&mut header)?;
        let mut header = Decoder::new(&header, Endian::Little);
        let (stored, plain, largest_event) = (header.u32()?, header.u32()?, header.u32()?);
        self.at += BLOCK_HEADER as u64 + u64::from(stored);
        if self.at > self.size || stored == 0 || u64::from(plain) > limits::SECTION_BYTES {
            return Ok(None);
        }
        let mut blob = Blob { compression: Compression::Zstd, plain_size: plain as usize, bytes: Vec::new() };
        if skim {
            self.input.seek_relative(stored.into())?;
        } else {
            blob.bytes.resize(stored as usize, 0);
            self.input.read_exact(&mut blob.bytes)?;
        }
        Ok(Some(Block { offset, largest_event, blob }))
    }
}
