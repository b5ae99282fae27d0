//! Whole traces as text, made on all cores.

use std::io::Write;
use std::ops::RangeInclusive;

use super::cache::Cache;
use super::kind::{Kinds, Workspace};
use super::line::Lines;
use super::out::{Out, Snippet};
use super::sequence::{LearnedNames, Plan, Sequencer};
use super::time::Times;
use super::{Filter, Style};
use crate::expr::Load;
use crate::read::{Events, Stream, Trace};
use crate::{Error, ErrorKind, Metered, Result, limits};

/// Events in a batch. Their text should fit in a core's cache.
const BATCH: usize = 4096;
/// The same for a profile, where an event has a line for each frame.
const SAMPLE_BATCH: usize = 128;
/// The text after which a batch is written out before more of it is made.
const ENOUGH_TEXT: usize = limits::EVENT_TEXT_BYTES / 4;

/// Which lines a [`Report`] has, and which columns. The default is that of `trace-cmd report`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReportSettings {
    /// How each event is turned into text.
    pub style: Style,
    /// Narrow columns for the task and the CPU: `-l`.
    pub latency_format: bool,
    /// A column with the time since the line before: `--ts-diff`.
    pub time_differences: bool,
    /// A warning for each line whose time is before that of the line before: `--ts-check`.
    pub check_times: bool,
    /// The latency of each wake-up, and a summary at the end: `-w`.
    pub wakeups: bool,
    /// Leaves out events in hard interrupts: `-I`.
    pub hide_interrupts: bool,
    /// Leaves out events in soft interrupts: `-S`.
    pub hide_soft_interrupts: bool,
    /// Only the events of these CPUs.
    pub cpus: Option<Vec<RangeInclusive<u32>>>,
    /// Only the events at or after this time.
    pub from: Option<u64>,
    /// Only the events at or before this time.
    pub to: Option<u64>,
}

/// One trace of a report.
pub(super) struct Source {
    pub kinds: Kinds,
    pub filter: Filter,
    pub learned: LearnedNames,
    pub kernel_stack: Option<u16>,
    pub user_stack: Option<u16>,
    /// The columns that some kernels add to the flags.
    pub more_flags: Vec<Load>,
    /// The unit of `--ts-diff`.
    pub differences: Times,
}

/// One stream of a report.
pub(super) struct Lane<'a> {
    pub source: &'a Source,
    /// The place of its trace, and of its buffer there.
    pub buffer: (usize, usize),
    /// What its lines start with, if the report has more than one buffer.
    pub label: Option<Snippet>,
    pub cpu: u32,
    pub shown: bool,
}

/// The work on one batch.
#[derive(Default)]
struct Job<'a> {
    plan: Plan<'a>,
    space: Workspace,
    /// The first line that has no text yet.
    next: usize,
}

/// The events of one or more traces in time order, a line each, as `trace-cmd report` prints them.
pub struct Report {
    inputs: Vec<Filter>,
    settings: ReportSettings,
}

impl Report {
    /// A report of the events that pass each filter, from that filter's trace.
    pub fn new(inputs: Vec<Filter>, settings: ReportSettings) -> Self {
        Self { inputs, settings }
    }

    /// Writes the text. Damage is passed over and listed by [`Trace::damage`].
    pub fn write(self, out: &mut (dyn Write + Send), mut warn: impl FnMut(&str) + Send) -> Result<()> {
        let settings = &self.settings;
        let traces: Vec<Trace> = self.inputs.iter().map(|filter| filter.trace().clone()).collect();
        let mut out = Metered::for_events(out, &traces);
        let steps = limits::PRINT_STEPS.budget("steps of print formats", traces.iter().map(Trace::size).sum());
        let mut emit = |text: &[u8]| out.write_all(text).map_err(|error| Error::io("cannot write the report", error));
        if let Some(trace) = traces.iter().find(|trace| trace.is_latency()) {
            if traces.len() > 1 {
                return Err(Error::invalid(format!(
                    "{} is a latency trace, which is text and cannot be merged",
                    trace.name()
                )));
            }
            let ReportSettings { cpus, from, to, hide_interrupts, hide_soft_interrupts, .. } = settings;
            if !self.inputs[0].is_empty()
                || cpus.is_some()
                || from.or(*to).is_some()
                || hide_interrupts | hide_soft_interrupts
            {
                warn("a latency trace is only text, so nothing is filtered out of it");
            }
            emit(format!("cpus={}\n", trace.cpus()).as_bytes())?;
            return trace.latency_text(&mut emit).and_then(|()| emit(b"\n"));
        }
        let labels = Labels::new(&traces);
        emit(labels.headings().as_bytes())?;

        let sources: Vec<_> =
            self.inputs.into_iter().map(|filter| Source::new(filter, &traces, &settings.style)).collect();
        let mut events = Events::new(&traces, |_| true);
        if sources.iter().all(Source::ignores_unwanted_events) {
            events = events.thinned(|trace, id| sources[trace].wants(id));
        }
        let lane = |stream: Stream| Lane {
            source: &sources[stream.trace],
            buffer: (stream.trace, stream.buffer),
            label: labels.of(stream).map(|label| Snippet::new(label.as_bytes())),
            cpu: stream.cpu,
            shown: settings.cpus.as_ref().is_none_or(|cpus| cpus.iter().any(|range| range.contains(&stream.cpu))),
        };
        let lanes: Vec<_> = events.streams().map(lane).collect();
        settings.from.into_iter().for_each(|time| events.seek(time));
        settings.to.into_iter().for_each(|time| events.stop_after(time));

        let (mut sequencer, lines) = (Sequencer::new(settings, &sources, &lanes), Lines { settings, lanes: &lanes });
        let make_text = |batch: &_, job: &mut Job<'_>| {
            job.space.out.clear();
            job.next = Cache::with(|cache| lines.write(&mut job.space, cache, batch, &job.plan, job.next, ENOUGH_TEXT));
            if job.space.out.is_overfull() {
                let message =
                    format!("an event's text is past the limit of {} bytes", limits::EVENT_TEXT_BYTES - ENOUGH_TEXT);
                return Err(Error::new(ErrorKind::Limit, message));
            }
            Ok(())
        };
        events.pipeline(
            if sources.iter().all(|source| source.kinds.kernel.profile().events().is_empty()) {
                BATCH
            } else {
                SAMPLE_BATCH
            },
            Job::default,
            |batch, job| {
                job.next = 0;
                sequencer.plan(batch, &mut job.plan);
                if sources.iter().any(|source| source.kinds.has_costly()) {
                    steps.spend(job.plan.lines.iter().map(|line| line.kind.excess_steps).sum())?;
                }
                Ok(())
            },
            make_text,
            |batch, job| {
                let warnings = sources.iter().flat_map(|source| source.kinds.take_warnings());
                warnings.chain(job.plan.warnings.drain(..)).for_each(|warning| warn(&warning));
                emit(job.space.out.text())?;
                while job.next < job.plan.lines.len() {
                    make_text(batch, job)?;
                    emit(job.space.out.text())?;
                }
                Ok(())
            },
        )?;
        if sequencer.hidden_losses > 0 {
            warn(&format!(
                "events were dropped at {} more places, before events that are filtered out",
                sequencer.hidden_losses
            ));
        }
        let mut summary = Out::default();
        sequencer.wakeups.summarize(&mut summary);
        emit(summary.text())
    }
}

