//! The bytes of a binary, read by position and guarded against being rewritten.

use std::fs::{File, Metadata, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

/// A file up to this size is read at once: it then needs no descriptor and cannot change under us.
const READ_WHOLE: u64 = 256 << 10;

/// One version of one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FileVersion {
    device: u64,
    inode: u64,
    size: u64,
    modified: (i64, i64),
}

impl From<&Metadata> for FileVersion {
    fn from(meta: &Metadata) -> Self {
        Self { device: meta.dev(), inode: meta.ino(), size: meta.len(), modified: (meta.mtime(), meta.mtime_nsec()) }
    }
}

/// Opens a path that someone else chose, if it is a regular file. A FIFO or device is never opened, and
/// one that takes the file's place at the last moment cannot block.
pub(crate) fn open_regular(path: &Path, follow_link: bool) -> io::Result<(File, Metadata)> {
    let regular = |meta: Metadata| if meta.is_file() { Ok(meta) } else { Err(io::Error::other("not a regular file")) };
    regular(if follow_link { path.metadata()? } else { path.symlink_metadata()? })?;
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY | if follow_link { 0 } else { libc::O_NOFOLLOW };
    let file = OpenOptions::new().read(true).custom_flags(flags).open(path)?;
    let meta = regular(file.metadata()?)?;
    Ok((file, meta))
}

/// A binary's contents as they were when it was opened.
#[derive(Debug)]
pub(crate) enum Source {
    Memory(Vec<u8>),
    File(File, FileVersion),
}

impl Source {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let (file, meta) = open_regular(path, true)?;
        Self::from_file(file, &meta)
    }

    pub(crate) fn from_file(file: File, meta: &Metadata) -> io::Result<Self> {
        let source = Self::File(file, meta.into());
        if meta.len() > READ_WHOLE {
            return Ok(source);
        }
        source.read(0, meta.len()).map(Self::Memory).ok_or_else(|| io::Error::other("it changed while it was read"))
    }

    pub(crate) fn len(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::File(_, version) => version.size,
        }
    }

    /// The bytes in a range. `None` if they are not all there, or if the file has been rewritten since it was opened.
    pub(crate) fn read(&self, offset: u64, len: u64) -> Option<Vec<u8>> {
        if offset.checked_add(len)? > self.len() || len > crate::limits::ELF_SECTION_BYTES {
            return None;
        }
        let mut bytes = vec![0; usize::try_from(len).ok()?];
        self.fill(offset, &mut bytes)?;
        Some(bytes)
    }

    fn fill(&self, offset: u64, into: &mut [u8]) -> Option<()> {
        match self {
            Self::Memory(bytes) => into.copy_from_slice(bytes.get(usize::try_from(offset).ok()?..)?.get(..into.len())?),
            Self::File(file, version) => {
                file.read_exact_at(into, offset).ok()?;
                // A write changes the time before it changes the data, so checking afterwards leaves no gap.
                (FileVersion::from(&file.metadata().ok()?) == *version).then_some(())?;
            }
        }
        Some(())
    }

    /// A stream that starts at `offset`.
    pub(crate) fn stream(&self, offset: u64) -> Stream<'_> {
        Stream { source: self, position: offset }
    }
}

/// Reads a [`Source`] in order.
pub(crate) struct Stream<'a> {
    source: &'a Source,
    position: u64,
}

impl io::Read for Stream<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = self.source.len().saturating_sub(self.position).min(into.len() as u64) as usize;
        if len > 0 {
            self.source.fill(self.position, &mut into[..len]).ok_or_else(|| io::Error::other("the file changed"))?;
            self.position += len as u64;
        }
        Ok(len)
    }
}

impl io::Seek for Stream<'_> {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        self.position = match to {
            io::SeekFrom::Start(offset) => offset,
            io::SeekFrom::End(delta) => self.source.len().saturating_add_signed(delta),
            io::SeekFrom::Current(delta) => self.position.saturating_add_signed(delta),
        };
        Ok(self.position)
    }
}
