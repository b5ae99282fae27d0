//! Making a trace.dat of a journal, with the views of the profile that other tools read.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;

use foldhash::HashMap;

use super::encoding::{Fields, Varints};
use super::journal::{Blocks, tag};
use super::tables::{Reuse, Tables};
use super::{EventId, FrameId, ModuleKind, Profile, Sample, StackId, SymbolLine, events};
use crate::format::{Codec, Endian, Lost, Mapping, Metadata, ProcessMaps, RawOption, TraceOption, id};
use crate::limits::Budget;
use crate::output::Output;
use crate::write::{BufferId, Settings, Writer};
use crate::{Error, ErrorKind, Result, limits};

/// What the texts of all stacks may take together, and the least and the most for one.
const TEXT_BUDGET: usize = 8 << 20;
const TEXT_BYTES: (usize, usize) = (96, 2048);
/// What stands between the frames in a stack's text, and for those that are left out.
pub(super) const CALLED_BY: &str = " <- ";
pub(super) const AND_MORE: &str = "...";

/// What went into a finished profile.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// Samples of all kinds.
    pub samples: u64,
    /// Events of all kinds, the samples among them.
    pub events: u64,
    /// Why the end of the journal was left out, if it was damaged.
    pub damage: Option<Error>,
}

/// The limits are those for a file of `size` bytes. A journal that this process has just written needs none.
pub(super) fn assemble(journal: &mut File, output: Output, size: u64) -> Result<Summary> {
    let (mut settings, mut blocks) = (Settings::default(), Blocks::new(journal)?);
    while let Some(block) = blocks.next(true)? {
        let needed = u64::from(block.largest_event).min(block.blob.plain_size as u64) + 64;
        settings.page_size = settings.page_size.max(needed.min(limits::PAGE_BYTES).next_power_of_two() as u32);
    }
    let mut assembly = Assembly {
        size,
        held: limits::RESIDENT_BYTES.budget("bytes of metadata in the journal", size),
        records: limits::EVENT_BYTES.budget("bytes of events after decompression", size),
        writer: Writer::new(output, settings)?,
        profile: Profile::default(),
        metadata: Metadata::default(),
        uname: Vec::new(),
        processes: BTreeMap::new(),
        walked_for: Vec::new(),
        sampled: Vec::new(),
        epochs: 0,
        late_names: Vec::new(),
        open_waits: BTreeMap::new(),
        waited_until: 0,
        summary: Summary::default(),
    };
    let (mut blocks, mut codec, mut plain) = (Blocks::new(journal)?, Codec::default(), Vec::new());
    while let Some(block) = blocks.next(false)? {
        match codec.unpack(&block.blob, &mut plain).and_then(|()| assembly.add_block(&plain)) {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                assembly.summary.damage = Some(error.in_section("journal").at(block.offset));
                break;
            }
            added => added?,
        }
    }
    assembly.end_waits()?;
    assembly.finish()
}

#[derive(Default)]
struct Process {
    mappings: Vec<Mapping>,
    /// For each user address in its stacks, the frame that it last held and since when.
    owners: HashMap<u64, (FrameId, u64)>,
    /// Changes when one of its addresses changes hands; 0 until it has a sample.
    epoch: u32,
}

struct Assembly {
    size: u64,
    held: Budget,
    records: Budget,
    writer: Writer,
    profile: Profile,
    metadata: Metadata,
    uname: Vec<u8>,
    processes: BTreeMap<u32, Process>,
    /// For each stack, the epoch of the process whose `owners` last took its frames.
    walked_for: Vec<u32>,
    /// For each stack, whether a sample has it.
    sampled: Vec<bool>,
    epochs: u32,
    /// A location, and its function's name, start and size.
    late_names: Vec<[u64; 4]>,
    /// By thread, the waits that have no sample so far, each with the time of its start.
    open_waits: BTreeMap<u32, Sample>,
    waited_until: u64,
    summary: Summary,
}

impl Assembly {
    fn add_block(&mut self, block: &[u8]) -> Result<()> {
        let mut segments = Fields(block);
        while !segments.0.is_empty() {
            let (kind, mut body) = (segments.number()?, Fields(segments.bytes()?));
            // The smallest segments take many times their size in memory.
            if kind == tag::RECORDS { self.records.spend(body.0.len()) } else { self.held.spend(body.0.len() + 64) }?;
            match kind {
                tag::MACHINE => {
                    self.writer.set_machine(body.number()? as u32, body.text()?)?;
                    self.uname = body.bytes()?.to_vec();
                }
                tag::OPTION => {
                    self.metadata.options.push(RawOption { id: body.number()? as u16, data: body.bytes()?.to_vec() })
                }
                tag::FORMAT => self.metadata.add_format(body.text()?, body.bytes()?),
                tag::LINES if body.number()? == u64::from(id::PRINTK) => self.metadata.printk.extend(body.bytes()?),
                tag::LINES => self.metadata.kallsyms.extend(body.bytes()?),
                tag::MAPPING => {
                    let process = self.processes.entry(body.number()? as u32).or_default();
                    process.mappings.push(Mapping {
                        start: body.number()?,
                        end: body.number()?,
                        path: body.text()?.to_owned(),
                    });
                }
                tag::LATE_NAME => {
                    self.late_names.push([body.number()?, body.number()?, body.number()?, body.number()?])
                }
                tag::OPEN_WAIT => {
                    let (event, pid, tid) =
                        (EventId(body.number()? as u32), body.number()? as u32, body.number()? as u32);
                    let (time, ip, stack) = (body.number()?, body.number()?, StackId(body.number()? as u32));
                    self.open_waits.insert(tid, Sample { event, pid, tid, time, ip, stack, ..Sample::default() });
                }
                tag::WAITED_UNTIL => self.waited_until = body.number()?,
                tag::RECORDS => self.add_records(body)?,
                _ => self.profile.tables.decode_segment(kind, body.0, self.size)?,
            }
        }
        Ok(())
    }

