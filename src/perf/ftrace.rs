//! Names for the user addresses in a recording by `trace-cmd record --proc-map`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use foldhash::HashMap;

use super::MissingBinary;
use super::provenance::{self, Provenance};
use crate::format::{Mapping, RawOption, TraceOption, id};
use crate::profile::SymbolLine;
use crate::rewrite::{self, Target};
use crate::schema::Field;
use crate::symbolize::elf::Elf;
use crate::symbolize::process::mapped_path;
use crate::symbolize::search::Place;
use crate::symbolize::{Binary, Search};
use crate::{Error, Result, Trace};

/// What [`symbolize`] found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Symbolized {
    /// A PID_SYMBOLS option for each process, to add to the trace as [`extra_options`](crate::rewrite::Target::extra_options).
    pub options: Vec<RawOption>,
    /// The distinct user addresses of all processes.
    pub addresses: u64,
    /// Those of them that have a name.
    pub named: u64,
    /// The binaries that hold some of the others but could not be used.
    pub missing: Vec<MissingBinary>,
}

impl Symbolized {
    /// A copy of the trace, in a scratch file, that has these names.
    pub fn added_to(self, trace: &Trace) -> Result<Trace> {
        let target = Target { extra_options: self.options, ..Target::like(trace) };
        super::scratch(trace.name(), |output| rewrite::convert(trace, output, &target)).map(|(copy, ())| copy)
    }
}

/// By process or thread and then by address, whether the address was only seen as a return address.
type Addresses = BTreeMap<u32, BTreeMap<u64, bool>>;

/// Names the addresses in a trace's user stacks and uprobe events, from the binaries in its process maps.
///
/// Those maps have no build ids. So a binary is used only if its segments fit its mappings, and either it is under the
/// sysroot, or the trace is from this machine and the binary is older. `written` is when the trace's file was.
pub fn symbolize(trace: &Trace, written: Option<SystemTime>, search: &Search) -> Result<Symbolized> {
    search.check()?;
    let mut maps = BTreeMap::<u32, Vec<Vec<Mapping>>>::new();
    let mut is_local = false;
    for option in trace.options_with(&[id::PROCMAPS, id::UNAME]) {
        match option {
            TraceOption::ProcMaps(process) => maps.entry(process.pid).or_default().push(process.mappings),
            TraceOption::Uname(text) => {
                let text = String::from_utf8_lossy(text);
                let words: Vec<_> = text.split(' ').collect();
                is_local = matches!(words[..], [_, host, release, ..] if provenance::is_this_machine(host, release));
            }
            _ => {}
        }
    }
    if maps.is_empty() {
        let message = format!("{} has no process maps; record it with `trace-cmd record --proc-map`", trace.name());
        return Err(Error::invalid(message));
    }
    if trace.options().any(|option| matches!(option, TraceOption::PidSymbols(text) if text.iter().filter(|&&byte| byte == b'\n').count() > 1)) {
        return Err(Error::invalid(format!("{} has its symbols already; convert it without --symbolize", trace.name())));
    }
    let (addresses, processes, span) = collect(trace, &maps);
    let recorded = written.map(|written| provenance::nanoseconds(written).saturating_sub(span));
    let mut binaries = Binaries {
        provenance: Provenance { is_local, recorded },
        search,
        open: HashMap::default(),
        missing: BTreeSet::new(),
    };
    let mut result = Symbolized::default();
    for (&owner, addresses) in &addresses {
        let snapshots = maps.get(processes.get(&owner).unwrap_or(&owner)).map_or(&[][..], Vec::as_slice);
        let mut named = Vec::new();
        for (&near, &is_return) in addresses {
            let probe = near - u64::from(is_return);
            let mut names =
                snapshots.iter().filter_map(|mappings| file_at(mappings, probe)).map(|file| binaries.name(file, probe));
            // If the process had several things at this address, there is no telling which.
            let first = names.next().flatten();
            named.extend(first.clone().filter(|_| names.all(|other| other == first)).map(|name| (near, name)));
        }
        if processes.get(&owner).is_none_or(|&pid| pid == owner) {
            result.addresses += addresses.len() as u64;
            result.named += named.len() as u64;
        }
        let lines = named.iter().map(|(near, (file, function, start))| SymbolLine {
            file,
            function,
            start: *start,
            near: *near,
        });
        result.options.extend((!named.is_empty()).then(|| SymbolLine::to_option(owner, lines.collect())));
    }
    let missing = |(path, reason): (&str, _)| MissingBinary { path: path.to_owned(), build_id: String::new(), reason };
    result.missing = binaries.missing.into_iter().map(missing).collect();
    Ok(result)
}

