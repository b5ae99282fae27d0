//! Counting events on CPUs and threads.

use std::collections::BTreeMap;
use std::io;
use std::ops::Add;

use perf_event_open_sys::bindings::perf_event_attr;

use super::sys::Descriptor;
use super::{Event, pmu, refusal, system, target};
use crate::perf::attr::{kind, read};
use crate::{Error, ErrorKind, Result};

/// A reading of a counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    /// The events counted.
    pub value: u64,
    /// The nanoseconds for which counting was wanted.
    pub enabled: u64,
    /// The nanoseconds for which it took place: fewer when events had to take turns on the hardware.
    pub running: u64,
}

impl Count {
    /// An estimate of the value had the counter run all the time that it was enabled.
    pub fn scaled(&self) -> u64 {
        let Self { value, enabled, running } = *self;
        crate::profile::Count { value, enabled, running, ..Default::default() }.scaled()
    }

    /// What has been counted since an earlier reading.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }

    fn combine(&self, other: &Self, with: fn(u64, u64) -> u64) -> Self {
        let (value, enabled) = (with(self.value, other.value), with(self.enabled, other.enabled));
        Self { value, enabled, running: with(self.running, other.running) }
    }
}

impl Add for Count {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(&other, u64::saturating_add)
    }
}

/// Where to count. With no threads, everything on the CPUs is counted; with no CPUs, the threads are counted
/// wherever they run; with neither, the calling thread is.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// CPU numbers.
    pub cpus: Vec<u32>,
    /// Thread ids. [`threads_of`](super::threads_of) lists those of a process.
    pub threads: Vec<u32>,
    /// Whether a thread's count includes the threads and processes that it starts from now on.
    pub inherit: bool,
}

/// The counters of one CPU and thread.
struct Cell {
    /// For each event, a descriptor for each kind of core, or none if it cannot be counted here.
    events: Vec<Vec<Descriptor>>,
    /// Runs whenever the thread is on the CPU. The kernel calls a counter enabled even while its thread is on
    /// another CPU, which would pass for taking turns.
    presence: Option<Descriptor>,
}

/// Open counters: each event, on each CPU, for each thread. They start disabled.
///
/// ```
/// use trace_rs::record::{Counters, Event, Scope};
///
/// let counters = Counters::open(&Event::parse_list("task-clock,instructions:u")?, &Scope::default())?;
/// counters.enable()?;
/// let sum: u64 = (0..100_000).map(std::hint::black_box).sum();
/// counters.disable()?;
/// assert!(counters.read(0, None, None)?.value > 0);
/// if counters.is_supported(1) {
///     println!("{} instructions to reach {sum}", counters.read(1, None, None)?.scaled());
/// }
/// # Ok::<(), trace_rs::Error>(())
/// ```
pub struct Counters {
    events: Vec<Event>,
    supported: Vec<bool>,
    cpus: Vec<u32>,
    threads: Vec<u32>,
    inherit: bool,
    /// By thread and CPU.
    cells: BTreeMap<(Option<u32>, Option<u32>), Cell>,
}

impl Counters {
    /// Opens the counters. An event that the machine lacks is [unsupported](Self::is_supported), and it is an
    /// error if all are. Where the kernel's share is denied, an event with no modifier becomes `NAME:u`.
    pub fn open(events: &[Event], scope: &Scope) -> Result<Self> {
        let mut threads = scope.threads.clone();
        if threads.is_empty() && scope.cpus.is_empty() {
            threads.push(rustix::thread::gettid().as_raw_pid() as u32);
        }
        let mut counters = Self::empty(events, &scope.cpus, scope.inherit)?;
        counters.reserve(threads.len().max(1))?;
        if threads.is_empty() {
            counters.add(None, false)?;
        }
        for tid in threads {
            if tid == 0 || !counters.add(Some(tid), false)? {
                return Err(Error::new(ErrorKind::NotFound, format!("there is no thread {tid}")));
            }
        }
        counters.check_any_supported().map(|()| counters)
    }

