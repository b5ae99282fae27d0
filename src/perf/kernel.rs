//! Names for kernel addresses: the kernel itself, its modules, and BPF programs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::BufReader;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::host::SymbolList;
use crate::symbolize::elf::Elf;
use crate::symbolize::kallsyms::Kallsyms;
use crate::symbolize::search::Place;
use crate::symbolize::{Binary, Binding, Search, Symbol};

/// perf's name for the kernel itself.
pub(crate) const KERNEL: &str = "[kernel.kallsyms]";
/// How often to check whether modules have come or gone, while any of their code is in a stack.
const MODULE_CHECK: Duration = Duration::from_millis(50);

/// Where the names of a range of kernel addresses come from. Each number is added to an address before the look-up.
pub(crate) enum KernelNames {
    None,
    /// The running kernel has the same code at the same addresses.
    Running,
    /// A list from another boot of the same kernel.
    List(Kallsyms, u64),
    /// A vmlinux file, and the name and address of the symbol that says where it was loaded.
    Image(Arc<Elf>, String, u64),
    Table(Arc<SymbolList>, u64),
}

pub(super) enum KernelChange {
    /// The records are from the running kernel, so follow its changes.
    Live,
    Mapped {
        start: u64,
        end: u64,
        path: String,
        build_id: Vec<u8>,
        names: KernelNames,
    },
    /// A BPF program or trampoline was loaded, or with no name, removed.
    Program {
        start: u64,
        len: u64,
        name: Option<String>,
    },
}

struct Range {
    end: u64,
    path: String,
    build_id: Vec<u8>,
    names: KernelNames,
    sampled: bool,
    image: Option<(Binary, Option<u64>)>,
}

/// What is known of a kernel address.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct KernelPlace {
    pub module: String,
    pub build_id: Vec<u8>,
    pub symbol: Option<Symbol>,
}

#[derive(Default)]
pub(super) struct Kernel {
    live: bool,
    build_id: Vec<u8>,
    running: Option<Kallsyms>,
    ranges: BTreeMap<u64, Range>,
    /// By start: the length, and the name unless the program has been removed.
    programs: BTreeMap<u64, (u64, Option<String>)>,
    /// The loaded modules, and when that was last checked.
    modules: Option<(Vec<LoadedModule>, Instant)>,
}

pub(crate) fn read_kallsyms(path: &Path) -> Option<Kallsyms> {
    Some(Kallsyms::new(BufReader::with_capacity(32 << 10, File::open(path).ok()?)))
}

pub(crate) fn running_kallsyms() -> Kallsyms {
    read_kallsyms(Path::new("/proc/kallsyms")).unwrap_or_else(|| Kallsyms::new(std::io::empty()))
}

/// A kernel module's name, address and size.
pub(crate) type LoadedModule = (String, u64, u64);

pub(crate) fn running_modules() -> Vec<LoadedModule> {
    let parse = |line: &str| {
        let words: Vec<_> = line.split(' ').collect();
        let address = u64::from_str_radix(words.get(5)?.strip_prefix("0x")?, 16).ok()?;
        Some((words[0].to_owned(), address, words[1].parse().ok()?))
    };
    fs::read_to_string("/proc/modules").unwrap_or_default().lines().filter_map(parse).collect()
}

/// The running kernel's build id, or nothing.
pub(crate) fn running_build_id() -> Vec<u8> {
    type Header = object::elf::FileHeader64<object::NativeEndian>;
    let bytes = fs::read("/sys/kernel/notes").unwrap_or_default();
    let notes = object::read::elf::NoteIterator::<Header>::new(Default::default(), 4, &bytes).into_iter().flatten();
    let mut ids = notes.map_while(Result::ok).filter(|note| note.name() == object::elf::ELF_NOTE_GNU);
    let id = ids.find(|note| note.n_type(Default::default()) == object::elf::NT_GNU_BUILD_ID);
    id.map_or_else(Vec::new, |note| note.desc().to_vec())
}

impl Kernel {
    /// Applies a change, and returns the addresses whose names it may affect.
    pub(super) fn apply(&mut self, change: KernelChange) -> std::ops::Range<u64> {
        match change {
            KernelChange::Live => {
                (self.live, self.build_id) = (true, running_build_id());
                0..0
            }
            KernelChange::Mapped { start, end, path, build_id, names } => {
                self.ranges.insert(start, Range { end, path, build_id, names, sampled: false, image: None });
                start..end
            }
            KernelChange::Program { start, len, name } => {
                let end = start.saturating_add(len);
                let overlapped =
                    self.programs.range(..end).rev().take_while(|(at, old)| at.saturating_add(old.0) > start);
                for at in overlapped.map(|(at, _)| *at).collect::<Vec<_>>() {
                    self.programs.remove(&at);
                }
                self.programs.insert(start, (len, name));
                start..end
            }
        }
    }

