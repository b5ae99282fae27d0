//! From perf records in time order to a profile. The live rings and perf.data both feed it.

use std::rc::Rc;

use super::attr::{Attr, flag};
use super::host::Host;
use super::kernel::{KERNEL, KernelChange};
use super::modules::Modules;
use super::namer::Finished;
use super::outbox::{Op, Outbox};
use super::record::{Mmap, Mode, Record, Sample, Stamp};
use super::schedule::Schedule;
use super::stacks::Stacks;
use super::tasks::Tasks;
use super::unwind::Arch;
use crate::profile::{self, EventId, EventInfo, EventKind, ProfileWriter, Quality};
use crate::symbolize::Search;
use crate::{Result, limits};

/// An event whose samples are stored.
#[derive(Clone)]
pub(crate) struct Track {
    pub id: EventId,
    pub attr: Rc<Attr>,
    is_tracepoint: bool,
}

pub(crate) struct Pipeline {
    pub(super) out: Outbox,
    pub(super) modules: Modules,
    pub(super) tasks: Tasks,
    pub(super) schedule: Schedule,
    pub(super) stacks: Stacks,
    events: u32,
    /// Processes that were sampled while their mappings were not known.
    pub(super) strangers: Vec<(u32, u32)>,
    is_live: bool,
    /// Whether the event for CPU time leaves out the kernel.
    is_user_only: bool,
    /// The time of the latest record, and of each CPU's.
    pub time: u64,
    cpu_times: Vec<u64>,
    pub samples: u64,
    pub lost: u64,
    pub throttled: u64,
}

impl Pipeline {
    pub(crate) fn new(writer: ProfileWriter, host: Box<dyn Host>, search: Search) -> Result<Self> {
        let live = host.is_live();
        let mut out = Outbox::new(writer, search, if live { 256 } else { 16 })?;
        if live {
            out.push(Op::Kernel(Box::new(KernelChange::Live)));
        }
        let (tasks, mut schedule, stacks): (_, Schedule, _) = Default::default();
        schedule.store = true;
        let modules = Modules::new(host);
        Ok(Self {
            out,
            modules,
            tasks,
            schedule,
            stacks,
            events: 0,
            strangers: Vec::new(),
            is_live: live,
            is_user_only: false,
            time: 0,
            cpu_times: Vec::new(),
            samples: 0,
            lost: 0,
            throttled: 0,
        })
    }

    /// Says what the processor is, and whether any samples have stacks to unwind.
    pub(crate) fn set_arch(&mut self, arch: Option<Arch>, unwinding: bool) {
        (self.stacks.arch, self.modules.unwinding) = (arch, unwinding);
    }

    /// Says whether to store context switches.
    pub(crate) fn store_switches(&mut self, store: bool) {
        self.schedule.store = store;
    }

    /// Does something with the writer, in order with the records.
    pub(crate) fn write(&mut self, write: impl FnOnce(&mut ProfileWriter) -> Result<()> + Send + 'static) {
        self.out.write(write);
    }

    pub(crate) fn note(&mut self, note: String) {
        self.out.tell(move |writer| writer.note(&note));
    }

    /// Adds an event. A tracepoint comes with its system and its format.
    pub(crate) fn add_event(
        &mut self,
        attr: Attr,
        name: &str,
        kind: EventKind,
        format: Option<(String, Vec<u8>)>,
    ) -> Track {
        let id = EventId(self.events);
        self.events += 1;
        self.is_user_only |= kind == EventKind::Cpu && attr.flag(flag::EXCLUDE_KERNEL);
        let info = EventInfo {
            name: name.to_owned(),
            kind,
            period_is_time: attr.is_clock() || kind == EventKind::Blocked,
            frequency: match attr.flag(flag::FREQ) {
                true => attr.rate,
                false if attr.is_clock() => (1_000_000_000 + attr.rate / 2) / attr.rate.max(1),
                false => 0,
            },
            attr: attr.bytes.clone(),
            ..EventInfo::default()
        };
        let mentions = |text: &[u8], what: &str| memchr::memmem::find(text, what.as_bytes()).is_some();
        if format.as_ref().is_some_and(|(_, text)| ["%pS", "%ps", "%pF", "%pf"].iter().any(|what| mentions(text, what)))
        {
            self.out.push(Op::HasKernelAddresses(id.0));
        }
        let track = Track { id, attr: Rc::new(attr), is_tracepoint: format.is_some() };
        self.out.write(move |writer| match format {
            Some((system, text)) => writer.add_tracepoint(info, &system, &text).map(drop),
            None => writer.add_event(info).map(drop),
        });
        track
    }

