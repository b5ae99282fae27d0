//! A profile's samples and their named frames, from the file alone.

use std::borrow::Cow;

use foldhash::HashMap;

use super::assemble::{AND_MORE, CALLED_BY};
use super::events::{FIRST_TYPE_ID, SYSTEM};
use super::tables::{StringId, Tables};
use super::{
    Binding, Builder, Count, EventInfo, EventKind, FrameId, Function, Module, ModuleId, ModuleKind, Sample, StackId,
    TRUNCATED,
};
use crate::format::id;
use crate::{Error, Event, Result, Trace, limits};

/// The stacks and names of a trace that trace-rs recorded or imported. For any other trace it is empty.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub(super) tables: Tables,
    /// By type id, whether its events are samples.
    sample_types: Vec<bool>,
    counter_type: Option<u16>,
    /// For each thread, its names and the time that each starts at.
    thread_names: HashMap<u32, Vec<(u64, StringId)>>,
    /// Where the tables are lost: the stack that was made of each text, by the id that samples have for it.
    from_text: Option<HashMap<StackId, StackId>>,
}

/// One frame of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame<'a> {
    /// The id of the frame that holds it; inline frames share that of their host.
    pub id: FrameId,
    /// The address in the stack.
    pub address: u64,
    /// The name of its function, unless that is not known.
    pub function: Option<&'a str>,
    /// Whether the function was inlined into that of the next frame.
    pub inline: bool,
    /// The address at which the symbol that holds it starts.
    pub function_start: u64,
    /// That symbol's size; 0 if it is not known.
    pub function_size: u64,
    /// That symbol's binding.
    pub binding: Binding,
    /// The program or library.
    pub module: &'a Module,
    /// The id of that module.
    pub module_id: ModuleId,
    /// The offset in that module's file.
    pub offset: u64,
    /// The source file.
    pub file: Option<&'a str>,
    /// The line in it; 0 if it is not known.
    pub line: u32,
}

impl<'a> Frame<'a> {
    /// The name of its function or, without one, its file and offset.
    pub fn label(&self) -> Cow<'a, str> {
        self.function.map_or_else(|| unnamed(&self.module.path, self.offset, self.address).into(), Cow::from)
    }
}

/// What stands for a function that has no name.
pub(super) fn unnamed(path: &str, offset: u64, address: u64) -> String {
    match path.rsplit('/').next() {
        None | Some("") => format!("{address:#x}"),
        Some(file) => format!("{file}+{offset:#x}"),
    }
}

impl Profile {
    /// Reads a trace's tables. If they are missing, damaged or too new, stacks come from their texts, with names only.
    ///
    /// In the last two cases [`Trace::damage`] says so.
    pub fn read(trace: &Trace) -> Self {
        let option = trace.raw_options().iter().find(|option| option.id == id::PROFILE);
        let read = option.map(|option| {
            Self::from_option(&option.data, trace.size()).map_err(|error| error.in_section("profile tables"))
        });
        let mut profile = read.and_then(|read| trace.tolerate(read)).unwrap_or_else(|| Self::from_texts(trace));
        let counter = trace.formats().names().find(|&(_, system, name)| (system, name) == (SYSTEM, Count::NAME));
        profile.counter_type = counter.map(|(id, ..)| id);
        profile
    }

    /// Whether trace-rs recorded or imported a trace. This reads none of it.
    pub fn is_in(trace: &Trace) -> bool {
        trace.raw_options().iter().any(|option| option.id == id::PROFILE)
    }

    /// Decodes the payload of the PROFILE option of a file of this size.
    pub(crate) fn from_option(data: &[u8], file_size: u64) -> Result<Self> {
        let mut profile = Self { tables: Tables::from_option(data, file_size)?, ..Self::default() };
        profile.index_types();
        for thread in &profile.tables.threads {
            profile.thread_names.entry(thread.tid).or_default().push((thread.time, thread.name));
        }
        profile.thread_names.values_mut().for_each(|names| names.sort_by_key(|name| name.0));
        Ok(profile)
    }

