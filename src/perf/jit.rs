//! The generated code of one process.

use foldhash::HashMap;

use super::host::MapFeed;
use super::outbox::{NewModule, Op, Outbox};
use crate::profile::ModuleKind;
use crate::symbolize::{JitName, PerfMap};

pub(super) struct Jit {
    pid: u32,
    feed: Option<Box<dyn MapFeed>>,
    map: PerfMap,
    /// The time up to which `map` is complete.
    current_to: u64,
    module: Option<u32>,
    locations: HashMap<(u64, JitName), u32>,
    /// Locations that the map had no line for: the number, the address to look up, and when it was first seen.
    /// Java writes its map only on request, or when it exits.
    unnamed: Vec<(u32, u64, u64)>,
    /// How many symbols the map had when `unnamed` was last tried.
    tried_with: usize,
}

impl Jit {
    pub(super) fn new(pid: u32, feed: Option<Box<dyn MapFeed>>) -> Self {
        let (map, locations, unnamed) = Default::default();
        Self { pid, feed, map, current_to: 0, module: None, locations, unnamed, tried_with: 0 }
    }

    /// Whether there is a map, whose changes should be noticed soon.
    pub(super) fn has_names(&self) -> bool {
        self.map.symbol_count() > 0
    }

    pub(super) fn update(&mut self) {
        self.current_to = self.feed.as_mut().map_or(u64::MAX, |feed| feed.update(&mut self.map));
    }

    pub(super) fn location(&mut self, address: u64, is_return: bool, time: u64, out: &mut Outbox) -> u32 {
        if time >= self.current_to {
            self.update();
        }
        let probe = address.wrapping_sub(is_return.into());
        let name = self.map.find(probe, time);
        *self.locations.entry((address, name)).or_insert_with(|| {
            let module = *self.module.get_or_insert_with(|| {
                let path = format!("/tmp/perf-{}.map", self.pid);
                out.module(NewModule { path, build_id: Vec::new(), kind: ModuleKind::Jit, contents: None })
            });
            let symbol = if let JitName::Known(index) = name { Some(self.map.symbol(index).clone()) } else { None };
            let location = out.location(Op::JitLocation { module, address, symbol });
            if name == JitName::NotYet {
                self.unnamed.push((location, probe, time));
            }
            location
        })
    }

    /// Names the locations whose lines have come since.
    pub(super) fn name_late(&mut self, out: &mut Outbox) {
        if self.unnamed.is_empty() {
            return;
        }
        self.update();
        if std::mem::replace(&mut self.tried_with, self.map.symbol_count()) == self.map.symbol_count() {
            return;
        }
        self.unnamed.retain(|&(location, probe, time)| {
            let name = self.map.find(probe, time);
            if let JitName::Known(index) = name {
                out.push(Op::NameLate(location, self.map.symbol(index).clone()));
            }
            name == JitName::NotYet
        });
    }
}
