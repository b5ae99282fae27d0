//! The pipeline's second thread: names each location once, interns stacks, and feeds the writer.

use std::collections::BTreeMap;
use std::sync::mpsc::Receiver;

use foldhash::HashSet;

use super::host::Contents;
use super::kernel::{Kernel, KernelPlace};
use super::outbox::{Batch, Frame, NewModule, Op};
use super::unwind::End;
use crate::profile::{
    Function, LocationId, ModuleId, ModuleKind, ProfileWriter, Sample, SourceLine, StackId, TRUNCATED,
};
use crate::symbolize::search::hex;
use crate::symbolize::{Binary, JitSymbol, Search, Symbol};
use crate::{Error, Result, limits};

/// The functions that threads start in, or that only those call.
const STARTS: &[&str] = &[
    "main",
    "_start",
    "__libc_start_main",
    "__libc_start_call_main",
    "__libc_init",
    "libc_start_main_stage2",
    "_dl_start",
    "_dl_start_user",
    "start_thread",
    "thread_start",
    "__start_thread",
    "clone",
    "clone3",
    "__clone",
    "__clone3",
    "__start_context",
    "runtime.goexit",
    "runtime.goexit.abi0",
    "runtime.mstart",
    "runtime.mstart.abi0",
    "runtime.rt0_go",
    "runtime.rt0_go.abi0",
];

/// The module of addresses that are in no mapping.
pub(super) const UNKNOWN: &str = "[unknown]";

/// A binary that had samples in it but could not be used.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MissingBinary {
    /// Its path on the recorded machine.
    pub path: String,
    /// The build id that was wanted, in hex; empty if the recording has none.
    pub build_id: String,
    /// Why it was not used.
    pub reason: &'static str,
}

/// What the second thread leaves.
pub(crate) struct Finished {
    pub writer: ProfileWriter,
    pub missing: Vec<MissingBinary>,
    /// What stopped it early.
    pub error: Option<Error>,
}

/// What a location says about a stack that ends in it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Start,
    Named,
    Unnamed,
    Unmapped,
    Kernel,
    /// Kernel code that can be unloaded.
    Loadable,
}

#[derive(Clone, Copy)]
struct Location {
    id: LocationId,
    role: Role,
    /// Its frames, inline ones included.
    depth: u16,
}

struct Module {
    id: ModuleId,
    contents: Option<Contents>,
    binary: Option<Binary>,
    unmapped: bool,
}

/// A frame of the previous stack, with the stack that ends in it and that stack's depth.
type Step = (Frame, StackId, u32);

struct Namer {
    writer: ProfileWriter,
    search: Search,
    modules: Vec<Module>,
    locations: Vec<Location>,
    kernel: Kernel,
    /// By address, each kernel location's number and what it was named as.
    kernel_locations: BTreeMap<u64, (u32, KernelPlace)>,
    /// The previous stack from its root, and whether it was cut. Most stacks share much of it.
    previous: (Vec<Step>, bool),
    with_kernel_addresses: Vec<u32>,
    named_fields: HashSet<u64>,
    missing: Vec<MissingBinary>,
}

pub(super) fn run(writer: ProfileWriter, search: Search, batches: &Receiver<Batch>) -> Finished {
    let mut namer = Namer {
        writer,
        search,
        modules: Vec::new(),
        locations: Vec::new(),
        kernel: Kernel::default(),
        kernel_locations: BTreeMap::new(),
        previous: Default::default(),
        with_kernel_addresses: Vec::new(),
        named_fields: HashSet::default(),
        missing: Vec::new(),
    };
    let error = batches.iter().try_for_each(|batch| namer.add_batch(batch)).err();
    let reason = "it is not the running one, and no copy of it or of its symbols was found";
    let missing = |(path, id): (&str, &[u8])| MissingBinary { path: path.to_owned(), build_id: hex(id), reason };
    namer.missing.extend(namer.kernel.missing().map(missing));
    Finished { writer: namer.writer, missing: namer.missing, error }
}

/// `symbol` as the holder of `address`, which is at `offset` in its module.
fn function(symbol: &Symbol, address: u64, offset: u64) -> Function<'_> {
    let start = offset.wrapping_sub(address.wrapping_sub(symbol.address));
    Function { name: &symbol.name, start, size: symbol.size, binding: symbol.binding }
}

fn jit_function(symbol: &JitSymbol) -> Function<'_> {
    Function { name: &symbol.name, start: symbol.start, size: symbol.size, ..Function::default() }
}

