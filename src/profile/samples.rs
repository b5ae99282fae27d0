//! Going through all the stacks of any trace, and adding them up.

use foldhash::HashMap;

use super::ftrace::{FtraceSamples, event_name};
use super::tables::StringId;
use super::{Builder, EventId, EventInfo, EventKind, NameLearner, Profile, Sample, StackId};
use crate::format::Lost;
use crate::{Error, Event, Events, Result, Trace};

/// A stretch of time, with both its ends.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Span(u64, u64);

impl Span {
    pub const ALL: Self = Self(0, u64::MAX);

    fn holds(self, time: u64) -> bool {
        (self.0..=self.1).contains(&time)
    }

    /// How much of something that lasted until `end` lies in it.
    #[inline]
    pub fn part(self, end: u64, duration: u64) -> u64 {
        if self == Self::ALL {
            duration
        } else {
            end.min(self.1).saturating_sub(end.saturating_sub(duration).max(self.0))
        }
    }
}

/// Makes samples of a trace's events: perf's own, ftrace's stacks, and the calls that function_graph timed.
pub struct Sampler {
    builder: Builder,
    ftrace: FtraceSamples,
    names: NameLearner,
    /// Whether ftrace's stacks are past their limit, which the trace lists as damage. No more are taken then.
    is_full: bool,
    /// The time that waits are cut to.
    span: Span,
}

impl Sampler {
    /// Prepares for the events of a cursor over `trace` that has this many streams.
    pub fn new(trace: &Trace, streams: usize) -> Self {
        let profile = Profile::read(trace);
        Self {
            ftrace: FtraceSamples::new(trace, &profile, streams),
            builder: Builder::extending(profile),
            names: NameLearner::new(trace),
            is_full: false,
            span: Span::ALL,
        }
    }

    /// Cuts waits and calls to a span of time. A wait's sample is at its end, so those that outlast the span come with
    /// [`finish_waits`](Self::finish_waits).
    #[must_use]
    pub(crate) fn within(mut self, from: Option<u64>, to: Option<u64>) -> Self {
        self.span = Span(from.unwrap_or(0), to.unwrap_or(u64::MAX));
        self.ftrace.span = self.span;
        self
    }

    fn is_of_kind(&self, sample: &Sample, kind: EventKind) -> bool {
        self.profile().events().get(sample.event.index()).is_some_and(|event| event.kind == kind)
    }

    fn cut(&self, wait: Sample) -> Sample {
        Sample { time: wait.time.min(self.span.1), period: self.span.part(wait.time, wait.period), ..wait }
    }

    /// Whether some of a sample lies in the span.
    #[inline]
    fn touches(&self, sample: &Sample) -> bool {
        self.span.holds(sample.time) || sample.period > 0 && self.is_of_kind(sample, EventKind::Call)
    }

    /// Reads on from the end of the span, and appends the waits that were still going on there.
    pub(crate) fn finish_waits(&self, mut events: Events, samples: &mut Vec<Sample>) {
        let has_waits = self.profile().events().iter().any(|event| event.kind == EventKind::Blocked);
        events.stop_after(u64::MAX);
        while has_waits && let Some(event) = events.next_readable() {
            let wait = self.profile().sample(&event).filter(|sample| self.is_of_kind(sample, EventKind::Blocked));
            samples.extend(wait.map(|wait| self.cut(wait)).filter(|wait| wait.period > 0));
        }
    }

    /// Leaves out the calls that function_graph timed.
    #[must_use]
    pub fn without_calls(mut self) -> Self {
        self.ftrace.ignore_calls();
        self
    }

    /// The stacks so far. Those of ftrace are added as they are met.
    pub fn profile(&self) -> &Profile {
        self.builder.profile()
    }

    /// The name that a thread has at a time, as far as the events so far tell.
    pub fn thread_name(&self, tid: u32, time: u64) -> &str {
        self.profile().thread_name(tid, time).unwrap_or_else(|| self.names.get(tid as i32))
    }

