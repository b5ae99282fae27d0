//! The bytes of a trace, read by position.

use std::fs::File;
use std::io;

use crate::{Error, Result};

/// A file or a slice. Reading by position lets threads share it, and a file that shrinks is an error, not a signal.
pub(crate) enum Source {
    File { file: File, size: u64 },
    Memory(Box<dyn AsRef<[u8]> + Send + Sync>),
}

impl Source {
    pub fn size(&self) -> u64 {
        match self {
            Self::File { size, .. } => *size,
            Self::Memory(bytes) => (**bytes).as_ref().len() as u64,
        }
    }

    /// Fills `out` from `offset`.
    pub fn fill(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.check(offset, out.len() as u64)?;
        match self {
            Self::File { file, .. } => {
                read_exact_at(file, offset, out).map_err(|error| Error::io("cannot read", error).at(offset))?
            }
            Self::Memory(bytes) => out.copy_from_slice(&(**bytes).as_ref()[offset as usize..][..out.len()]),
        }
        Ok(())
    }

    /// Replaces `out` by `size` bytes from `offset`. Nothing is allocated for bytes that the file does not have.
    pub fn read_into(&self, offset: u64, size: u64, out: &mut Vec<u8>) -> Result<()> {
        self.check(offset, size)?;
        out.resize(size as usize, 0);
        self.fill(offset, out)
    }

    pub fn read(&self, offset: u64, size: u64) -> Result<Vec<u8>> {
        self.check(offset, size)?;
        let mut out = vec![0; size as usize];
        self.fill(offset, &mut out).map(|()| out)
    }

    /// At most `size` bytes from `offset`.
    pub fn read_up_to(&self, offset: u64, size: u64) -> Result<Vec<u8>> {
        self.read(offset.min(self.size()), size.min(self.size().saturating_sub(offset)))
    }

    pub fn array<const N: usize>(&self, offset: u64) -> Result<[u8; N]> {
        let mut out = [0; N];
        self.fill(offset, &mut out).map(|()| out)
    }

    /// Fails unless the file has `size` bytes at `offset`.
    pub fn check(&self, offset: u64, size: u64) -> Result<()> {
        if offset.checked_add(size).is_none_or(|end| end > self.size()) {
            let message =
                format!("the file is cut short: it ends at byte {}, and {size} bytes are needed", self.size());
            return Err(Error::damaged(message).at(offset));
        }
        Ok(())
    }
}

#[cfg(unix)]
fn read_exact_at(file: &File, offset: u64, out: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, out, offset)
}

#[cfg(windows)]
fn read_exact_at(file: &File, mut offset: u64, mut out: &mut [u8]) -> io::Result<()> {
    while !out.is_empty() {
        let count = std::os::windows::fs::FileExt::seek_read(file, out, offset)?;
        if count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        (offset, out) = (offset + count as u64, &mut out[count..]);
    }
    Ok(())
}
