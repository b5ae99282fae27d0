//! `perf_event_attr`: what an event counts, and the layout of its records.

use super::bytes::Bytes;

/// The bits of `sample_type`.
pub(crate) mod field {
    pub const IP: u64 = 1 << 0;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const REGS_USER: u64 = 1 << 12;
    pub const STACK_USER: u64 = 1 << 13;
    pub const IDENTIFIER: u64 = 1 << 16;
}

/// The bits of `read_format`.
pub(crate) mod read {
    pub const ENABLED: u64 = 1 << 0;
    pub const RUNNING: u64 = 1 << 1;
    pub const ID: u64 = 1 << 2;
    pub const GROUP: u64 = 1 << 3;
    pub const LOST: u64 = 1 << 4;
}

/// The bits of `branch_sample_type`.
pub(crate) mod branch {
    pub const CALL_STACK: u64 = 1 << 11;
    pub const HW_INDEX: u64 = 1 << 17;
    pub const COUNTERS: u64 = 1 << 19;
}

/// The values of `type`.
pub(crate) mod kind {
    pub const HARDWARE: u32 = 0;
    pub const SOFTWARE: u32 = 1;
    pub const TRACEPOINT: u32 = 2;
    pub const CACHE: u32 = 3;
    pub const RAW: u32 = 4;
}

/// The positions of the one-bit flags.
pub(crate) mod flag {
    pub const INHERIT: u32 = 1;
    pub const EXCLUDE_USER: u32 = 4;
    pub const EXCLUDE_KERNEL: u32 = 5;
    pub const FREQ: u32 = 10;
    pub const SAMPLE_ID_ALL: u32 = 18;
    pub const USE_CLOCKID: u32 = 25;
}

/// The kernel's default limit on a callchain's frames.
const DEFAULT_MAX_STACK: u16 = 127;

/// The parts of a `perf_event_attr` that decoding needs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Attr {
    pub kind: u32,
    pub config: u64,
    /// The period, or with [`flag::FREQ`] the frequency.
    pub rate: u64,
    pub sample_type: u64,
    pub read_format: u64,
    flags: u64,
    pub branch_sample_type: u64,
    pub sample_regs_user: u64,
    pub clockid: u32,
    pub max_stack: u16,
    /// The structure as it was stored.
    pub bytes: Vec<u8>,
}

impl Attr {
    /// Reads an attr of any version: the structure has only ever grown, and a field that is absent is zero.
    pub(crate) fn parse(bytes: Bytes) -> Option<Self> {
        let word = |offset| bytes.at(offset)?.u64();
        let max_stack = bytes.at(108).and_then(|mut at| at.u16()).filter(|&frames| frames > 0);
        Some(Self {
            kind: { bytes }.u32()?,
            config: word(8)?,
            rate: word(16)?,
            sample_type: word(24)?,
            read_format: word(32)?,
            // Big-endian compilers fill bit fields from the top.
            flags: if bytes.big_endian { word(40)?.reverse_bits() } else { word(40)? },
            branch_sample_type: word(72).unwrap_or(0),
            sample_regs_user: word(80).unwrap_or(0),
            clockid: bytes.at(92).and_then(|mut at| at.u32()).unwrap_or(0),
            max_stack: max_stack.unwrap_or(DEFAULT_MAX_STACK),
            bytes: bytes.rest.to_vec(),
        })
    }

    #[inline]
    pub(crate) fn has(&self, fields: u64) -> bool {
        self.sample_type & fields != 0
    }

    #[inline]
    pub(crate) fn flag(&self, position: u32) -> bool {
        self.flags >> position & 1 != 0
    }

    /// Whether it is cpu-clock or task-clock, which count nanoseconds.
    pub(crate) fn is_clock(&self) -> bool {
        self.kind == kind::SOFTWARE && self.config <= 1
    }

    /// Whether its samples measure CPU time.
    pub(crate) fn measures_cpu(&self) -> bool {
        const CYCLES: u32 = 0;
        const REF_CYCLES: u32 = 9;
        self.is_clock() || self.kind == kind::HARDWARE && matches!(self.config as u32, CYCLES | REF_CYCLES)
    }

