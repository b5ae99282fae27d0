//! Options: their ids, and their payloads as types.

use nom::bytes::complete::{tag, take_till};
use nom::character::complete::{hex_digit1, space0};
use nom::combinator::map_opt;
use nom::{IResult, Parser};

use super::{Decoder, Encoder, Endian};
use crate::{Error, Result};

/// The ids of options. A section has the id of the option that points to it.
#[allow(missing_docs)]
pub mod id {
    pub const DONE: u16 = 0;
    pub const DATE: u16 = 1;
    pub const CPUSTAT: u16 = 2;
    pub const BUFFER: u16 = 3;
    pub const TRACECLOCK: u16 = 4;
    pub const UNAME: u16 = 5;
    pub const HOOK: u16 = 6;
    pub const OFFSET: u16 = 7;
    pub const CPUCOUNT: u16 = 8;
    pub const VERSION: u16 = 9;
    pub const PROCMAPS: u16 = 10;
    pub const TRACEID: u16 = 11;
    pub const TIME_SHIFT: u16 = 12;
    pub const GUEST: u16 = 13;
    pub const TSC2NSEC: u16 = 14;
    pub const STRINGS: u16 = 15;
    pub const HEADER_INFO: u16 = 16;
    pub const FTRACE_EVENTS: u16 = 17;
    pub const EVENT_FORMATS: u16 = 18;
    pub const KALLSYMS: u16 = 19;
    pub const PRINTK: u16 = 20;
    pub const CMDLINES: u16 = 21;
    pub const BUFFER_TEXT: u16 = 22;
    pub const BTF_FILE: u16 = 23;
    pub const LAST_BOOT_INFO: u16 = 24;
    pub const MODULES_FILE: u16 = 25;
    /// gpuvis's table of thread groups, which its early versions stored under [`CPUCOUNT`].
    pub const GPUVIS_TGIDS: u16 = 32;
    pub const PID_SYMBOLS: u16 = 0x8001;
    pub const PROFILE: u16 = 0x8002;
    /// A section of zeros, which keeps a file that compresses extremely well within the limits of readers.
    pub const PADDING: u16 = 0x8003;
    /// Added to [`BTF_FILE`] or [`MODULES_FILE`]: the option holds that section's body, since version 6 has no sections.
    pub const INLINE: u16 = 0x8000;

    /// The sections that every file has, in the order of version 6.
    pub const METADATA: [u16; 6] = [HEADER_INFO, FTRACE_EVENTS, EVENT_FORMATS, KALLSYMS, PRINTK, CMDLINES];

    /// Whether an option is the offset of a metadata section.
    pub fn names_section(id: u16) -> bool {
        matches!(id, HEADER_INFO..=CMDLINES | BTF_FILE | MODULES_FILE)
    }

    /// Whether an option is the body of a section; see [`INLINE`].
    pub fn holds_section(id: u16) -> bool {
        id == INLINE + BTF_FILE || id == INLINE + MODULES_FILE
    }

    /// Whether an option describes the file's structure, which a writer makes anew.
    pub fn is_structure(id: u16) -> bool {
        names_section(id) || holds_section(id) || matches!(id, DONE | BUFFER | BUFFER_TEXT)
    }
}

/// An option as it is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RawOption {
    /// One of [`id`], or any other number.
    pub id: u16,
    /// The payload.
    pub data: Vec<u8>,
}

