//! The events of a profile: their formats, and their payloads, which are always little endian.

use super::{EventId, StackId};
use crate::format::{Endian, until_nul};
use crate::schema::format_text;

/// The system of our own events.
pub(super) const SYSTEM: &str = "perf";
/// Our type ids start far above those that a kernel hands out. KernelShark keeps an id in a signed 16-bit number.
pub(super) const FIRST_TYPE_ID: u16 = 30_000;
/// Every sample's payload ends in this many bytes of one layout, also that of a tracepoint.
const TRAILER: usize = 40;

/// One sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    /// Its kind.
    pub event: EventId,
    /// The id that the kernel gave to the counter that took it.
    pub id: u64,
    /// Its time in nanoseconds.
    pub time: u64,
    /// Its CPU.
    pub cpu: u32,
    /// Its process.
    pub pid: u32,
    /// Its thread.
    pub tid: u32,
    /// The address of the instruction.
    pub ip: u64,
    /// How much of the event it stands for.
    pub period: u64,
    /// Its call stack.
    pub stack: StackId,
}

/// One reading of a counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count<'a> {
    /// perf's name for the event, such as `instructions:u`.
    pub event: &'a str,
    /// When it was read, in nanoseconds.
    pub time: u64,
    /// Its CPU; `None` for the sum over CPUs.
    pub cpu: Option<u32>,
    /// Its thread; `None` for the sum over threads, and 0 for the part of that sum which no thread has.
    pub thread: Option<u32>,
    /// What was counted since the reading before, not scaled.
    pub value: u64,
    /// The nanoseconds for which it was enabled in that time.
    pub enabled: u64,
    /// The nanoseconds for which it really counted.
    pub running: u64,
}

/// A context switch. Thread 0 stands for anything that is not being recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Switch {
    /// Its time in nanoseconds.
    pub time: u64,
    /// Its CPU.
    pub cpu: u32,
    /// The thread that leaves the CPU.
    pub from: u32,
    /// Whether that thread could have gone on running.
    pub preempted: bool,
    /// The thread that comes on.
    pub to: u32,
}

/// Replaces `out` by the common fields.
pub(super) fn start_payload(out: &mut Vec<u8>, type_id: u16, tid: u32) {
    out.clear();
    out.extend((u64::from(type_id) | u64::from(tid) << 32).to_le_bytes());
}

fn words(out: &mut Vec<u8>, words: &[u64]) {
    words.iter().for_each(|word| out.extend(word.to_le_bytes()));
}

fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

#[inline]
fn number(bytes: &[u8], at: usize, size: usize) -> u64 {
    Endian::Little.unsigned(&bytes[at..at + size])
}

impl Sample {
    pub(super) fn format(name: &str, id: u16) -> String {
        let fields = [
            ("u64 id", 8, false),
            ("u64 ip", 8, false),
            ("u64 period", 8, false),
            ("const char * stack", 8, false),
            ("int tgid", 4, true),
            ("u32 event", 4, false),
        ];
        format_text(name, id, &fields, r#""%s (ip=0x%llx period=%llu)", REC->stack, REC->ip, REC->period"#)
    }

    pub(super) fn append_trailer(&self, out: &mut Vec<u8>) {
        words(out, &[self.id, self.ip, self.period, self.stack.0.into(), pair(self.pid, self.event.0)]);
    }

    #[inline]
    pub(super) fn decode(payload: &[u8], time: u64, cpu: u32) -> Option<Self> {
        let (fields, trailer) = payload.split_last_chunk::<TRAILER>().filter(|(fields, _)| fields.len() >= 8)?;
        Some(Self {
            event: EventId(number(trailer, 36, 4) as u32),
            id: number(trailer, 0, 8),
            time,
            cpu,
            pid: number(trailer, 32, 4) as u32,
            tid: number(fields, 4, 4) as u32,
            ip: number(trailer, 8, 8),
            period: number(trailer, 16, 8),
            stack: StackId(u32::try_from(number(trailer, 24, 8)).ok()?),
        })
    }

    /// The part of a sample's payload that is its tracepoint's own record.
    pub fn tracepoint_data(payload: &[u8]) -> &[u8] {
        &payload[..payload.len().saturating_sub(TRAILER)]
    }
}

impl<'a> Count<'a> {
    pub(super) const NAME: &'static str = "counter";

