//! The tables that hold a profile's names and stacks.

use std::ops::Range;

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            /// The id as an index.
            #[inline]
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

ids! {
    /// A kind of sample.
    EventId,
    /// A program, a library or another home of code.
    ModuleId,
    /// A place in a module, with its names.
    LocationId,
    /// A location at the address that it had in some process.
    FrameId,
    /// A stack: a frame, and the stack of its callers. A stack's id is higher than that of its callers.
    StackId,
}

impl StackId {
    /// The stack of no frames.
    pub const EMPTY: Self = Self(0);
}

/// What a kind of sample measures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EventKind {
    /// Time on a CPU, by a clock or by cycles. All of a profile's events of this kind are added up by default.
    #[default]
    Cpu,
    /// Time off the CPU. The sample is made when the thread wakes, and its period is the nanoseconds of the wait.
    Blocked,
    /// Any other perf event.
    Other,
    /// A hit of a tracepoint, stored with the kernel's own format and fields.
    Tracepoint,
    /// A call that function_graph timed. The period is the nanoseconds spent in the function itself.
    Call,
    /// The stack that ftrace recorded after an event.
    Stack,
}

/// A kind of sample.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EventInfo {
    /// perf's name for the event, such as `cycles:u` or `sched:sched_switch`.
    pub name: String,
    /// What it measures.
    pub kind: EventKind,
    /// Whether a sample's period is in nanoseconds.
    pub period_is_time: bool,
    /// The samples that were asked for in a second; 0 if the period was fixed.
    pub frequency: u64,
    /// Its `perf_event_attr`, if it has one.
    pub attr: Vec<u8>,
    /// The id of the format of its samples. [`ProfileWriter`](super::ProfileWriter) fills it in.
    pub type_id: u16,
}

impl EventInfo {
    /// Whether its samples were asked for with their callers.
    pub fn has_callchains(&self) -> bool {
        const CALLCHAIN_OR_USER_STACK: u64 = 1 << 5 | 1 << 13;
        self.sample_type().is_none_or(|fields| fields & CALLCHAIN_OR_USER_STACK != 0)
    }

    /// The `PERF_SAMPLE_` bits of what its samples were asked for with, if it has an attr.
    pub fn sample_type(&self) -> Option<u64> {
        self.attr.get(24..32).map(|fields| crate::format::Endian::Little.unsigned(fields))
    }

    /// Whether only their periods say how much its samples stand for. At a frequency, the kernel takes as many samples
    /// of rare faults as of a flood of them.
    pub(super) fn weighs_by_period(&self) -> bool {
        !self.period_is_time
            && (self.kind == EventKind::Other || self.kind == EventKind::Tracepoint && self.frequency > 0)
    }

    /// The nanoseconds that a sample of this period stands for, if that is known.
    pub fn nanoseconds(&self, period: u64) -> Option<u64> {
        if self.period_is_time {
            Some(period)
        } else {
            1_000_000_000u64.checked_div(self.frequency).filter(|_| self.kind == EventKind::Cpu)
        }
    }
}

/// What kind of code a module holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ModuleKind {
    /// A program, a library or the vDSO; or memory that nothing is known of.
    #[default]
    User,
    /// The kernel, one of its modules, or BPF.
    Kernel,
    /// Code that a process generated.
    Jit,
    /// No code: frames such as `[truncated]`, which say something about the stack.
    Marker,
}

/// A home of code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Module {
    /// Its path, or a name such as `[kernel.kallsyms]`.
    pub path: String,
    /// Its build id; empty if it has none.
    pub build_id: Vec<u8>,
    /// What kind of code it holds.
    pub kind: ModuleKind,
}

impl Module {
    /// The last part of its path.
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// A symbol's binding, with ELF's numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Binding {
    Local = 0,
    #[default]
    Global = 1,
    Weak = 2,
}

/// A string's number. 0 is the empty string, which also stands for no name.
pub(super) type StringId = u32;

