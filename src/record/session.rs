//! One recording, from opening its events to its finished file. It all happens on one thread.

use std::os::fd::AsFd;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::barred::Barred;
use super::host::LiveHost;
use super::plan::{self, Plan};
use super::sampler::{Setup, Shared};
use super::streams::{Item, Streams, Unreported};
use super::target::Subject;
use super::{Event, Exit, Options, Target, system};
use crate::format::id;
use crate::output::{Access, Output};
use crate::perf::MissingBinary;
use crate::perf::pipeline::{Pipeline, Track};
use crate::perf::record::{Record, Stamp};
use crate::profile::{EventKind, Machine, ProfileWriter};
use crate::symbolize::process::executable_maps;
use crate::{Error, Result};

/// How often the rings are read when they do not fill, and how often while a JIT map or a barred process is watched.
const TICK: u64 = 100_000_000;
const SHORT_TICK: u64 = 10_000_000;
/// How often the journal is written.
const SAVE: u64 = 300_000_000;

/// What a session leaves.
pub(super) struct Outcome {
    pub duration: Duration,
    pub lost: u64,
    pub missing: Vec<MissingBinary>,
    pub exit: Option<Exit>,
}

pub(super) struct Session {
    subject: Subject,
    streams: Streams,
    pipeline: Pipeline,
    /// For each sampled event. The one that catches blocking stacks has none.
    tracks: Vec<Track>,
    started: u64,
    gaps: bool,
    barred: Barred,
    online: Vec<u32>,
}

/// This machine, as a profile describes it.
pub(super) fn machine() -> Result<Machine> {
    let names = rustix::system::uname();
    let uname =
        [names.sysname(), names.nodename(), names.release(), names.machine()].map(|name| name.to_string_lossy());
    let cpus = system::online_cpus()?.last().map_or(1, |last| last + 1);
    Ok(Machine { cpus, clock: "mono".into(), uname: uname.join(" ") })
}

impl Session {
    /// Starts sampling. If that fails, nothing is left behind.
    pub(super) fn start(target: &Target, options: &Options, path: &Path, recoverable: bool) -> Result<(Self, Setup)> {
        options.search.check()?;
        let subject = Subject::new(target)?;
        let output = Output::create(path, Access::Private)?.keeping_old();
        let Plan { events, parks, switches, kernel_is_visible, stack_size, rings } =
            Plan::new(&subject.target, options)?;
        let sampled: Vec<Event> =
            events[..events.len() - usize::from(parks)].iter().map(|event| event.0.clone()).collect();
        let (ring_size, online) = (rings.size, system::online_cpus()?);
        let streams = Streams::open(&subject, rings, events, true)?;
        let writer = ProfileWriter::new(output, &machine()?, recoverable)?;
        let pipeline = Pipeline::new(writer, Box::new(LiveHost::new(&options.search)), options.search.clone())?;
        let (tracks, barred) = Default::default();
        let mut session = Self { subject, streams, pipeline, tracks, started: 0, gaps: false, barred, online };
        session.describe_events(&sampled, options, kernel_is_visible);
        if switches && !session.subject.target.is_system_wide() {
            session.pipeline.expect_switches();
        }
        if let Err(error) = session.begin(options.off_cpu) {
            session.pipeline.finish()?.writer.discard();
            return Err(error);
        }
        let events = sampled.iter().map(|event| event.name().to_owned()).collect();
        let follows = |event: &Event| event.rate.is_none() && (event.format.is_none() || options.period.is_some());
        let has_rate = sampled.iter().any(follows);
        let child = session.subject.child_pid();
        Ok((session, Setup { events, has_rate, kernel_is_visible, stack_size, ring_size, child }))
    }

