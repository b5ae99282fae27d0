//! An ELF file's headers, and its sections on demand.

use std::io::{BufReader, Read};
use std::path::Path;

use object::read::elf::{CompressionHeader, FileHeader, ProgramHeader, SectionHeader};
use object::{Endian, Endianness, ReadCache, ReadRef, elf};

use super::source::Source;
use crate::limits;

/// A loadable segment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Segment {
    pub offset: u64,
    pub address: u64,
    pub size: u64,
    pub executable: bool,
}

/// A section that has a header.
#[derive(Clone, Debug)]
pub(crate) struct Section {
    pub name: Box<[u8]>,
    pub kind: elf::SectionType,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub link: u32,
    pub entry_size: u64,
    pub executable: bool,
    compressed: bool,
}

impl Section {
    pub(crate) fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.address) < self.size
    }

    pub(crate) fn is_compressed(&self) -> bool {
        self.compressed || self.name.starts_with(b".zdebug_")
    }
}

/// An open ELF file. Only its headers are held in memory.
#[derive(Debug)]
pub(crate) struct Elf {
    pub source: Source,
    pub machine: elf::Machine,
    pub endian: Endianness,
    pub is_64: bool,
    /// Whether it can only be loaded at the addresses that it names.
    pub is_fixed: bool,
    pub entry: u64,
    /// Empty if it has none.
    pub build_id: Vec<u8>,
    pub segments: Vec<Segment>,
    pub sections: Vec<Section>,
    /// The `PT_GNU_EH_FRAME` segment, which survives when section headers are stripped.
    pub eh_frame_hdr: Option<Segment>,
}

impl Elf {
    pub(crate) fn open(path: &Path) -> Option<Self> {
        Self::parse(Source::open(path).ok()?)
    }

    pub(crate) fn parse(source: Source) -> Option<Self> {
        let cache = ReadCache::new(source.stream(0));
        let mut elf = match object::FileKind::parse(&cache).ok()? {
            object::FileKind::Elf32 => Self::headers::<elf::FileHeader32<Endianness>>(&cache)?,
            object::FileKind::Elf64 => Self::headers::<elf::FileHeader64<Endianness>>(&cache)?,
            _ => return None,
        };
        elf.source = source;
        Some(elf)
    }

