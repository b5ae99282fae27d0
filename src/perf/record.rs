//! The kernel's perf records, as they appear in a live ring and in perf.data.

use super::attr::{Attr, branch, field, flag, read};
use super::bytes::Bytes;

/// The values of a record's `type`.
pub(crate) mod kind {
    pub const MMAP: u32 = 1;
    pub const LOST: u32 = 2;
    pub const COMM: u32 = 3;
    pub const EXIT: u32 = 4;
    pub const THROTTLE: u32 = 5;
    pub const UNTHROTTLE: u32 = 6;
    pub const FORK: u32 = 7;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const LOST_SAMPLES: u32 = 13;
    pub const SWITCH: u32 = 14;
    pub const SWITCH_CPU_WIDE: u32 = 15;
    pub const KSYMBOL: u32 = 17;
    pub const CALLCHAIN_DEFERRED: u32 = 22;
}

/// The markers in a callchain that say whose frames follow.
pub(crate) mod context {
    pub const KERNEL: u64 = -128i64 as u64;
    pub const USER: u64 = -512i64 as u64;
    /// The next word is a cookie, which a later record gives the user frames for.
    pub const USER_DEFERRED: u64 = -640i64 as u64;
    /// Every value from here up is a marker.
    pub const FIRST: u64 = -4095i64 as u64;
}

/// Bit 13 of `misc`: not executable, an exec, or a switch out, depending on the record.
const MISC_13: u16 = 1 << 13;
/// Bit 14 of `misc`: a build id, or a preemption.
const MISC_14: u16 = 1 << 14;

/// Where the CPU was.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Mode {
    Kernel,
    #[default]
    User,
    /// A hypervisor or a guest, whose addresses mean nothing here.
    Other,
}

/// A record, split from its header.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Raw<'a> {
    pub kind: u32,
    pub misc: u16,
    pub body: Bytes<'a>,
}