    /// Takes in the next event, and appends the samples that it completes.
    #[inline]
    pub fn add(&mut self, event: &Event<'_>, samples: &mut Vec<Sample>) {
        if self.profile().is_sample_type(event.type_id()) {
            let cut = |sample| {
                if self.span.0 > 0 && self.is_of_kind(&sample, EventKind::Blocked) { self.cut(sample) } else { sample }
            };
            return samples.extend(self.profile().sample(event).map(cut));
        }
        self.names.learn(event);
        if !self.is_full {
            let stacks = self.profile().stack_count();
            self.ftrace.add(&mut self.builder, event, samples);
            self.is_full = self.profile().stack_count() > stacks
                && event.trace().tolerate(self.profile().check_stack_count(event.trace())).is_none();
        }
    }

    /// Appends the sample that an earlier event began, if it still waits for the next event of its stream.
    pub(super) fn complete(&mut self, event: &Event<'_>, samples: &mut Vec<Sample>) {
        self.ftrace.complete(&mut self.builder, event, samples);
    }

    /// Appends the samples that were waiting for more events.
    pub fn finish(&mut self, samples: &mut Vec<Sample>) {
        self.ftrace.finish(&mut self.builder, samples);
    }
}

/// Which samples to take. The default takes those of a trace's main kind.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// The earliest time.
    pub from: Option<u64>,
    /// The latest time.
    pub to: Option<u64>,
    /// Threads by id or by name; all if it is empty.
    pub threads: Vec<String>,
    /// Processes; all if it is empty.
    pub pids: Vec<u32>,
    /// Kinds of sample by name, with or without the system and perf's modifiers.
    pub events: Vec<String>,
}

/// The samples of one kind that one thread had in one stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Total {
    /// Their kind.
    pub event: EventId,
    /// The process.
    pub pid: u32,
    /// The thread.
    pub tid: u32,
    /// The stack.
    pub stack: StackId,
    /// How many they are.
    pub count: u64,
    /// The sum of their periods.
    pub period: u64,
    pub(super) thread_name: StringId,
}

/// What weights are counted in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Samples, or stacks of ftrace.
    Samples,
    /// Events, in a trace that has no stacks.
    Events,
    /// The events that samples stand for, such as page faults.
    Periods,
    /// Nanoseconds, where there is blocked time or function_graph.
    Nanoseconds,
}

impl Unit {
    /// The unit of what [`shown`](Self::shown) gives.
    pub fn name(self) -> &'static str {
        match self {
            Self::Samples => "samples",
            Self::Events | Self::Periods => "events",
            Self::Nanoseconds => "microseconds",
        }
    }

    /// A weight as it is shown: times in microseconds.
    pub fn shown(self, weight: u64) -> u64 {
        if self == Self::Nanoseconds { weight.saturating_add(500) / 1000 } else { weight }
    }
}

/// The chosen samples of a trace, added up by thread and stack.
pub struct Totals {
    /// The stacks that the totals refer to.
    pub profile: Profile,
    /// The totals, in the order of their first samples.
    pub totals: Vec<Total>,
    /// What [`weight`](Self::weight) is counted in.
    pub unit: Unit,
    /// The names of the kinds of sample that were taken.
    pub events: Vec<String>,
    /// The names of the others that the trace has.
    pub other_events: Vec<String>,
    /// The samples or events that were lost, as far as they were counted.
    pub lost: u64,
    /// The number of events of any kind in the time that was chosen.
    pub event_count: u64,
    /// The times of the first and the last event.
    pub span: (u64, u64),
    /// The bytes in the trace, which the limits go by.
    pub(crate) input_size: u64,
}

#[derive(Default)]
struct Adder {
    totals: Vec<Total>,
    places: HashMap<(EventId, u32, u32, StringId, StackId), usize>,
    /// The name of the last sample's thread, which the next one mostly shares.
    last_name: StringId,
}

impl Adder {
    #[inline]
    fn add_all(&mut self, sampler: &mut Sampler, samples: &mut Vec<Sample>) {
        for sample in samples.drain(..) {
            if sampler.touches(&sample) {
                self.add(sampler, &sample, 1);
            }
        }
    }