    pub(super) fn format(id: u16) -> String {
        let fields = [
            ("u64 value", 8, false),
            ("u64 enabled", 8, false),
            ("u64 running", 8, false),
            ("int cpu", 4, true),
            ("int thread", 4, true),
            ("__data_loc char[] event", 4, false),
        ];
        let print_fmt = r#""event=%s cpu=%d thread=%d value=%llu enabled=%llu running=%llu", __get_str(event), REC->cpu, REC->thread, REC->value, REC->enabled, REC->running"#;
        format_text(Self::NAME, id, &fields, print_fmt)
    }

    pub(super) fn append(&self, out: &mut Vec<u8>) {
        let place = pair(self.cpu.unwrap_or(u32::MAX), self.thread.unwrap_or(u32::MAX));
        words(out, &[self.value, self.enabled, self.running, place]);
        let name = &self.event[..self.event.floor_char_boundary(1024)];
        out.extend(((name.len() as u32 + 1) << 16 | (out.len() as u32 + 4)).to_le_bytes());
        out.extend(name.bytes().chain([0]));
    }

    pub(super) fn decode(payload: &'a [u8], time: u64) -> Option<Self> {
        let event = str::from_utf8(until_nul(payload.get(44..)?)).ok()?;
        let unless_summed = |at| Some(number(payload, at, 4) as u32).filter(|&id| id != u32::MAX);
        let [value, enabled, running] = [8, 16, 24].map(|at| number(payload, at, 8));
        Some(Self { event, time, cpu: unless_summed(32), thread: unless_summed(36), value, enabled, running })
    }

    /// The value, scaled up for the time in which the counter had to make way for others.
    pub fn scaled(&self) -> u64 {
        let scaled = (u128::from(self.value) * u128::from(self.enabled)).checked_div(self.running.into());
        scaled.map_or(self.value, |scaled| scaled.try_into().unwrap_or(u64::MAX))
    }
}

impl Switch {
    /// The name of its event in a profile that has the tracepoint `sched_switch` too.
    pub const SECOND_NAME: &str = "context_switch";

    /// The fields of the kernel's own event, which viewers look for by name.
    pub(super) fn format(name: &str, id: u16) -> String {
        let fields = [
            ("char prev_comm[16]", 16, false),
            ("pid_t prev_pid", 4, true),
            ("int prev_prio", 4, true),
            ("long prev_state", 8, true),
            ("char next_comm[16]", 16, false),
            ("pid_t next_pid", 4, true),
            ("int next_prio", 4, true),
        ];
        let print_fmt = r#""prev_comm=%s prev_pid=%d prev_prio=%d prev_state=%s ==> next_comm=%s next_pid=%d next_prio=%d", REC->prev_comm, REC->prev_pid, REC->prev_prio, REC->prev_state ? __print_flags(REC->prev_state, "|", { 1, "S" }) : "R", REC->next_comm, REC->next_pid, REC->next_prio"#;
        format_text(name, id, &fields, print_fmt)
    }

    pub(super) fn append(&self, out: &mut Vec<u8>, [from, to]: [&str; 2]) {
        const USUAL_PRIORITY: u32 = 120;
        let comm = |out: &mut Vec<u8>, name: &str| out.extend(name.bytes().take(15).chain([0; 16]).take(16));
        comm(out, from);
        words(out, &[pair(self.from, USUAL_PRIORITY), (!self.preempted).into()]);
        comm(out, to);
        words(out, &[pair(self.to, USUAL_PRIORITY)]);
    }
}

/// The event that carries a mark of lost samples, since a mark is only shown before an event.
pub(super) fn lost_format(id: u16) -> String {
    format_text("lost", id, &[("u64 samples", 8, false)], r#""samples=%llu", REC->samples"#)
}
