//! The pass over events in order that settles all that a line takes from other events.
//!
//! It chooses the events to print, learns the names of tasks, indents functions and pairs entries with exits. What is
//! left for each line can then be done on any thread, and the text does not depend on how many there are.

use std::sync::RwLock;

use foldhash::{HashMap, HashSet};

use super::cache::Topic;
use super::filter::Verdict;
use super::function::Indents;
use super::graph::Graph;
use super::kind::{Body, Kind, Scheduling};
use super::line::{HARD_INTERRUPT, SOFT_INTERRUPT};
use super::report::{Lane, ReportSettings, Source};
use super::wakeups::Wakeups;
use crate::expr::Pattern;
use crate::limits;
use crate::read::{Batch, Event};

/// One event to print.
#[derive(Clone, Copy)]
pub(super) struct Line<'a> {
    pub kind: &'a Kind,
    /// Stands for the names of tasks that were known before it.
    pub names: Topic,
    /// Its place in the batch.
    pub index: u32,
    /// For a function, its level. For an entry of function_graph, the place of its exit. For an event that is printed
    /// as its fields, the arrays to show as bytes. 0 if there is none.
    pub detail: u32,
}

/// The lines of one batch.
#[derive(Default)]
pub(super) struct Plan<'a> {
    pub lines: Vec<Line<'a>>,
    /// For `-w`: the place of each switch to a task that was woken, and how long that task waited.
    pub latencies: Vec<(u32, u64)>,
    /// The time of the line before the first.
    pub previous_time: Option<u64>,
    pub warnings: Vec<String>,
}

/// The names that scheduler events gave to tasks that the trace has no name for.
#[derive(Default)]
pub(super) struct LearnedNames(RwLock<HashMap<i32, Learned>>);

/// A name, and the first set of names that has it.
type Learned = (Topic, Box<[u8]>);

impl LearnedNames {
    /// Hands `read` the name that a task had for the lines of `now`.
    pub fn with<T>(&self, source: &Source, pid: i32, time: u64, now: Topic, read: impl FnOnce(&[u8]) -> T) -> T {
        if let Some(name) = source.kinds.kernel.task(pid, time) {
            return read(name);
        }
        let names = self.0.read().unwrap_or_else(std::sync::PoisonError::into_inner);
        read(names.get(&pid).filter(|(since, _)| *since <= now).map_or(b"<...>", |(_, name)| name))
    }
}

/// What the last event on a CPU means for a stack that follows it.
#[derive(Clone, Copy, Default, PartialEq)]
enum Last {
    #[default]
    Hidden,
    Shown,
    /// The kernel stack of an event that was shown. Its user stack may follow.
    KernelStack,
    UserStack,
}

#[derive(Clone, Copy, Default)]
struct LaneState {
    last: Last,
    /// Whether its next event is an exit that has been printed with its entry.
    folded: bool,
}

struct SourceState {
    names: Topic,
    named: HashSet<i32>,
    /// In a profile, the times still to come at which a thread's name changes, the next one last.
    renames: Vec<u64>,
}

impl SourceState {
    fn new(source: &Source) -> Self {
        let mut renames = source.kinds.kernel.rename_times();
        renames.sort_unstable_by(|a, b| b.cmp(a));
        Self { names: Topic::new(), named: HashSet::default(), renames }
    }

    #[inline(always)]
    fn names_at(&mut self, time: u64) -> Topic {
        while self.renames.pop_if(|rename| *rename <= time).is_some() {
            self.names = Topic::new();
        }
        self.names
    }
}

pub(super) struct Sequencer<'a> {
    settings: &'a ReportSettings,
    lanes: &'a [Lane<'a>],
    lane_states: Vec<LaneState>,
    source_states: Vec<SourceState>,
    /// Whether any event may be left out.
    selects: bool,
    /// The bits of `common_flags` that hide an event.
    hidden_flags: u8,
    /// Whether events of different buffers are merged.
    mixed: bool,
    indents: Indents,
    previous_time: Option<u64>,
    pub wakeups: Wakeups,
    /// How many marks of lost events were on events that are not printed.
    pub hidden_losses: u64,
}