    #[inline]
    fn add(&mut self, sampler: &mut Sampler, sample: &Sample, count: u64) {
        let name = sampler.thread_name(sample.tid, sample.time);
        if name != sampler.profile().tables.string(self.last_name) {
            let name = name.to_owned();
            self.last_name = sampler.builder.string(&name);
        }
        let (Sample { event, pid, tid, stack, .. }, thread_name) = (*sample, self.last_name);
        let place = *self.places.entry((event, pid, tid, thread_name, stack)).or_insert_with(|| {
            self.totals.push(Total { event, pid, tid, stack, thread_name, ..Total::default() });
            self.totals.len() - 1
        });
        let total = &mut self.totals[place];
        (total.count, total.period) = (total.count + count, total.period.saturating_add(sample.period));
    }
}

impl Totals {
    /// Adds up a trace's samples. In a trace with no stacks, each event is a stack of its own name.
    pub fn read(trace: &Trace, selection: &Selection, progress: &(dyn Fn(f64) + Sync)) -> Result<Self> {
        let mut events = trace.events();

        let mut sampler = Sampler::new(trace, events.streams().len()).within(selection.from, selection.to);
        // A call's callers and its length are only known from records that may lie far outside the span.
        if sampler.span != Span::ALL && !sampler.ftrace.has_calls() {
            events.seek(sampler.span.0);
            events.stop_after(sampler.span.1);
        }
        let (mut adder, mut samples, mut lost, mut span) = (Adder::default(), Vec::new(), 0u64, None);
        let (mut counts, mut seen) = (HashMap::<(u16, i32), u64>::default(), 0u64);
        while let Some(event) = events.next_readable() {
            sampler.add(&event, &mut samples);
            adder.add_all(&mut sampler, &mut samples);
            if !sampler.span.holds(event.time()) {
                continue;
            }
            if adder.totals.is_empty() || !selection.events.is_empty() {
                *counts.entry((event.type_id(), event.pid())).or_default() += 1;
            }
            lost = lost.saturating_add(event.lost().and_then(Lost::count).unwrap_or(0));
            span.get_or_insert((event.time(), 0)).1 = event.time();
            seen += 1;
            if seen % (1 << 16) == 0 {
                progress(events.progress());
            }
        }
        sampler.finish(&mut samples);
        sampler.finish_waits(events, &mut samples);
        adder.add_all(&mut sampler, &mut samples);
        let span = span.unwrap_or_default();

        let (mut chosen, mut others) = choose(sampler.profile(), &adder.totals, &selection.events);
        // A profile with no samples in the selection is empty, however many context switches it has.
        let is_profile =
            sampler.profile().events().iter().any(|event| matches!(event.kind, EventKind::Cpu | EventKind::Other));
        let counting = chosen.is_empty() && (!is_profile || !selection.events.is_empty());
        if counting {
            let mut counts: Vec<_> = counts.into_iter().collect();
            counts.sort_unstable();
            adder = Adder::default();
            for counts in counts.chunk_by(|a, b| a.0.0 == b.0.0) {
                let (type_id, name) = (counts[0].0.0, event_name(trace, counts[0].0.0));
                let frame = sampler.builder.marker(&name);
                let stack = sampler.builder.push(StackId::EMPTY, frame);
                let event =
                    sampler.builder.event(EventInfo { name, kind: EventKind::Stack, type_id, ..EventInfo::default() });
                for &((_, tid), count) in counts {
                    let sample = Sample {
                        event,
                        time: span.1,
                        pid: tid as u32,
                        tid: tid as u32,
                        period: count,
                        stack,
                        ..Sample::default()
                    };
                    adder.add(&mut sampler, &sample, count);
                }
            }
            let also;
            (chosen, also) = choose(sampler.profile(), &adder.totals, &selection.events);
            others = if others.is_empty() { also } else { others };
        }
        let profile = sampler.builder.profile;
        let names =
            |ids: &[EventId]| -> Vec<_> { ids.iter().map(|id| profile.events()[id.index()].name.clone()).collect() };
        if chosen.is_empty() && !selection.events.is_empty() {
            let (asked, known) = (selection.events.join(", "), names(&others).join(", "));
            return Err(Error::invalid(format!("{} has no {asked}; it has: {known}", trace.name())));
        }
        // A part of a recording keeps the unit of the whole, also if no wait falls into it.
        let may_wait =
            selection.events.is_empty() && profile.events().iter().any(|event| event.kind == EventKind::Blocked);
        let timed = chosen.iter().map(|id| &profile.events()[id.index()]).any(|event| match event.kind {
            EventKind::Cpu => may_wait && event.nanoseconds(0).is_some(),
            kind => matches!(kind, EventKind::Blocked | EventKind::Call),
        });
        adder.totals.retain(|total| {
            let thread =
                |asked: &String| asked.parse() == Ok(total.tid) || asked == profile.tables.string(total.thread_name);
            let wanted = (selection.threads.is_empty() || selection.threads.iter().any(thread))
                && chosen.binary_search(&total.event).is_ok();
            wanted && (selection.pids.is_empty() || selection.pids.contains(&total.pid))
        });
        let unit = match (counting, timed) {
            (true, _) => Unit::Events,
            (_, true) => Unit::Nanoseconds,
            _ if !chosen.is_empty() && chosen.iter().all(|id| profile.events()[id.index()].weighs_by_period()) => {
                Unit::Periods
            }
            _ => Unit::Samples,
        };
        Ok(Self {
            totals: adder.totals,
            unit,
            events: names(&chosen),
            other_events: names(&others),
            lost,
            event_count: seen,
            span,
            input_size: trace.size(),
            profile,
        })
    }