    fn describe_events(&mut self, events: &[Event], options: &Options, kernel_is_visible: bool) {
        let pipeline = &mut self.pipeline;
        pipeline.set_arch(plan::arch(), true);
        let is_switch = |event: &Event| event.name() == "sched:sched_switch";
        // For chosen processes, the tracepoint only fires as they leave a CPU.
        let has_all = self.subject.target.is_system_wide() && events.iter().any(is_switch);
        pipeline.store_switches(options.switches && !has_all);
        let mut has_cpu = false;
        for (event, attr) in events.iter().zip(self.streams.attrs()) {
            // Samples of this kind are added up, so a second measure of the same time is another kind.
            let is_cpu = attr.measures_cpu() && !std::mem::replace(&mut has_cpu, true);
            let format = event.format.clone().map(|(system, text)| (system, text.into_bytes()));
            let kind = if is_cpu { EventKind::Cpu } else { EventKind::Other };
            let track = pipeline.add_event(attr.clone(), event.name(), kind, format);
            if is_cpu {
                pipeline.measure_cpu_time(&track, kernel_is_visible);
            }
            self.tracks.push(track);
        }
        if options.off_cpu {
            pipeline.measure_blocked_time(self.streams.attrs().nth(events.len()).cloned().unwrap_or_default());
        }
        if !kernel_is_visible {
            let what =
                if options.off_cpu { "kernel stacks and the stacks of blocked threads" } else { "kernel stacks" };
            pipeline.note(format!(
                "{what} are denied to this user; to see them, record as root or `sysctl kernel.perf_event_paranoid=1`"
            ));
        }
        // Some tracepoints store only the address of a constant string.
        if events.iter().any(|event| event.format.as_ref().is_some_and(|(_, text)| text.contains("char * "))) {
            let strings = super::tracefs::printk_formats();
            pipeline.write(move |writer| {
                writer.add_lines(id::PRINTK, &strings);
                Ok(())
            });
        }
    }