    /// What is left after trace-cmd's `split`, which drops options.
    fn from_texts(trace: &Trace) -> Self {
        let mut builder = Builder::default();
        let ours = trace.formats().names().filter(|&(_, system, _)| system == SYSTEM);
        for format in
            ours.filter_map(|(id, ..)| trace.formats().get(id)).filter(|format| format.field("stack").is_some())
        {
            let kind = match format.name.as_str() {
                "blocked" => EventKind::Blocked,
                name if name.starts_with("cpu_sample") => EventKind::Cpu,
                _ => EventKind::Other,
            };
            let period_is_time = kind == EventKind::Blocked;
            builder.event(EventInfo {
                name: format.name.clone(),
                kind,
                period_is_time,
                type_id: format.id,
                ..EventInfo::default()
            });
        }
        if builder.profile.events().is_empty() {
            return builder.profile;
        }
        let (module, mut frames, mut stacks) =
            (builder.module("", &[], ModuleKind::User), HashMap::default(), HashMap::default());
        let mut texts: Vec<_> =
            trace.printk().iter().filter_map(|(key, text)| Some((u32::try_from(key).ok()?, text))).collect();
        texts.sort_unstable_by_key(|text| text.0);
        for (key, text) in texts {
            let (text, mut stack) = (String::from_utf8_lossy(text), StackId::EMPTY);
            let names = text.split(CALLED_BY).filter(|name| !name.is_empty()).take(limits::STACK_DEPTH as usize);
            for name in names.collect::<Vec<_>>().into_iter().rev() {
                let frame = *frames.entry(builder.string(name)).or_insert_with(|| {
                    if name == AND_MORE || name == TRUNCATED {
                        return builder.marker(TRUNCATED);
                    }
                    let location = builder.add_location(module, 0, Some(Function { name, ..Function::default() }), &[]);
                    builder.frame(location, 0)
                });
                stack = builder.push(stack, frame);
            }
            stacks.insert(StackId(key), stack);
            if trace.tolerate(builder.profile.check_stack_count(trace)).is_none() {
                break;
            }
        }
        builder.profile.from_text = Some(stacks);
        builder.profile.index_types();
        builder.profile
    }

    /// Refuses more stacks than a trace of this size may make of its texts or its events.
    #[inline]
    pub(crate) fn check_stack_count(&self, trace: &Trace) -> Result<()> {
        limits::TREE_NODES.check("nodes in the tree of stacks", self.stack_count() as u64, trace.size())
    }

    pub(super) fn index_types(&mut self) {
        for id in self.tables.events.iter().map(|event| usize::from(event.type_id)) {
            self.sample_types.resize(self.sample_types.len().max(id + 1), false);
            self.sample_types[id] = true;
        }
    }

    /// The kinds of sample, by [`EventId`](super::EventId).
    pub fn events(&self) -> &[EventInfo] {
        &self.tables.events
    }

    /// The programs and libraries, by [`ModuleId`].
    pub fn modules(&self) -> &[Module] {
        &self.tables.modules
    }

    /// Whether the events of this format are samples.
    #[inline]
    pub fn is_sample_type(&self, type_id: u16) -> bool {
        self.sample_types.get(usize::from(type_id)) == Some(&true)
    }

    /// Whether they are a tracepoint's records, each with a sample after it; see [`Sample::tracepoint_data`].
    #[inline]
    pub fn is_tracepoint_type(&self, type_id: u16) -> bool {
        self.is_sample_type(type_id) && !self.is_own_type(type_id)
    }

    /// Whether the recorder made this format up: for its samples, counts, losses and context switches.
    #[inline]
    pub fn is_own_type(&self, type_id: u16) -> bool {
        type_id >= FIRST_TYPE_ID && (self.counter_type.is_some() || !self.sample_types.is_empty())
    }

    /// The sample that an event is, if it is one. One that refers past the tables is listed as damage.
    #[inline]
    pub fn sample(&self, event: &Event<'_>) -> Option<Sample> {
        if !self.is_sample_type(event.type_id()) {
            return None;
        }
        let sample = self.decode_sample(event.data(), event.time(), event.cpu());
        if sample.is_none() {
            let error = Error::damaged("a sample refers to a stack or an event that the profile lacks");
            event.trace().note_damage(error.in_section("profile tables").on_cpu(event.cpu()));
        }
        sample
    }

    #[inline]
    pub(super) fn decode_sample(&self, payload: &[u8], time: u64, cpu: u32) -> Option<Sample> {
        let (mut sample, type_id) = (Sample::decode(payload, time, cpu)?, u16::from_le_bytes(*payload.first_chunk()?));
        if let Some(stacks) = &self.from_text {
            sample.stack = stacks.get(&sample.stack).copied().unwrap_or_default();
            sample.event.0 = self.events().iter().position(|event| event.type_id == type_id)? as u32;
        }
        let known =
            self.events().get(sample.event.index())?.type_id == type_id && sample.stack.index() < self.stack_count();
        known.then_some(sample)
    }