    /// The period of a sample that does not state its own.
    pub(crate) fn period(&self) -> u64 {
        match self.flag(flag::FREQ) {
            true if self.is_clock() => 1_000_000_000 / self.rate.max(1),
            _ => self.rate,
        }
    }

    /// Where a record of this layout has its event's id: words from the start of a sample, and words from the end
    /// of any other record.
    pub(crate) fn id_position(&self) -> Option<(u64, u64)> {
        let count = |fields: u64| u64::from((self.sample_type & fields).count_ones());
        if self.has(field::IDENTIFIER) {
            return Some((0, 1));
        }
        let before = count(field::IP | field::TID | field::TIME | field::ADDR);
        self.has(field::ID).then(|| (before, 1 + count(field::STREAM_ID | field::CPU)))
    }
}

#[cfg(all(test, feature = "record", target_os = "linux"))]
mod tests {
    use perf_event_open_sys::bindings as k;

    use super::*;

    #[test]
    fn constants_are_those_of_the_kernel_headers() {
        let pairs = [
            (field::IP, k::PERF_SAMPLE_IP),
            (field::TID, k::PERF_SAMPLE_TID),
            (field::TIME, k::PERF_SAMPLE_TIME),
            (field::ADDR, k::PERF_SAMPLE_ADDR),
            (field::READ, k::PERF_SAMPLE_READ),
            (field::CALLCHAIN, k::PERF_SAMPLE_CALLCHAIN),
            (field::ID, k::PERF_SAMPLE_ID),
            (field::CPU, k::PERF_SAMPLE_CPU),
            (field::PERIOD, k::PERF_SAMPLE_PERIOD),
            (field::STREAM_ID, k::PERF_SAMPLE_STREAM_ID),
            (field::RAW, k::PERF_SAMPLE_RAW),
            (field::BRANCH_STACK, k::PERF_SAMPLE_BRANCH_STACK),
            (field::REGS_USER, k::PERF_SAMPLE_REGS_USER),
            (field::STACK_USER, k::PERF_SAMPLE_STACK_USER),
            (field::IDENTIFIER, k::PERF_SAMPLE_IDENTIFIER),
            (read::ENABLED, k::PERF_FORMAT_TOTAL_TIME_ENABLED),
            (read::RUNNING, k::PERF_FORMAT_TOTAL_TIME_RUNNING),
            (read::ID, k::PERF_FORMAT_ID),
            (read::GROUP, k::PERF_FORMAT_GROUP),
            (read::LOST, k::PERF_FORMAT_LOST),
            (branch::CALL_STACK, k::PERF_SAMPLE_BRANCH_CALL_STACK),
            (branch::HW_INDEX, k::PERF_SAMPLE_BRANCH_HW_INDEX),
            (branch::COUNTERS, k::PERF_SAMPLE_BRANCH_COUNTERS),
        ];
        for (ours, kernels) in pairs {
            assert_eq!(ours, u64::from(kernels));
        }
    }

    #[test]
    fn flags_and_fields_are_where_the_kernel_headers_put_them() {
        type Setter = fn(&mut k::perf_event_attr, u64);
        let setters: [(u32, Setter); 6] = [
            (flag::INHERIT, k::perf_event_attr::set_inherit),
            (flag::EXCLUDE_USER, k::perf_event_attr::set_exclude_user),
            (flag::EXCLUDE_KERNEL, k::perf_event_attr::set_exclude_kernel),
            (flag::FREQ, k::perf_event_attr::set_freq),
            (flag::SAMPLE_ID_ALL, k::perf_event_attr::set_sample_id_all),
            (flag::USE_CLOCKID, k::perf_event_attr::set_use_clockid),
        ];
        for (position, set) in setters {
            let (branch_sample_type, sample_regs_user, clockid, sample_max_stack) = (1, 2, 3, 4);
            let mut raw = k::perf_event_attr {
                branch_sample_type,
                sample_regs_user,
                clockid,
                sample_max_stack,
                ..Default::default()
            };
            set(&mut raw, 1);
            let attr = crate::record::decoded(&raw);
            assert_eq!(attr.flags, 1 << position);
            assert_eq!((attr.branch_sample_type, attr.sample_regs_user, attr.clockid, attr.max_stack), (1, 2, 3, 4));
        }
    }
}
