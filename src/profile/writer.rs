//! Writing a profile as its samples arrive.

use std::ops::{Deref, DerefMut};
use std::path::Path;

use foldhash::{HashMap, HashSet};

use super::assemble::{Summary, assemble};
use super::encoding::{Varints, Written};
use super::events::{self, FIRST_TYPE_ID, SYSTEM};
use super::journal::{Journal, tag};
use super::tables::{StringId, ThreadName};
use super::{Builder, Count, EventId, EventInfo, EventKind, Function, LocationId, Sample, Switch};
use crate::format::{Endian, RawOption, TraceOption};
use crate::output::Output;
use crate::schema::EventFormat;
use crate::write::Settings;
use crate::{Error, Result, limits};

/// The journal is written when this many bytes of events wait.
const BLOCK_BYTES: usize = 1 << 20;

/// The machine that a profile was taken on.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    /// The number of its CPUs.
    pub cpus: u32,
    /// The clock of the samples, as ftrace calls it: `mono`, `perf`, ….
    pub clock: String,
    /// Its system name, host name, release and architecture, with a blank between each; or nothing.
    pub uname: String,
}

/// Writes a profile. It is a [`Builder`] too, which gives the ids that samples refer to.
///
/// Everything goes to a journal first, and [`finish`](Self::finish) makes the trace.dat of that, just as
/// [`recover`](super::recover) does after a crash. Events must come in time order.
pub struct ProfileWriter {
    builder: Builder,
    output: Output,
    journal: Journal,
    written: Written,
    /// Segments other than tables and records that wait for the next block.
    segments: Varints,
    records: Varints,
    last_time: u64,
    largest_event: usize,
    payload: Vec<u8>,
    /// The type ids and the names that formats have taken.
    type_ids: HashSet<u16>,
    names: HashSet<String>,
    /// The type ids of the switch, counter and lost events, once they are used.
    fixed: [Option<u16>; 3],
    thread_names: HashMap<u32, (u32, StringId)>,
}

impl ProfileWriter {
    /// Starts a profile. If it is `recoverable` its journal is `NAME.partial`, and outlives a crash.
    pub fn new(output: Output, machine: &Machine, recoverable: bool) -> Result<Self> {
        let mut writer = Self {
            builder: Builder::default(),
            journal: Journal::create(&output, recoverable)?,
            output,
            written: Written::default(),
            segments: Varints::default(),
            records: Varints::default(),
            last_time: 0,
            largest_event: 0,
            payload: Vec::new(),
            type_ids: HashSet::default(),
            names: HashSet::default(),
            fixed: [None; 3],
            thread_names: HashMap::default(),
        };
        writer.add_option(
            &TraceOption::Version(concat!("trace-rs ", env!("CARGO_PKG_VERSION")).as_bytes()).encode(Endian::Little),
        );
        writer.set_machine(machine);
        Ok(writer)
    }

    /// Replaces what was said of the machine, for input that tells of it late.
    pub fn set_machine(&mut self, machine: &Machine) {
        self.segment(tag::MACHINE, |out| out.number(machine.cpus).bytes(&machine.clock).bytes(&machine.uname));
    }

    /// Where the journal is, if the profile is recoverable.
    pub fn journal_path(&self) -> Option<&Path> {
        self.journal.path.as_deref()
    }

    /// Adds a kind of sample that is no tracepoint.
    pub fn add_event(&mut self, info: EventInfo) -> Result<EventId> {
        let word: String = info
            .name
            .chars()
            .take(limits::LABEL_BYTES / 2)
            .map(|c| if c.is_ascii_alphanumeric() { c } else { '_' })
            .collect();
        let name = match info.kind {
            EventKind::Cpu => "cpu_sample".to_owned(),
            EventKind::Blocked => "blocked".to_owned(),
            _ => format!("{}_sample", word.trim_matches('_')),
        };
        let mut unique = name.clone();
        for number in 2.. {
            if self.names.insert(unique.clone()) {
                break;
            }
            unique = format!("{name}_{number}");
        }
        let type_id = self.add_own_format(SYSTEM, |id| Sample::format(&unique, id));
        self.push_event(EventInfo { type_id, ..info })
    }