    /// The reading of a counter that an event is, if it is one.
    pub fn count<'e>(&self, event: &Event<'e>) -> Option<Count<'e>> {
        if self.counter_type == Some(event.type_id()) { Count::decode(event.data(), event.time()) } else { None }
    }

    /// One more than the highest [`StackId`].
    pub fn stack_count(&self) -> usize {
        self.tables.stacks.len()
    }

    /// One more than the highest [`FrameId`].
    pub fn frame_count(&self) -> usize {
        self.tables.frames.len()
    }

    /// A stack's callers and its innermost frame. Nothing for the empty stack, or for an id that is no stack.
    #[inline]
    pub fn split(&self, stack: StackId) -> Option<(StackId, FrameId)> {
        self.tables.stacks.get(stack.index()).copied().filter(|_| stack != StackId::EMPTY)
    }

    /// A stack's frames from the leaf to the root, without inline ones.
    pub fn frame_ids(&self, stack: StackId) -> impl Iterator<Item = FrameId> + Clone {
        std::iter::successors(self.split(stack), |&(callers, _)| self.split(callers)).map(|(_, frame)| frame)
    }

    /// A stack's frames from the leaf to the root, inline ones included.
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = Frame<'_>> + Clone {
        self.frame_ids(stack).flat_map(|frame| self.expand(frame))
    }

    /// The functions that are inlined at a frame, innermost first, and last the frame itself.
    pub fn expand(&self, id: FrameId) -> impl DoubleEndedIterator<Item = Frame<'_>> + Clone {
        let (host, lines) = (self.frame(id), &self.tables.location_of(id).lines);
        let inlined = self.tables.lines[lines.start as usize..lines.end as usize]
            .split_last()
            .map_or(&[][..], |(_, inlined)| inlined);
        let name = |id| self.tables.name(id);
        let frame = move |line: &super::tables::Line| Frame {
            function: name(line.function),
            file: name(line.file),
            line: line.line,
            inline: true,
            ..host
        };
        inlined.iter().map(frame).chain([host])
    }

    /// A frame, as the symbol that holds its address.
    #[inline]
    pub fn frame(&self, id: FrameId) -> Frame<'_> {
        let (tables, location) = (&self.tables, self.tables.location_of(id));
        let (address, line) =
            (tables.frames[id.index()].1, location.lines.clone().next_back().map(|at| tables.lines[at as usize]));
        Frame {
            id,
            address,
            function: tables.name(location.function),
            inline: false,
            function_start: address.wrapping_sub(location.into_function),
            function_size: location.function_size,
            binding: location.binding,
            module: &tables.modules[location.module.index()],
            module_id: location.module,
            offset: location.offset,
            file: line.and_then(|line| tables.name(line.file)),
            line: line.map_or(0, |line| line.line),
        }
    }

    /// The name that a thread had at a time.
    #[inline]
    pub fn thread_name(&self, tid: u32, time: u64) -> Option<&str> {
        let names = self.thread_names.get(&tid)?;
        self.tables.name(names[names.partition_point(|name| name.0 <= time).saturating_sub(1)].1)
    }

    /// Each time that a thread got a name: the time, the process, the thread and the name.
    pub fn threads(&self) -> impl Iterator<Item = (u64, u32, u32, &str)> {
        self.tables.threads.iter().map(|thread| (thread.time, thread.pid, thread.tid, self.tables.string(thread.name)))
    }

    /// Each frame that came to an address which its process also used for other code: the process, the time of the
    /// frame's first sample there, and the frame.
    pub fn reused_addresses(&self) -> impl Iterator<Item = (u32, u64, Frame<'_>)> {
        self.tables.reuses.iter().map(|reuse| (reuse.pid, reuse.time, self.frame(reuse.frame)))
    }

    /// What the recorder had to say about the recording's quality.
    pub fn notes(&self) -> impl Iterator<Item = &str> {
        self.tables.notes.iter().map(|&note| self.tables.string(note))
    }

    /// The samples that the kernel lost.
    pub fn lost_samples(&self) -> u64 {
        self.tables.losses.iter().fold(0, |sum, loss| sum.saturating_add(loss.0))
    }

    /// The nanoseconds of CPU time that could not be sampled.
    pub fn unsampled_time(&self) -> u64 {
        self.tables.losses.iter().fold(0, |sum, loss| sum.saturating_add(loss.1))
    }
}