/// An option with its payload decoded. Texts come without their final NUL.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum TraceOption<'a> {
    /// Microseconds to add to every time, to give the time of day.
    Date(i64),
    /// One CPU's ring-buffer statistics, or the heading of an instance's.
    CpuStat(&'a [u8]),
    /// The text of `trace_clock`; see [`active_clock`].
    TraceClock(&'a [u8]),
    /// The system name, host name, release and machine.
    Uname(&'a [u8]),
    /// A hook for `trace-cmd profile`.
    Hook(&'a [u8]),
    /// Nanoseconds to add to every time.
    Offset(i64),
    /// The number of CPUs.
    CpuCount(u32),
    /// The version of the recorder.
    Version(&'a [u8]),
    /// One process's mappings.
    ProcMaps(ProcessMaps),
    /// The id that other traces know this one by.
    TraceId(u64),
    /// How a guest's clock maps to its host's.
    TimeShift(TimeShift),
    /// A guest that was traced together with this host.
    Guest(Guest),
    /// How clock ticks map to nanoseconds.
    Tsc2Nsec(Tsc2Nsec),
    /// `instance:` and the text of its `last_boot_info`.
    LastBootInfo(&'a [u8]),
    /// One process's symbols.
    PidSymbols(&'a [u8]),
    /// An id with no type here, and its payload.
    Other(u16, &'a [u8]),
}

/// The payload of PROCMAPS.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProcessMaps {
    /// The process.
    pub pid: u32,
    /// Its program.
    pub program: String,
    /// What it had mapped.
    pub mappings: Vec<Mapping>,
}

/// A range of a process's addresses and the file behind it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// The first address.
    pub start: u64,
    /// The address after the last.
    pub end: u64,
    /// The file, or a name such as `[vdso]`.
    pub path: String,
}

/// The payload of TIME_SHIFT.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TimeShift {
    /// The trace id of the host.
    pub peer: u64,
    /// Bit 0 asks for interpolation between samples.
    pub flags: u32,
    /// The samples of each CPU.
    pub cpus: Vec<Vec<ShiftSample>>,
}

/// One measurement of a guest's clock: host time is `(time * scaling >> fraction) + offset`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct ShiftSample {
    pub time: u64,
    pub offset: i64,
    pub scaling: u64,
    pub fraction: u64,
}

/// The payload of GUEST.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Guest {
    /// The guest's name.
    pub name: String,
    /// The id of the guest's trace.
    pub trace_id: u64,
    /// Each virtual CPU, with the host thread that runs it.
    pub cpus: Vec<(u32, u32)>,
}

/// The payload of TSC2NSEC: nanoseconds are `ticks * multiplier >> shift`. Readers do not apply `offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Tsc2Nsec {
    pub multiplier: u32,
    pub shift: u32,
    pub offset: u64,
}

impl RawOption {
    /// The id that the payload belongs under: two ids were used for other things before trace-cmd took them.
    pub fn true_id(&self) -> u16 {
        let starts_symbols = || (hex, tag(" "), hex, tag("\n")).parse(&self.data[..]).is_ok();
        match self.id {
            id::TSC2NSEC if until_nul(&self.data).len() + 1 >= self.data.len() && starts_symbols() => id::PID_SYMBOLS,
            id::CPUCOUNT if self.data.len() > 8 => id::GPUVIS_TGIDS,
            id => id,
        }
    }

    /// The payload as a type.
    pub fn decode(&self, endian: Endian) -> Result<TraceOption<'_>> {
        let (text, mut input) = (until_nul(&self.data), Decoder::new(&self.data, endian));
        let mut decode = || -> Result<_> {
            Ok(match self.true_id() {
                id::DATE => TraceOption::Date(c_integer(text)?),
                id::CPUSTAT => TraceOption::CpuStat(text),
                id::TRACECLOCK => TraceOption::TraceClock(text),
                id::UNAME => TraceOption::Uname(text),
                id::HOOK => TraceOption::Hook(text),
                id::OFFSET => TraceOption::Offset(c_integer(text)?),
                id::CPUCOUNT => TraceOption::CpuCount(input.u32()?),
                id::VERSION => TraceOption::Version(text),
                id::PROCMAPS => TraceOption::ProcMaps(ProcessMaps::parse(text)?),
                id::TRACEID => TraceOption::TraceId(input.u64()?),
                id::TIME_SHIFT => TraceOption::TimeShift(TimeShift::decode(&mut input)?),
                id::GUEST => {
                    let (name, trace_id) = (input.text()?, input.u64()?);
                    let cpus = (0..input.u32()?).map(|_| Ok((input.u32()?, input.u32()?))).collect::<Result<_>>()?;
                    TraceOption::Guest(Guest { name, trace_id, cpus })
                }
                id::TSC2NSEC => TraceOption::Tsc2Nsec(Tsc2Nsec {
                    multiplier: input.u32()?,
                    shift: input.u32()?,
                    offset: input.u64()?,
                }),
                id::LAST_BOOT_INFO => TraceOption::LastBootInfo(text),
                id::PID_SYMBOLS => TraceOption::PidSymbols(text),
                other => TraceOption::Other(other, &self.data),
            })
        };
        decode().map_err(|error| error.context(format_args!("option {}", self.id)).in_section("options"))
    }
}

impl TraceOption<'_> {
    /// The option as it is stored.
    pub fn encode(&self, endian: Endian) -> RawOption {
        let mut out = Encoder::new(endian);
        let (id, out) = match self {
            Self::Date(micros) => (id::DATE, out.string(micros.to_string())),
            Self::CpuStat(text) => (id::CPUSTAT, out.string(text)),
            Self::TraceClock(text) => (id::TRACECLOCK, out.string(text)),
            Self::Uname(text) => (id::UNAME, out.string(text)),
            Self::Hook(text) => (id::HOOK, out.string(text)),
            Self::Offset(nanos) => (id::OFFSET, out.string(nanos.to_string())),
            Self::CpuCount(count) => (id::CPUCOUNT, out.u32(*count)),
            Self::Version(text) => (id::VERSION, out.string(text)),
            Self::ProcMaps(maps) => (id::PROCMAPS, out.string(maps.text())),
            Self::TraceId(trace_id) => (id::TRACEID, out.u64(*trace_id)),
            Self::TimeShift(shift) => (id::TIME_SHIFT, shift.encode(&mut out)),
            Self::Guest(guest) => {
                let out = out.string(&guest.name).u64(guest.trace_id).u32(guest.cpus.len() as u32);
                (id::GUEST, guest.cpus.iter().fold(out, |out, &(cpu, pid)| out.u32(cpu).u32(pid)))
            }
            Self::Tsc2Nsec(tsc) => (id::TSC2NSEC, out.u32(tsc.multiplier).u32(tsc.shift).u64(tsc.offset)),
            Self::LastBootInfo(text) => (id::LAST_BOOT_INFO, out.string(text)),
            Self::PidSymbols(text) => (id::PID_SYMBOLS, out.string(text)),
            Self::Other(id, data) => (*id, out.bytes(data)),
        };
        RawOption { id, data: out.take() }
    }
}