/// The user addresses in the events, the process of each thread that has some, and the time that the events span.
fn collect(trace: &Trace, maps: &BTreeMap<u32, Vec<Vec<Mapping>>>) -> (Addresses, HashMap<u32, u32>, u64) {
    let stack = trace
        .formats()
        .find("ftrace/user_stack")
        .and_then(|format| Some((format.id, format.field("caller")?, format.field("tgid"))));
    let mut probes = HashMap::<u16, Vec<(&Field, bool)>>::default();
    for format in trace.formats().iter() {
        let fields = [("__probe_ip", false), ("__probe_func", false), ("__probe_ret_ip", true)];
        probes
            .entry(format.id)
            .or_default()
            .extend(fields.iter().filter_map(|(name, is_return)| Some((format.field(name)?, *is_return))));
    }
    let (mut addresses, mut processes, mut times) = (Addresses::new(), HashMap::default(), None);
    let add = |addresses: &mut Addresses, owner, address, is_return| {
        *addresses.entry(owner).or_default().entry(address).or_insert(true) &= is_return
    };
    let mut events = trace.events();
    while let Some(event) = events.next_readable() {
        times = Some((times.map_or(event.time(), |(first, _)| first), event.time()));
        let (tid, data) = (event.pid() as u32, event.data());
        if let Some((_, callers, tgid)) = stack.filter(|stack| stack.0 == event.type_id()) {
            let (pid, all_ones) = (
                tgid.map_or(tid, |tgid| tgid.unsigned(data) as u32),
                u64::MAX >> (64 - 8 * callers.element_size.clamp(1, 8)),
            );
            processes.insert(tid, pid);
            let frames = callers.integers(data).map(|address| address as u64 & all_ones);
            for (depth, address) in frames.take_while(|&address| address != 0 && address != all_ones).enumerate() {
                add(&mut addresses, pid, address, depth > 0);
            }
        }
        for (field, is_return) in probes.get(&event.type_id()).into_iter().flatten() {
            // A kprobe has the same fields.
            if let address @ 1..0x8000_0000_0000_0000 = field.unsigned(data) {
                add(&mut addresses, tid, address, *is_return);
            }
        }
    }
    // A probe's event has only its thread. Without a stack to say more, its process is the only one with that address.
    let threads: Vec<_> =
        addresses.iter().filter(|(tid, _)| !maps.contains_key(tid)).map(|(tid, own)| (*tid, own.clone())).collect();
    for (tid, own) in threads {
        let holds = |snapshots: &Vec<Vec<Mapping>>| {
            own.keys().all(|&address| snapshots.iter().any(|one| file_at(one, address).is_some()))
        };
        let mut holders = maps.iter().filter(|(_, snapshots)| holds(snapshots)).map(|(pid, _)| *pid);
        if let Some(pid) = processes.get(&tid).copied().or_else(|| holders.next().filter(|_| holders.next().is_none()))
        {
            processes.insert(tid, pid);
            own.into_iter().for_each(|(address, is_return)| add(&mut addresses, pid, address, is_return));
        }
    }
    (addresses, processes, times.map_or(0, |(first, last): (u64, u64)| last.saturating_sub(first)))
}

/// All the mappings of the file that holds an address. They follow each other.
fn file_at(mappings: &[Mapping], address: u64) -> Option<&[Mapping]> {
    let at = mappings[..mappings.partition_point(|mapping| mapping.start <= address)].len().checked_sub(1)?;
    let path = Some(&mappings[at].path).filter(|path| path.starts_with('/') && address < mappings[at].end)?;
    let before = mappings[..at].iter().rev().take(16).take_while(|mapping| mapping.path == *path).count();
    let after = mappings[at..].iter().take(16).take_while(|mapping| mapping.path == *path).count();
    Some(&mappings[at - before..at + after])
}

/// What to add to the binary's addresses, if its segments are laid out as these mappings are.
fn load_bias(elf: &Elf, mappings: &[Mapping]) -> Option<u64> {
    let (first, last) = (elf.segments.first()?, elf.segments.iter().rfind(|segment| segment.size > 0)?);
    [4 << 10, 16 << 10, 64 << 10].into_iter().find_map(|page: u64| {
        let bias = mappings.first()?.start.checked_sub(first.address / page * page)?;
        let start = |address: u64| (address / page * page).wrapping_add(bias);
        let end = |address: u64, size| start(address.wrapping_add(size).wrapping_add(page - 1));
        let is_mapped = |segment: &crate::symbolize::elf::Segment| {
            mappings.iter().any(|mapping| mapping.start == start(segment.address))
                && mappings.iter().any(|mapping| mapping.end == end(segment.address, segment.size))
        };
        let fits = elf.segments.iter().filter(|segment| segment.executable).all(is_mapped)
            && mappings.last()?.end == end(last.address, last.size);
        (fits && (bias == 0 || !elf.is_fixed)).then_some(bias)
    })
}

struct Binaries<'a> {
    provenance: Provenance,
    search: &'a Search,
    open: HashMap<&'a str, Result<(Arc<Elf>, Binary), &'static str>>,
    missing: BTreeSet<(&'a str, &'static str)>,
}

impl<'a> Binaries<'a> {
    /// The file, function and function's start for an address in the file that has these mappings.
    fn name(&mut self, mappings: &'a [Mapping], address: u64) -> Option<(&'a str, String, u64)> {
        let name = mappings[0].path.as_str();
        let opened = self.open.entry(name).or_insert_with(|| {
            let path: &Path = mapped_path(name.as_bytes());
            let elf = Arc::new(self.provenance.open(path, 0, self.search)?.0);
            let place = Place { root: self.search.sysroot.clone(), path: path.to_owned() };
            Ok((elf.clone(), Binary::new(elf, place, self.search)))
        });
        let placed = opened.as_mut().map_err(|reason| *reason).and_then(|(elf, binary)| {
            Ok((load_bias(elf, mappings).ok_or("its segments do not fit the recorded mappings")?, binary))
        });
        let (bias, binary) = placed.map_err(|reason| self.missing.insert((name, reason))).ok()?;
        let symbol = binary.symbol(address.wrapping_sub(bias))?;
        Some((name, symbol.name, symbol.address.wrapping_add(bias)))
    }
}