impl Namer {
    fn add_batch(&mut self, batch: Batch) -> Result<()> {
        let (mut frames, mut bytes) = (&batch.frames[..], &batch.raw[..]);
        let is_loadable =
            |frame: &Frame| self.locations.get(frame.0 as usize).is_some_and(|l| l.role == Role::Loadable);
        if frames.iter().any(is_loadable) && self.kernel.modules_changed(false) {
            self.rename_kernel(0..u64::MAX);
        }
        for op in batch.ops {
            match op {
                Op::Sample { mut sample, frames: count, raw, end } => {
                    sample.stack = self.stack(frames.split_off(..count as usize).unwrap_or_default(), end);
                    let raw = bytes.split_off(..raw as usize).unwrap_or_default();
                    if self.with_kernel_addresses.contains(&sample.event.0) {
                        self.name_kernel_addresses(raw);
                    }
                    self.writer.sample(&sample, raw)?;
                }
                Op::OpenWait { wait, frames: count, end } => {
                    let stack = self.stack(frames.split_off(..count as usize).unwrap_or_default(), end);
                    self.writer.open_wait(&Sample { stack, ..wait });
                }
                Op::Switch(switch) => self.writer.switch(&switch)?,
                Op::Write(write) => write(&mut self.writer)?,
                Op::Module(module) => self.add_module(*module),
                Op::Close(module) => {
                    let module = &mut self.modules[module as usize];
                    (module.contents, module.binary) = (None, None);
                }
                Op::Location { module, offset, is_return } => {
                    let location = self.locate(module as usize, offset, is_return);
                    self.locations.push(location);
                }
                Op::KernelLocation(address) => {
                    let place = self.find_in_kernel(address);
                    let location = self.kernel_location(address, &place);
                    self.kernel_locations.insert(address, (self.locations.len() as u32, place));
                    self.locations.push(location);
                }
                Op::JitLocation { module, address, symbol } => {
                    let module = self.modules[module as usize].id;
                    let id = self.writer.add_location(module, address, symbol.as_ref().map(jit_function), &[]);
                    self.locations.push(Location { id, role: Role::Unnamed, depth: 1 });
                }
                Op::MarkerLocation(name) => {
                    let module = self.writer.module("", &[], ModuleKind::Marker);
                    let id = self.writer.add_location(module, 0, Some(Function { name, ..Function::default() }), &[]);
                    self.locations.push(Location { id, role: Role::Unnamed, depth: 1 });
                }
                Op::NameLate(location, symbol) => {
                    self.writer.name_late(self.locations[location as usize].id, jit_function(&symbol));
                }
                Op::Kernel(change) => {
                    let affected = self.kernel.apply(*change);
                    self.rename_kernel(affected);
                }
                Op::HasKernelAddresses(event) => self.with_kernel_addresses.push(event),
            }
        }
        Ok(())
    }

    fn add_module(&mut self, NewModule { path, build_id, kind, contents }: NewModule) {
        let id = self.writer.module(&path, &build_id, kind);
        let unmapped = path == UNKNOWN;
        if let Some(Contents::Missing(reason, _)) = contents {
            self.missing.push(MissingBinary { path, build_id: hex(&build_id), reason });
        }
        self.modules.push(Module { id, contents, binary: None, unmapped });
    }

    /// Names a place in a module. A return address is named by the call before it.
    fn locate(&mut self, module: usize, offset: u64, is_return: bool) -> Location {
        let (module, back) = (&mut self.modules[module], u64::from(is_return));
        let (address, symbol, mut sources) = match &module.contents {
            Some(Contents::Elf(elf, place)) => {
                let binary = module.binary.get_or_insert_with(|| Binary::new(elf.clone(), place.clone(), &self.search));
                match binary.address_of(offset.wrapping_sub(back)) {
                    Some(address) => (address, binary.symbol(address), binary.source_frames(address)),
                    None => (0, None, Vec::new()),
                }
            }
            Some(Contents::Table(table, by)) => {
                let address = offset.wrapping_sub(back).wrapping_add(*by);
                (address, table.find(address).cloned(), Vec::new())
            }
            _ => (0, None, Vec::new()),
        };
        sources.drain(..sources.len().saturating_sub(limits::INLINE_DEPTH));
        // An inlined function with no name would be shown as an address.
        let host = sources.pop();
        sources.retain(|source| !source.function.is_empty());
        let lines: Vec<_> = (sources.iter().chain(&host))
            .map(|source| SourceLine { function: &source.function, file: &source.file, line: source.line })
            .collect();
        let function = symbol.as_ref().map(|symbol| function(symbol, address.wrapping_add(back), offset));
        let role = match &symbol {
            Some(symbol) if STARTS.contains(&symbol.name.as_str()) => Role::Start,
            Some(_) => Role::Named,
            None if module.unmapped => Role::Unmapped,
            None => Role::Unnamed,
        };
        Location {
            id: self.writer.add_location(module.id, offset, function, &lines),
            role,
            depth: lines.len().max(1) as u16,
        }
    }

