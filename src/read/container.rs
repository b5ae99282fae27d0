//! The structure of a file of either version: where its sections, options and buffers are.

use foldhash::HashSet;

use super::source::Source;
use super::{FileKind, v6, v7};
use crate::format::{
    Blob, Compression, CpuExtent, Decoder, Endian, Header, MAGIC, RawOption, SectionHeader, TraceOption, Version, id,
    page,
};
use crate::{Error, ErrorKind, Result, limits};

/// The top ring buffer or an instance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Buffer {
    /// The instance's name; empty for the top buffer.
    pub name: String,
    /// The clock that the recorder set, if the file says.
    pub clock: Option<String>,
    /// In version 6, the text after its table of CPUs that names that clock.
    pub clock_text: Option<String>,
    /// Bytes in each of its pages.
    pub page_size: u32,
    /// The CPUs that the file lists, idle ones perhaps left out.
    pub cpus: Vec<CpuExtent>,
    /// Whether the data is in compressed chunks.
    pub(crate) compressed: bool,
    /// The file offset of its section or table.
    pub(crate) offset: u64,
}

/// A section of a version 7 file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoredSection {
    /// The file offset of its header.
    pub offset: u64,
    /// Its header.
    pub header: SectionHeader,
}

impl StoredSection {
    pub(crate) fn body(&self) -> u64 {
        self.offset + SectionHeader::SIZE
    }

    pub(crate) fn end(&self) -> u64 {
        self.body().saturating_add(self.header.size)
    }
}

/// Where the body of a metadata section is.
pub(crate) enum Body {
    Stored(StoredSection),
    Read { offset: u64, bytes: Vec<u8> },
}

pub(crate) struct Container {
    pub source: Source,
    pub header: Header,
    /// The offset of the first options section, or 0.
    pub first_options: u64,
    /// Every option in the order of the chain, those that hold offsets included.
    pub options: Vec<RawOption>,
    /// The sections from the start of the file, as far as they follow each other.
    pub sections: Vec<StoredSection>,
    pub bodies: Vec<(u16, Body)>,
    /// The top buffer first, even if the file lacks it.
    pub buffers: Vec<Buffer>,
    /// A latency trace's text, as a buffer with one extent.
    pub latency: Option<Buffer>,
    /// The count that follows a version 6 file's metadata.
    pub stated_cpus: Option<u32>,
    pub damage: Vec<Error>,
}

impl Container {
    pub fn open(source: Source) -> Result<Self> {
        let start = source.read_up_to(0, FileKind::PREFIX as u64)?;
        if let Some(refusal) = FileKind::of(&start).refusal() {
            return Err(refusal);
        }
        let (header, rest) = parse_header(&start).map_err(|error| error.in_section("file header").at(0))?;
        let after_header = (start.len() - rest.len()) as u64;
        let top = Buffer {
            name: String::new(),
            clock: None,
            clock_text: None,
            page_size: header.page_size,
            cpus: Vec::new(),
            compressed: false,
            offset: 0,
        };
        let mut container = Self {
            source,
            header,
            first_options: 0,
            options: Vec::new(),
            sections: Vec::new(),
            bodies: Vec::new(),
            buffers: vec![top],
            latency: None,
            stated_cpus: None,
            damage: Vec::new(),
        };
        match container.header.version {
            Version::V6 => v6::read(&mut container, after_header)?,
            Version::V7 => v7::read(&mut container, after_header)?,
        }
        container.separate_extents();
        Ok(container)
    }

    /// Keeps damage for later, so that the rest can be read. Any other error ends the reading.
    pub fn tolerate<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                self.note(error);
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    pub fn note(&mut self, damage: Error) {
        if self.damage.len() <= limits::DAMAGE_REPORTS {
            self.damage.push(damage);
        }
    }

    pub fn add_option(&mut self, id: u16, data: &[u8]) -> Result<()> {
        self.options.push(RawOption { id, data: data.to_vec() });
        limits::check("options", self.options.len() as u64, limits::OPTIONS)
    }

    pub fn add_buffer(&mut self, mut buffer: Buffer) -> Result<()> {
        page::check_size(buffer.page_size)?;
        let longest = buffer.name.len().max(buffer.clock.as_ref().map_or(0, String::len));
        limits::check("bytes in the name of a buffer or its clock", longest as u64, limits::LABEL_BYTES as u64)?;
        if let Some(extent) = buffer.cpus.iter().find(|extent| u64::from(extent.cpu) >= limits::CPUS) {
            return Err(Error::damaged(format!("CPU {} is past the limit of {} CPUs", extent.cpu, limits::CPUS)));
        }
        self.renumber_repeated_cpus(&mut buffer);
        if buffer.name.is_empty() && self.buffers[0].offset == 0 {
            self.buffers[0] = buffer;
        } else {
            self.buffers.push(buffer);
        }
        limits::check("buffers", self.buffers.len() as u64, limits::BUFFERS)?;
        let streams = self.buffers.iter().map(|buffer| buffer.cpus.len() as u64).sum();
        limits::check("CPUs in all buffers", streams, limits::STREAMS)
    }