    fn add_records(&mut self, mut records: Fields<'_>) -> Result<()> {
        self.profile.index_types();
        self.walked_for.resize(self.profile.stack_count(), 0);
        self.sampled.resize(self.profile.stack_count(), false);
        let mut last_time = 0;
        while !records.0.is_empty() {
            let (cpu, lost, time) = (records.number()? as u32, records.number()?, records.step(&mut last_time)?);
            let payload = records.bytes()?;
            if lost > 0 {
                self.writer.lost(BufferId::TOP, cpu, Lost::Counted(lost))?;
            }
            self.writer.event(BufferId::TOP, cpu, time, payload)?;
            self.waited_until = if self.waited_until == 0 { 0 } else { self.waited_until.max(time) };
            self.summary.events += 1;
            limits::EVENTS.check("events", self.summary.events, self.size)?;
            if let Some(sample) = self.profile.decode_sample(payload, time, cpu) {
                self.add_sample(&sample);
            }
        }
        Ok(())
    }

    /// Gives a sample to each wait that outlasted a recorder that died.
    fn end_waits(&mut self) -> Result<()> {
        let (mut records, mut payload, mut last_time, time) = (Varints::default(), Vec::new(), 0, self.waited_until);
        for wait in std::mem::take(&mut self.open_waits).into_values().filter(|wait| wait.time < time) {
            let Some(kind) = self
                .profile
                .events()
                .get(wait.event.index())
                .filter(|_| wait.stack.index() < self.profile.stack_count())
            else {
                continue;
            };
            events::start_payload(&mut payload, kind.type_id, wait.tid);
            Sample { period: time - wait.time, ..wait }.append_trailer(&mut payload);
            records.number(wait.cpu).number(0u64).step(&mut last_time, time).bytes(&payload);
        }
        self.add_records(Fields(&records.0))
    }

    /// Notes which frame each address of the sample's process holds now.
    fn add_sample(&mut self, sample: &Sample) {
        self.summary.samples += 1;
        if self.open_waits.get(&sample.tid).is_some_and(|wait| wait.time < sample.time) {
            self.open_waits.remove(&sample.tid);
        }
        self.sampled[sample.stack.index()] = true;
        let (tables, process) = (&mut self.profile.tables, self.processes.entry(sample.pid).or_default());
        let (mut stack, mut reused) = (sample.stack, process.epoch == 0);
        while stack != StackId::EMPTY && (reused || self.walked_for[stack.index()] != process.epoch) {
            self.walked_for[stack.index()] = process.epoch;
            let frame;
            (stack, frame) = tables.stacks[stack.index()];
            if !matches!(
                tables.modules[tables.location_of(frame).module.index()].kind,
                ModuleKind::User | ModuleKind::Jit
            ) {
                continue;
            }
            let owner = process.owners.entry(tables.frames[frame.index()].1).or_insert((frame, sample.time));
            if !same_function(tables, owner.0, frame) {
                let changes = [*owner, (frame, sample.time)];
                tables.reuses.extend(changes.map(|(frame, time)| Reuse { pid: sample.pid, time, frame }));
                (*owner, reused) = (changes[1], true);
            }
        }
        if reused {
            self.epochs += 1;
            process.epoch = self.epochs;
        }
    }

    fn finish(mut self) -> Result<Summary> {
        let (metadata, tables) = (&mut self.metadata, &mut self.profile.tables);
        tables.check_depth()?;
        limits::VIEW_BYTES.check("bytes in the names of all frames", tables.spelt_bytes(), self.size)?;
        for [location, name, start, size] in self.late_names {
            if let Some(place) =
                tables.locations.get_mut(location as usize).filter(|_| name < tables.string_ends.len() as u64)
            {
                (place.function, place.into_function, place.function_size) =
                    (name as u32, place.offset.wrapping_sub(start), size);
            }
        }
        tables.reuses.sort_by_key(|reuse| (reuse.pid, reuse.time, reuse.frame));
        tables.reuses.dedup_by_key(|reuse| (reuse.pid, reuse.time, reuse.frame));
        if !self.uname.is_empty() {
            metadata.options.push(TraceOption::Uname(&self.uname).encode(Endian::Little));
        }
        for (pid, process) in self.processes {
            if process.epoch != 0 {
                metadata.options.push(pid_symbols(tables, pid, &process));
            }
            metadata.options.extend(process_maps(pid, process.mappings));
        }
        metadata.options.push(tables.to_option()?);
        let names: BTreeMap<_, _> =
            tables.threads.iter().map(|thread| (thread.tid, tables.string(thread.name))).collect();
        for (tid, name) in names.into_iter().filter(|&(tid, name)| tid as i32 > 0 && !name.trim().is_empty()) {
            writeln!(metadata.cmdlines, "{tid} {}", one_line(name))?;
        }
        write_kallsyms(&self.profile, &mut metadata.kallsyms)?;
        write_stack_texts(&self.profile, &self.sampled, &mut metadata.printk)?;
        drop(self.profile);
        self.writer.finish(self.metadata).map(|()| self.summary)
    }
}