    pub(super) fn empty(events: &[Event], cpus: &[u32], inherit: bool) -> Result<Self> {
        if events.is_empty() {
            return Err(Error::invalid("no events to count"));
        }
        target::check_online(cpus)?;
        let visible = refusal::kernel_is_visible();
        let events: Vec<_> =
            events.iter().cloned().map(|event| if visible { event } else { event.user_only() }).collect();
        let mut cpus = cpus.to_vec();
        cpus.sort_unstable();
        cpus.dedup();
        Ok(Self {
            supported: vec![false; events.len()],
            events,
            cpus,
            threads: Vec::new(),
            inherit,
            cells: BTreeMap::new(),
        })
    }

    pub(super) fn reserve(&self, threads: usize) -> Result<()> {
        let each = self.events.len() + usize::from(!self.cpus.is_empty());
        let what = || format!("counting {} events on {threads} threads", self.events.len());
        system::reserve_descriptors(threads * self.cpus.len().max(1) * each, what)
    }

    pub(super) fn check_any_supported(&self) -> Result<()> {
        if self.supported.contains(&true) {
            return Ok(());
        }
        let names: Vec<_> = self.events.iter().map(Event::name).collect();
        let hint = "virtual machines often have no hardware counters, but task-clock works everywhere";
        Err(Error::new(ErrorKind::Unsupported, format!("not supported on this machine: {}; {hint}", names.join(", "))))
    }

    /// Opens the counters of one thread, or of whole CPUs. `false` if the thread has gone.
    pub(super) fn add(&mut self, tid: Option<u32>, on_exec: bool) -> Result<bool> {
        if self.cells.range((tid, None)..=(tid, Some(u32::MAX))).next().is_some() {
            return Ok(true);
        }
        let cpus: Vec<_> =
            if self.cpus.is_empty() { vec![None] } else { self.cpus.iter().copied().map(Some).collect() };
        let mut cells = Vec::new();
        for cpu in cpus {
            match self.open_cell(tid, cpu, on_exec) {
                Ok(cell) => cells.push(((tid, cpu), cell)),
                Err((error, _)) if error.raw_os_error() == Some(libc::ESRCH) => return Ok(false),
                Err((error, event)) => return Err(refusal::explain(error, &event, tid)),
            }
        }
        for (_, cell) in &cells {
            self.supported.iter_mut().zip(&cell.events).for_each(|(supported, open)| *supported |= !open.is_empty());
        }
        self.cells.extend(cells);
        self.threads.extend(tid);
        Ok(true)
    }

    fn open_cell(&self, tid: Option<u32>, cpu: Option<u32>, on_exec: bool) -> Result<Cell, (io::Error, Box<Event>)> {
        let open = |event: &Event, config, leader: Option<&Descriptor>| {
            let mut attr = perf_event_attr { config, read_format: read::ENABLED | read::RUNNING, ..event.attr() };
            attr.set_inherit((self.inherit && tid.is_some()).into());
            attr.set_enable_on_exec(on_exec.into());
            match Descriptor::open(&attr, tid, cpu, leader) {
                Err(error) if refusal::is_unsupported(&error) => Ok(None),
                opened => opened.map(Some).map_err(|error| (error, Box::new(event.clone()))),
            }
        };
        let mut cell = Cell { events: Vec::new(), presence: None };
        let mut leader = None;
        for (index, event) in self.events.iter().enumerate() {
            leader = leader.filter(|_| event.grouped);
            let mut opened = Vec::new();
            if cpu.is_none_or(|cpu| pmu::counts_on(event, cpu)) {
                for (core, config) in pmu::configs(event, cpu).into_iter().enumerate() {
                    opened.extend(open(event, config, leader.and_then(|leader: usize| cell.events[leader].get(core)))?);
                }
            }
            leader = leader.or((!opened.is_empty()).then_some(index));
            cell.events.push(opened);
        }
        if tid.is_some() && cpu.is_some() {
            let dummy = Event::dummy().user_only();
            cell.presence = open(&dummy, dummy.config[0], None)?;
        }
        Ok(cell)
    }

