//! Events opened on every thread and CPU of a target, and their records.

use std::io;
use std::os::fd::BorrowedFd;

use foldhash::HashMap;
use perf_event_open_sys::bindings::perf_event_attr;

use super::rings::{Found, Lane, Rings, stamped};
use super::sys::Descriptor;
use super::target::Subject;
use super::{Event, decoded, pmu, refusal, system};
use crate::perf::attr::{Attr, read};
use crate::perf::bytes::Bytes;
use crate::perf::record::{Raw, Record, Stamp, kind};
use crate::{Error, ErrorKind, Result};

/// How often to list the threads before giving up on a process that starts them faster than we can follow.
const MAX_PASSES: usize = 200;

/// An event, and how it is opened.
struct Slot {
    event: Event,
    raw: perf_event_attr,
    attr: Attr,
}

/// What [`Streams::drain`] finds.
pub(super) enum Item<'a> {
    /// A sample of the event at this index.
    Sample(usize, &'a Attr, Raw<'a>),
    Record(Stamp, Record<'a>),
    /// Some records about tasks and their mappings were lost here.
    Gap,
}

/// A number of samples that no ring has reported as lost.
pub(super) enum Unreported {
    /// A ring was full, and no later record came to report it.
    Dropped(u64),
    /// There was room, but the kernel did not take them.
    Skipped(u64),
}

/// How a thread came to have its events.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cover {
    /// We opened them, finishing at this time. A thread that it was starting just then may have only some.
    Opened(u64),
    /// It has them all, and so has every thread whose start it reports after this time.
    Complete(u64),
}

/// A CPU, a slot, and the id of the event that is listened to there.
type Choice = (u32, usize, u64);

pub(super) struct Streams {
    rings: Rings,
    /// The event that reports tasks, then the sampled ones.
    slots: Vec<Slot>,
    open: Vec<(usize, Descriptor)>,
    slot_of_id: HashMap<u64, usize>,
    /// Records from while we were attaching: kind, misc and body.
    backlog: Vec<(u32, u16, Vec<u8>)>,
    /// A thread that started while we were attaching may have an event both inherited and opened. If there are any,
    /// this holds the one that is listened to, for each thread, CPU and slot.
    chosen: Option<HashMap<u32, Vec<Choice>>>,
    /// The lost records that the rings have reported.
    reported_lost: u64,
}

/// Whether this kernel accepts an attr, apart from what the hardware can do.
fn accepts(attr: &perf_event_attr) -> bool {
    !Descriptor::open(attr, Some(0), None, None).is_err_and(|error| refusal::is_unsupported(&error))
}

/// The event that reports names, forks, exits and, if wanted, mappings.
fn task_event(mappings: bool) -> (Event, perf_event_attr) {
    let event = Event::dummy().user_only();
    let mut attr = event.attr();
    attr.set_comm(1);
    attr.set_comm_exec(1);
    attr.set_task(1);
    attr.set_mmap(mappings.into());
    attr.set_mmap2(mappings.into());
    // From Linux 5.0 and 5.12.
    for set in [perf_event_attr::set_ksymbol, perf_event_attr::set_build_id] {
        let mut newer = attr;
        set(&mut newer, mappings.into());
        attr = if accepts(&newer) { newer } else { attr };
    }
    (event, attr)
}

impl Streams {
    /// Opens `events` on the subject. Task records flow at once, and samples from [`start`](Self::start).
    pub(super) fn open(
        subject: &Subject,
        rings: Rings,
        events: Vec<(Event, perf_event_attr)>,
        mappings: bool,
    ) -> Result<Self> {
        let (target, launcher) = (&subject.target, subject.launching_thread());
        // From Linux 6.0.
        let counts_lost = accepts(&perf_event_attr { read_format: read::LOST, ..Event::dummy().user_only().attr() });
        let slot = |(index, (event, attr))| {
            let mut raw = stamped(attr);
            raw.read_format = if counts_lost { read::LOST } else { 0 };
            raw.set_inherit((!target.is_system_wide()).into());
            raw.set_enable_on_exec(launcher.is_some().into());
            raw.set_disabled((index > 0 || launcher.is_some()).into());
            Slot { event, attr: decoded(&raw), raw }
        };
        let slots = [task_event(mappings)].into_iter().chain(events).enumerate().map(slot).collect();
        let (open, slot_of_id, backlog) = Default::default();
        let mut streams = Self { rings, slots, open, slot_of_id, backlog, chosen: None, reported_lost: 0 };
        if target.pids.is_empty() {
            streams.reserve(1)?;
            streams.open_on(launcher)?;
        } else {
            streams.attach(subject)?;
        }
        Ok(streams)
    }