/// Whether two frames at one address have the same line in PID_SYMBOLS. A return address is named by the call before it.
fn same_function(tables: &Tables, a: FrameId, b: FrameId) -> bool {
    let (a, b) = (tables.location_of(a), tables.location_of(b));
    (a.module, a.function) == (b.module, b.function)
}

fn pid_symbols(tables: &Tables, pid: u32, process: &Process) -> RawOption {
    let line = |(&near, &(frame, _)): (&u64, &(FrameId, u64))| {
        let location = tables.location_of(frame);
        let file = &tables.modules[location.module.index()].path;
        Some(SymbolLine {
            file,
            function: tables.name(location.function)?,
            start: near.wrapping_sub(location.into_function),
            near,
        })
    };
    SymbolLine::to_option(pid, process.owners.iter().filter_map(line).collect())
}

/// The mappings that were not replaced by later ones, since PROCMAPS has no notion of time.
fn process_maps(pid: u32, mappings: Vec<Mapping>) -> Option<RawOption> {
    let program = mappings.first()?.path.clone();
    let mut kept = BTreeMap::<u64, Mapping>::new();
    for mapping in mappings.into_iter().rev().filter(|mapping| mapping.start < mapping.end) {
        // A later mapping may cover only part of this one.
        let later = kept.range(..mapping.end).rev().map(|(_, later)| (later.start, later.end));
        let covered: Vec<_> = later.take_while(|later| later.1 > mapping.start).collect();
        let mut end = mapping.end;
        for (later_start, later_end) in covered.into_iter().chain([(0, mapping.start)]) {
            if later_end < end {
                kept.insert(later_end, Mapping { start: later_end, end, path: mapping.path.clone() });
            }
            end = later_start;
        }
    }
    Some(
        TraceOption::ProcMaps(ProcessMaps { pid, program, mappings: kept.into_values().collect() })
            .encode(Endian::Little),
    )
}

fn one_line(text: &str) -> String {
    text.replace(|c: char| c.is_control(), "?")
}

fn write_kallsyms(profile: &Profile, out: &mut Vec<u8>) -> Result<()> {
    let frames = (0..profile.tables.frames.len() as u32).map(|frame| profile.frame(FrameId(frame)));
    let kernel = frames.filter(|frame| frame.module.kind == ModuleKind::Kernel);
    let symbols: BTreeSet<_> =
        kernel.filter_map(|frame| Some((frame.function_start, frame.function?, frame.module.file_name()))).collect();
    for (start, name, module) in symbols {
        write!(out, "{start:016x} t {}", one_line(name).replace(' ', "_"))?;
        let module = module.trim_matches(['[', ']']).split('.').next().unwrap_or_default();
        if !matches!(module, "" | "kernel" | "vmlinux") {
            write!(out, "\t[{}]", one_line(module))?;
        }
        out.push(b'\n');
    }
    Ok(())
}

/// The printk entries that stock tools print for a sample's stack: names from the leaf up, as many as there is room for.
fn write_stack_texts(profile: &Profile, sampled: &[bool], out: &mut Vec<u8>) -> Result<()> {
    let stacks = (0..).zip(sampled).filter(|(_, sampled)| **sampled).map(|(id, _)| StackId(id));
    let room = (TEXT_BUDGET / stacks.clone().count().max(1)).clamp(TEXT_BYTES.0, TEXT_BYTES.1);
    let mut text = String::new();
    for stack in stacks {
        text.clear();
        for frame in profile.frames(stack) {
            if !text.is_empty() {
                text += CALLED_BY;
            }
            if text.len() >= room {
                text += AND_MORE;
                break;
            }
            let name = frame.label();
            let kept = name.floor_char_boundary((room / 4).max(TEXT_BYTES.0));
            text += &name[..kept];
            text += if kept < name.len() { AND_MORE } else { "" };
        }
        if text.bytes().any(|byte| byte < b' ') {
            text = one_line(&text);
        }
        // Readers drop a final `\n`, so one that belongs to a name gets another.
        writeln!(out, "{:#x} : \"{text}{}\"", stack.0, if text.ends_with("\\n") { "\\n" } else { "" })?;
    }
    Ok(())
}
