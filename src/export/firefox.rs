//! The Firefox Profiler's processed format: threads with samples, events as markers, and counters.

use std::io::{BufWriter, Write};

use foldhash::HashMap;
use fxprof_processed_profile as fx;

use super::Source;
use crate::print::{Printer, Style};
use crate::profile::{Count, EventKind, NodeKind, Sample, Sampler, Selection, StackId, Totals, Unit};
use crate::{Error, ErrorKind, Event, Result, limits};

/// About what a thread and a node of its stacks take in memory.
const THREAD_BYTES: usize = 2048;
const NODE_BYTES: usize = 160;

/// A marker with the CPU and the text of an event.
struct Marker {
    name: fx::StringHandle,
    category: fx::CategoryHandle,
    text: fx::StringHandle,
    cpu: u32,
}

const fn marker_field(
    key: &'static str,
    label: &'static str,
    format: fx::MarkerFieldFormat,
) -> fx::StaticSchemaMarkerField {
    fx::StaticSchemaMarkerField { key, label, format, flags: fx::MarkerFieldFlags::SEARCHABLE }
}

impl fx::StaticSchemaMarker for Marker {
    const UNIQUE_MARKER_TYPE_NAME: &'static str = "TraceEvent";
    const TABLE_LABEL: Option<&'static str> = Some("{marker.data.text}");
    const FIELDS: &'static [fx::StaticSchemaMarkerField] = &[
        marker_field("text", "Text", fx::MarkerFieldFormat::String),
        marker_field("cpu", "CPU", fx::MarkerFieldFormat::Integer),
    ];

    fn name(&self, _: &mut fx::Profile) -> fx::StringHandle {
        self.name
    }

    fn category(&self, _: &mut fx::Profile) -> fx::CategoryHandle {
        self.category
    }

    fn string_field_value(&self, _: u32) -> fx::StringHandle {
        self.text
    }

    fn number_field_value(&self, _: u32) -> f64 {
        self.cpu.into()
    }
}

struct Thread {
    handle: fx::ThreadHandle,
    name: String,
    stacks: HashMap<StackId, fx::StackHandle>,
    /// Time that earlier samples had beyond a whole number of intervals.
    remainder: u64,
}

struct Converter {
    out: fx::Profile,
    sampler: Sampler,
    totals: Totals,
    /// The nanoseconds that a weight of 1 stands for, and the time of the first event.
    interval: u64,
    start: u64,
    categories: HashMap<String, fx::CategoryHandle>,
    /// The process of each thread that is known.
    process_ids: HashMap<u32, u32>,
    processes: HashMap<u32, fx::ProcessHandle>,
    threads: HashMap<u32, Thread>,
    counters: HashMap<String, fx::CounterHandle>,
    /// About how much memory the threads, their stacks and the texts of markers take.
    bytes: usize,
}

/// Writes the samples that `selection` takes as samples, and all other events as markers. Times count from the first.
///
/// The viewer holds a profile in memory, so there may be at most [`limits::FIREFOX_EVENTS`].
pub fn firefox(source: Source<'_>, selection: &Selection, out: impl Write) -> Result<()> {
    let (trace, mut events) = (source.trace, source.events()?);
    let totals = Totals::read(trace, &Selection { from: source.from, to: source.to, ..selection.clone() }, &|_| ())?;
    if totals.event_count > limits::FIREFOX_EVENTS {
        let limit = format!(
            "{} events are past the limit of {} for the Firefox Profiler",
            totals.event_count,
            limits::FIREFOX_EVENTS
        );
        return Err(Error::new(
            ErrorKind::Limit,
            format!("{limit}; choose a time with --from and --until, or use --to perfetto"),
        ));
    }
    let on_cpu = totals.totals.iter().find(|total| totals.profile.events()[total.event.index()].kind == EventKind::Cpu);
    let sampled = on_cpu.and_then(|total| Some(totals.nanoseconds(total)? / total.count));
    let interval = sampled.unwrap_or(if totals.unit == Unit::Nanoseconds { 1000 } else { 1_000_000 }).max(1);
    let title = trace.name().rsplit('/').next().unwrap_or_default();
    let mut profile = fx::Profile::new(
        title,
        fx::ReferenceTimestamp::from_millis_since_unix_epoch(0.0),
        fx::SamplingInterval::from_nanos(interval),
    );
    profile.set_symbolicated(true);
    let known = totals
        .totals
        .iter()
        .map(|total| (total.tid, total.pid))
        .chain(totals.profile.threads().map(|(_, pid, tid, _)| (tid, pid)));
    let mut converter = Converter {
        out: profile,
        sampler: Sampler::new(trace, events.streams().len()).within(source.from, source.to),
        interval,
        start: totals.span.0,
        process_ids: known.collect(),
        totals,
        categories: HashMap::default(),
        processes: HashMap::default(),
        threads: HashMap::default(),
        counters: HashMap::default(),
        bytes: 0,
    };
    let (mut printer, mut samples) = (Printer::new(trace, Style::default()), Vec::new());
    for seen in 0u64.. {
        let Some(event) = events.next_readable() else { break };
        converter.sampler.add(&event, &mut samples);
        converter.add_event(&event, &mut printer);
        samples.drain(..).for_each(|sample| converter.add_sample(&sample));
        limits::VIEW_BYTES.check(
            "bytes in a profile for the Firefox Profiler",
            converter.bytes as u64,
            trace.size(),
        )?;
        if seen % (1 << 14) == 0 {
            (source.progress)(events.progress());
        }
    }
    converter.sampler.finish(&mut samples);
    converter.sampler.finish_waits(events, &mut samples);
    samples.iter().for_each(|sample| converter.add_sample(sample));
    let mut out = BufWriter::with_capacity(256 << 10, out);
    serde_json::to_writer(&mut out, &converter.out).map_err(std::io::Error::from)?;
    Ok(out.flush()?)
}

