//! The columns of a line: task, CPU, flags, time, name and body.

use super::cache::Cache;
use super::kind::{Body, Context, UNKNOWN, Workspace};
use super::out::Out;
use super::report::{Lane, ReportSettings};
use super::sequence::{Line, Plan};
use super::time::Times;
use super::wakeups;
use crate::format::Lost;
use crate::read::{Batch, Event};

/// Bits of `common_flags`.
const INTERRUPTS_OFF: u8 = 0x01;
const LAZY_RESCHEDULE: u8 = 0x02;
const RESCHEDULE: u8 = 0x04;
pub(super) const HARD_INTERRUPT: u8 = 0x08;
pub(super) const SOFT_INTERRUPT: u8 = 0x10;

/// Writes the lines of batches.
pub(super) struct Lines<'a> {
    pub settings: &'a ReportSettings,
    pub lanes: &'a [Lane<'a>],
}

impl Lines<'_> {
    /// Adds the lines of a plan from `first` on, until the text has `enough` bytes. Gives the first line that is left.
    pub fn write(
        &self,
        space: &mut Workspace,
        cache: &mut Cache,
        batch: &Batch,
        plan: &Plan<'_>,
        first: usize,
        enough: usize,
    ) -> usize {
        let time_of = |line: &Line<'_>| batch.get(line.index as usize).map(|event| event.time());
        let mut previous_time = plan.lines[..first].last().map_or(plan.previous_time, time_of);
        for (at, line) in plan.lines.iter().enumerate().skip(first) {
            if space.out.len() >= enough {
                return at;
            }
            let Some(event) = batch.get(line.index as usize) else { continue };
            let lane = &self.lanes[event.stream_index()];
            let kinds = &lane.source.kinds;
            if let Some(label) = &lane.label {
                space.out.snippet(label);
            }
            if let Some(lost) = event.lost() {
                lost_events(&mut space.out, event.cpu(), lost);
            }
            self.task_and_time(space, cache, lane, line, &event);
            if self.settings.time_differences {
                time_difference(
                    &mut space.out,
                    previous_time.replace(event.time()),
                    event.time(),
                    lane.source.differences,
                );
            }
            space.out.snippet(&line.kind.heading);
            let detail = line.detail as usize;
            let is_leaf = detail > 0 && matches!(line.kind.body, Body::GraphEntry(_));
            let exit = if is_leaf { batch.get(detail).map(|exit| exit.data()) } else { None };
            kinds.write_body(space, cache, line.kind, &event, Context { detail: line.detail, exit });
            if line.kind.scheduling.is_some()
                && let Ok(at) = plan.latencies.binary_search_by_key(&line.index, |latency| latency.0)
            {
                space.out.push(b" Latency: ");
                wakeups::microseconds(&mut space.out, plan.latencies[at].1);
            }
            space.out.byte(b'\n');
        }
        plan.lines.len()
    }

    #[inline(always)]
    fn task_and_time(
        &self,
        space: &mut Workspace,
        cache: &mut Cache,
        lane: &Lane<'_>,
        line: &Line<'_>,
        event: &Event<'_>,
    ) {
        let Workspace { out, timestamps, .. } = space;
        let (source, data) = (lane.source, event.data());
        let header = data.first_chunk::<8>().map_or(0, |header| u64::from_le_bytes(*header));
        if matches!(line.kind.body, Body::Unknown) {
            return unknown(out, (header >> 16) as u8, source.kinds.style.raw);
        }
        // The first eight bytes hold the flags and the pid. The CPU takes the place of the event's type.
        let key = header & !0xffff | u64::from(lane.cpu);
        cache.write(out, line.names, key, |out, _| self.task(out, lane, line, event));
        for field in &source.more_flags {
            match field.get(data) as i32 {
                value @ 0.. => out.decimal(value as u64),
                _ => out.byte(b'.'),
            }
        }
        out.first(b" ", usize::from(source.kinds.times != Times::Ticks));
        timestamps.write(out, source.kinds.times, event.time());
        out.byte(b':');
    }

    /// Adds the task, the CPU and the flags.
    fn task(&self, out: &mut Out, lane: &Lane<'_>, line: &Line<'_>, event: &Event<'_>) {
        let (source, narrow, start) = (lane.source, self.settings.latency_format, out.len());
        source.learned.with(source, event.pid(), event.time(), line.names, |name| out.push(name));
        if narrow {
            out.truncate(start + 8);
        }
        out.align_right(start, if narrow { 8 } else { 16 });
        out.byte(b'-');
        let start = out.len();
        out.signed(event.pid().into());
        out.align_left(start, 5);
        out.byte(b' ');
        let start = out.len();
        if narrow {
            out.decimal(event.cpu().into());
            out.align_right(start, 3);
        } else {
            out.byte(b'[');
            out.padded(event.cpu().into(), 3);
            out.byte(b']');
        }
        let [flags, preemption] = [2, 3].map(|at| event.data().get(at).copied().unwrap_or(0));
        if source.kinds.style.raw {
            return raw_flags(out, flags);
        }
        let set = |bit: u8| usize::from(flags & bit != 0);
        out.first(b" ", usize::from(!narrow));
        out.byte(b".d"[set(INTERRUPTS_OFF)]);
        out.byte(b".NLN"[set(RESCHEDULE) + 2 * set(LAZY_RESCHEDULE)]);
        out.byte(b".hsH"[set(HARD_INTERRUPT) + 2 * set(SOFT_INTERRUPT)]);
        out.push(&[preemption & 0xf, preemption >> 4].map(|count| b".123456789abcdef"[usize::from(count)]));
    }
}

fn raw_flags(out: &mut Out, flags: u8) {
    out.byte(b'-');
    out.address(flags.into());
}

#[cold]
fn unknown(out: &mut Out, flags: u8, raw: bool) {
    out.push(UNKNOWN);
    if raw {
        raw_flags(out, flags)
    } else {
        out.push(UNKNOWN)
    }
    out.push(UNKNOWN);
}

#[cold]
fn lost_events(out: &mut Out, cpu: u32, lost: Lost) {
    out.push(b"CPU:");
    out.decimal(cpu.into());
    out.push(b" [");
    if let Some(count) = lost.count() {
        out.decimal(count);
        out.byte(b' ');
    }
    out.push(b"EVENTS DROPPED]\n");
}

/// Adds the time since the line before, in the unit of `times`.
fn time_difference(out: &mut Out, previous: Option<u64>, time: u64, times: Times) {
    let in_unit = |time: u64| if times == Times::Microseconds { time.wrapping_add(500) / 1000 } else { time };
    out.byte(b' ');
    let start = out.len();
    if let Some(previous) = previous.filter(|&previous| in_unit(previous) != 0) {
        out.push(b"(+");
        out.signed(in_unit(time).wrapping_sub(in_unit(previous)) as i64);
        out.byte(b')');
    }
    out.align_left(start, 8);
}