impl<'a> Sequencer<'a> {
    pub fn new(settings: &'a ReportSettings, sources: &'a [Source], lanes: &'a [Lane<'a>]) -> Self {
        let filters = sources.iter().any(|source| !source.filter.is_empty());
        let hidden_flags = if settings.hide_interrupts { HARD_INTERRUPT } else { 0 }
            | if settings.hide_soft_interrupts { SOFT_INTERRUPT } else { 0 };
        Self {
            settings,
            lanes,
            lane_states: vec![LaneState::default(); lanes.len()],
            source_states: sources.iter().map(SourceState::new).collect(),
            selects: filters || settings.cpus.is_some() || hidden_flags != 0,
            hidden_flags,
            mixed: lanes.iter().any(|lane| lane.buffer != lanes[0].buffer),
            indents: Indents::default(),
            previous_time: None,
            wakeups: Wakeups::default(),
            hidden_losses: 0,
        }
    }

    pub fn plan(&mut self, batch: &Batch, plan: &mut Plan<'a>) {
        plan.lines.clear();
        plan.latencies.clear();
        plan.previous_time = self.previous_time;
        for (index, event) in batch.iter().enumerate() {
            let lane = &self.lanes[event.stream_index()];
            if std::mem::take(&mut self.lane_states[event.stream_index()].folded)
                || (self.selects && !self.is_chosen(lane, &event))
            {
                continue;
            }
            let kind = lane.source.kinds.get(event.type_id());
            let mut line =
                Line { kind, names: self.source_states[lane.buffer.0].names, index: index as u32, detail: 0 };
            if kind.has_context {
                line.names = self.source_states[lane.buffer.0].names_at(event.time());
                line.detail = match &kind.body {
                    Body::GraphEntry(graph) => self.fold(graph, batch, index, &event),
                    Body::Function(function) if function.indents => {
                        let kernel = &lane.source.kinds.kernel;
                        self.indents.level(function, lane.buffer.0, event.stream_index(), kernel, event.data()) as u32
                    }
                    _ => {
                        plan.latencies.extend(self.schedule(lane, kind, &event).map(|latency| (line.index, latency)));
                        kind.binary_fields.as_ref().map_or(0, |fields| fields.observe(event.data()))
                    }
                };
            }
            plan.lines.push(line);
        }
        if self.settings.check_times {
            self.check_times(batch, plan);
        }
        let last = plan.lines.last().and_then(|line| batch.get(line.index as usize));
        self.previous_time = last.map(|event| event.time()).or(self.previous_time);
    }

    #[inline(always)]
    fn is_chosen(&mut self, lane: &Lane<'_>, event: &Event<'_>) -> bool {
        if !lane.shown {
            return false;
        }
        let (source, names) = (lane.source, self.source_states[lane.buffer.0].names);
        let task_matches = |pid, pattern: &Pattern| {
            source.learned.with(source, pid, event.time(), names, |name| pattern.matches(name))
        };
        let last = &mut self.lane_states[event.stream_index()].last;
        let id = Some(event.type_id());
        *last = match (source.filter.verdict(event, &task_matches), *last) {
            (Verdict::Passes, _) => Last::Shown,
            (Verdict::NotIncluded, Last::Shown) if id == source.kernel_stack => Last::KernelStack,
            (Verdict::NotIncluded, Last::Shown | Last::KernelStack) if id == source.user_stack => Last::UserStack,
            _ => Last::Hidden,
        };
        let chosen = *last != Last::Hidden && event.data().get(2).is_none_or(|flags| flags & self.hidden_flags == 0);
        self.hidden_losses += u64::from(!chosen && event.lost().is_some());
        chosen
    }

    /// The place of the exit that makes an entry a leaf, or 0. It must be the very next event of the entry's buffer.
    #[inline(always)]
    fn fold(&mut self, graph: &Graph, batch: &Batch, index: usize, entry: &Event<'_>) -> u32 {
        let lane = entry.stream_index();
        let mut at = index + 1;
        while self.mixed
            && batch.get(at).is_some_and(|next| self.lanes[next.stream_index()].buffer != self.lanes[lane].buffer)
        {
            at += 1;
        }
        let Some(next) = batch.get(at) else { return 0 };
        let leaf = next.stream_index() == lane
            && graph.is_exit_of(entry.data(), next.type_id(), next.data())
            && next.pid() == entry.pid()
            && next.lost().is_none();
        self.lane_states[lane].folded = leaf;
        if leaf { at as u32 } else { 0 }
    }

    /// Takes note of a scheduler event, and gives the wake-up latency that it ends.
    fn schedule(&mut self, lane: &Lane<'_>, kind: &Kind, event: &Event<'_>) -> Option<u64> {
        let (state, data) = (&mut self.source_states[lane.buffer.0], event.data());
        for (pid, name) in &kind.tasks {
            let pid = pid.get(data) as i32;
            if state.named.insert(pid) && lane.source.kinds.kernel.task(pid, event.time()).is_none() {
                state.names = Topic::new();
                let mut learned = lane.source.learned.0.write().unwrap_or_else(std::sync::PoisonError::into_inner);
                learned.insert(pid, (state.names, name.text(data).iter().take(limits::LABEL_BYTES).copied().collect()));
            }
        }
        match kind.scheduling.as_ref().filter(|_| self.settings.wakeups) {
            Some(Scheduling::Wakes { pid, success }) if success.is_none_or(|success| success.get(data) != 0) => {
                self.wakeups.wake(pid.get(data) as i32, event.time());
            }
            Some(Scheduling::Runs { pid, priority }) => {
                return self.wakeups.run(pid.get(data) as i32, priority.get(data) as i32, event.time());
            }
            _ => {}
        }
        None
    }

    fn check_times(&self, batch: &Batch, plan: &mut Plan<'_>) {
        let mut previous = plan.previous_time.unwrap_or(0);
        for event in plan.lines.iter().filter_map(|line| batch.get(line.index as usize)) {
            let (cpu, time) = (event.cpu(), event.time());
            if time < previous {
                let delta = previous - time;
                plan.warnings
                    .push(format!("WARNING: Record on cpu {cpu} went backwards: {previous} to {time} delta: -{delta}"));
            }
            previous = time;
        }
    }
}