    fn find_in_kernel(&mut self, address: u64) -> KernelPlace {
        let place = self.kernel.find(address, &self.search);
        if self.kernel.is_settled(&place) || !self.kernel.modules_changed(true) {
            return place;
        }
        self.rename_kernel(0..u64::MAX);
        self.kernel.find(address, &self.search)
    }

    fn kernel_location(&mut self, address: u64, place: &KernelPlace) -> Location {
        let module = self.writer.module(&place.module, &place.build_id, ModuleKind::Kernel);
        let function = place.symbol.as_ref().map(|symbol| function(symbol, address, address));
        let role = if self.kernel.is_settled(place) { Role::Kernel } else { Role::Loadable };
        Location { id: self.writer.add_location(module, address, function, &[]), role, depth: 1 }
    }

    /// Gives new locations to the addresses in a range that now hold other code.
    fn rename_kernel(&mut self, range: std::ops::Range<u64>) {
        let known = self.kernel_locations.range(range.start..range.end.max(range.start));
        for (address, (number, old)) in known.map(|(address, entry)| (*address, entry.clone())).collect::<Vec<_>>() {
            let place = self.kernel.find(address, &self.search);
            if place != old {
                self.locations[number as usize] = self.kernel_location(address, &place);
                self.kernel_locations.insert(address, (number, place));
                self.previous.0.clear();
            }
        }
    }

    /// Puts the functions that a tracepoint's fields point at into the file's kallsyms, which has only what is used.
    fn name_kernel_addresses(&mut self, raw: &[u8]) {
        let words = raw.as_chunks().0.iter().skip(1).map(|word| u64::from_le_bytes(*word));
        for address in words.filter(|word| word >> 48 == 0xffff) {
            if self.named_fields.contains(&address) {
                continue;
            }
            let place = self.kernel.find(address, &self.search);
            if place.symbol.is_some() {
                let location = self.kernel_location(address, &place);
                self.writer.frame(location.id, address);
                self.named_fields.insert(address);
            }
        }
    }

    fn is_cut(&self, frames: &[Frame], end: End) -> bool {
        let mut roles = frames.iter().rev().map(|frame| self.locations[frame.0 as usize].role);
        // Below `main` lies start-up code, which often has neither names nor frame pointers.
        if end == End::Root || roles.clone().take(3).any(|role| role == Role::Start) {
            return false;
        }
        // Without names there is no telling where a frame-pointer chain should have ended.
        end == End::Cut
            || matches!(roles.clone().next(), Some(Role::Named | Role::Unmapped))
                && roles.any(|role| role == Role::Named)
    }

    fn stack(&mut self, mut frames: &[Frame], end: End) -> StackId {
        let mut cut = self.is_cut(frames, end);
        loop {
            let (steps, was_cut) = &mut self.previous;
            let shared = steps.iter().zip(frames.iter().rev()).take_while(|(step, frame)| step.0 == **frame).count();
            steps.truncate(if *was_cut == cut { shared } else { 0 });
            *was_cut = cut;
            let new = &frames[..frames.len() - steps.len()];
            let depth = |frame: &Frame| u32::from(self.locations[frame.0 as usize].depth);
            if u64::from(steps.last().map_or(1, |step| step.2) + new.iter().map(depth).sum::<u32>())
                > limits::STACK_DEPTH
            {
                (frames, cut) = (&frames[..frames.len() / 2], true);
                continue;
            }
            let (mut stack, mut total) = match steps.last() {
                Some(step) => (step.1, step.2),
                None if cut => {
                    let marker = self.writer.marker(TRUNCATED);
                    (self.writer.push(StackId::EMPTY, marker), 1)
                }
                None => (StackId::EMPTY, 1),
            };
            for frame in new.iter().rev() {
                let id = self.writer.frame(self.locations[frame.0 as usize].id, frame.1);
                (stack, total) = (self.writer.push(stack, id), total + depth(frame));
                steps.push((*frame, stack, total));
            }
            return stack;
        }
    }
}