/// Whose record it is, and when and where it was made.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stamp {
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    pub cpu: u32,
    pub id: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sample<'a> {
    pub stamp: Stamp,
    pub mode: Mode,
    pub ip: u64,
    pub period: u64,
    /// Counter values, in the layout of `read_format`.
    pub counts: Bytes<'a>,
    pub callchain: Bytes<'a>,
    /// The user frames, if the kernel sent them in a record of their own.
    pub deferred: Bytes<'a>,
    pub raw: &'a [u8],
    /// Three words for each branch: from, to and flags.
    pub branches: Bytes<'a>,
    /// 1 for a 32-bit process, 2 for a 64-bit one, and 0 if there are no user registers.
    pub abi: u64,
    pub registers: Bytes<'a>,
    /// A copy of the user stack, from the stack pointer up.
    pub stack: Bytes<'a>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Mmap<'a> {
    pub pid: u32,
    pub tid: u32,
    pub start: u64,
    pub len: u64,
    pub offset: u64,
    /// Zero if unknown.
    pub inode: u64,
    /// Empty if unknown.
    pub build_id: &'a [u8],
    pub path: &'a [u8],
    pub mode: Mode,
    pub executable: bool,
    /// Whether it was made at some unknown time before it was reported.
    pub is_old: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Task {
    pub pid: u32,
    pub tid: u32,
    pub parent_pid: u32,
    pub parent_tid: u32,
    /// Whether perf wrote this for a task that was already running.
    pub synthetic: bool,
}

/// A record other than a sample.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Record<'a> {
    Mmap(Mmap<'a>),
    Comm {
        pid: u32,
        tid: u32,
        name: &'a [u8],
        exec: bool,
    },
    Fork(Task),
    Exit(Task),
    /// `other` is the pid and tid on the far side of the switch, which only a CPU-wide event gives.
    Switch {
        out: bool,
        preempted: bool,
        other: Option<(u32, u32)>,
    },
    Lost(u64),
    LostSamples(u64),
    Throttle,
    Unthrottle,
    KernelSymbol {
        address: u64,
        len: u32,
        name: &'a [u8],
        removed: bool,
    },
    Other,
}

impl<'a> Raw<'a> {
    /// The type, misc and size in a record's first eight bytes.
    #[inline]
    pub(crate) fn header(mut bytes: Bytes) -> Option<(u32, u16, usize)> {
        Some((bytes.u32()?, bytes.u16()?, bytes.u16()?.into()))
    }

    /// Splits a whole record.
    #[inline]
    pub(crate) fn new(bytes: Bytes<'a>) -> Option<Self> {
        let (kind, misc, _) = Self::header(bytes)?;
        Some(Self { kind, misc, body: bytes.at(8)? })
    }

    fn mode(&self) -> Mode {
        match self.misc & 7 {
            1 => Mode::Kernel,
            0 | 2 => Mode::User,
            _ => Mode::Other,
        }
    }

    /// The id of the record's event, given [`Attr::id_position`].
    #[inline]
    pub(crate) fn id(&self, (from_start, from_end): (u64, u64)) -> Option<u64> {
        let len = self.body.rest.len() as u64;
        self.body.at(if self.kind == kind::SAMPLE { 8 * from_start } else { len.checked_sub(8 * from_end)? })?.u64()
    }

    /// The stamp of any record. What the event did not ask for is zero.
    #[inline]
    pub(crate) fn stamp(&self, attr: &Attr) -> Option<Stamp> {
        if self.kind == kind::SAMPLE {
            return Some(sample_head(attr, &mut { self.body })?.0);
        }
        if !attr.flag(flag::SAMPLE_ID_ALL) {
            return Some(Stamp::default());
        }
        let all = field::TID | field::TIME | field::ID | field::STREAM_ID | field::CPU | field::IDENTIFIER;
        let size = 8 * (attr.sample_type & all).count_ones() as usize;
        let mut tail = self.body.at(self.body.rest.len().checked_sub(size)? as u64)?;
        let (pid, tid) = pair(attr, field::TID, &mut tail)?;
        let (time, id) = (word(attr, field::TIME, &mut tail)?, word(attr, field::ID, &mut tail)?);
        word(attr, field::STREAM_ID, &mut tail)?;
        let (cpu, _) = pair(attr, field::CPU, &mut tail)?;
        Some(Stamp { pid, tid, time, cpu, id: id.max(word(attr, field::IDENTIFIER, &mut tail)?) })
    }

    /// Decodes a sample. The fields after the stack copy are not needed.
    #[inline]
    pub(crate) fn sample(&self, attr: &Attr) -> Option<Sample<'a>> {
        let mut body = self.body;
        let (stamp, ip) = sample_head(attr, &mut body)?;
        let period = if attr.has(field::PERIOD) { body.u64()? } else { attr.period() };
        let mut sample = Sample { stamp, mode: self.mode(), ip, period, ..Sample::default() };
        if attr.has(field::READ) {
            let words = |bits: u64| u64::from((attr.read_format & bits).count_ones());
            let (times, each) = (words(read::ENABLED | read::RUNNING), 1 + words(read::ID | read::LOST));
            let is_group = attr.read_format & read::GROUP != 0;
            let values = if is_group { { body }.u64()?.checked_mul(each)?.checked_add(1)? } else { each };
            sample.counts = body.take_words(values.checked_add(times)?)?;
        }
        let frames = word(attr, field::CALLCHAIN, &mut body)?;
        sample.callchain = body.take_words(frames)?;
        if attr.has(field::RAW) {
            let len = body.u32()?;
            sample.raw = body.take(len.into())?.rest;
        }
        if attr.has(field::BRANCH_STACK) {
            let count = body.u64()?;
            body.take_words((attr.branch_sample_type & branch::HW_INDEX != 0).into())?;
            sample.branches = body.take_words(count.checked_mul(3)?)?;
            body.take_words(if attr.branch_sample_type & branch::COUNTERS != 0 { count } else { 0 })?;
        }
        sample.abi = word(attr, field::REGS_USER, &mut body)? & 3;
        sample.registers =
            body.take_words(if sample.abi == 0 { 0 } else { attr.sample_regs_user.count_ones().into() })?;
        let size = word(attr, field::STACK_USER, &mut body)?;
        if size > 0 {
            sample.stack = body.take(size)?.take(body.u64()?.min(size))?;
        }
        Some(sample)
    }

    /// Decodes a record other than a sample.
    pub(crate) fn decode(&self) -> Option<Record<'a>> {
        let mut body = self.body;
        let (bit_13, bit_14) = (self.misc & MISC_13 != 0, self.misc & MISC_14 != 0);
        Some(match self.kind {
            kind::MMAP | kind::MMAP2 => {
                let (pid, tid, start, len, offset) = (body.u32()?, body.u32()?, body.u64()?, body.u64()?, body.u64()?);
                let mut map = Mmap { pid, tid, start, len, offset, mode: self.mode(), ..Mmap::default() };
                if self.kind == kind::MMAP2 {
                    let file = body.take(24)?;
                    if bit_14 {
                        map.build_id = &file.rest[4..][..usize::from(file.rest[0]).min(20)];
                    } else {
                        map.inode = file.at(8)?.u64()?;
                    }
                    body.take(8)?;
                }
                Record::Mmap(Mmap { path: body.c_string(), executable: !bit_13, ..map })
            }
            kind::COMM => Record::Comm { pid: body.u32()?, tid: body.u32()?, name: body.c_string(), exec: bit_13 },
            kind::FORK | kind::EXIT => {
                let (pid, parent_pid, tid, parent_tid) = (body.u32()?, body.u32()?, body.u32()?, body.u32()?);
                let task = Task { pid, tid, parent_pid, parent_tid, synthetic: bit_13 };
                if self.kind == kind::FORK { Record::Fork(task) } else { Record::Exit(task) }
            }
            kind::SWITCH => Record::Switch { out: bit_13, preempted: bit_14, other: None },
            kind::SWITCH_CPU_WIDE => {
                Record::Switch { out: bit_13, preempted: bit_14, other: Some((body.u32()?, body.u32()?)) }
            }
            kind::LOST => Record::Lost(body.at(8)?.u64()?),
            // With bit 15, perf's filter dropped them on purpose.
            kind::LOST_SAMPLES if self.misc & 1 << 15 == 0 => Record::LostSamples(body.u64()?),
            kind::THROTTLE => Record::Throttle,
            kind::UNTHROTTLE => Record::Unthrottle,
            kind::KSYMBOL => {
                let (address, len, _kind, flags) = (body.u64()?, body.u32()?, body.u16()?, body.u16()?);
                Record::KernelSymbol { address, len, name: body.c_string(), removed: flags & 1 != 0 }
            }
            _ => Record::Other,
        })
    }
}

