//! Adding to a profile's tables, each thing once.

use std::hash::BuildHasher;

use foldhash::HashMap;
use hashbrown::HashTable;

use super::tables::{Line, Location, StringId, Tables};
use super::{Binding, EventId, EventInfo, FrameId, LocationId, Module, ModuleId, ModuleKind, Profile, StackId};

/// The symbol that holds a location.
#[derive(Clone, Copy, Debug, Default)]
pub struct Function<'a> {
    /// Its name, demangled.
    pub name: &'a str,
    /// Where it starts, counted as the location's offset is.
    pub start: u64,
    /// Its size; 0 if that is not known.
    pub size: u64,
    /// Its binding.
    pub binding: Binding,
}

/// One level of a location's source: an inlined function, or the function that holds it all.
#[derive(Clone, Copy, Debug, Default)]
pub struct SourceLine<'a> {
    /// The inlined function. The outermost level is named by its [`Function`], and this is not used.
    pub function: &'a str,
    /// The source file; empty if it is not known.
    pub file: &'a str,
    /// The line in it; 0 if it is not known.
    pub line: u32,
}

/// Interns modules, frames and stacks into a [`Profile`].
#[derive(Default)]
pub struct Builder {
    pub(super) profile: Profile,
    hasher: foldhash::fast::RandomState,
    /// These hold only ids, and the tables hold the keys: a large profile has millions of stacks.
    strings: HashTable<StringId>,
    frames: HashTable<u32>,
    stacks: HashTable<u32>,
    modules: HashMap<Module, ModuleId>,
    markers: HashMap<StringId, FrameId>,
}

impl Builder {
    /// Goes on from a profile that was read. What it has already is not found again.
    pub(super) fn extending(profile: Profile) -> Self {
        Self { profile, ..Self::default() }
    }

    /// What has been added so far.
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    pub(super) fn tables(&mut self) -> &mut Tables {
        &mut self.profile.tables
    }

    pub(super) fn string(&mut self, text: &str) -> StringId {
        if text.is_empty() {
            return 0;
        }
        let (tables, hash) = (&mut self.profile.tables, self.hasher.hash_one(text));
        let entry =
            self.strings.entry(hash, |&id| tables.string(id) == text, |&id| self.hasher.hash_one(tables.string(id)));
        *entry.or_insert_with(|| tables.push_string(text)).get()
    }

    pub(super) fn event(&mut self, info: EventInfo) -> EventId {
        self.tables().events.push(info);
        EventId(self.tables().events.len() as u32 - 1)
    }

    /// The id of a module.
    pub fn module(&mut self, path: &str, build_id: &[u8], kind: ModuleKind) -> ModuleId {
        let modules = &mut self.profile.tables.modules;
        *self.modules.entry(Module { path: path.to_owned(), build_id: build_id.to_vec(), kind }).or_insert_with_key(
            |module| {
                modules.push(module.clone());
                ModuleId(modules.len() as u32 - 1)
            },
        )
    }

    /// Adds a place in a module. The caller keeps the id, so as to name each place once.
    ///
    /// `offset` is the file offset or, for code that has no file, the address. `lines` run from the innermost inlined
    /// function to the place in `function` itself, and are empty where there is no debug information.
    pub fn add_location(
        &mut self,
        module: ModuleId,
        offset: u64,
        function: Option<Function<'_>>,
        lines: &[SourceLine<'_>],
    ) -> LocationId {
        let first = self.tables().lines.len() as u32;
        for (level, line) in lines.iter().enumerate() {
            let function = if level + 1 < lines.len() { self.string(line.function) } else { 0 };
            let line = Line { function, file: self.string(line.file), line: line.line };
            self.tables().lines.push(line);
        }
        let Function { name, start, size, binding } =
            function.unwrap_or(Function { start: offset, ..Function::default() });
        let location = Location {
            module,
            offset,
            function: self.string(name),
            into_function: offset.wrapping_sub(start),
            function_size: size,
            binding,
            lines: first..first + lines.len() as u32,
        };
        self.tables().locations.push(location);
        LocationId(self.tables().locations.len() as u32 - 1)
    }

    /// The id of a location at the address that it has in a stack.
    #[inline]
    pub fn frame(&mut self, location: LocationId, address: u64) -> FrameId {
        FrameId(intern(&mut self.frames, &mut self.profile.tables.frames, &self.hasher, (location, address)))
    }

    /// The id of a frame that is no code, such as [`TRUNCATED`](super::TRUNCATED).
    pub fn marker(&mut self, name: &str) -> FrameId {
        let key = self.string(name);
        if let Some(&frame) = self.markers.get(&key) {
            return frame;
        }
        let module = self.module("", &[], ModuleKind::Marker);
        let location = self.add_location(module, 0, Some(Function { name, ..Function::default() }), &[]);
        let frame = self.frame(location, 0);
        self.markers.insert(key, frame);
        frame
    }

    /// The id of the stack in which `callers` called `frame`. A root's callers are [`StackId::EMPTY`].
    #[inline]
    pub fn push(&mut self, callers: StackId, frame: FrameId) -> StackId {
        StackId(intern(&mut self.stacks, &mut self.profile.tables.stacks, &self.hasher, (callers, frame)))
    }
}

#[inline]
fn intern<K: Copy + Eq + std::hash::Hash>(
    index: &mut HashTable<u32>,
    table: &mut Vec<K>,
    hasher: &impl BuildHasher,
    key: K,
) -> u32 {
    let entry =
        index.entry(hasher.hash_one(key), |&id| table[id as usize] == key, |&id| hasher.hash_one(table[id as usize]));
    let add = || {
        table.push(key);
        table.len() as u32 - 1
    };
    *entry.or_insert_with(add).get()
}
