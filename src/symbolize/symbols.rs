//! An ELF symbol table, sorted by address.

use std::borrow::Cow;
use std::sync::Arc;

use object::read::elf::Sym;
use object::{Endianness, elf};

use super::elf::{Elf, Section, c_string};
use super::{Binding, Symbol};
use crate::limits;

/// A string table up to this size is read at once. From a larger one, only the names that are needed.
const READ_WHOLE: u64 = 2 << 20;
/// How many earlier symbols are checked for one that encloses the symbols after it.
const NESTING: usize = 8;

#[derive(Clone, Copy)]
struct Entry {
    address: u64,
    size: u32,
    name: u32,
    binding: Binding,
    /// Whether the size is the table's own, not the distance to the next symbol.
    sized: bool,
}

/// The functions of one symbol table.
pub(crate) struct SymbolTable {
    entries: Vec<Entry>,
    strings: Strings,
}

/// A string table.
pub(super) enum Strings {
    Memory(Vec<u8>),
    File(Arc<Elf>, Section),
}

impl Strings {
    /// The strings of the symbol table `table`.
    pub(super) fn of(elf: &Arc<Elf>, table: &Section) -> Option<Self> {
        let section = elf.sections.get(table.link as usize)?;
        if section.size <= READ_WHOLE || section.is_compressed() {
            return elf.read(section).map(Self::Memory);
        }
        Some(Self::File(elf.clone(), section.clone()))
    }

    pub(super) fn get(&self, offset: u32) -> Option<Cow<'_, [u8]>> {
        let (elf, section) = match self {
            Self::Memory(bytes) => return Some(Cow::Borrowed(c_string(bytes, offset as usize))),
            Self::File(elf, section) => (elf, section),
        };
        let (start, left) = (section.offset.checked_add(offset.into())?, section.size.checked_sub(offset.into())?);
        [512, limits::NAME_BYTES as u64].into_iter().find_map(|len| {
            let mut bytes = elf.source.read(start, left.min(len))?;
            bytes.truncate(memchr::memchr(0, &bytes)?);
            Some(Cow::Owned(bytes))
        })
    }
}

impl SymbolTable {
    /// Reads `elf`'s table of the given kind, if it has one with functions in it.
    pub(crate) fn load(elf: &Arc<Elf>, kind: elf::SectionType) -> Option<Self> {
        let table = elf.section_of_kind(kind)?;
        let read = if elf.is_64 { functions::<elf::Sym64<Endianness>> } else { functions::<elf::Sym32<Endianness>> };
        let strings = Strings::of(elf, table)?;
        let mut entries = read(elf, &elf.read(table)?, &strings)?;
        entries.sort_unstable_by_key(|entry| entry.address);
        // Only a full table shows where a symbol with no size must end.
        let mut next = u64::MAX;
        for run in entries.chunk_by_mut(|a, b| a.address == b.address).rev() {
            let room = if kind == elf::SHT_SYMTAB { next - run[0].address } else { 1 };
            let known = run.iter().filter(|entry| entry.sized).map(|entry| u64::from(entry.size)).max();
            for entry in run.iter_mut().filter(|entry| !entry.sized) {
                entry.size = known.unwrap_or(room).min(entry.size.into()) as u32;
            }
            next = run[0].address;
        }
        entries.shrink_to_fit();
        (!entries.is_empty()).then_some(Self { entries, strings })
    }

    /// The start of the function that holds `address`.
    pub(crate) fn start_of(&self, address: u64) -> Option<u64> {
        let before = &self.entries[..self.entries.partition_point(|entry| entry.address <= address)];
        let holders = || before.iter().rev().take(NESTING).filter(|entry| address - entry.address < entry.size.into());
        // A label inside a function is not a function.
        holders().find(|entry| entry.sized).or_else(|| holders().next()).map(|entry| entry.address)
    }

    /// The function that starts at `start`, under the alias that its callers most likely wrote.
    pub(crate) fn at(&self, start: u64) -> Option<Symbol> {
        let first = self.entries.partition_point(|entry| entry.address < start);
        let aliases = self.entries[first..].iter().take_while(|entry| entry.address == start).take(64);
        let named = aliases.filter_map(|entry| Some((entry, self.strings.get(entry.name)?)));
        let (entry, name) = named.filter(|(_, name)| !name.is_empty()).min_by_key(|(entry, name)| {
            let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
            (!entry.sized, underscores, rank(entry.binding), unversioned(name).len(), name.to_vec())
        })?;
        Some(symbol(entry, &name))
    }

    /// Every function whose name, as stored, satisfies `wanted`.
    pub(crate) fn matching(&self, mut wanted: impl FnMut(&[u8]) -> bool) -> Vec<Symbol> {
        let whole;
        let strings = match &self.strings {
            Strings::Memory(bytes) => bytes,
            Strings::File(elf, section) => {
                whole = elf.read(section).unwrap_or_default();
                &whole
            }
        };
        let named = self.entries.iter().map(|entry| (entry, c_string(strings, entry.name as usize)));
        named.filter(|(_, name)| wanted(unversioned(name))).map(|(entry, name)| symbol(entry, name)).collect()
    }
}

fn rank(binding: Binding) -> u8 {
    match binding {
        Binding::Global => 0,
        Binding::Weak => 1,
        Binding::Local => 2,
    }
}

fn symbol(entry: &Entry, name: &[u8]) -> Symbol {
    let name = super::demangle(unversioned(name));
    Symbol { name, address: entry.address, size: entry.size.into(), binding: entry.binding }
}

/// `memcpy@@GLIBC_2.14` without its version.
fn unversioned(name: &[u8]) -> &[u8] {
    let at = memchr::memchr(b'@', name).filter(|&at| at > 0 && !name[..at].contains(&b'/'));
    &name[..at.unwrap_or(name.len())]
}

/// The symbols in code. One with no size is given the rest of its section.
fn functions<S: Sym<Endian = Endianness>>(elf: &Elf, table: &[u8], strings: &Strings) -> Option<Vec<Entry>> {
    let endian = elf.endian;
    let symbols = object::pod::slice_from_all_bytes::<S>(table).ok()?;
    let entry = |symbol: &S| {
        let section = elf.sections.get(usize::from(symbol.st_shndx(endian).index()?))?;
        let (kind, name) = (symbol.st_type(), symbol.st_name(endian));
        let is_function = kind == elf::STT_FUNC || kind == elf::STT_GNU_IFUNC;
        if !section.executable || !(is_function || kind == elf::STT_NOTYPE) {
            return None;
        }
        // Assemblers leave marks such as `$x`, `.L12` and `foo.c_end` that name no code.
        let is_mark = |name: Cow<[u8]>| name.starts_with(b"$") || name.starts_with(b".");
        if !is_function && (symbol.st_visibility() == elf::STV_HIDDEN || strings.get(name).is_none_or(is_mark)) {
            return None;
        }
        let thumb = u64::from(elf.machine == elf::EM_ARM);
        let (address, size): (u64, u64) = (symbol.st_value(endian).into() & !thumb, symbol.st_size(endian).into());
        let rest = section.size.checked_sub(address.checked_sub(section.address)?).filter(|&rest| rest > 0)?;
        let binding = match symbol.st_bind() {
            elf::STB_LOCAL => Binding::Local,
            elf::STB_WEAK => Binding::Weak,
            _ => Binding::Global,
        };
        let sized = size > 0;
        Some(Entry { address, size: u32::try_from(if sized { size } else { rest }).ok()?, name, binding, sized })
    };
    Some(symbols.iter().filter_map(entry).collect())
}
