//! Wire definitions that the reader and the writer share. `format-spec/` describes the same in prose.

mod buffer;
mod bytes;
mod compression;
mod metadata;
mod options;
pub mod page;

pub use buffer::{BufferOption, CpuExtent};
pub(crate) use bytes::push_varint;
pub use bytes::{Decoder, Encoder, Endian};
pub use compression::{Blob, Codec, Compression};
pub use metadata::{EventSystem, Metadata, MetadataView};
pub use options::{
    Guest, Mapping, ProcessMaps, RawOption, ShiftSample, TimeShift, TraceOption, Tsc2Nsec, active_clock, id, until_nul,
};

/// The first bytes of every trace.dat.
pub const MAGIC: &[u8; 10] = b"\x17\x08\x44tracing";

/// The ten-byte words that introduce the last parts of a version 6 file.
pub(crate) mod keyword {
    pub const OPTIONS: &[u8; 10] = b"options  \0";
    pub const FLYRECORD: &[u8; 10] = b"flyrecord\0";
    pub const LATENCY: &[u8; 10] = b"latency  \0";
}

/// The version of the container.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// Parts in a fixed order, never compressed.
    V6 = 6,
    /// Sections that are found through options and may be compressed.
    V7 = 7,
}

/// The start of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    /// The version of the container.
    pub version: Version,
    /// The byte order of every integer in the file.
    pub endian: Endian,
    /// The size of a `long` in the program that recorded. Events follow [`Layout::long_size`].
    pub long_size: u8,
    /// The page size of the top buffer.
    pub page_size: u32,
    /// How sections and event data are compressed.
    pub compression: Compression,
    /// The version of the compression library, for information.
    pub compression_version: String,
}

/// How the traced kernel lays out its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// Its byte order.
    pub endian: Endian,
    /// The size of its `long` and its pointers: 4 or 8.
    pub long_size: usize,
}

/// The start of a version 7 section.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SectionHeader {
    /// One of [`id`].
    pub id: u16,
    /// Bit 0 is set if the body is compressed.
    pub flags: u16,
    /// Where its description starts in the strings sections.
    pub description: u32,
    /// Bytes that follow this header.
    pub size: u64,
}

impl SectionHeader {
    /// Bytes in the header.
    pub const SIZE: u64 = 16;

    /// Whether the body is compressed.
    pub fn is_compressed(&self) -> bool {
        self.flags & 1 != 0
    }

    pub(crate) fn decode(input: &mut Decoder<'_>) -> crate::Result<Self> {
        Ok(Self { id: input.u16()?, flags: input.u16()?, description: input.u32()?, size: input.u64()? })
    }

    pub(crate) fn encode(&self, out: &mut Encoder) {
        out.u16(self.id).u16(self.flags).u32(self.description).u64(self.size);
    }
}

/// What a section is called in messages and in the strings section.
pub fn section_name(section: u16) -> &'static str {
    match section {
        id::DONE => "options",
        id::BUFFER => "buffer flyrecord",
        id::STRINGS => "strings",
        id::HEADER_INFO => "headers",
        id::FTRACE_EVENTS => "ftrace events",
        id::EVENT_FORMATS => "events format",
        id::KALLSYMS => "kallsyms",
        id::PRINTK => "printk",
        id::CMDLINES => "command lines",
        id::BUFFER_TEXT => "buffer latency",
        id::BTF_FILE => "btf",
        id::MODULES_FILE => "modules",
        id::PADDING => "padding",
        _ => "unknown section",
    }
}

/// Events that were lost before a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lost {
    /// At least this many.
    Counted(u64),
    /// The page had no room for the number.
    Uncounted,
}

impl Lost {
    /// The number, if it is known.
    pub fn count(self) -> Option<u64> {
        match self {
            Self::Counted(count) => Some(count),
            Self::Uncounted => None,
        }
    }

    /// This loss together with an `earlier` one that no event has reported yet.
    pub(crate) fn after(self, earlier: Option<Self>) -> Self {
        match (earlier, self) {
            (Some(Self::Counted(a)), Self::Counted(b)) => Self::Counted(a.saturating_add(b)),
            (Some(counted @ Self::Counted(_)), Self::Uncounted) => counted,
            _ => self,
        }
    }
}
