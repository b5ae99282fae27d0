//! A process's address space, as it is at one moment.

use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashMap;

use super::jit::Jit;
use super::modules::{Module, Modules, Site};
use super::outbox::{Frame, Outbox};
use super::record::Mmap;
use super::unwind::{Code, Rule, RuleId};

#[derive(Clone)]
struct Mapping {
    end: u64,
    offset: u64,
    /// `None` for generated code.
    module: Option<Rc<Module>>,
}

/// The code that a process has mapped. The kernel does not report unmapping, so a mapping lasts until another
/// takes its place.
#[derive(Default)]
pub(super) struct Space {
    mappings: BTreeMap<u64, Mapping>,
    /// By address, with the top bit flipped for a return address.
    sites: HashMap<u64, Site>,
    pub jit: Option<Box<Jit>>,
    /// Whether the writer has been told of the mappings, which only happens for a process that is sampled.
    announced: bool,
    /// Whether an exec has begun and the new program has not been seen running.
    pub starting: bool,
    /// Whether records about this process may have been lost.
    pub stale: bool,
}

fn announce(pid: u32, start: u64, mapping: &Mapping, out: &mut Outbox) {
    let (end, path) = (mapping.end, mapping.module.as_ref().map_or("//anon", |module| &module.path).to_owned());
    out.tell(move |writer| writer.mapping(pid, start, end, &path));
}

impl Space {
    /// The space of a child that this process has just forked.
    pub(super) fn forked(&self) -> Self {
        Self { mappings: self.mappings.clone(), stale: self.stale, ..Self::default() }
    }

    /// The mapping that holds an address, and its start.
    fn holder(&self, address: u64) -> Option<(&u64, &Mapping)> {
        self.mappings.range(..=address).next_back().filter(|(_, mapping)| address < mapping.end)
    }

    /// Forgets every mapping.
    pub(super) fn clear(&mut self) {
        self.mappings.clear();
        self.sites = HashMap::default();
    }

    pub(super) fn map(&mut self, map: &Mmap, module: Option<Rc<Module>>, modules: &mut Modules, out: &mut Outbox) {
        let (start, end) = (map.start, map.start.saturating_add(map.len));
        if start == end {
            return;
        }
        while let Some((&old_start, old)) = self.mappings.range(..end).next_back().filter(|(_, old)| old.end > start) {
            let old = old.clone();
            self.mappings.remove(&old_start);
            if old.end > end {
                self.mappings.insert(end, Mapping { offset: old.offset.wrapping_add(end - old_start), ..old.clone() });
            }
            if old.module.is_some() && !self.sites.is_empty() {
                self.sites = HashMap::default();
            }
            if old_start < start {
                self.mappings.insert(old_start, Mapping { end: start, ..old });
            }
        }
        // A JIT compiler may change the protection of its pages many times a second.
        let is_news = module.is_some() || self.jit.is_none();
        if module.is_none() && self.jit.is_none() {
            self.jit = Some(Box::new(Jit::new(map.pid, modules.host.perf_map(map.pid, map.tid))));
        }
        let mapping = Mapping { end, offset: map.offset, module };
        if self.announced && is_news {
            announce(map.pid, start, &mapping, out);
        }
        self.mappings.insert(start, mapping);
    }

    /// Gets ready for the first sample.
    pub(super) fn prepare(&mut self, modules: &Modules) {
        self.mappings.values().filter_map(|mapping| mapping.module.as_ref()).for_each(|module| modules.prepare(module));
        self.jit.iter_mut().for_each(|jit| jit.update());
    }

    #[inline]
    pub(super) fn announce(&mut self, pid: u32, out: &mut Outbox) {
        if !std::mem::replace(&mut self.announced, true) {
            self.mappings.iter().for_each(|(start, mapping)| announce(pid, *start, mapping, out));
        }
    }
}

/// Turns the addresses of one sample into frames.
pub(super) struct Resolver<'a> {
    pub space: &'a mut Space,
    pub modules: &'a mut Modules,
    pub out: &'a mut Outbox,
    pub frames: &'a mut Vec<Frame>,
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
}

impl Resolver<'_> {
    #[inline]
    fn site(&mut self, address: u64, is_return: bool) -> Option<Site> {
        let key = address ^ u64::from(is_return) << 63;
        match self.space.sites.get(&key) {
            Some(site) if address >> 63 == 0 => Some(*site),
            _ => self.new_site(address, is_return, key),
        }
    }

    fn new_site(&mut self, address: u64, is_return: bool, key: u64) -> Option<Site> {
        let probe = address.checked_sub(is_return.into())?;
        // The stub that a signal handler returns to can be the first thing in its mapping.
        let (start, mapping) = self.space.holder(probe).or_else(|| self.space.holder(address))?;
        let Some(module) = &mapping.module else {
            let new = || Box::new(Jit::new(self.pid, self.modules.host.perf_map(self.pid, self.tid)));
            let location = self.space.jit.get_or_insert_with(new).location(address, is_return, self.time, self.out);
            return Some(Site { location, rule: RuleId::FRAME_POINTER });
        };
        let site = self.modules.site(module, (address - start).wrapping_add(mapping.offset), is_return, self.out);
        if address >> 63 == 0 {
            self.space.sites.insert(key, site);
        }
        Some(site)
    }

    /// Adds a frame, even for an address that is in no mapping.
    #[inline]
    pub(super) fn add(&mut self, address: u64, is_return: bool) {
        let site = self.site(address, is_return).unwrap_or_else(|| self.modules.unknown_site(address, self.out));
        self.frames.push((site.location, address));
    }
}

impl Code for Resolver<'_> {
    #[inline]
    fn visit(&mut self, address: u64, is_return: bool) -> Option<&Rule> {
        let site = self.site(address, is_return)?;
        self.frames.push((site.location, address));
        Some(self.modules.rules.get(site.rule))
    }

    fn are_apart(&self, a: u64, b: u64) -> bool {
        matches!([a, b].map(|address| self.space.holder(address)), [Some(a), Some(b)] if a.0 != b.0)
    }

    fn address_mask(&self) -> u64 {
        let highest = self.space.mappings.last_key_value().map_or(u64::MAX, |(_, mapping)| mapping.end - 1);
        u64::MAX >> (highest | 1).leading_zeros()
    }
}