    /// The name that a total's thread had.
    pub fn thread_name(&self, total: &Total) -> &str {
        self.profile.tables.string(total.thread_name)
    }

    /// The nanoseconds that a total stands for, if that is known.
    pub fn nanoseconds(&self, total: &Total) -> Option<u64> {
        let event = &self.profile.events()[total.event.index()];
        if event.period_is_time { Some(total.period) } else { Some(event.nanoseconds(0)?.saturating_mul(total.count)) }
    }

    /// Whether samples of CPU time are what is counted.
    pub(super) fn counts_cpu_samples(&self) -> bool {
        let is_cpu = |total: &Total| self.profile.events()[total.event.index()].kind == EventKind::Cpu;
        self.unit == Unit::Samples && self.totals.first().is_some_and(is_cpu)
    }

    /// The nanoseconds that each of those stands for, if that is known.
    pub(super) fn interval(&self) -> Option<u64> {
        let first = self.totals.first().filter(|_| self.counts_cpu_samples())?;
        self.nanoseconds(first)?.checked_div(first.count)
    }

    /// What a total counts for, in [`unit`](Self::unit).
    pub fn weight(&self, total: &Total) -> u64 {
        match self.unit {
            Unit::Nanoseconds => self.nanoseconds(total).unwrap_or(0),
            Unit::Periods => total.period.max(total.count),
            Unit::Samples | Unit::Events => total.count,
        }
    }
}

/// The kinds of sample to add up and the others that occur, each in order.
fn choose(profile: &Profile, totals: &[Total], asked: &[String]) -> (Vec<EventId>, Vec<EventId>) {
    let occurring: std::collections::BTreeSet<_> = totals.iter().map(|total| total.event).collect();
    let info = |id: &EventId| &profile.events()[id.index()];
    let rank = |id: &EventId| match info(id).kind {
        EventKind::Cpu | EventKind::Blocked => (0, 0),
        EventKind::Call => (1, 0),
        EventKind::Other => (2, id.0),
        EventKind::Tracepoint | EventKind::Stack => (3, 0),
    };
    let main = occurring.iter().map(rank).min();
    let named = |id: &EventId, asked: &String| {
        let EventInfo { name, kind, .. } = info(id);
        let alias =
            matches!((kind, asked.as_str()), (EventKind::Cpu, "cpu") | (EventKind::Blocked, "blocked" | "off-cpu"));
        alias || *name == asked.replace('/', ":") || name == asked || name.split([':', '/']).any(|part| part == asked)
    };
    occurring.iter().partition(|id| {
        if asked.is_empty() { Some(rank(id)) == main } else { asked.iter().any(|asked| named(id, asked)) }
    })
}