impl Converter {
    fn time(&self, time: u64) -> fx::Timestamp {
        fx::Timestamp::from_nanos_since_reference(time.saturating_sub(self.start))
    }

    fn category(&mut self, name: &str, colour: fx::CategoryColor) -> fx::CategoryHandle {
        // The viewer keeps a category in a byte.
        const MOST: usize = 200;
        match self.categories.get(name) {
            Some(&category) => category,
            None if self.categories.len() == MOST => fx::CategoryHandle::OTHER,
            None => *self.categories.entry(name.to_owned()).or_insert(self.out.add_category(name, colour)),
        }
    }

    fn thread(&mut self, tid: u32, time: u64) -> fx::ThreadHandle {
        let (pid, start) = (self.process_ids.get(&tid).copied().unwrap_or(tid), self.time(self.start));
        let name = self.sampler.thread_name(tid, time);
        let thread = self.threads.entry(tid).or_insert_with(|| {
            self.bytes += THREAD_BYTES;
            let process = *self
                .processes
                .entry(pid)
                .or_insert_with(|| self.out.add_process(self.sampler.thread_name(pid, time), pid, start));
            Thread {
                handle: self.out.add_thread(process, tid, start, tid == pid),
                name: String::new(),
                stacks: HashMap::default(),
                remainder: 0,
            }
        });
        if thread.name != name {
            name.clone_into(&mut thread.name);
            self.out.set_thread_name(thread.handle, name);
            if let Some(&process) = self.processes.get(&tid) {
                self.out.set_process_name(process, name);
            }
        }
        thread.handle
    }

    fn stack(&mut self, sample: &Sample) -> Option<fx::StackHandle> {
        let thread = self.thread(sample.tid, sample.time);
        let kinds = [
            ("User", fx::CategoryColor::Yellow),
            ("Inlined", fx::CategoryColor::LightGreen),
            ("Kernel", fx::CategoryColor::Orange),
            ("JIT", fx::CategoryColor::Green),
        ];
        let [user, inline, kernel, jit] = kinds.map(|(name, colour)| self.category(name, colour));
        let (profile, known) = (self.sampler.profile(), &mut self.threads.get_mut(&sample.tid)?.stacks);
        let (mut stack, mut missing) = (sample.stack, Vec::new());
        while let Some((callers, frame)) = profile.split(stack).filter(|_| !known.contains_key(&stack)) {
            missing.push((std::mem::replace(&mut stack, callers), frame));
        }
        let mut handle = known.get(&stack).copied();
        for (stack, frame) in missing.into_iter().rev() {
            for frame in profile.expand(frame).rev() {
                let category = match NodeKind::of(&frame) {
                    NodeKind::User => user,
                    NodeKind::Inline => inline,
                    NodeKind::Kernel => kernel,
                    NodeKind::Jit => jit,
                    NodeKind::Other => fx::CategoryHandle::OTHER,
                };
                let name = frame.label();
                self.bytes += NODE_BYTES + name.len() / 8;
                let label = fx::Frame::Label(self.out.intern_string(&name));
                let frame = self.out.intern_frame(
                    thread,
                    fx::FrameInfo { frame: label, category_pair: category.into(), flags: fx::FrameFlags::empty() },
                );
                handle = Some(self.out.intern_stack(thread, handle, frame));
            }
            known.extend(handle.map(|handle| (stack, handle)));
        }
        handle
    }

