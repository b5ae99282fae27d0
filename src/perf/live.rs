//! The parts of the pipeline that only a live recording uses.

use super::attr::{Attr, flag};
use super::bytes::Bytes;
use super::outbox::Stack;
use super::pipeline::{Pipeline, Track};
use super::record::{Mmap, Sample, Stamp};
use super::schedule::Schedule;
use super::space::Resolver;
use super::unwind::{Arch, Walk};
use crate::profile::{EventKind, ProfileWriter};
use crate::symbolize::process::MapsLine;

impl Pipeline {
    /// Says that every thread's own context switches are among the records.
    pub(crate) fn expect_switches(&mut self) {
        self.schedule.per_thread = true;
    }

    /// Turns the time between switches into samples of blocked time.
    pub(crate) fn measure_blocked_time(&mut self, attr: Attr) {
        self.schedule.blocked = Some(self.add_event(attr, "off-cpu", EventKind::Blocked, None).id);
    }

    /// Names the event whose samples are CPU time, so that others can stand in for those that the kernel denies.
    pub(crate) fn measure_cpu_time(&mut self, track: &Track, kernel_is_visible: bool) {
        let attr = &track.attr;
        self.schedule.cpu_event = match attr.is_clock() {
            true => Some((track.id, attr.period())),
            false => attr.flag(flag::FREQ).then(|| (track.id, 1_000_000_000 / attr.rate.max(1))),
        };
        self.schedule.user_clock = self.schedule.cpu_event.filter(|_| attr.is_clock() && !kernel_is_visible);
    }

    /// Whether a process has a thread whose exit has not been reported.
    pub(crate) fn follows(&self, pid: u32) -> bool {
        self.tasks.threads.values().any(|thread| thread.pid == pid && thread.exited.is_none())
    }

    /// Names the first thread of a process that the kernel no longer reports on.
    pub(crate) fn rename(&mut self, pid: u32, name: &str) {
        super::tasks::tell_name(self.time, pid, pid, name, &mut self.out);
    }

    /// Stands samples in for CPU time of such a process, and gives the nanoseconds that they cover.
    pub(crate) fn stand_in(&mut self, at: Stamp, nanoseconds: u64) -> u64 {
        self.schedule.stand_in(Stamp { time: self.time, ..at }, nanoseconds, &mut self.out)
    }

    /// Keeps a sample's stack as the place where its thread waits.
    pub(crate) fn park(&mut self, attr: &Attr, sample: &Sample) {
        let stamp = self.unwind(attr, sample);
        let thread = self.tasks.thread(stamp.pid, stamp.tid, stamp.time, &mut self.out);
        Schedule::park(thread, sample.ip, &self.stacks.stack);
    }

    /// Notes that a thread is blocked as the recording begins, at a program counter and stack pointer and with a
    /// copy of its stack, if those are known.
    pub(crate) fn start_blocked(&mut self, pid: u32, tid: u32, place: Option<(Arch, u64, u64, &[u8])>) {
        let (modules, out, time) = (&mut self.modules, &mut self.out, self.time);
        let mut stack = Stack::default();
        if let Some((arch, pc, sp, bytes)) = place {
            let space = self.tasks.space(pid);
            space.announce(pid, out);
            let mut resolver = Resolver { space, modules, out, frames: &mut stack.frames, pid, tid, time };
            stack.end = Walk::at(arch, pc, sp, Bytes::native(bytes)).run(&mut resolver, &[]);
        }
        let thread = self.tasks.thread(pid, tid, time, out);
        Schedule::start_blocked(thread, time);
        if let Some(&(_, ip)) = stack.frames.first() {
            Schedule::park(thread, ip, &stack);
        }
    }

    /// Notes a command that we have started. It is sampled a moment before the kernel reports its exec.
    pub(crate) fn expect_exec(&mut self, pid: u32) {
        self.tasks.rename(pid, pid, "trace-rs", true, self.time, &mut self.out);
    }

    /// Gives a process the mappings that `/proc` showed at `time`, through its thread `tid`.
    pub(crate) fn set_mappings(&mut self, pid: u32, tid: u32, lines: &[MapsLine], time: u64) {
        self.tasks.space(pid).stale = false;
        for MapsLine { start, end, offset, inode, path } in lines {
            let map = Mmap {
                pid,
                tid,
                start: *start,
                len: end - start,
                offset: *offset,
                inode: *inode,
                path,
                is_old: true,
                ..Mmap::default()
            };
            self.map(&map, time);
        }
    }

    /// Reads a process's unwind tables and JIT map before its first sample.
    pub(crate) fn prepare(&mut self, pid: u32) {
        self.tasks.space(pid).prepare(&self.modules);
    }

    /// Forgets all mappings, because records about them were lost. They are read again as processes are sampled.
    pub(crate) fn forget_mappings(&mut self) {
        for process in self.tasks.processes.values_mut() {
            process.space.clear();
            process.space.stale = true;
        }
    }

    /// The processes that were sampled with unknown mappings, and a thread of each.
    pub(crate) fn take_strangers(&mut self) -> Vec<(u32, u32)> {
        std::mem::take(&mut self.strangers)
    }

    /// Whether a process has a JIT map, whose changes are dated by when we see them.
    pub(crate) fn has_jit_names(&self) -> bool {
        self.tasks.processes.values().any(|process| process.space.jit.as_ref().is_some_and(|jit| jit.has_names()))
    }

    /// Passes on what has gathered. With `save`, it also goes to the journal.
    pub(crate) fn tick(&mut self, time: u64, save: bool) {
        self.time = self.time.max(time);
        self.catch_up(false);
        if save && self.schedule.blocked.is_some() {
            for (&tid, thread) in &mut self.tasks.threads {
                self.schedule.save_wait(tid, thread, &mut self.out);
            }
            self.out.tell(move |writer| writer.waited_until(Some(time)));
        }
        if save {
            self.out.write(ProfileWriter::flush);
        }
        self.out.offer();
    }
}