    /// Closes the counters of a thread.
    pub(super) fn remove(&mut self, tid: u32) {
        self.cells.retain(|key, _| key.0 != Some(tid));
        self.threads.retain(|&thread| thread != tid);
    }

    /// The events, as they are counted.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// The CPU numbers. Empty if threads are counted wherever they run.
    pub fn cpus(&self) -> &[u32] {
        &self.cpus
    }

    /// The thread ids. Empty if whole CPUs are counted.
    pub fn threads(&self) -> &[u32] {
        &self.threads
    }

    /// Whether the machine can count the event at this index of [`events`](Self::events).
    pub fn is_supported(&self, event: usize) -> bool {
        self.supported.get(event) == Some(&true)
    }

    /// Starts counting, or resumes it.
    pub fn enable(&self) -> Result<()> {
        self.set_enabled(None, true)
    }

    /// Stops counting. The counts stay.
    pub fn disable(&self) -> Result<()> {
        self.set_enabled(None, false)
    }

    fn cells(&self, cpu: Option<u32>, thread: Option<u32>) -> impl Iterator<Item = &Cell> {
        let cells = self.cells.range((thread, None)..=(thread.or(Some(u32::MAX)), Some(u32::MAX)));
        cells.filter(move |(key, _)| cpu.is_none() || key.1 == cpu).map(|(_, cell)| cell)
    }

    pub(super) fn set_enabled(&self, thread: Option<u32>, enabled: bool) -> Result<()> {
        // Backwards, so that a group's leader starts when its members are ready.
        let mut all =
            self.cells(None, thread).flat_map(|cell| cell.events.iter().flatten().rev().chain(&cell.presence));
        let result = all.try_for_each(|descriptor| descriptor.set_enabled(enabled));
        result.map_err(|error| Error::io("cannot start or stop a counter", error))
    }

    /// Reads the event at an index of [`events`](Self::events), on one CPU and for one thread. These are the real
    /// CPU number and thread id, never positions in a list; `None` gives the sum over all of them.
    pub fn read(&self, event: usize, cpu: Option<u32>, thread: Option<u32>) -> Result<Count> {
        let found = self.events.get(event).ok_or_else(|| Error::invalid(format!("there is no event {event}")))?;
        if !self.supported[event] {
            return Err(Error::new(
                ErrorKind::Unsupported,
                format!("{} is not supported on this machine", found.name()),
            ));
        }
        if let Some(cpu) = cpu.filter(|cpu| self.cpus.binary_search(cpu).is_err()) {
            return Err(Error::invalid(format!("CPU {cpu} is not counted; these are: {:?}", self.cpus)));
        }
        if let Some(tid) = thread.filter(|_| self.cells(None, thread).next().is_none()) {
            return Err(Error::invalid(format!("thread {tid} is not counted; these are: {:?}", self.threads)));
        }
        let never_waits = matches!(found.kind, kind::SOFTWARE | kind::TRACEPOINT) && !found.grouped;
        let read = |cell: &Cell| {
            let mut count = Count::default();
            for descriptor in &cell.events[event] {
                let [value, enabled, running] = descriptor.read()?;
                count = Count { enabled: count.enabled.max(enabled), ..count + Count { value, enabled: 0, running } };
            }
            if let Some(presence) = cell.presence.as_ref().filter(|_| count.enabled > 0) {
                count.enabled = if never_waits { count.running } else { presence.read()?[2].max(count.running) };
            }
            io::Result::Ok(count)
        };
        let sum = self.cells(cpu, thread).try_fold(Count::default(), |sum, cell| io::Result::Ok(sum + read(cell)?));
        sum.map_err(|error| Error::io(format!("cannot read {}", found.name()), error))
    }
}

#[cfg(test)]
mod tests {
    use super::Count;

    #[test]
    fn scaling_uses_all_64_bits() {
        assert_eq!(Count { value: 1 << 60, enabled: 3 << 40, running: 1 << 40 }.scaled(), 3 << 60);
        assert_eq!(Count { value: 7, enabled: 5, running: 5 }.scaled(), 7);
        assert_eq!(Count { value: 0, enabled: 5, running: 0 }.scaled(), 0);
    }
}