    fn reserve(&self, threads: usize) -> Result<()> {
        let cpus = self.rings.cpus.len();
        let what = || format!("following {threads} thread{} on {cpus} CPUs", if threads == 1 { "" } else { "s" });
        system::reserve_descriptors(threads * cpus * self.slots.len(), what)
    }

    /// Opens every event on one thread, or on whole CPUs. `false` if the thread has gone.
    fn open_on(&mut self, tid: Option<u32>) -> Result<bool> {
        for (index, Slot { event, raw, .. }) in self.slots.iter().enumerate() {
            for (position, &cpu) in self.rings.cpus.iter().enumerate() {
                let Some(&config) = pmu::configs(event, Some(cpu)).first() else { continue };
                if !pmu::counts_on(event, cpu) {
                    continue;
                }
                let ring = self.rings.owner(position, if index == 0 { Lane::Tasks } else { Lane::Samples });
                let opened = Descriptor::open(&perf_event_attr { config, ..*raw }, tid, Some(cpu), None);
                let connect = |descriptor: Descriptor| {
                    descriptor.redirect(ring)?;
                    io::Result::Ok((descriptor.id()?, descriptor))
                };
                let is_gone = |tid| system::thread_stat(tid).is_none_or(|stat| matches!(stat.state, 'Z' | 'X'));
                match opened.and_then(connect) {
                    Ok((id, descriptor)) => {
                        self.slot_of_id.insert(id, index);
                        self.open.push((index, descriptor));
                    }
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) || tid.is_some_and(is_gone) => {
                        return Ok(false);
                    }
                    Err(error) if error.raw_os_error() == Some(libc::ENODEV) && !system::is_online(cpu) => {}
                    Err(error) => return Err(refusal::explain(error, event, tid)),
                }
            }
        }
        Ok(true)
    }

    /// Opens events on threads until a listing shows none without them.
    fn attach(&mut self, subject: &Subject) -> Result<()> {
        let mut covered = HashMap::default();
        for pass in 0..MAX_PASSES {
            let mut threads = subject.target.threads();
            self.note_forks(&mut covered);
            threads.retain(|tid| !covered.contains_key(tid));
            if threads.is_empty() {
                return if self.open.is_empty() {
                    Err(system::no_such_process(subject.target.pids[0]))
                } else {
                    Ok(())
                };
            }
            if pass > 0 {
                self.chosen.get_or_insert_default();
            }
            self.reserve(threads.len())?;
            for (count, tid) in threads.into_iter().enumerate() {
                self.open_on(Some(tid))?;
                // The kernel never sleeps interruptibly while it copies a thread.
                let is_asleep = system::thread_stat(tid).is_some_and(|stat| stat.state == 'S');
                let now = system::now();
                covered.insert(tid, if is_asleep { Cover::Complete(now) } else { Cover::Opened(now) });
                if count % 16 == 15 {
                    self.note_forks(&mut covered);
                }
            }
        }
        Err(Error::new(ErrorKind::Limit, "the process starts threads faster than they can be attached to; use -a"))
    }

    /// Moves records to the backlog, and finds the threads that have inherited all their events.
    fn note_forks(&mut self, covered: &mut HashMap<u32, Cover>) {
        let (attr, backlog) = (&self.slots[0].attr, &mut self.backlog);
        // The same fork is reported twice by a thread that has its events twice.
        let mut last_child = None;
        self.rings.drain(|found| {
            let Found::Record(_, raw) = found else { return };
            backlog.push((raw.kind, raw.misc, raw.body.rest.to_vec()));
            if let (Some(Record::Fork(task)), Some(stamp)) = (raw.decode(), raw.stamp(attr))
                && last_child.replace(task.tid) != Some(task.tid)
            {
                match covered.get(&task.parent_tid) {
                    Some(&Cover::Complete(time)) if stamp.time > time => {
                        _ = covered.insert(task.tid, Cover::Complete(0))
                    }
                    Some(&Cover::Opened(time)) if stamp.time > time => {
                        _ = covered.insert(task.parent_tid, Cover::Complete(time))
                    }
                    _ => {}
                }
            }
        });
    }

    /// The attrs of the sampled events, as they were opened.
    pub(super) fn attrs(&self) -> impl Iterator<Item = &Attr> {
        self.slots[1..].iter().map(|slot| &slot.attr)
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.descriptors()
    }

    /// Starts sampling, and the command if there is one.
    pub(super) fn start(&mut self, subject: &mut Subject) -> Result<()> {
        if subject.launching_thread().is_none() {
            // A thread that is being created during the first round can miss it.
            self.set_sampling(true).and_then(|()| self.set_sampling(true))?;
        }
        subject.launch()
    }

    pub(super) fn set_sampling(&self, enabled: bool) -> Result<()> {
        let mut sampled = self.open.iter().filter(|(slot, _)| *slot > 0);
        let result = sampled.try_for_each(|(_, descriptor)| descriptor.set_enabled(enabled));
        result.map_err(|error| Error::io("cannot start or stop an event", error))
    }

    /// What the events count as lost beyond what the rings have reported.
    pub(super) fn unreported(&self) -> Unreported {
        let sampled = self.open.iter().filter(|(slot, _)| *slot > 0);
        let lost: u64 = sampled.filter_map(|(_, descriptor)| Some(descriptor.read().ok()?[1])).sum();
        let count = lost.saturating_sub(self.reported_lost);
        if self.rings.may_owe_loss() { Unreported::Dropped(count) } else { Unreported::Skipped(count) }
    }

    /// Passes on everything so far in time order, and returns the time that it reaches.
    pub(super) fn drain(&mut self, mut visit: impl FnMut(Item)) -> u64 {
        let Self { rings, slots, slot_of_id, chosen, reported_lost, .. } = self;
        let mut pass = |found: Found| {
            let Found::Record(lane, raw) = found else { return visit(Item::Gap) };
            let Some(stamp) = raw.stamp(&slots[0].attr) else { return };
            let Some(&slot) = slot_of_id.get(&stamp.id) else { return };
            if let Some(chosen) = chosen.as_mut().filter(|_| raw.kind != kind::LOST) {
                let known = chosen.entry(stamp.tid).or_default();
                match known.iter().find(|entry| (entry.0, entry.1) == (stamp.cpu, slot)) {
                    Some(entry) if entry.2 != stamp.id => return,
                    Some(_) => {}
                    None => known.push((stamp.cpu, slot, stamp.id)),
                }
                if raw.kind == kind::EXIT {
                    chosen.remove(&stamp.tid);
                }
            }
            match raw.decode() {
                _ if raw.kind == kind::SAMPLE && slot > 0 => visit(Item::Sample(slot - 1, &slots[slot].attr, raw)),
                Some(Record::Lost(_)) if lane == Lane::Tasks => visit(Item::Gap),
                Some(record) => {
                    *reported_lost += if let Record::Lost(count) = record { count } else { 0 };
                    visit(Item::Record(stamp, record));
                }
                None => {}
            }
        };
        for (kind, misc, body) in std::mem::take(&mut self.backlog) {
            pass(Found::Record(Lane::Tasks, Raw { kind, misc, body: Bytes::native(&body) }));
        }
        rings.drain(pass)
    }
}
