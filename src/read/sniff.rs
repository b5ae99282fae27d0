//! Telling what a file is, so that a near miss gets a useful message.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::format::MAGIC;
use crate::{Error, ErrorKind};

/// What the first bytes of a file say that it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileKind {
    /// A trace.dat, or the start of one.
    Trace,
    /// A recording by perf or simpleperf.
    PerfData,
    /// What a recorder that was killed left behind.
    Journal,
    /// Nothing at all.
    Empty,
    /// An archive or a compressed file, with its name and the command that unpacks it.
    Packed(&'static str, &'static str),
    /// Text, such as a report.
    Text,
    /// Something else.
    Unknown,
}

impl FileKind {
    /// How many bytes [`of`](Self::of) wants to see.
    pub const PREFIX: usize = 512;
    /// The first bytes of a recorder's journal.
    pub(crate) const JOURNAL_MAGIC: &[u8] = b"trace-rs journal";

    /// The kind of the file that starts with `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        let starts = |magic: &[u8]| bytes.starts_with(magic);
        match bytes {
            [] => Self::Empty,
            _ if starts(MAGIC) || MAGIC.starts_with(bytes) => Self::Trace,
            _ if starts(b"PERFILE2") || starts(b"2ELIFREP") || starts(b"PERFFILE") => Self::PerfData,
            _ if starts(Self::JOURNAL_MAGIC) => Self::Journal,
            [0x1f, 0x8b, ..] => Self::Packed("gzip", "gunzip -k"),
            [0xfd, b'7', b'z', b'X', b'Z', ..] => Self::Packed("xz", "unxz -k"),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Self::Packed("zstd", "unzstd"),
            [b'B', b'Z', b'h', ..] => Self::Packed("bzip2", "bunzip2 -k"),
            [b'P', b'K', 3, 4, ..] => Self::Packed("zip", "unzip"),
            _ if bytes.get(257..262) == Some(b"ustar") => Self::Packed("tar", "tar xf"),
            // UTF-16, as PowerShell's `>` writes it.
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Self::Text,
            _ if bytes.iter().all(|&byte| byte >= b' ' || byte.is_ascii_whitespace() || byte == b'\x1b') => Self::Text,
            _ => Self::Unknown,
        }
    }

    /// The kind of the file at `path`, if it is a plain file that can be read.
    pub fn of_file(path: &Path) -> Option<Self> {
        let mut start = Vec::new();
        path.is_file().then(|| File::open(path)?.take(Self::PREFIX as u64).read_to_end(&mut start))?.ok()?;
        Some(Self::of(&start))
    }

    /// Why a file of this kind cannot be opened as a trace, and what to do.
    pub(crate) fn refusal(self) -> Option<Error> {
        let message = match self {
            Self::Trace => return None,
            Self::PerfData => {
                "this is a perf.data file; make a trace.dat of it with `trace-rs convert -i FILE -o trace.dat`"
            }
            Self::Journal => {
                "this is an unfinished recording; make a trace.dat of it with `trace-rs recover -i FILE -o OUT`"
            }
            Self::Empty => "the file is empty; the recording or the copy failed, so make it again",
            Self::Packed(name, command) => {
                &format!("this is a {name} file, not a trace.dat; unpack it first, with `{command} FILE`")
            }
            Self::Text => {
                "this is text, such as the output of `report`, not a trace.dat; use the binary file that it was printed from"
            }
            Self::Unknown => {
                "this is not a trace.dat file: it lacks the magic number; give a file made by `trace-rs perf` or `trace-cmd record`"
            }
        };
        Some(Error::new(ErrorKind::NotATrace, message))
    }
}