    /// A trace.dat needs each CPU's events in order, so a record that comes too late for that is moved up.
    #[inline]
    pub(crate) fn ordered(&mut self, stamp: Stamp) -> Stamp {
        self.time = self.time.max(stamp.time);
        // perf's own records say "any CPU" with -1.
        let cpu = if u64::from(stamp.cpu) < limits::CPUS { stamp.cpu } else { 0 };
        if self.cpu_times.len() <= cpu as usize {
            self.cpu_times.resize(cpu as usize + 1, 0);
        }
        let last = &mut self.cpu_times[cpu as usize];
        // A live recording also makes events of its own, at the latest time.
        *last = if stamp.time == 0 || self.is_live { self.time } else { stamp.time.max(*last) };
        Stamp { time: *last, cpu, ..stamp }
    }

    /// Unwinds a sample into `stacks`.
    #[inline]
    pub(super) fn unwind(&mut self, attr: &Attr, sample: &Sample) -> Stamp {
        let stamp = self.ordered(sample.stamp);
        let thread = self.tasks.thread(stamp.pid, stamp.tid, stamp.time, &mut self.out);
        self.schedule.seen(thread, stamp, &mut self.out);
        if self.samples == 0 {
            self.modules.first_time = stamp.time;
        }
        let space = self.tasks.space(stamp.pid);
        space.announce(stamp.pid, &mut self.out);
        if std::mem::take(&mut space.stale) && self.is_live {
            self.strangers.push((stamp.pid, stamp.tid));
        }
        self.stacks.collect(attr, sample, space, &mut self.modules, &mut self.out);
        stamp
    }

    #[inline]
    pub(crate) fn sample(&mut self, track: &Track, sample: &Sample) {
        let stamp @ Stamp { pid, tid, time, cpu, id } = self.unwind(&track.attr, sample);
        if self.schedule.user_clock.is_some_and(|clock| clock.0 == track.id) {
            let thread = self.tasks.thread(pid, tid, time, &mut self.out);
            self.schedule.fill(thread, stamp, true, &mut self.out);
        }
        let (ip, period) = (sample.ip, sample.period);
        let stored = profile::Sample { event: track.id, id, time, cpu, pid, tid, ip, period, ..Default::default() };
        self.out.sample(stored, &self.stacks.stack, if track.is_tracepoint { sample.raw } else { &[] });
        self.samples += 1;
    }

    pub(crate) fn record(&mut self, stamp: Stamp, record: Record) {
        let stamp @ Stamp { time, cpu, .. } = self.ordered(stamp);
        let (tasks, schedule, out) = (&mut self.tasks, &mut self.schedule, &mut self.out);
        match record {
            Record::Mmap(map) if map.mode == Mode::Kernel => self.map_kernel(&map),
            Record::Mmap(map) if map.mode == Mode::User && map.executable => self.map(&map, time),
            Record::Comm { pid, tid, name, exec } => {
                tasks.rename(pid, tid, &String::from_utf8_lossy(name), exec, time, out);
                if exec && schedule.per_thread {
                    schedule.seen(tasks.thread(pid, tid, time, out), stamp, out);
                }
            }
            Record::Fork(task) => tasks.fork(&task, time, out),
            Record::Exit(task) => {
                if let Some(thread) = tasks.threads.get_mut(&task.tid) {
                    schedule.end(thread, Stamp { pid: task.pid, tid: task.tid, ..stamp }, true, out);
                }
                tasks.exit(task.tid, time, out);
            }
            Record::Switch { out: leaves, preempted, other } => {
                // A thread that has been reaped has no id left.
                let known = |tid| if tid == u32::MAX { 0 } else { tid };
                let stamp = Stamp { pid: known(stamp.pid), tid: known(stamp.tid), ..stamp };
                let stamp = if stamp.tid == 0 { Stamp { pid: 0, ..stamp } } else { stamp };
                let thread = tasks.thread(stamp.pid, stamp.tid, time, out);
                match leaves {
                    true => schedule.switch_out(thread, stamp, preempted, other.map(|other| known(other.1)), out),
                    false => schedule.switch_in(thread, stamp, other.is_some(), out),
                }
            }
            Record::Lost(count) | Record::LostSamples(count) if count > 0 => {
                self.lost = self.lost.saturating_add(count);
                if schedule.user_clock.is_some() {
                    tasks.threads.values_mut().for_each(|thread| thread.activity.forget(cpu));
                }
                out.write(move |writer| writer.lost(cpu, time, count));
            }
            Record::Throttle => self.throttled += 1,
            Record::Unthrottle => tasks.threads.get_mut(&stamp.tid).into_iter().for_each(|t| t.activity.skip(time)),
            Record::KernelSymbol { address, len, name, removed } => {
                let name = (!removed).then(|| String::from_utf8_lossy(name).into_owned());
                out.push(Op::Kernel(Box::new(KernelChange::Program { start: address, len: len.into(), name })));
            }
            _ => {}
        }
    }

