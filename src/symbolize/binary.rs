//! Names for the addresses of one binary, from every source that it has.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;
use object::elf::{SHT_DYNSYM, SHT_SYMTAB};

use super::dwarf::{self, DebugInfo};
use super::elf::Elf;
use super::go::GoTable;
use super::plt::{Callee, Plt};
use super::search::{self, Place, Search};
use super::source::Source;
use super::symbols::SymbolTable;
use super::{Binding, SourceFrame, Symbol, demangle};
use crate::{Error, ErrorKind, Result};

/// A function found by its name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Function {
    /// Its full, demangled name.
    pub name: String,
    /// The file that holds it.
    pub path: PathBuf,
    /// Its address: as linked for a binary, and as loaded for a process.
    pub address: u64,
    /// Where it starts in the file, which is what a uprobe takes.
    pub file_offset: u64,
    /// Its length in bytes.
    pub size: u64,
}

/// An ELF program or library, with its separate debug files.
pub struct Binary {
    elf: Arc<Elf>,
    path: PathBuf,
    /// The best table first.
    tables: Vec<SymbolTable>,
    go: Option<GoTable>,
    plt: Option<Plt>,
    debug_info: Option<DebugInfo>,
    /// Functions already demangled, by address.
    known: HashMap<u64, Option<Symbol>>,
}

impl Binary {
    /// Opens a binary and finds its debug files.
    pub fn open(path: impl AsRef<Path>, search: &Search) -> Result<Self> {
        let path = path.as_ref();
        let source = Source::open(path).map_err(|error| Error::io(format!("cannot read {}", path.display()), error))?;
        let not_elf = || Error::new(ErrorKind::Unsupported, format!("{} is not an ELF binary", path.display()));
        let place = Place { root: search.sysroot.clone(), path: path.canonicalize().unwrap_or_else(|_| path.into()) };
        Ok(Self::new(Arc::new(Elf::parse(source).ok_or_else(not_elf)?), place, search))
    }

    pub(crate) fn new(elf: Arc<Elf>, place: Place, search: &Search) -> Self {
        let has_dwarf = |elf: &Elf| elf.section(".debug_info").is_some();
        let own = SymbolTable::load(&elf, SHT_SYMTAB);
        let debug = if own.is_some() && has_dwarf(&elf) { None } else { search.debug_file(&elf, &place) };
        let mut tables = Vec::from_iter(debug.as_ref().and_then(|(elf, _)| SymbolTable::load(elf, SHT_SYMTAB)).or(own));
        let mut go = None;
        if tables.is_empty() {
            tables.extend(search::mini_debug_info(&elf).and_then(|elf| SymbolTable::load(&Arc::new(elf), SHT_SYMTAB)));
            tables.extend(SymbolTable::load(&elf, SHT_DYNSYM));
            go = GoTable::load(&elf);
        }
        let path = place.path.clone();
        let (debug, found) = debug.filter(|(elf, _)| has_dwarf(elf)).unwrap_or_else(|| (elf.clone(), path.clone()));
        let supplement = search.supplement(&debug, &found, &place);
        let files = dwarf::Files { elf: debug, supplement, place, debug_dirs: search.debug_dirs.clone() };
        Self { elf, path, tables, go, plt: None, debug_info: DebugInfo::load(files), known: HashMap::default() }
    }

    /// The binary's GNU build id, or nothing if it has none.
    pub fn build_id(&self) -> &[u8] {
        &self.elf.build_id
    }

    /// The link-time address of a file offset.
    pub fn address_of(&self, file_offset: u64) -> Option<u64> {
        self.elf.address_of(file_offset)
    }

    /// The function that holds a link-time address.
    pub fn symbol(&mut self, address: u64) -> Option<Symbol> {
        if self.elf.plt_at(address).is_some() {
            return self.stub(address);
        }
        let starts = self.tables.iter().filter_map(|table| Some((table.start_of(address)?, table)));
        match starts.max_by_key(|(start, _)| *start) {
            Some((start, table)) => self.known.entry(start).or_insert_with(|| table.at(start)).clone(),
            None => self.go.as_ref()?.find(address),
        }
    }

    fn stub(&mut self, address: u64) -> Option<Symbol> {
        let (address, size, callee) = self.plt.get_or_insert_with(|| Plt::load(&self.elf)).find(address)?;
        let name = match callee {
            Callee::Name(name) => demangle(&name),
            Callee::Resolver(resolver) => self.tables.iter().find_map(|table| table.at(resolver))?.name,
        };
        Some(Symbol { name: name + "@plt", address, size, binding: Binding::Local })
    }

    /// The source positions of a link-time address: the innermost inlined function first, and last the function
    /// that holds them all. Empty without debug information.
    pub fn source_frames(&mut self, address: u64) -> Vec<SourceFrame> {
        self.debug_info.as_mut().map_or_else(Vec::new, |info| info.frames(address))
    }

    /// The functions called `name`, by address. The name may be mangled or not, and a C++ name without its
    /// parameters finds every overload.
    pub fn functions_named(&self, name: &str) -> Vec<Function> {
        // Demangling is slow, and a mangled name holds its last identifier as it is.
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let plain = name.split(['(', '<']).next().unwrap_or(name);
        let word = plain.rsplit("::").next().filter(|word| word.chars().all(is_word) && !word.starts_with("operator"));
        let word = memchr::memmem::Finder::new(word.unwrap_or_default());
        let is_named =
            |full: &str| full.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('('));
        let wanted = |raw: &[u8]| raw == name.as_bytes() || word.find(raw).is_some() && is_named(&demangle(raw));
        let mut symbols: Vec<Symbol> = self.tables.iter().flat_map(|table| table.matching(wanted)).collect();
        symbols.extend(self.go.iter().flat_map(GoTable::functions).filter(|symbol| symbol.name == name));
        symbols.sort_by_key(|symbol| symbol.address);
        symbols.dedup_by_key(|symbol| symbol.address);
        let function = |Symbol { name, address, size, .. }| {
            Some(Function { name, path: self.path.clone(), address, file_offset: self.elf.offset_of(address)?, size })
        };
        symbols.into_iter().filter_map(function).collect()
    }
}