#[derive(Clone, Debug, Default)]
pub(super) struct Location {
    pub module: ModuleId,
    pub offset: u64,
    pub function: StringId,
    /// How far `offset` is past the function's start.
    pub into_function: u64,
    pub function_size: u64,
    pub binding: Binding,
    /// In `Tables::lines`: the inlined functions, innermost first, and last the place in the function itself.
    pub lines: Range<u32>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Line {
    pub function: StringId,
    pub file: StringId,
    pub line: u32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct ThreadName {
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub name: StringId,
}

/// From `time` on, an address of a process held this frame.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reuse {
    pub pid: u32,
    pub time: u64,
    pub frame: FrameId,
}

/// Entries only ever refer to earlier ones, so a table can grow piece by piece and stacks have no cycles.
#[derive(Clone, Debug)]
pub(super) struct Tables {
    /// The strings in a row, and where each ends.
    pub text: String,
    pub string_ends: Vec<u32>,
    pub events: Vec<EventInfo>,
    pub modules: Vec<Module>,
    pub locations: Vec<Location>,
    pub lines: Vec<Line>,
    pub frames: Vec<(LocationId, u64)>,
    /// Each stack's callers and frame. The entry of the empty stack means nothing.
    pub stacks: Vec<(StackId, FrameId)>,
    pub threads: Vec<ThreadName>,
    pub reuses: Vec<Reuse>,
    pub notes: Vec<StringId>,
    /// Pairs of lost samples and nanoseconds that could not be sampled, to be summed.
    pub losses: Vec<(u64, u64)>,
}

impl Default for Tables {
    fn default() -> Self {
        Self {
            text: String::new(),
            string_ends: vec![0],
            events: Vec::new(),
            modules: Vec::new(),
            locations: Vec::new(),
            lines: Vec::new(),
            frames: Vec::new(),
            stacks: vec![Default::default()],
            threads: Vec::new(),
            reuses: Vec::new(),
            notes: Vec::new(),
            losses: Vec::new(),
        }
    }
}

impl Tables {
    #[inline]
    pub fn string(&self, id: StringId) -> &str {
        let start = id.checked_sub(1).map_or(0, |before| self.string_ends[before as usize]);
        &self.text[start as usize..self.string_ends[id as usize] as usize]
    }

    #[inline]
    pub fn name(&self, id: StringId) -> Option<&str> {
        (id != 0).then(|| self.string(id))
    }

    pub fn push_string(&mut self, text: &str) -> StringId {
        self.text.push_str(text);
        self.string_ends.push(self.text.len() as u32);
        self.string_ends.len() as u32 - 1
    }

    /// The memory that the tables with many entries take.
    #[inline]
    pub fn resident_bytes(&self) -> usize {
        let names = self.text.len() + size_of_val(&self.string_ends[..]) + size_of_val(&self.notes[..]);
        let places = size_of_val(&self.locations[..]) + size_of_val(&self.lines[..]) + size_of_val(&self.frames[..]);
        let history = size_of_val(&self.threads[..]) + size_of_val(&self.reuses[..]) + size_of_val(&self.losses[..]);
        names + places + history + size_of_val(&self.stacks[..])
    }

    /// About how much text it takes to spell out each frame, thread and note once. Strings are shared, so this can be
    /// far more than the tables hold.
    pub fn spelt_bytes(&self) -> u64 {
        const NUMBERS: u64 = 64;
        let len = |id| self.string(id).len() as u64;
        let spelt = |location: &Location| {
            let each = NUMBERS + self.modules[location.module.index()].path.len() as u64;
            let lines = &self.lines[location.lines.start as usize..location.lines.end as usize];
            let levels = lines.iter().map(|line| len(line.function) + len(line.file));
            levels.sum::<u64>() + len(location.function) + each * lines.len().max(1) as u64
        };
        let locations: Vec<_> = self.locations.iter().map(spelt).collect();
        let frames = self.frames.iter().chain(self.reuses.iter().map(|reuse| &self.frames[reuse.frame.index()]));
        let strings = self.threads.iter().map(|thread| thread.name).chain(self.notes.iter().copied());
        frames
            .map(|frame| locations[frame.0.index()])
            .chain(strings.map(|id| NUMBERS + len(id)))
            .fold(0, u64::saturating_add)
    }

    #[inline]
    pub fn location_of(&self, frame: FrameId) -> &Location {
        &self.locations[self.frames[frame.index()].0.index()]
    }
}
