//! What context switches tell: when threads ran, how long they were blocked, and how much of their running the
//! sampler was not allowed to see.

use super::outbox::{Op, Outbox, Stack};
use super::record::Stamp;
use super::tasks::Thread;
use crate::profile::{EventId, Sample, Switch};

/// The stack of blocked time when the kernel does not give the real one.
pub const BLOCKED: &str = "[blocked]";
/// The stack of CPU time in the kernel, when only user space may be sampled.
pub const IN_KERNEL: &str = "[kernel]";
/// The stack of CPU time in a set-id or unreadable program, which the kernel bars us from following.
pub const BARRED: &str = "[not sampled]";

/// What one thread is doing.
#[derive(Default)]
pub(super) struct Activity {
    /// Its CPU, and the time up to which its running has been added to `unseen`.
    running: Option<(u32, u64)>,
    blocked_since: Option<u64>,
    /// The start of the last wait that the journal was told of.
    saved_wait: Option<u64>,
    /// Its ip and stack when it last left the CPU.
    parked: Option<(u64, Stack)>,
    /// For each CPU, how long it has run there since its last sample. The kernel keeps a timer for each.
    unseen: Vec<(u32, u64)>,
}

impl Activity {
    /// Brings `unseen` up to `time` for the CPU that the thread is on.
    fn unseen(&mut self, time: u64) -> Option<(u32, &mut u64)> {
        let (cpu, since) = self.running.as_mut()?;
        let index = self.unseen.iter().position(|entry| entry.0 == *cpu).unwrap_or_else(|| {
            self.unseen.push((*cpu, 0));
            self.unseen.len() - 1
        });
        self.unseen[index].1 += time.saturating_sub(*since);
        *since = time.max(*since);
        Some((*cpu, &mut self.unseen[index].1))
    }

    /// Leaves out the running so far, during which sampling was throttled.
    pub(super) fn skip(&mut self, time: u64) {
        if let Some((_, unseen)) = self.unseen(time) {
            *unseen = 0;
        }
    }

    /// Forgets what records that were lost on `cpu` may have changed.
    pub(super) fn forget(&mut self, cpu: u32) {
        self.running = self.running.filter(|running| running.0 != cpu);
        self.unseen.retain(|entry| entry.0 != cpu);
    }
}

#[derive(Default)]
pub(super) struct Schedule {
    /// Whether to store switches.
    pub store: bool,
    /// Whether each thread's own switches are recorded, so that its first and last run need their ends supplied.
    pub per_thread: bool,
    /// The event for blocked time.
    pub blocked: Option<EventId>,
    /// The event for CPU time, and the nanoseconds between its samples.
    pub cpu_event: Option<(EventId, u64)>,
    /// The same, if it is a clock that cannot see the kernel.
    pub user_clock: Option<(EventId, u64)>,
    /// The nanoseconds given to [`IN_KERNEL`] or [`BARRED`] and not yet reported.
    pub unsampled: u64,
    markers: [Option<Stack>; 3],
}

fn sample(event: EventId, at: Stamp, ip: u64, period: u64) -> Sample {
    Sample { event, id: 0, time: at.time, cpu: at.cpu, pid: at.pid, tid: at.tid, ip, period, ..Sample::default() }
}

impl Schedule {
    fn marker(&mut self, name: &'static str, out: &mut Outbox) -> &Stack {
        let new = || Stack { frames: vec![(out.location(Op::MarkerLocation(name)), 0)], ..Stack::default() };
        self.markers[usize::from(name == BLOCKED) + 2 * usize::from(name == BARRED)].get_or_insert_with(new)
    }

    fn store(&self, at: Stamp, from: u32, to: u32, preempted: bool, out: &mut Outbox) {
        if self.store {
            out.push(Op::Switch(Switch { time: at.time, cpu: at.cpu, from, preempted, to }));
        }
    }

    /// Notes that a thread is running, because it has made a record.
    #[inline]
    pub(super) fn seen(&mut self, thread: &mut Thread, at: Stamp, out: &mut Outbox) {
        if thread.activity.running.is_none_or(|running| running.0 != at.cpu) && thread.exited.is_none() {
            if self.per_thread {
                self.store(at, 0, at.tid, true, out);
            }
            // Its switch was lost, so when it woke is not known.
            (thread.activity.blocked_since, thread.activity.parked) = (None, None);
            thread.activity.running = Some((at.cpu, at.time));
        }
    }

    /// Keeps the stack of a thread that is about to leave the CPU.
    pub(super) fn park(thread: &mut Thread, ip: u64, stack: &Stack) {
        thread.activity.parked = Some((ip, stack.clone()));
    }