    fn is_chosen(&self, sample: &Sample) -> bool {
        self.totals.unit != Unit::Events
            && self.totals.events.contains(&self.sampler.profile().events()[sample.event.index()].name)
    }

    fn add_sample(&mut self, sample: &Sample) {
        if !self.is_chosen(sample) {
            return;
        }
        let stack = self.stack(sample);
        let (info, time) = (&self.sampler.profile().events()[sample.event.index()], self.time(sample.time));
        let (nanoseconds, Some(thread)) =
            (info.nanoseconds(sample.period).unwrap_or(0), self.threads.get_mut(&sample.tid))
        else {
            return;
        };
        let mut weight =
            if self.totals.unit == Unit::Periods { sample.period.clamp(1, i32::MAX as u64) as i32 } else { 1 };
        if matches!(info.kind, EventKind::Blocked | EventKind::Call) {
            let due = thread.remainder.saturating_add(nanoseconds);
            (weight, thread.remainder) = ((due / self.interval).min(i32::MAX as u64) as i32, due % self.interval);
        }
        let on_cpu = fx::CpuDelta::from_nanos(if info.kind == EventKind::Blocked { 0 } else { nanoseconds });
        self.out.add_sample(thread.handle, time, stack, on_cpu, weight);
    }

    fn add_event(&mut self, event: &Event<'_>, printer: &mut Printer) {
        let instant = fx::MarkerTiming::Instant(self.time(event.time()));
        if let Some(lost) = event.lost() {
            let text = lost.count().map_or("an unknown number".to_owned(), |count| count.to_string());
            self.add_marker(event, ("Lost", "Lost events"), &text, instant.clone());
        }
        if let Some(count) = self.sampler.profile().count(event) {
            self.add_count(&count);
        }
        let sample = self.sampler.profile().sample(event);
        let kind = sample.map(|sample| self.sampler.profile().events()[sample.event.index()].kind);
        if sample.is_some_and(|sample| self.is_chosen(&sample))
            && matches!(kind, Some(EventKind::Cpu | EventKind::Other))
        {
            return;
        }
        let (timing, text) = match sample.zip(kind) {
            Some((sample, EventKind::Blocked)) => {
                let asleep = self.time(sample.time.saturating_sub(sample.period));
                (fx::MarkerTiming::Interval(asleep, self.time(sample.time)), "".into())
            }
            Some((sample, EventKind::Cpu | EventKind::Other)) => (instant, format!("period={}", sample.period).into()),
            _ => (instant, String::from_utf8_lossy(printer.text(event))),
        };
        let names = event.format().map_or(("unknown", "unknown"), |format| (&format.system, &format.name));
        let (thread, marker) = self.add_marker(event, names, &text, timing);
        let stack = sample.and_then(|sample| self.stack(&sample));
        self.out.set_marker_stack(thread, marker, stack);
    }

    fn add_marker(
        &mut self,
        event: &Event<'_>,
        (system, name): (&str, &str),
        text: &str,
        timing: fx::MarkerTiming,
    ) -> (fx::ThreadHandle, fx::MarkerHandle) {
        let (thread, category) =
            (self.thread(event.pid() as u32, event.time()), self.category(system, fx::CategoryColor::Blue));
        self.bytes += text.len();
        let marker = Marker {
            name: self.out.intern_string(name),
            category,
            text: self.out.intern_string(text),
            cpu: event.cpu(),
        };
        (thread, self.out.add_marker(thread, timing, marker))
    }

    fn add_count(&mut self, count: &Count<'_>) {
        // A counter belongs to a process, and the viewer shows it under that process's main thread.
        let pid = count.thread.map_or(0, |tid| self.process_ids.get(&tid).copied().unwrap_or(tid));
        self.thread(pid, count.time);
        let (start, time, Some(&process)) = (self.time(self.start), self.time(count.time), self.processes.get(&pid))
        else {
            return;
        };
        let counter = *self.counters.entry(super::counter_name(count)).or_insert_with_key(|name| {
            let counter = self.out.add_counter(process, name, "Counter", name);
            self.out.add_counter_sample(counter, start, 0.0, 0);
            counter
        });
        self.out.add_counter_sample(counter, time, count.scaled() as f64, 0);
    }
}