    /// Adds a tracepoint with the text of its `format` file.
    pub fn add_tracepoint(&mut self, info: EventInfo, system: &str, format: &[u8]) -> Result<EventId> {
        let type_id = EventFormat::parse(system, format, Settings::default().layout)?.id;
        if self.type_ids.insert(type_id) {
            self.segment(tag::FORMAT, |out| out.bytes(system).bytes(format));
        }
        self.push_event(EventInfo { type_id, kind: EventKind::Tracepoint, ..info })
    }

    fn push_event(&mut self, mut info: EventInfo) -> Result<EventId> {
        info.name.truncate(info.name.floor_char_boundary(limits::LABEL_BYTES));
        limits::check("kinds of sample", self.profile().events().len() as u64 + 1, limits::SAMPLE_KINDS)?;
        Ok(self.builder.event(info))
    }

    fn add_own_format(&mut self, system: &str, format: impl FnOnce(u16) -> String) -> u16 {
        let id = (FIRST_TYPE_ID..u16::MAX).find(|&id| self.type_ids.insert(id)).unwrap_or(u16::MAX);
        self.segment(tag::FORMAT, |out| out.bytes(system).bytes(format(id)));
        id
    }

    /// Starts the payload of the switch, counter or lost event.
    fn start_fixed(&mut self, slot: usize, system: &str, format: impl FnOnce(u16) -> String, tid: u32) {
        let id = self.fixed[slot].unwrap_or_else(|| self.add_own_format(system, format));
        self.fixed[slot] = Some(id);
        events::start_payload(&mut self.payload, id, tid);
    }

    /// Adds an option to the file.
    pub fn add_option(&mut self, option: &RawOption) {
        self.segment(tag::OPTION, |out| out.number(option.id).bytes(&option.data));
    }

    /// Adds whole lines to the kallsyms or printk section, for the fields of tracepoints.
    ///
    /// The kernel symbols that stacks use are added by themselves.
    pub fn add_lines(&mut self, section: u16, lines: &[u8]) {
        self.segment(tag::LINES, |out| out.number(section).bytes(lines));
    }

    /// Says that a thread has this name from `time` on.
    pub fn thread(&mut self, time: u64, pid: u32, tid: u32, name: &str) {
        let name = self.string(&name[..name.floor_char_boundary(limits::LABEL_BYTES)]);
        if self.thread_names.insert(tid, (pid, name)) != Some((pid, name)) {
            self.tables().threads.push(ThreadName { time, pid, tid, name });
        }
    }

    /// Names a location that was added without a function. The name only shows in the finished file.
    pub fn name_late(&mut self, location: LocationId, function: Function<'_>) {
        let name = self.string(function.name);
        self.segment(tag::LATE_NAME, |out| {
            out.number(location.0).number(name).number(function.start).number(function.size)
        });
    }

    /// Adds a mapping to a process's PROCMAPS. Its first is taken for its program.
    pub fn mapping(&mut self, pid: u32, start: u64, end: u64, path: &str) {
        self.segment(tag::MAPPING, |out| out.number(pid).number(start).number(end).bytes(path));
    }

    /// Keeps a sentence about the recording's quality, which readers show.
    pub fn note(&mut self, text: &str) {
        let note = self.string(text);
        self.tables().notes.push(note);
    }

    /// Adds to the CPU time that could not be sampled.
    pub fn unsampled(&mut self, nanoseconds: u64) {
        self.tables().losses.push((0, nanoseconds));
    }

    /// Adds a sample. `raw` is a tracepoint's record, in little endian; other kinds have none.
    pub fn sample(&mut self, sample: &Sample, raw: &[u8]) -> Result<()> {
        let info = self
            .profile()
            .events()
            .get(sample.event.index())
            .ok_or_else(|| Error::invalid("a sample is of an unknown kind"))?;
        let (type_id, is_tracepoint) = (info.type_id, info.kind == EventKind::Tracepoint);
        events::start_payload(&mut self.payload, type_id, sample.tid);
        if is_tracepoint && raw.len() >= 8 {
            self.payload[2..4].copy_from_slice(&raw[2..4]);
            self.payload.extend_from_slice(&raw[8..]);
            self.payload.resize(raw.len().next_multiple_of(4), 0);
        }
        sample.append_trailer(&mut self.payload);
        self.record(sample.cpu, sample.time, 0)
    }