    /// Notes that a thread was blocked when the recording began.
    pub(super) fn start_blocked(thread: &mut Thread, time: u64) {
        thread.activity.blocked_since = Some(time);
    }

    /// `next` is known if whole CPUs are recorded.
    pub(super) fn switch_out(
        &mut self,
        thread: &mut Thread,
        at: Stamp,
        preempted: bool,
        next: Option<u32>,
        out: &mut Outbox,
    ) {
        self.fill(thread, at, false, out);
        self.store(at, at.tid, next.unwrap_or(0), preempted, out);
        let blocks = !preempted && at.tid != 0 && thread.exited.is_none();
        let activity = &mut thread.activity;
        (activity.running, activity.blocked_since) = (None, blocks.then_some(at.time));
        activity.parked = activity.parked.take().filter(|_| blocks);
    }

    pub(super) fn switch_in(&mut self, thread: &mut Thread, at: Stamp, whole_cpu: bool, out: &mut Outbox) {
        if !whole_cpu {
            self.store(at, 0, at.tid, true, out);
        }
        self.wake(thread, at, out);
        thread.activity.running = Some((at.cpu, at.time));
    }

    /// Ends a thread's run or wait, because it has exited or the recording has.
    pub(super) fn end(&mut self, thread: &mut Thread, at: Stamp, exits: bool, out: &mut Outbox) {
        self.fill(thread, at, false, out);
        match thread.activity.running.take() {
            Some((cpu, _)) if self.per_thread => self.store(Stamp { cpu, ..at }, at.tid, 0, !exits, out),
            Some(_) => {}
            None if exits => thread.activity.blocked_since = None,
            None => self.wake(thread, at, out),
        }
    }

    fn wake(&mut self, thread: &mut Thread, at: Stamp, out: &mut Outbox) {
        let parked = thread.activity.parked.take();
        let (Some(event), Some(since)) = (self.blocked, thread.activity.blocked_since.take()) else { return };
        let (ip, stack) = self.place(parked.as_ref(), out);
        out.sample(sample(event, at, ip, at.time.saturating_sub(since)), stack, &[]);
    }

    /// The ip and stack of a wait.
    fn place<'a>(&'a mut self, parked: Option<&'a (u64, Stack)>, out: &mut Outbox) -> (u64, &'a Stack) {
        parked.map_or_else(|| (0, self.marker(BLOCKED, out)), |(ip, stack)| (*ip, stack))
    }

    /// Tells the journal of a thread's wait, once, in case the recorder dies before it ends.
    pub(super) fn save_wait(&mut self, tid: u32, thread: &mut Thread, out: &mut Outbox) {
        let Activity { blocked_since, saved_wait, parked, .. } = &mut thread.activity;
        let (Some(event), Some(time)) = (self.blocked, *blocked_since) else { return };
        if saved_wait.replace(time) != Some(time) {
            let (ip, stack) = self.place(parked.as_ref(), out);
            out.open_wait(sample(event, Stamp { pid: thread.pid, tid, time, ..Stamp::default() }, ip, 0), stack);
        }
    }

    /// Adds samples for the CPU time of a barred program, and gives the nanoseconds that they cover.
    pub(super) fn stand_in(&mut self, at: Stamp, nanoseconds: u64, out: &mut Outbox) -> u64 {
        let Some((event, period)) = self.cpu_event.filter(|event| event.1 > 0) else {
            self.unsampled += nanoseconds;
            return nanoseconds;
        };
        self.make_up(BARRED, sample(event, at, 0, period), nanoseconds / period, out);
        nanoseconds - nanoseconds % period
    }

    #[inline]
    fn make_up(&mut self, marker: &'static str, sample: Sample, count: u64, out: &mut Outbox) {
        self.unsampled += count * sample.period;
        for _ in 0..count {
            let stack = self.marker(marker, out);
            out.sample(sample, stack, &[]);
        }
    }

    /// Adds a sample for each tick of the clock that the kernel dropped because it came in kernel mode.
    /// `ticked` says that one has just got through.
    #[inline]
    pub(super) fn fill(&mut self, thread: &mut Thread, at: Stamp, ticked: bool, out: &mut Outbox) {
        let Some((event, period)) = self.user_clock.filter(|clock| clock.1 > 0) else { return };
        let Some((cpu, unseen)) = thread.activity.unseen(at.time) else { return };
        // A timer may fire late, so a tick only counts as dropped once it is half a period overdue.
        let dropped = unseen.saturating_sub(period / 2) / period;
        *unseen = if ticked { 0 } else { *unseen - dropped * period };
        self.make_up(IN_KERNEL, sample(event, Stamp { cpu, ..at }, 0, period), dropped, out);
    }
}