impl TimeShift {
    fn decode(input: &mut Decoder<'_>) -> Result<Self> {
        let (peer, flags) = (input.u64()?, input.u32()?);
        let mut cpus = Vec::new();
        for _ in 0..input.u32()? {
            let times = (0..input.u32()?).map(|_| Ok(ShiftSample { time: input.u64()?, ..ShiftSample::default() }));
            let mut samples = times.collect::<Result<Vec<_>>>()?;
            samples.iter_mut().try_for_each(|sample| input.u64().map(|offset| sample.offset = offset as i64))?;
            samples.iter_mut().try_for_each(|sample| input.u64().map(|scaling| sample.scaling = scaling))?;
            cpus.push(samples);
        }
        if !input.rest().is_empty() {
            cpus.iter_mut().flatten().try_for_each(|sample| input.u64().map(|bits| sample.fraction = bits))?;
        }
        Ok(Self { peer, flags, cpus })
    }

    fn encode<'a>(&self, out: &'a mut Encoder) -> &'a mut Encoder {
        out.u64(self.peer).u32(self.flags).u32(self.cpus.len() as u32);
        for samples in &self.cpus {
            out.u32(samples.len() as u32);
            let columns: [fn(&ShiftSample) -> u64; 3] = [|s| s.time, |s| s.offset as u64, |s| s.scaling];
            for value in columns.into_iter().flat_map(|column| samples.iter().map(column)) {
                out.u64(value);
            }
        }
        self.cpus.iter().flatten().fold(out, |out, sample| out.u64(sample.fraction))
    }
}

impl ProcessMaps {
    fn parse(text: &[u8]) -> Result<Self> {
        let line = || (hex, space0, hex, space0, take_till(|byte| byte == b'\n'));
        let mut lines = text.split(|&byte| byte == b'\n').filter(|text| !text.is_empty()).map(|text| {
            let (_, (a, _, b, _, path)) = line().parse(text).map_err(|_| Error::damaged("a line is malformed"))?;
            Ok((a, b, String::from_utf8_lossy(path).replace("\\040", " ").replace("\\012", "\n")))
        });
        let (pid, _, program) = lines.next().unwrap_or_else(|| Err(Error::damaged("it is empty")))?;
        let mappings = lines.map(|line| line.map(|(start, end, path)| Mapping { start, end, path }));
        Ok(Self { pid: pid as u32, program, mappings: mappings.collect::<Result<_>>()? })
    }

    fn text(&self) -> String {
        // trace-cmd needs a path on every line, and ends it at a blank.
        let word =
            |path: &str| if path.is_empty() { "?".into() } else { path.replace(' ', "\\040").replace('\n', "\\012") };
        let head = format!("{:x} {:x} {}\n", self.pid, self.mappings.len(), word(&self.program));
        let lines = self.mappings.iter().map(|map| format!("{:x} {:x} {}\n", map.start, map.end, word(&map.path)));
        std::iter::once(head).chain(lines).collect()
    }
}

/// The clock in use, from the text of `trace_clock`: the word in brackets, or a lone word.
pub fn active_clock(text: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(until_nul(text));
    let clock = text.split_once('[').and_then(|(_, rest)| rest.split_once(']')).map_or(text.trim(), |(name, _)| name);
    (!clock.is_empty() && !clock.contains(' ')).then(|| clock.to_owned())
}

/// `bytes` up to their first NUL.
#[inline]
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

fn hex(input: &[u8]) -> IResult<&[u8], u64> {
    map_opt(hex_digit1, |digits| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()).parse(input)
}

/// A signed integer in C's syntax.
fn c_integer(text: &[u8]) -> Result<i64> {
    let text = String::from_utf8_lossy(text).trim().to_ascii_lowercase();
    let digits = text.trim_start_matches(['-', '+']);
    let value = match digits.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16),
        None => u64::from_str_radix(digits, if digits.starts_with('0') { 8 } else { 10 }),
    };
    let value = value.map_err(|_| Error::damaged(format!("{text:?} is not a number")))? as i64;
    Ok(if text.starts_with('-') { value.wrapping_neg() } else { value })
}