impl Source {
    fn new(filter: Filter, traces: &[Trace], style: &Style) -> Self {
        let (trace, formats) = (filter.trace(), filter.trace().formats());
        let mut kinds = Kinds::new(trace, style.clone());
        kinds.kernel.adopt_guests(traces);
        let any = formats.names().next().and_then(|(id, ..)| formats.get(id)).filter(|_| !style.raw);
        let more_flags = ["common_migrate_disable", "common_lock_depth"].map(|name| kinds.kernel.load(any?, name));
        let in_microseconds =
            trace.clock_name().is_some() && trace.clock_settings().ticks_per_second.is_none() && !style.nanoseconds;
        Self {
            kinds,
            learned: LearnedNames::default(),
            kernel_stack: formats.find("ftrace:kernel_stack").map(|format| format.id),
            user_stack: formats.find("ftrace:user_stack").map(|format| format.id),
            more_flags: more_flags.into_iter().flatten().collect(),
            differences: if in_microseconds { Times::Microseconds } else { Times::Nanoseconds },
            filter,
        }
    }

    fn wants(&self, id: u16) -> bool {
        self.filter.may_pass(id) || [self.kernel_stack, self.user_stack].contains(&Some(id))
    }

    /// Whether the filter names some kinds of event, and their text does not depend on the others. A call is a leaf
    /// only if no event of any kind comes before its exit.
    fn ignores_unwanted_events(&self) -> bool {
        let mut wanted = self.filter.trace().formats().names().filter(|&(id, ..)| self.filter.may_pass(id));
        self.filter.includes() && !wanted.any(|(.., name)| matches!(name, "funcgraph_entry" | "fgraph_retaddr_entry"))
    }
}

/// The column that tells buffers apart: an instance's name, or with several files, a file's.
struct Labels<'a> {
    traces: &'a [Trace],
    width: usize,
}

impl<'a> Labels<'a> {
    fn new(traces: &'a [Trace]) -> Self {
        let mut labels = Self { traces, width: 0 };
        let buffers = traces
            .iter()
            .enumerate()
            .flat_map(|(at, trace)| (0..trace.buffers().len()).map(move |buffer| (at, buffer)));
        labels.width = buffers.map(|(trace, buffer)| labels.name(trace, buffer).len()).max().unwrap_or(0);
        labels
    }

    fn name(&self, trace: usize, buffer: usize) -> &'a str {
        match (&self.traces[trace], buffer) {
            (trace, 0) if self.traces.len() > 1 => {
                trace.name().rsplit(std::path::is_separator).next().unwrap_or_default()
            }
            (trace, _) => &trace.buffers()[buffer].name,
        }
    }

    fn aligned(name: &str, width: usize) -> String {
        format!("{}{name}{} ", " ".repeat(width - name.len()), if name.is_empty() { ' ' } else { ':' })
    }

    fn of(&self, stream: Stream) -> Option<String> {
        (self.width > 0).then(|| Self::aligned(self.name(stream.trace, stream.buffer), self.width))
    }

    /// The first line of each trace. Its label is aligned with the names that have been met by then.
    fn headings(&self) -> String {
        let mut width = (0..self.traces.len()).map(|trace| self.name(trace, 0).len()).max().unwrap_or(0);
        let mut text = String::new();
        for (index, trace) in self.traces.iter().enumerate() {
            if self.traces.len() > 1 {
                text += &Self::aligned(self.name(index, 0), width);
            }
            text += &format!("cpus={}\n", trace.cpus());
            width = trace.buffers().iter().map(|buffer| buffer.name.len()).fold(width, Ord::max);
        }
        text
    }
}