impl Sample<'_> {
    /// The id and value of each counter that was read with the sample.
    pub(crate) fn counts(&self, attr: &Attr) -> impl Iterator<Item = (u64, u64)> {
        let times = (attr.read_format & (read::ENABLED | read::RUNNING)).count_ones().into();
        let (has_id, has_lost) = (attr.read_format & read::ID != 0, attr.read_format & read::LOST != 0);
        let is_group = attr.read_format & read::GROUP != 0;
        // A group has its size and times first; a single counter has its times after its value.
        let mut rest = self.counts.at(if is_group { 8 + 8 * times } else { 0 }).unwrap_or_default();
        std::iter::from_fn(move || {
            let value = rest.u64()?;
            rest.take_words(if is_group { 0 } else { times })?;
            let id = if has_id { rest.u64()? } else { self.stamp.id };
            rest.take_words(has_lost.into())?;
            Some((id, value))
        })
    }
}

#[inline]
fn word(attr: &Attr, field: u64, bytes: &mut Bytes) -> Option<u64> {
    if attr.has(field) { bytes.u64() } else { Some(0) }
}

#[inline]
fn pair(attr: &Attr, field: u64, bytes: &mut Bytes) -> Option<(u32, u32)> {
    if attr.has(field) { Some((bytes.u32()?, bytes.u32()?)) } else { Some((0, 0)) }
}

/// A sample's stamp and ip.
#[inline]
fn sample_head(attr: &Attr, body: &mut Bytes) -> Option<(Stamp, u64)> {
    let (identifier, ip) = (word(attr, field::IDENTIFIER, body)?, word(attr, field::IP, body)?);
    let ((pid, tid), time) = (pair(attr, field::TID, body)?, word(attr, field::TIME, body)?);
    word(attr, field::ADDR, body)?;
    let id = word(attr, field::ID, body)?.max(identifier);
    word(attr, field::STREAM_ID, body)?;
    Some((Stamp { pid, tid, time, cpu: pair(attr, field::CPU, body)?.0, id }, ip))
}