    pub(super) fn map(&mut self, map: &Mmap, time: u64) {
        let module = self.modules.map(map, time, &mut self.out);
        self.tasks.space(map.pid).map(map, module, &mut self.modules, &mut self.out);
    }

    fn map_kernel(&mut self, map: &Mmap) {
        let names = self.modules.host.kernel(map);
        let is_image = map.path.starts_with(KERNEL.as_bytes());
        let path = if is_image { KERNEL.into() } else { String::from_utf8_lossy(map.path).into_owned() };
        // The kernel's own range is empty if its addresses were hidden.
        let end = if is_image && map.len == 0 { u64::MAX } else { map.start.saturating_add(map.len) };
        let change = KernelChange::Mapped { start: map.start, end, path, build_id: map.build_id.to_vec(), names };
        self.out.push(Op::Kernel(Box::new(change)));
    }

    /// Whether writing has failed. [`finish`](Self::finish) says why.
    pub(crate) fn has_failed(&self) -> bool {
        self.out.has_failed()
    }

    /// Sends what only becomes known as time passes: late JIT names, and time in the kernel.
    pub(super) fn catch_up(&mut self, ends: bool) {
        let (schedule, out) = (&mut self.schedule, &mut self.out);
        self.tasks.processes.values_mut().filter_map(|p| p.space.jit.as_mut()).for_each(|jit| jit.name_late(out));
        if ends || schedule.user_clock.is_some() {
            let mut threads: Vec<_> =
                self.tasks.threads.iter_mut().filter(|(_, thread)| thread.exited.is_none()).collect();
            threads.sort_unstable_by_key(|(tid, _)| **tid);
            for (&tid, thread) in threads {
                let stamp = Stamp { pid: thread.pid, tid, time: self.time, ..Stamp::default() };
                if ends { schedule.end(thread, stamp, false, out) } else { schedule.fill(thread, stamp, false, out) }
            }
        }
        if let unsampled @ 1.. = std::mem::take(&mut schedule.unsampled) {
            out.tell(move |writer| writer.unsampled(unsampled));
        }
    }

    /// Ends the waits and runs that are still open, and returns the writer with everything in it.
    pub(crate) fn finish(mut self) -> Result<Finished> {
        self.catch_up(true);
        self.out.tell(|writer| writer.waited_until(None));
        if self.is_user_only && self.schedule.user_clock.is_none() {
            self.note(Quality::NO_KERNEL.into());
        }
        if self.throttled > 0 {
            self.note(format!(
                "the kernel throttled sampling {} times, so busy periods are under-counted; use a lower frequency",
                self.throttled
            ));
        }
        let Self { out, modules, tasks, .. } = self;
        drop((modules, tasks));
        let mut finished = out.finish()?;
        finished.missing.sort_by(|a, b| (&a.path, &a.build_id).cmp(&(&b.path, &b.build_id)));
        finished.missing.dedup();
        Ok(finished)
    }
}
