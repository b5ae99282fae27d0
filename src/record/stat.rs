//! Counting events for a whole target, reading by reading.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use super::rings::Rings;
use super::streams::Streams;
use super::target::Subject;
use super::watcher::notice;
use super::{Count, Counters, Event, Exit, Flag, Happening, Target, session, system};
use crate::output::{Access, Output};
use crate::profile::{self, ProfileWriter};
use crate::{Error, Result};

/// How often to start over when threads appear while counters are being opened.
const ATTEMPTS: usize = 10;

/// How to divide the counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Grouping {
    /// One sum for each event.
    #[default]
    Total,
    /// One for each CPU.
    Cpu,
    /// One for each thread.
    Thread,
}

/// What one counter counted between two readings.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row {
    /// The index of its event in [`Stat::events`].
    pub event: usize,
    /// Its CPU, when grouping by CPU.
    pub cpu: Option<u32>,
    /// Its thread's id and name, when grouping by thread. What threads did in the moment before their own counters
    /// were opened is in a last row with neither.
    pub thread: Option<(u32, String)>,
    /// The count, or `None` if the machine lacks the event.
    pub count: Option<Count>,
}

/// A thread that has counters of its own.
struct Thread {
    pid: u32,
    name: String,
    /// Its counts when it ended.
    last: Option<Vec<Count>>,
}

/// The counters of single threads, which are opened as the threads start.
struct PerThread {
    streams: Streams,
    counters: Counters,
    threads: BTreeMap<u32, Thread>,
}

/// Counts events for processes, a command or CPUs.
pub struct Stat {
    subject: Subject,
    counters: Counters,
    grouping: Grouping,
    per_thread: Option<PerThread>,
    writer: Option<ProfileWriter>,
    started: u64,
    /// The totals at the last reading, by event, CPU and thread.
    previous: BTreeMap<(usize, Option<u32>, Option<u32>), Count>,
    complete: bool,
}

impl Stat {
    /// Starts counting, and the target's command if it has one. Every reading also goes to `output`, a trace.dat.
    pub fn start(target: &Target, events: &[Event], grouping: Grouping, output: Option<&Path>) -> Result<Self> {
        let mut subject = Subject::new(target)?;
        let target = subject.target.clone();
        if grouping == Grouping::Thread && target.is_system_wide() {
            return Err(Error::invalid("counts for each thread need a process or a command, not whole CPUs"));
        }
        let output = output.map(|path| Output::create(path, Access::Private).map(Output::keeping_old)).transpose()?;
        let by_cpu = grouping == Grouping::Cpu || target.is_system_wide();
        let cpus = if by_cpu && target.cpus.is_empty() { system::online_cpus()? } else { target.cpus.clone() };
        let (counters, complete) = open(&subject, events, &cpus)?;
        let mut per_thread =
            (grouping == Grouping::Thread).then(|| PerThread::new(&subject, events, &cpus)).transpose()?;
        let writer = output.map(|output| ProfileWriter::new(output, &session::machine()?, true)).transpose()?;
        let started = system::now();
        let mut begin = || {
            if !target.is_launch() {
                counters.enable()?;
            }
            per_thread.iter_mut().try_for_each(|each| each.counters.enable())?;
            subject.launch()
        };
        if let Err(error) = begin() {
            writer.into_iter().for_each(ProfileWriter::discard);
            return Err(error);
        }
        Ok(Self { subject, counters, grouping, per_thread, writer, started, previous: BTreeMap::new(), complete })
    }

    /// The events, as they are counted.
    pub fn events(&self) -> &[Event] {
        self.counters.events()
    }

    /// Whether every thread is known to be counted. One that starts just as we attach can be missed.
    pub fn is_complete(&self) -> bool {
        self.complete
    }

    /// The CPU time of the command that the counters missed, if that is much of it. The kernel closes them when a
    /// process runs a set-id or unreadable program.
    pub fn missed_time(&self) -> Option<Duration> {
        /// `/proc` counts in hundredths of a second.
        const LEAST: u64 = 50_000_000;
        let used =
            system::process_stat(self.subject.child_pid().filter(|_| self.subject.target.is_launch())?)?.cpu_time;
        let counted = (0..self.events().len()).filter_map(|event| self.counters.read(event, None, None).ok());
        let missed = used.saturating_sub(counted.map(|count| count.enabled).max()?);
        // A process is also torn down after its counters have closed.
        (missed > LEAST.max(used / 3)).then(|| Duration::from_nanos(missed))
    }