    fn begin(&mut self, off_cpu: bool) -> Result<()> {
        let target = self.subject.target.clone();
        // The backlog is older than what `/proc` is about to show.
        self.drain();
        let pids =
            if target.is_system_wide() { system::numbered("/proc").unwrap_or_default() } else { target.pids.clone() };
        let mut waiting = Vec::new();
        for (count, &pid) in pids.iter().enumerate() {
            waiting.extend(self.look_at(pid).into_iter().map(|tid| (pid, tid)));
            if !target.is_system_wide() {
                self.pipeline.prepare(pid);
            }
            if count % 16 == 15 {
                self.drain();
            }
        }
        self.drain();
        self.started = system::now();
        self.pipeline.time = self.started;
        self.streams.start(&mut self.subject)?;
        if let Some(pid) = self.subject.child_pid().filter(|_| target.is_launch()) {
            self.pipeline.expect_exec(pid);
        }
        // Waiting at the start is only counted for chosen processes: most of a machine's threads do nothing else.
        for (pid, tid) in waiting.into_iter().filter(|_| off_cpu && !target.is_system_wide()) {
            super::waiting::note(&mut self.pipeline, pid, tid);
        }
        self.pipeline.tick(self.started, true);
        // Reading the rings in time matters more than any one time slice of the target. Only root may ask.
        _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), -10);
        Ok(())
    }

    /// Reads a process's threads and mappings from `/proc`, and returns the threads.
    fn look_at(&mut self, pid: u32) -> Vec<u32> {
        let threads = system::threads_of(pid).unwrap_or_default();
        for &tid in &threads {
            if let Some(stat) = system::thread_stat(tid) {
                self.pipeline
                    .record(Stamp::default(), Record::Comm { pid, tid, name: stat.name.as_bytes(), exec: false });
            }
        }
        // A leader that has exited shows no mappings, but the other threads do.
        let maps = |&tid: &u32| Some((tid, executable_maps(tid).ok().filter(|maps| !maps.is_empty())?));
        if let Some((tid, maps)) = [pid].iter().chain(&threads).find_map(maps) {
            self.pipeline.set_mappings(pid, tid, &maps, system::now());
        }
        threads
    }

    fn drain(&mut self) -> u64 {
        let Self { streams, pipeline, tracks, gaps, .. } = self;
        let mut exits = Vec::new();
        let time = streams.drain(|item| match item {
            Item::Sample(index, attr, raw) => match (raw.sample(attr), tracks.get(index)) {
                (Some(sample), Some(track)) => pipeline.sample(track, &sample),
                (Some(sample), None) => pipeline.park(attr, &sample),
                (None, _) => {}
            },
            Item::Record(stamp, record) => {
                if let Record::Exit(task) = &record
                    && task.pid == task.tid
                {
                    exits.push((task.pid, stamp.time));
                }
                pipeline.record(stamp, record);
            }
            Item::Gap => {
                *gaps = true;
                pipeline.forget_mappings();
            }
        });
        // The events of a whole CPU see every program.
        if !self.subject.target.all && self.subject.target.cpus.is_empty() {
            exits.into_iter().for_each(|(pid, time)| self.barred.check(&self.pipeline, pid, time));
        }
        for (pid, _) in self.pipeline.take_strangers() {
            self.look_at(pid);
        }
        time
    }

    /// Records until the target ends, the time is up or `shared.stop` is raised, and writes the file.
    pub(super) fn run(mut self, duration: Option<Duration>, shared: &Shared) -> Result<Outcome> {
        let end = duration
            .map_or(u64::MAX, |limit| self.started.saturating_add(limit.as_nanos().try_into().unwrap_or(u64::MAX)));
        let (mut ticked, mut saved, mut tick) = (self.started, self.started, TICK);
        let mut now = self.started;
        loop {
            let timeout = Duration::from_nanos((ticked + tick).min(end).saturating_sub(now));
            let controls = self.subject.descriptors().chain([shared.stop.as_fd()]);
            let alerted = system::wait_either(self.streams.descriptors(), controls, Some(timeout));
            now = self.drain();
            let is_tick = now >= ticked + tick;
            if now >= end || (alerted || is_tick) && (shared.stop.is_raised() || self.subject.has_ended()) {
                break;
            }
            if is_tick {
                let save = now >= saved + SAVE;
                (ticked, saved) = (now, if save { now } else { saved });
                self.barred.measure(&mut self.pipeline);
                tick = if self.pipeline.has_jit_names() || !self.barred.is_empty() { SHORT_TICK } else { TICK };
                self.pipeline.tick(now, save);
                shared.samples.store(self.pipeline.samples, Ordering::Relaxed);
                shared.lost.store(self.pipeline.lost, Ordering::Relaxed);
                if self.pipeline.has_failed() {
                    break;
                }
            }
        }
        self.finish()
    }

    fn finish(mut self) -> Result<Outcome> {
        // If this fails, closing the events below stops them all the same.
        _ = self.streams.set_sampling(false);
        let stopped = self.drain();
        let pipeline = &mut self.pipeline;
        self.barred.measure(pipeline);
        self.barred.note().into_iter().for_each(|note| pipeline.note(note));
        let dropped = match self.streams.unreported() {
            Unreported::Dropped(count) | Unreported::Skipped(count @ 0) => count,
            Unreported::Skipped(count) => {
                pipeline.note(format!(
                    "the kernel skipped {count} samples while the rings had room, as when a virtual machine's timer is late"
                ));
                0
            }
        };
        pipeline.record(Stamp { time: stopped, ..Stamp::default() }, Record::Lost(dropped));
        if self.gaps {
            pipeline.note("records of mappings were lost, so some frames have no names; raise `ulimit -l`".into());
        }
        if self.subject.target.all && system::online_cpus().is_ok_and(|online| online != self.online) {
            pipeline.note("CPUs went online or offline during the recording, and were not sampled afterwards".into());
        }
        drop(self.streams);
        // A JVM writes its map as it exits, so the command ends before the last names are looked for.
        pipeline.tick(stopped, true);
        let (exit, lost) = (self.subject.finish(), pipeline.lost);
        let finished = self.pipeline.finish()?;
        let journal = finished.writer.journal_path().map(Path::to_owned);
        let written = finished.error.map_or_else(|| finished.writer.finish(), Err);
        written.map_err(|error| match journal.filter(|journal| journal.exists()) {
            Some(journal) => {
                let (name, journal) = (journal.with_extension(""), journal.display());
                let name = if journal.to_string().ends_with(".partial") { name } else { name.with_extension("") };
                let advice = format!(
                    "what was recorded until then is in {journal}; get it with `trace-rs recover -i {} -o OUT`",
                    name.display()
                );
                Error::new(error.kind(), format!("{error}\n{advice}"))
            }
            None => error,
        })?;
        Ok(Outcome { duration: Duration::from_nanos(stopped - self.started), lost, missing: finished.missing, exit })
    }
}
