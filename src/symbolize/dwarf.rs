//! Inline frames, files and lines from DWARF.
//!
//! A profile touches few of a program's compilation units, so each is read and indexed only when an address
//! falls in it. Units that refer to one another, as after link-time optimization, share one index of the whole file.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use foldhash::HashMap;
use gimli::{Endianity, RunTimeEndian, SectionId};
use typed_arena::Arena;

use super::elf::{Elf, Section};
use super::search::Place;
use super::{SourceFrame, demangle};

type Slice<'a> = gimli::EndianSlice<'a, RunTimeEndian>;
type Buffers = Arena<Vec<u8>>;

self_cell::self_cell! {
    /// The debug information of one binary.
    pub(super) struct DebugInfo {
        owner: Buffers,
        #[not_covariant]
        dependent: Units,
    }
}

/// The files that debug information is spread over.
pub(super) struct Files {
    pub elf: Arc<Elf>,
    pub supplement: Option<Elf>,
    pub place: Place,
    pub debug_dirs: Vec<PathBuf>,
}

impl DebugInfo {
    pub(super) fn load(files: Files) -> Option<Self> {
        Self::try_new(Arena::new(), |buffers| Units::new(buffers, files).ok_or(())).ok()
    }

    /// The functions active at `address`, innermost first.
    pub(super) fn frames(&mut self, address: u64) -> Vec<SourceFrame> {
        self.with_dependent_mut(|_, units| units.frames(address)).unwrap_or_default()
    }
}

struct Units<'a> {
    buffers: &'a Buffers,
    files: Files,
    info: Section,
    /// All of `.debug_info`, if it has had to be read.
    all_info: Option<&'a [u8]>,
    shared: HashMap<SectionId, &'a [u8]>,
    /// Start, end and unit offset, sorted.
    ranges: Vec<(u64, u64, u64)>,
    /// Whether `ranges` covers every unit that has code.
    complete: Option<bool>,
    /// `None` for a unit that cannot be read alone.
    alone: HashMap<u64, Option<Context<Slice<'a>>>>,
    whole: Option<Option<Context<Slice<'a>>>>,
    package: Option<Option<gimli::DwarfPackage<Slice<'a>>>>,
}

/// The sections, besides `.debug_info`, that finding frames needs.
const SHARED: [SectionId; 8] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

fn keep(buffers: &Buffers, bytes: Option<Vec<u8>>) -> &[u8] {
    bytes.map_or(&[], |bytes| buffers.alloc(bytes))
}

/// Loads the needed sections of `elf`, under the names that `name` gives them.
fn loader<'a>(
    buffers: &'a Buffers,
    elf: &Elf,
    name: fn(SectionId) -> Option<&'static str>,
) -> impl FnMut(SectionId) -> gimli::Result<Slice<'a>> {
    move |id| {
        let needed = SHARED.contains(&id) || id == SectionId::DebugInfo;
        let bytes = name(id).filter(|_| needed).and_then(|name| elf.contents(name));
        Ok(Slice::new(keep(buffers, bytes), elf.dwarf_endian()))
    }
}

impl<'a> Units<'a> {
    fn new(buffers: &'a Buffers, files: Files) -> Option<Self> {
        let elf = &files.elf;
        let info = elf.section(".debug_info")?.clone();
        let aranges = elf.contents(".debug_aranges").unwrap_or_default();
        let mut headers = gimli::DebugAranges::new(&aranges, elf.dwarf_endian()).headers();
        let mut ranges = Vec::new();
        while let Ok(Some(header)) = headers.next() {
            let unit = header.debug_info_offset().0 as u64;
            let entries = header.entries().flatten().map(|entry| entry.range());
            // The linker sets the address of discarded code to zero.
            ranges.extend(entries.filter(|r| 0 < r.begin && r.begin < r.end).map(|r| (r.begin, r.end, unit)));
        }
        ranges.sort_unstable();
        let (shared, alone) = Default::default();
        Some(Self {
            buffers,
            files,
            info,
            all_info: None,
            shared,
            ranges,
            complete: None,
            alone,
            whole: None,
            package: None,
        })
    }

    fn frames(&mut self, address: u64) -> Option<Vec<SourceFrame>> {
        let before = self.ranges[..self.ranges.partition_point(|range| range.0 <= address)].last();
        let unit = before.filter(|range| address < range.1).map(|range| range.2);
        match unit {
            Some(unit) if !self.alone.contains_key(&unit) => {
                let context = self.unit_alone(unit);
                self.alone.insert(unit, context);
            }
            None if self.ranges_are_complete() => return None,
            _ => {}
        }
        if self.whole.is_none() && unit.is_none_or(|unit| self.alone[&unit].is_none()) {
            self.whole = Some(self.whole_file());
        }
        let alone = unit.and_then(|unit| self.alone[&unit].as_ref());
        let mut lookup = alone.or(self.whole.as_ref().and_then(Option::as_ref))?.find_frames(address);
        let mut found = loop {
            lookup = match lookup {
                LookupResult::Output(frames) => break frames.ok()?,
                LookupResult::Load { load, continuation } => {
                    continuation.resume(split_unit(self.buffers, &self.files, &mut self.package, &load).map(Arc::new))
                }
            };
        };
        let mut frames = Vec::new();
        while let Some(frame) = found.next().ok()? {
            let location = frame.location.as_ref();
            frames.push(SourceFrame {
                function: frame.function.map_or_else(String::new, |function| demangle(function.name.slice())),
                file: location.and_then(|location| location.file).unwrap_or_default().to_owned(),
                line: location.and_then(|location| location.line).unwrap_or(0),
            });
        }
        Some(frames)
    }