    /// Tells the journal of a wait that began at the time of `wait`, so that it is recovered even if it never ends.
    pub fn open_wait(&mut self, wait: &Sample) {
        let Sample { event, pid, tid, time, ip, stack, .. } = *wait;
        self.segment(tag::OPEN_WAIT, |out| {
            out.number(event.0).number(pid).number(tid).number(time).number(ip).number(stack.0)
        });
    }

    /// Says up to when the open waits have lasted; `None` once each has its sample.
    pub fn waited_until(&mut self, time: Option<u64>) {
        self.segment(tag::WAITED_UNTIL, |out| out.number(time.unwrap_or(0)));
    }

    /// Adds a context switch: as a `sched_switch` event, or as `perf/context_switch` beside the kernel's own.
    pub fn switch(&mut self, switch: &Switch) -> Result<()> {
        let is_taken = self.fixed[0].is_none()
            && self.profile().events().iter().any(|event| event.name.starts_with("sched:sched_switch"));
        let (system, name) = if is_taken { (SYSTEM, Switch::SECOND_NAME) } else { ("sched", "sched_switch") };
        self.start_fixed(0, system, |id| Switch::format(name, id), switch.from);
        let name = |tid| match self.thread_names.get(&tid) {
            Some(&(_, name)) => self.builder.profile.tables.string(name),
            None if tid == 0 => "<idle>",
            None => "<...>",
        };
        switch.append(&mut self.payload, [switch.from, switch.to].map(name));
        self.record(switch.cpu, switch.time, 0)
    }

    /// Adds a reading of a counter.
    pub fn count(&mut self, count: &Count<'_>) -> Result<()> {
        self.start_fixed(1, SYSTEM, Count::format, count.thread.unwrap_or(0));
        count.append(&mut self.payload);
        self.record(count.cpu.unwrap_or(0), count.time, 0)
    }

    /// Says that the kernel lost samples on a CPU just before `time`.
    pub fn lost(&mut self, cpu: u32, time: u64, samples: u64) -> Result<()> {
        self.start_fixed(2, SYSTEM, events::lost_format, 0);
        self.payload.extend(samples.to_le_bytes());
        self.tables().losses.push((samples, 0));
        self.record(cpu, time, samples)
    }

    fn record(&mut self, cpu: u32, time: u64, lost: u64) -> Result<()> {
        limits::check("CPUs", u64::from(cpu) + 1, limits::CPUS)?;
        self.records.number(cpu).number(lost).step(&mut self.last_time, time).bytes(&self.payload);
        self.largest_event = self.largest_event.max(self.payload.len());
        if self.records.0.len() >= BLOCK_BYTES { self.flush() } else { Ok(()) }
    }

    fn segment(&mut self, tag: u64, body: impl FnOnce(&mut Varints) -> &mut Varints) {
        self.segments.number(tag).bytes(&body(&mut Varints::default()).0);
    }

    /// Writes all that has been added to the journal, where it survives the death of this process.
    pub fn flush(&mut self) -> Result<()> {
        let mut block = std::mem::take(&mut self.segments);
        self.builder.profile.tables.encode(&mut self.written, &mut block);
        if !self.records.0.is_empty() {
            block.number(tag::RECORDS).bytes(&self.records.0);
        }
        self.records.0.clear();
        self.last_time = 0;
        if block.0.is_empty() {
            return Ok(());
        }
        self.journal
            .append(&block.0, std::mem::take(&mut self.largest_event))
            .map_err(|error| self.output.failure(error))
    }

    /// Writes the trace.dat. If that fails, the journal stays.
    pub fn finish(mut self) -> Result<Summary> {
        self.flush()?;
        let Self { builder, output, mut journal, .. } = self;
        drop(builder);
        assemble(&mut journal.file, output, u64::MAX).inspect(|_| journal.remove())
    }

    /// Gives up, and leaves nothing behind.
    pub fn discard(self) {
        self.journal.remove();
    }
}

impl Deref for ProfileWriter {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl DerefMut for ProfileWriter {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.builder
    }
}
