//! The files that processes have mapped, each opened once however many map it.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use gimli::UnwindContext;

use super::host::{Contents, Host};
use super::namer::UNKNOWN;
use super::outbox::{NewModule, Op, Outbox};
use super::record::Mmap;
use super::unwind::{Rule, RuleId, Rules, Tables};
use crate::profile::ModuleKind;
use crate::symbolize::process::mapped_path;

/// A place in the code: its location's number, and how to find its caller.
#[derive(Clone, Copy, Debug)]
pub(super) struct Site {
    pub location: u32,
    pub rule: RuleId,
}

/// What tells one module from another.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Key {
    path: Vec<u8>,
    build_id: Vec<u8>,
    inode: u64,
    /// The address of the open file, or for one that is opened later, the mapping's offset and length.
    identity: (u64, u64),
}

pub(super) struct Module {
    pub path: String,
    key: Key,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    /// When it was first and last mapped.
    mapped: (u64, u64),
    start: u64,
    contents: Option<Contents>,
    /// Its number, from its first sample on.
    number: Option<u32>,
    tables: Option<Option<Tables>>,
    /// By file offset, and whether that is a return address.
    sites: HashMap<(u64, bool), Site>,
}

pub(super) struct Modules {
    pub host: Box<dyn Host>,
    pub rules: Rules,
    /// Whether any event has stacks to unwind.
    pub unwinding: bool,
    /// The time of the first sample. A mapping that has no time of its own was there by then.
    pub first_time: u64,
    known: HashMap<Key, Rc<Module>>,
    unknown: Rc<Module>,
    next_sweep: usize,
    context: UnwindContext<usize>,
}

/// Whether a mapping's name shows that it is memory and not a file.
fn is_anonymous(name: &[u8]) -> bool {
    let prefixes = ["//anon", "/dev/zero", "/anon_hugepage", "/SYSV", "[anon", "[heap", "[stack"];
    name.is_empty() || prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
}

impl Modules {
    pub(super) fn new(host: Box<dyn Host>) -> Self {
        let unknown = Rc::new(Module { path: UNKNOWN.into(), key: Key::default(), state: RefCell::default() });
        let (rules, known, context) = Default::default();
        Self { host, rules, unwinding: false, first_time: 0, known, unknown, next_sweep: 0, context }
    }

    /// The module of a new mapping, or `None` if it holds generated code.
    pub(super) fn map(&mut self, map: &Mmap, time: u64, out: &mut Outbox) -> Option<Rc<Module>> {
        if is_anonymous(map.path) {
            return None;
        }
        let contents = self.host.is_live().then(|| self.host.open(map, time));
        let path = mapped_path(map.path).as_os_str().as_encoded_bytes().to_vec();
        let key = match &contents {
            Some(Contents::Elf(elf, _)) => {
                Key { path, build_id: elf.build_id.clone(), inode: 0, identity: (Arc::as_ptr(elf) as u64, 0) }
            }
            // Runtimes that avoid writable code map it from a memory file.
            _ if path.starts_with(b"/memfd:") => return None,
            _ => Key { path, build_id: map.build_id.to_vec(), inode: map.inode, identity: (map.offset, map.len) },
        };
        if self.known.len() >= self.next_sweep {
            self.sweep(out);
        }
        let module = self.known.entry(key).or_insert_with_key(|key| {
            let state = RefCell::new(State { mapped: (time, time), start: map.start, contents, ..State::default() });
            Rc::new(Module { path: String::from_utf8_lossy(&key.path).into_owned(), key: key.clone(), state })
        });
        module.state.borrow_mut().mapped.1 = time;
        Some(module.clone())
    }

    /// Closes the files that have been out of use for longest.
    fn sweep(&mut self, out: &mut Outbox) {
        let mut idle: Vec<_> = self.known.values().filter(|module| Rc::strong_count(module) == 1).cloned().collect();
        idle.sort_by_key(|module| std::cmp::Reverse(module.state.borrow().mapped.1));
        let kept = self.host.idle_files();
        for module in idle.iter().skip(kept) {
            self.known.remove(&module.key);
            if let Some(number) = module.state.borrow().number {
                out.push(Op::Close(number));
            }
        }
        self.next_sweep = self.known.len() + (self.known.len() / 4).max(kept / 4).max(1);
    }

    /// Reads a module's unwind tables now, so that its first sample does not wait for them.
    pub(super) fn prepare(&self, module: &Module) {
        let state = &mut *module.state.borrow_mut();
        if let (true, Some(Contents::Elf(elf, _))) = (self.unwinding, &state.contents) {
            state.tables.get_or_insert_with(|| Tables::load(elf.clone()));
        }
    }

    /// The site of an address that is in no mapping.
    pub(super) fn unknown_site(&mut self, address: u64, out: &mut Outbox) -> Site {
        self.site(&self.unknown.clone(), address, false, out)
    }

    pub(super) fn site(&mut self, module: &Module, offset: u64, is_return: bool, out: &mut Outbox) -> Site {
        if let Some(site) = module.state.borrow().sites.get(&(offset, is_return)) {
            return *site;
        }
        let number = self.number(module, out);
        self.prepare(module);
        let state = &mut *module.state.borrow_mut();
        let tables = state.tables.as_ref().and_then(Option::as_ref);
        let rule = tables.map_or(Rule::Stop, |tables| tables.rule(offset, is_return, &mut self.context));
        // A signal handler returns to the start of a function, not to the end of a call.
        let location =
            out.location(Op::Location { module: number, offset, is_return: is_return && !rule.is_signal_return() });
        let site = Site { location, rule: self.rules.intern(rule) };
        state.sites.insert((offset, is_return), site);
        site
    }

    fn number(&mut self, module: &Module, out: &mut Outbox) -> u32 {
        let (state, key) = (&mut *module.state.borrow_mut(), &module.key);
        if let Some(number) = state.number {
            return number;
        }
        if state.contents.is_none() && !key.path.is_empty() {
            let ((offset, len), inode) = (key.identity, key.inode);
            let map = Mmap {
                start: state.start,
                len,
                offset,
                inode,
                build_id: &key.build_id,
                path: &key.path,
                ..Mmap::default()
            };
            state.contents = Some(self.host.open(&map, state.mapped.0.max(self.first_time)));
        }
        let build_id = match &state.contents {
            Some(Contents::Elf(elf, _)) => elf.build_id.clone(),
            Some(Contents::Missing(_, id)) => id.clone(),
            _ => key.build_id.clone(),
        };
        let new =
            NewModule { path: module.path.clone(), build_id, kind: ModuleKind::User, contents: state.contents.clone() };
        let number = *state.number.insert(out.module(new));
        // Its symbols are read at once, before anything can overwrite them.
        out.offer();
        number
    }
}