    /// Whether an address outside `ranges` has no debug information. GCC and rustc list every unit in
    /// `.debug_aranges`; Clang and Go list none, and their code may be linked beside GCC's.
    fn ranges_are_complete(&mut self) -> bool {
        *self.complete.get_or_insert_with(|| {
            let producers = self.files.elf.contents(".comment").unwrap_or_default();
            let is_go = self.files.elf.section(".go.buildinfo").is_some();
            !self.ranges.is_empty() && !is_go && memchr::memmem::find(&producers, b"clang").is_none()
        })
    }

    fn all_info(&mut self) -> &'a [u8] {
        self.all_info.get_or_insert_with(|| keep(self.buffers, self.files.elf.read(&self.info)))
    }

    fn info_range(&mut self, offset: u64, len: u64) -> Option<&'a [u8]> {
        if self.info.is_compressed() || self.all_info.is_some() {
            return self.all_info().get(usize::try_from(offset).ok()?..)?.get(..usize::try_from(len).ok()?);
        }
        (offset.checked_add(len)? <= self.info.size).then_some(())?;
        Some(self.buffers.alloc(self.files.elf.source.read(self.info.offset.checked_add(offset)?, len)?))
    }

    /// The file's sections, with `info` standing for `.debug_info`.
    fn sections(&mut self, info: &'a [u8]) -> Option<gimli::Dwarf<Slice<'a>>> {
        let elf = &self.files.elf;
        let section = |id: SectionId| {
            let bytes = match id {
                SectionId::DebugInfo => info,
                _ if !SHARED.contains(&id) => &[],
                _ => *self.shared.entry(id).or_insert_with(|| keep(self.buffers, elf.contents(id.name()))),
            };
            gimli::Result::Ok(Slice::new(bytes, elf.dwarf_endian()))
        };
        gimli::Dwarf::load(section).ok()
    }

    fn unit_alone(&mut self, offset: u64) -> Option<Context<Slice<'a>>> {
        if self.files.supplement.is_some() {
            return None;
        }
        let length = self.files.elf.dwarf_endian().read_u32(self.info_range(offset, 4)?);
        let unit = self.info_range(offset, 4 + u64::from(length))?;
        let dwarf = self.sections(unit)?;
        let header = dwarf.units().next().ok()??;
        let start = header.debug_abbrev_offset();
        if refers_to_other_units(self.shared.get(&SectionId::DebugAbbrev)?.get(start.0..)?).ok()? {
            return None;
        }
        Context::from_dwarf(dwarf).ok()
    }

    fn whole_file(&mut self) -> Option<Context<Slice<'a>>> {
        let info = self.all_info();
        let mut dwarf = self.sections(info)?;
        if let Some(supplement) = &self.files.supplement {
            dwarf.load_sup(loader(self.buffers, supplement, |id| Some(id.name()))).ok()?;
        }
        dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
        Context::from_dwarf(dwarf).ok()
    }
}

/// Whether a table of abbreviations lets a function take its name from another unit.
fn refers_to_other_units(table: &[u8]) -> gimli::Result<bool> {
    use gimli::Reader;
    let mut table = Slice::new(table, RunTimeEndian::Little);
    while table.read_uleb128()? != 0 {
        let (_tag, _has_children) = (table.read_uleb128()?, table.read_u8()?);
        loop {
            match (gimli::DwAt(table.read_uleb128_u16()?), gimli::DwForm(table.read_uleb128_u16()?)) {
                (gimli::DW_AT_null, _) => break,
                (_, gimli::DW_FORM_implicit_const) => table.skip_leb128()?,
                (
                    gimli::DW_AT_abstract_origin | gimli::DW_AT_specification,
                    gimli::DW_FORM_ref_addr | gimli::DW_FORM_indirect,
                ) => return Ok(true),
                _ => {}
            }
        }
    }
    Ok(false)
}

/// The other half of a split unit, from the `.dwp` package beside the binary or from its own `.dwo` file.
fn split_unit<'a>(
    buffers: &'a Buffers,
    files: &Files,
    package: &mut Option<Option<gimli::DwarfPackage<Slice<'a>>>>,
    load: &SplitDwarfLoad<Slice<'a>>,
) -> Option<gimli::Dwarf<Slice<'a>>> {
    let candidates = |path: PathBuf| {
        let name = PathBuf::from(path.file_name().unwrap_or_default());
        let paths = files.place.views(&path).chain(files.place.views(&files.place.folder().join(&name)));
        paths.chain(files.debug_dirs.iter().map(move |dir| dir.join(&name))).filter_map(|path| Elf::open(&path))
    };
    let package = package.get_or_insert_with(|| {
        let elf = candidates(files.place.path.with_added_extension("dwp")).next()?;
        // A unit is only found if every section that the index gives it a part of is there.
        let slice = |bytes| Slice::new(keep(buffers, bytes), elf.dwarf_endian());
        let section = |id: SectionId| gimli::Result::Ok(slice(id.dwo_name().and_then(|name| elf.contents(name))));
        gimli::DwarfPackage::load(section, slice(None)).ok()
    });
    if let Some(Ok(Some(unit))) = package.as_ref().map(|package| package.find_cu(load.dwo_id, &load.parent)) {
        return Some(unit);
    }
    let path = |slice: Slice<'a>| Path::new(OsStr::from_bytes(slice.slice()));
    candidates(load.comp_dir.map_or(Path::new(""), path).join(path(load.path?))).find_map(|elf| {
        let mut dwarf = gimli::Dwarf::load(loader(buffers, &elf, SectionId::dwo_name)).ok()?;
        let id = dwarf.unit(dwarf.units().next().ok()??).ok()?.dwo_id;
        dwarf.make_dwo(&load.parent);
        (id == Some(load.dwo_id)).then_some(dwarf)
    })
}