    /// The time since counting started.
    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(system::now() - self.started)
    }

    /// Waits until [`elapsed`](Self::elapsed) reaches `until`. Returns `true` early if the target ends or `stop` is raised.
    pub fn wait(&mut self, until: Option<Duration>, stop: Option<&Flag>) -> Result<bool> {
        loop {
            let ended = self.subject.has_ended() || stop.is_some_and(Flag::is_raised);
            self.per_thread.iter_mut().try_for_each(PerThread::follow)?;
            let left = until.unwrap_or(Duration::MAX).saturating_sub(self.elapsed());
            if ended || left.is_zero() {
                return Ok(ended);
            }
            let rings = self.per_thread.iter().flat_map(|each| each.streams.descriptors());
            let descriptors = self.subject.descriptors().chain(stop.map(AsFd::as_fd)).chain(rings);
            system::wait(descriptors, Some(left.min(Duration::from_millis(500))));
        }
    }

    /// What has been counted since the last reading.
    pub fn read(&mut self) -> Result<Vec<Row>> {
        let (time, mut rows) = (system::now(), Vec::new());
        for event in 0..self.events().len() {
            let row = |cpu, thread, count| Row { event, cpu, thread, count };
            if !self.counters.is_supported(event) {
                rows.push(row(None, None, None));
                continue;
            }
            let mut since = |cpu, tid, total: Count| {
                total.since(&self.previous.insert((event, cpu, tid), total).unwrap_or_default())
            };
            if self.grouping == Grouping::Cpu {
                for cpu in self.counters.cpus().iter().copied().map(Some) {
                    rows.push(row(cpu, None, Some(since(cpu, None, self.counters.read(event, cpu, None)?))));
                }
                continue;
            }
            let mut rest = since(None, None, self.counters.read(event, None, None)?);
            for (each, &tid, thread) in
                self.per_thread.iter().flat_map(|each| each.threads.iter().map(move |t| (each, t.0, t.1)))
            {
                let total = thread
                    .last
                    .as_ref()
                    .map_or_else(|| each.counters.read(event, None, Some(tid)), |last| Ok(last[event]))?;
                let count = since(None, Some(tid), total);
                rest = rest.since(&count);
                rows.push(row(None, Some((tid, thread.name.clone())), Some(count)));
            }
            if self.per_thread.is_none() || rest.value > 0 {
                rows.push(row(None, None, Some(rest)));
            }
        }
        self.store(time, &rows)?;
        if let Some(each) = &mut self.per_thread {
            each.threads.retain(|_, thread| thread.last.is_none());
            self.previous.retain(|key, _| key.2.is_none_or(|tid| each.threads.contains_key(&tid)));
        }
        Ok(rows)
    }

    fn store(&mut self, time: u64, rows: &[Row]) -> Result<()> {
        let Some(writer) = &mut self.writer else { return Ok(()) };
        for (tid, thread) in self.per_thread.iter().flat_map(|each| &each.threads) {
            writer.thread(time, thread.pid, *tid, &thread.name);
        }
        for row in rows {
            let Some(Count { value, enabled, running }) = row.count else { continue };
            let thread = self.per_thread.as_ref().map(|_| row.thread.as_ref().map_or(0, |thread| thread.0));
            let event = self.counters.events()[row.event].name();
            writer.count(&profile::Count { event, time, cpu: row.cpu, thread, value, enabled, running })?;
        }
        writer.flush()
    }

    /// Ends the command if it still runs, completes the file, and says how the command ended.
    pub fn finish(mut self) -> Result<Option<Exit>> {
        let exit = self.subject.finish();
        self.writer.take().map(ProfileWriter::finish).transpose().map(|_| exit)
    }
}

/// Opens inherited counters on the subject, and says whether no thread can have been missed.
fn open(subject: &Subject, events: &[Event], cpus: &[u32]) -> Result<(Counters, bool)> {
    let mut attempts = 1..=ATTEMPTS;
    loop {
        let (mut counters, threads) = (Counters::empty(events, cpus, true)?, subject.target.threads());
        counters.reserve(threads.len().max(1))?;
        if subject.target.pids.is_empty() {
            counters.add(subject.launching_thread(), subject.target.is_launch())?;
        }
        threads.iter().try_for_each(|&tid| counters.add(Some(tid), false).map(drop))?;
        if let (Some(&pid), []) = (subject.target.pids.first(), counters.threads()) {
            return Err(system::no_such_process(pid));
        }
        counters.check_any_supported()?;
        // There is no telling whether a new thread inherited its counters, and opening them again could count it twice.
        let complete = subject.target.threads().iter().all(|tid| threads.contains(tid));
        if complete || attempts.next().is_none() {
            return Ok((counters, complete));
        }
    }
}

impl PerThread {
    fn new(subject: &Subject, events: &[Event], cpus: &[u32]) -> Result<Self> {
        let streams = Streams::open(subject, Rings::new(&system::present_cpus()?, 32 << 10, true)?, Vec::new(), false)?;
        let mut each = Self { streams, counters: Counters::empty(events, cpus, false)?, threads: BTreeMap::new() };
        for &pid in &subject.target.pids {
            let threads = system::threads_of(pid)?;
            each.counters.reserve(threads.len())?;
            for tid in threads {
                each.add(pid, tid, system::thread_stat(tid).map_or_default(|stat| stat.name))?;
            }
        }
        Ok(each)
    }

    fn add(&mut self, pid: u32, tid: u32, name: String) -> Result<()> {
        if !self.threads.contains_key(&tid) && self.counters.add(Some(tid), false)? {
            self.threads.insert(tid, Thread { pid, name, last: None });
        }
        Ok(())
    }

    /// Opens counters for the threads that have started, and closes those of the threads that have ended.
    fn follow(&mut self) -> Result<()> {
        let mut notices = Vec::new();
        self.streams.drain(|item| notices.extend(notice(item)));
        for notice in notices {
            let name = match notice.what {
                Happening::Fork { parent_tid, .. } => self.threads.get(&parent_tid).map(|parent| parent.name.clone()),
                Happening::Comm { name, .. } => Some(name),
                Happening::Exit { .. } => {
                    if let Some(thread) = self.threads.get_mut(&notice.tid).filter(|thread| thread.last.is_none()) {
                        let read = |event| self.counters.read(event, None, Some(notice.tid)).unwrap_or_default();
                        thread.last = Some((0..self.counters.events().len()).map(read).collect());
                        self.counters.remove(notice.tid);
                    }
                    continue;
                }
                _ => continue,
            };
            let name = name.unwrap_or_default();
            if let Some(thread) = self.threads.get_mut(&notice.tid) {
                thread.name = name;
            } else if self.add(notice.pid, notice.tid, name).is_ok() {
                // A thread that may not be observed, such as one that ran a setuid program, stays in the last row.
                self.counters.set_enabled(Some(notice.tid), true)?;
            }
        }
        Ok(())
    }
}
