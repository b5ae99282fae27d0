//! Traces and profiles whose contents are known, because the tests write them.

use std::path::{Path, PathBuf};

use trace_rs::Trace;
use trace_rs::format::{Endian, Lost, Metadata};
use trace_rs::output::{Access, Output};
use trace_rs::profile::{
    EventInfo, EventKind, Function, Machine, ModuleKind, ProfileWriter, Sample, SourceLine, StackId,
};
use trace_rs::write::{Settings, Writer};

/// An event as the reader gives it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seen {
    pub time: u64,
    pub buffer: String,
    pub cpu: u32,
    pub data: Vec<u8>,
    /// The loss before it, with 0 for one that was not counted.
    pub lost: Option<u64>,
}

impl Seen {
    pub fn of(event: &trace_rs::Event<'_>) -> Self {
        let buffer = event.trace().buffers()[event.buffer()].name.clone();
        let lost = event.lost().map(|lost| Lost::count(lost).unwrap_or(0));
        Self { time: event.time(), buffer, cpu: event.cpu(), data: event.data().to_vec(), lost }
    }
}

/// All events of a trace that can be read.
pub fn readable(trace: &Trace) -> Vec<Seen> {
    let mut events = trace.events();
    std::iter::from_fn(|| events.next_readable().map(|event| Seen::of(&event))).collect()
}

/// All events of a file, which must be sound.
pub fn events_of(path: &Path) -> Vec<Seen> {
    let trace = Trace::open(path).unwrap();
    let events = readable(&trace);
    assert_eq!(trace.damage(), [], "{path:?}");
    events
}

pub fn output(path: &Path) -> Output {
    Output::create(path, Access::Shared).unwrap()
}

pub fn writer(path: &Path, settings: Settings) -> Writer {
    Writer::new(output(path), settings).unwrap()
}

/// The text of a format file whose own fields are `(declaration, size, signed)` from offset 8.
pub fn format(name: &str, id: u16, fields: &[(&str, usize, bool)], print_fmt: &str) -> String {
    let common = [
        ("unsigned short common_type", 2, false),
        ("unsigned char common_flags", 1, false),
        ("unsigned char common_preempt_count", 1, false),
        ("int common_pid", 4, true),
    ];
    let mut offset = 0;
    let mut lines = |fields: &[(&str, usize, bool)]| -> String {
        let line = |&(declaration, size, signed): &(&str, usize, bool)| {
            offset += size;
            format!("\tfield:{declaration};\toffset:{};\tsize:{size};\tsigned:{};\n", offset - size, u8::from(signed))
        };
        fields.iter().map(line).collect()
    };
    format!("name: {name}\nID: {id}\nformat:\n{}\n{}\nprint fmt: {print_fmt}\n", lines(&common), lines(fields))
}

/// The id of the event `test/tick`, which has one field, `u32 n`.
pub const TICK: u16 = 100;

pub fn tick_metadata() -> Metadata {
    let mut metadata = Metadata::default();
    metadata.add_format("test", format("tick", TICK, &[("u32 n", 4, false)], r#""n=%u", REC->n"#));
    metadata
}

/// The common fields, and then `rest`.
pub fn payload(endian: Endian, type_id: u16, pid: u32, rest: &[u8]) -> Vec<u8> {
    trace_rs::format::Encoder::new(endian).u16(type_id).u16(0).u32(pid).bytes(rest).take()
}

pub fn tick(pid: u32, n: u32) -> Vec<u8> {
    payload(Endian::Little, TICK, pid, &n.to_le_bytes())
}

/// The process of a made profile. Its threads are numbered from this up, in the order in which they first appear.
pub const PID: u32 = 700;
/// The time of a made profile's first sample, and the time between two.
pub const START: u64 = 5_000_000_000;
pub const PERIOD: u64 = 1_000_000;

/// Writes a profile with `count` samples of each `(thread, stack, count)`.
///
/// A stack is names from the root, parted by `|`. `k:name` is in the kernel, `name>inner` has a function inlined, and
/// `?` has no name. The nth distinct frame is at `0x400000 + 0x100 * n + 8`, and on line `10 * n` of `app.c`.
pub fn profile(path: &Path, stacks: &[(&str, &str, u64)]) -> PathBuf {
    let mut writer = profile_writer(path);
    add_stacks(&mut writer, stacks);
    writer.finish().unwrap();
    path.to_owned()
}

pub fn profile_writer(path: &Path) -> ProfileWriter {
    let machine = Machine { cpus: 2, clock: "mono".into(), uname: "Linux bench-1 6.12.0 x86_64".into() };
    ProfileWriter::new(output(path), &machine, true).unwrap()
}

pub fn add_stacks(writer: &mut ProfileWriter, stacks: &[(&str, &str, u64)]) {
    let info = EventInfo {
        name: "cpu-clock".into(),
        kind: EventKind::Cpu,
        period_is_time: true,
        frequency: 1000,
        ..EventInfo::default()
    };
    let event = writer.add_event(info).unwrap();
    let (app, kernel) = (
        writer.module("/opt/my app/app", &[0xab, 0xcd], ModuleKind::User),
        writer.module("[kernel.kallsyms]", &[], ModuleKind::Kernel),
    );
    writer.mapping(PID, 0x40_0000, 0x80_0000, "/opt/my app/app");
    let (mut frames, mut threads, mut time) = (std::collections::HashMap::new(), Vec::new(), START);
    for &(thread, names, count) in stacks {
        if !threads.contains(&thread) {
            threads.push(thread);
        }
        let tid = PID + threads.iter().position(|known| *known == thread).unwrap() as u32;
        writer.thread(time, PID, tid, thread);
        let (mut stack, mut ip) = (StackId::EMPTY, 0);
        for name in names.split('|') {
            let n = frames.len() as u64 + 1;
            let frame;
            (frame, ip) = *frames.entry(name).or_insert_with(|| {
                if name.starts_with('[') {
                    return (writer.marker(name), 0);
                }
                let (module, base, name) = name
                    .strip_prefix("k:")
                    .map_or((app, 0x40_0000, name), |name| (kernel, 0xffff_ffff_8100_0000, name));
                let levels: Vec<_> = if name.ends_with('>') { vec![name] } else { name.rsplit('>').collect() };
                let lines: Vec<_> = levels
                    .iter()
                    .map(|&function| SourceLine { function, file: "app.c", line: 10 * n as u32 })
                    .collect();
                let function =
                    Function { name: levels[levels.len() - 1], start: 0x100 * n, size: 0x100, ..Function::default() };
                let location = writer.add_location(module, 0x100 * n + 8, (name != "?").then_some(function), &lines);
                (writer.frame(location, base + 0x100 * n + 8), base + 0x100 * n + 8)
            });
            stack = writer.push(stack, frame);
        }
        for _ in 0..count {
            let cpu = (time / PERIOD % 2) as u32;
            writer.sample(&Sample { event, id: 9, time, cpu, pid: PID, tid, ip, period: PERIOD, stack }, &[]).unwrap();
            time += PERIOD;
        }
    }
}