    /// A CPU that is listed again gets the lowest number that is free, so that each stream can be told from the others.
    fn renumber_repeated_cpus(&mut self, buffer: &mut Buffer) {
        let listed: HashSet<_> = buffer.cpus.iter().map(|extent| extent.cpu).collect();
        if listed.len() == buffer.cpus.len() {
            return;
        }
        let mut seen = HashSet::default();
        let repeated = buffer.cpus.iter_mut().filter(|extent| !seen.insert(extent.cpu));
        for (extent, free) in repeated.zip((0..).filter(|cpu| !listed.contains(cpu))) {
            let message = format!("CPU {} is listed twice, so the second is inferred to be CPU {free}", extent.cpu);
            self.note(Error::damaged(message).in_section("table of CPUs").at(extent.offset));
            extent.cpu = free;
        }
    }

    /// The CPU count of the last option that gives one.
    pub fn option_cpus(&self) -> Option<u32> {
        let counts = self.options.iter().rev().filter(|option| option.id == id::CPUCOUNT);
        counts.filter_map(|option| option.decode(self.header.endian).ok()).find_map(|option| match option {
            TraceOption::CpuCount(count) => Some(count),
            _ => None,
        })
    }

    pub fn body(&self, section: u16) -> Option<&Body> {
        self.bodies.iter().find(|(id, _)| *id == section).map(|(_, body)| body)
    }

    pub fn section_at(&self, offset: u64) -> Result<StoredSection> {
        let bytes = self.source.array::<{ SectionHeader::SIZE as usize }>(offset)?;
        Ok(StoredSection { offset, header: SectionHeader::decode(&mut Decoder::new(&bytes, self.header.endian))? })
    }

    /// The stored and the plain size of a section that is not event data.
    pub fn sizes(&self, section: &StoredSection) -> Result<(u64, u64)> {
        if !section.header.is_compressed() {
            return Ok((section.header.size, section.header.size));
        }
        let words = self.source.array::<8>(section.body())?;
        Ok((self.header.endian.unsigned(&words[..4]), self.header.endian.unsigned(&words[4..])))
    }

    /// The body of a section that is not event data, as it is stored.
    pub fn blob(&self, section: &StoredSection) -> Result<Blob> {
        let (stored, plain) = self.sizes(section)?;
        let compressed = section.header.is_compressed();
        let start = section.body() + if compressed { 8 } else { 0 };
        self.source.check(start, stored)?;
        limits::check("bytes in a section", plain.max(stored), limits::SECTION_BYTES)?;
        limits::RESIDENT_BYTES.check("bytes in a section", plain, self.source.size())?;
        let compression = if compressed { self.header.compression } else { Compression::None };
        if compression == Compression::None && stored != plain {
            return Err(Error::damaged("a section is marked as compressed in a file that is not"));
        }
        Ok(Blob { compression, plain_size: plain as usize, bytes: self.source.read(start, stored)? })
    }

    /// Ends each CPU's data where the next starts, so that no byte of the file is read as two events.
    fn separate_extents(&mut self) {
        let mut extents: Vec<_> =
            self.buffers.iter_mut().flat_map(|buffer| &mut buffer.cpus).filter(|extent| extent.size > 0).collect();
        extents.sort_by_key(|extent| extent.offset);
        let mut overlaps = Vec::new();
        for next in 1..extents.len() {
            let room = extents[next].offset - extents[next - 1].offset;
            let extent = &mut *extents[next - 1];
            if extent.size > room {
                extent.size = room;
                overlaps.push(
                    Error::damaged("its data runs into that of another CPU").on_cpu(extent.cpu).at(extent.offset),
                );
            }
        }
        overlaps.into_iter().for_each(|overlap| self.note(overlap.in_section("table of CPUs")));
    }
}

fn parse_header(bytes: &[u8]) -> Result<(Header, &[u8])> {
    let mut input = Decoder::new(bytes, Endian::Little);
    input.bytes(MAGIC.len() as u64)?;
    let version = match input.string()? {
        b"6" => Version::V6,
        b"7" => Version::V7,
        other => {
            let message = format!("file version \"{}\" is not supported; only 6 and 7 are", other.escape_ascii());
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
    };
    let endian = if input.unsigned(1)? == 0 { Endian::Little } else { Endian::Big };
    let mut input = Decoder::new(input.rest(), endian);
    let (long_size, page_size) = (input.unsigned(1)? as u8, input.u32()?);
    page::check_size(page_size)?;
    let (mut compression, mut compression_version) = (Compression::None, String::new());
    if version == Version::V7 {
        let name = input.text()?;
        let unknown = || {
            Error::new(ErrorKind::Unsupported, format!("compression {name:?} is not supported; only zstd and zlib are"))
        };
        (compression, compression_version) = (Compression::from_name(&name).ok_or_else(unknown)?, input.text()?);
    }
    Ok((Header { version, endian, long_size, page_size, compression, compression_version }, input.rest()))
}