    /// Whether a module has been loaded or unloaded since this was last asked. It only looks now and then.
    pub(super) fn modules_changed(&mut self, force: bool) -> bool {
        let Some((known, checked)) = self.modules.as_mut().filter(|(_, at)| force || at.elapsed() > MODULE_CHECK)
        else {
            return false;
        };
        let now = running_modules();
        let changed = now != *known;
        (*known, *checked) = (now, Instant::now());
        if changed {
            self.running = None;
        }
        changed
    }

    /// The paths and build ids of the recorded kernel and modules that had samples but no names.
    pub(super) fn missing(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let missing = self.ranges.values().filter(|range| range.sampled && matches!(range.names, KernelNames::None));
        missing.map(|range| (range.path.as_str(), &range.build_id[..]))
    }

    /// Whether an address is in the running kernel's own image, which never changes.
    pub(super) fn is_settled(&self, place: &KernelPlace) -> bool {
        !self.live || place.module == KERNEL && place.symbol.is_some()
    }

    pub(super) fn find(&mut self, address: u64, search: &Search) -> KernelPlace {
        let program = self.programs.range(..=address).next_back().filter(|(start, (len, _))| address - **start < *len);
        if let Some((&address, (size, name))) = program {
            let symbol = name.clone().map(|name| Symbol { name, address, size: *size, binding: Binding::Local });
            return KernelPlace { module: "[bpf]".into(), build_id: Vec::new(), symbol };
        }
        if self.live {
            return self.find_live(address);
        }
        let Some((_, range)) = self.ranges.range_mut(..=address).next_back().filter(|(_, range)| address < range.end)
        else {
            return KernelPlace { module: KERNEL.into(), build_id: Vec::new(), symbol: None };
        };
        range.sampled = true;
        let moved = |symbol: Symbol, by: u64| Symbol { address: symbol.address.wrapping_sub(by), ..symbol };
        // A list also has the modules of its own boot, which may lie where this kernel had something else.
        let from_list = |list: &mut Kallsyms, by: u64| {
            let (symbol, module) = listed(list, address.wrapping_add(by))?;
            (module.is_empty() == (range.path == KERNEL)).then(|| moved(symbol, by))
        };
        let symbol = match &mut range.names {
            KernelNames::None => None,
            KernelNames::Running => from_list(self.running.get_or_insert_with(running_kallsyms), 0),
            KernelNames::List(list, by) => from_list(list, *by),
            KernelNames::Table(table, by) => {
                table.find(address.wrapping_add(*by)).map(|found| moved(found.clone(), *by))
            }
            KernelNames::Image(elf, anchor, loaded) => {
                let (image, by) = range.image.get_or_insert_with(|| {
                    let image = Binary::new(elf.clone(), Place::default(), search);
                    let linked = image.functions_named(anchor).first().map(|anchor| anchor.address);
                    (image, linked.map(|linked| linked.wrapping_sub(*loaded)))
                });
                by.and_then(|by| Some(moved(image.symbol(address.wrapping_add(by))?, by)))
            }
        };
        KernelPlace { module: range.path.clone(), build_id: range.build_id.clone(), symbol }
    }

    fn find_live(&mut self, address: u64) -> KernelPlace {
        self.modules.get_or_insert_with(|| (running_modules(), Instant::now()));
        match listed(self.running.get_or_insert_with(running_kallsyms), address) {
            Some((symbol, module)) if !module.is_empty() => {
                KernelPlace { module: format!("[{module}]"), build_id: Vec::new(), symbol: Some(symbol) }
            }
            found => KernelPlace { module: KERNEL.into(), build_id: self.build_id.clone(), symbol: found.map(|f| f.0) },
        }
    }
}

/// A symbol and its module.
fn listed(list: &mut Kallsyms, address: u64) -> Option<(Symbol, String)> {
    let found = list.find(address)?;
    let binding = match found.kind {
        b'T' => Binding::Global,
        b't' => Binding::Local,
        _ => Binding::Weak,
    };
    let name = crate::symbolize::demangle(found.name.as_bytes());
    Some((Symbol { name, address: found.address, size: found.size, binding }, found.module.to_owned()))
}