    fn headers<'a, H: FileHeader<Endian = Endianness>>(data: impl ReadRef<'a>) -> Option<Self> {
        let header = H::parse(data).ok()?;
        let endian = header.endian().ok()?;
        let mut elf = Self {
            source: Source::Memory(Vec::new()),
            machine: header.e_machine(endian),
            endian,
            is_64: header.is_type_64(),
            is_fixed: header.e_type(endian) == elf::ET_EXEC,
            entry: header.e_entry(endian).into(),
            build_id: Vec::new(),
            segments: Vec::new(),
            sections: Vec::new(),
            eh_frame_hdr: None,
        };
        let mut notes = Vec::new();
        for program in header.program_headers(endian, data).ok()? {
            let (offset, size) = program.file_range(endian);
            let executable = program.p_flags(endian).contains(elf::PF_X);
            let segment = Segment { offset, size, address: program.p_vaddr(endian).into(), executable };
            match program.p_type(endian) {
                elf::PT_LOAD => elf.segments.push(segment),
                elf::PT_GNU_EH_FRAME => elf.eh_frame_hdr = Some(segment),
                elf::PT_NOTE if size <= MAX_NOTES && notes.len() < 32 => {
                    notes.extend(program.notes(endian, data).ok().flatten());
                }
                _ => {}
            }
        }
        let sections = header.section_headers(endian, data).unwrap_or_default();
        let names = header.shstrndx(endian, data).ok().and_then(|index| sections.get(index as usize));
        let names = names.filter(|names| names.sh_size(endian).into() <= limits::ELF_SECTION_BYTES);
        let names = names.and_then(|names| names.data(endian, data).ok()).unwrap_or_default();
        for section in sections {
            let flags = section.sh_flags(endian);
            let name = c_string(names, section.sh_name(endian) as usize);
            let size = section.sh_size(endian).into();
            if name == b".note.gnu.build-id" && size <= MAX_NOTES && notes.len() < 64 {
                notes.insert(0, section.notes(endian, data).ok().flatten()?);
            }
            elf.sections.push(Section {
                name: name[..name.len().min(64)].into(),
                kind: section.sh_type(endian),
                address: section.sh_addr(endian).into(),
                offset: section.sh_offset(endian).into(),
                size,
                link: section.sh_link(endian),
                entry_size: section.sh_entsize(endian).into(),
                executable: flags.contains(elf::SHF_EXECINSTR),
                compressed: flags.contains(elf::SHF_COMPRESSED),
            });
        }
        let id = (notes.into_iter())
            .flat_map(|notes| notes.map_while(Result::ok))
            .find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(endian) == elf::NT_GNU_BUILD_ID);
        elf.build_id = id.map_or_else(Vec::new, |note| note.desc().to_vec());
        Some(elf)
    }

    /// Whether this file has the build id `wanted`. perf pads a short id to 20 bytes, and cuts a long one.
    pub(crate) fn has_build_id(&self, wanted: &[u8]) -> bool {
        same_build_id(&self.build_id, wanted)
    }

    /// The link-time address of a file offset.
    pub(crate) fn address_of(&self, offset: u64) -> Option<u64> {
        let holds = |segment: &&Segment| offset.wrapping_sub(segment.offset) < segment.size;
        let segment = self.segments.iter().filter(holds).max_by_key(|segment| segment.executable)?;
        Some(segment.address.wrapping_add(offset - segment.offset))
    }

    /// The file offset of a link-time address.
    pub(crate) fn offset_of(&self, address: u64) -> Option<u64> {
        let segment = self.segment_at(address)?;
        Some(segment.offset.wrapping_add(address.wrapping_sub(segment.address)))
    }

    pub(crate) fn segment_at(&self, address: u64) -> Option<&Segment> {
        self.segments.iter().find(|segment| address.wrapping_sub(segment.address) < segment.size)
    }

    /// The section of this name that has contents, under its old compressed name too.
    pub(crate) fn section(&self, name: &str) -> Option<&Section> {
        let old = |section: &Section| section.name.strip_prefix(b".z").is_some_and(|n| n == &name.as_bytes()[1..]);
        (self.sections.iter()).find(|s| s.kind != elf::SHT_NOBITS && (*s.name == *name.as_bytes() || old(s)))
    }

    pub(crate) fn section_of_kind(&self, kind: elf::SectionType) -> Option<&Section> {
        self.sections.iter().find(|section| section.kind == kind)
    }

    /// The contents of the section of this name.
    pub(crate) fn contents(&self, name: &str) -> Option<Vec<u8>> {
        self.read(self.section(name)?)
    }

    /// A section's contents, decompressed.
    pub(crate) fn read(&self, section: &Section) -> Option<Vec<u8>> {
        if !section.is_compressed() {
            return self.source.read(section.offset, section.size);
        }
        let (size, stream) = self.decompressor(section)?;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(usize::try_from(size).ok()?).ok()?;
        (stream.take(size).read_to_end(&mut bytes).ok()? as u64 == size).then_some(bytes)
    }

    /// A compressed section's full size, and a stream of its contents.
    fn decompressor(&self, section: &Section) -> Option<(u64, Box<dyn Read + '_>)> {
        fn header<C: CompressionHeader>(bytes: &[u8], endian: C::Endian) -> Option<(elf::CompressionType, u64, usize)> {
            let (header, _) = object::pod::from_bytes::<C>(bytes).ok()?;
            Some((header.ch_type(endian), header.ch_size(endian).into(), size_of::<C>()))
        }
        let start = self.source.read(section.offset, section.size.min(24))?;
        let (kind, size, skip) = if !section.compressed {
            (elf::ELFCOMPRESS_ZLIB, u64::from_be_bytes(*start.strip_prefix(b"ZLIB")?.first_chunk()?), 12)
        } else if self.is_64 {
            header::<elf::CompressionHeader64<Endianness>>(&start, self.endian)?
        } else {
            header::<elf::CompressionHeader32<Endianness>>(&start, self.endian)?
        };
        let input = self.source.stream(section.offset + skip as u64).take(section.size - skip as u64);
        let input = BufReader::with_capacity(128 << 10, input);
        let stream: Box<dyn Read> = match kind {
            elf::ELFCOMPRESS_ZLIB => Box::new(flate2::bufread::ZlibDecoder::new(input)),
            elf::ELFCOMPRESS_ZSTD => Box::new(zstd::Decoder::with_buffer(input).ok()?),
            _ => return None,
        };
        (size <= limits::ELF_SECTION_BYTES).then_some((size, stream))
    }

    pub(crate) fn dwarf_endian(&self) -> gimli::RunTimeEndian {
        if self.endian.is_big_endian() { gimli::RunTimeEndian::Big } else { gimli::RunTimeEndian::Little }
    }

    /// Whether an address is in a table of stubs that jump to other modules.
    pub(crate) fn plt_at(&self, address: u64) -> Option<&Section> {
        let is_plt = |s: &&Section| s.name.starts_with(b".plt") || *s.name == *b".iplt";
        self.sections.iter().filter(is_plt).find(|section| section.executable && section.contains(address))
    }
}

/// Notes longer than this are not searched for a build id.
const MAX_NOTES: u64 = 1 << 20;

/// Whether two build ids are the same, when either may have been padded or cut to 20 bytes.
pub(crate) fn same_build_id(a: &[u8], b: &[u8]) -> bool {
    let padded = |id: &[u8]| std::array::from_fn::<u8, 20, _>(|i| id.get(i).copied().unwrap_or(0));
    !a.is_empty() && !b.is_empty() && padded(a) == padded(b)
}

/// The string that starts at `offset` and ends at a NUL or at the end of `bytes`.
pub(crate) fn c_string(bytes: &[u8], offset: usize) -> &[u8] {
    let rest = bytes.get(offset..).unwrap_or_default();
    &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())]
}
