//! Files with very much of one thing, made by our writer.

use std::fs;
use std::path::Path;

use trace_rs::Trace;
use trace_rs::format::{Compression, Endian, Metadata, Version};
use trace_rs::profile::{EventInfo, Function, ModuleKind, Profile, Sample, StackId, Symbols};
use trace_rs::write::{BufferId, Settings};

use crate::made::{self, events_of, tick};
use crate::support::{Run, limited, scratch, trace_rs};

fn run(folder: &Path, command: &str) -> String {
    limited("ulimit -n 256", command).current_dir(folder).text()
}

fn tick_numbers(report: &str) -> Vec<u32> {
    report.lines().skip(1).map(|line| line.rsplit_once("n=").unwrap().1.parse().unwrap()).collect()
}

#[test]
fn one_cpu_holds_over_4_gib() {
    const PAGE: u32 = 64 << 10;
    const EVENTS: u32 = 66_000;
    let folder = scratch();
    let mut writer =
        made::writer(&folder.path().join("trace.dat"), Settings { page_size: PAGE, ..Settings::default() });
    let mut payload = tick(1, 0);
    payload.resize(PAGE as usize - 24, 0);
    for n in 0..EVENTS {
        payload[8..12].copy_from_slice(&n.to_le_bytes());
        writer.event(BufferId::TOP, 0, u64::from(n) * 1_000_000_000, &payload).unwrap();
    }
    writer.finish(made::tick_metadata()).unwrap();
    assert!(u64::from(EVENTS) * u64::from(PAGE) > 1 << 32);
    assert!(tick_numbers(&run(folder.path(), "report")).into_iter().eq(0..EVENTS));
    run(folder.path(), "split -o end 65530 65539");
    assert!(tick_numbers(&run(folder.path(), "report end")).into_iter().eq(65_530..65_540));
}

#[cfg(unix)]
#[test]
fn plain_pages_are_found_past_4_gib_into_the_file() {
    use std::os::unix::fs::FileExt;
    let folder = scratch();
    let path = folder.path().join("trace.dat");
    let mut writer = made::writer(&path, Settings { version: Version::V6, ..Settings::default() });
    writer.event(BufferId::TOP, 0, 1, &tick(1, 7)).unwrap();
    writer.finish(made::tick_metadata()).unwrap();
    // The one page moves to the end of a hole, which reads as empty pages.
    let (bytes, extent) = (fs::read(&path).unwrap(), Trace::open(&path).unwrap().buffers()[0].cpus[0]);
    let (file, hole) = (fs::OpenOptions::new().write(true).open(&path).unwrap(), 1u64 << 32);
    let row = bytes.windows(10).position(|word| word == b"flyrecord\0").unwrap() as u64 + 10;
    file.write_all_at(&(hole + extent.size).to_le_bytes(), row + 8).unwrap();
    file.write_all_at(&[0; 4096], extent.offset).unwrap();
    file.write_all_at(&bytes[extent.offset as usize..], extent.offset + hole).unwrap();
    let trace = Trace::open(&path).unwrap();
    let mut events = trace.events();
    events.seek_to_end();
    assert_eq!(events.previous().unwrap().unwrap().data(), tick(1, 7));
}

#[test]
fn a_thousand_cpus_need_few_descriptors() {
    const EVENTS: u32 = 1024 * 40;
    let folder = scratch();
    let (folder, path) = (folder.path(), folder.path().join("trace.dat"));
    for compression in [Compression::Zstd, Compression::None] {
        let mut writer = made::writer(&path, Settings { compression, cpus: 1024, ..Settings::default() });
        (0..EVENTS).for_each(|n| writer.event(BufferId::TOP, n * 7 % 1024, u64::from(n) * 1000, &tick(1, n)).unwrap());
        writer.finish(made::tick_metadata()).unwrap();
        let (report, events) = (run(folder, "report"), events_of(&path));
        assert!(report.starts_with("cpus=1024\n") && tick_numbers(&report).into_iter().eq(0..EVENTS));
        assert!(events.iter().zip(0..).all(|(event, n)| event.cpu == n * 7 % 1024));
        for command in ["convert -o copy --file-version 6", "split -o copy", "recover -o copy"] {
            run(folder, command);
            assert!(events_of(&folder.join("copy")) == events, "{command}");
        }
    }
    assert_eq!(run(folder, "convert --to folded"), format!("<...>;test:tick {EVENTS}\n"));
    assert_eq!(run(folder, "convert --to jsonl").lines().count(), EVENTS as usize);
    for command in ["dump --validate", "top", "convert -o a.parquet", "convert -o a.pftrace", "convert -o a.json"] {
        run(folder, command);
    }
}

#[test]
fn a_hundred_thousand_tasks_keep_their_names() {
    const TASKS: u32 = 100_000;
    let folder = scratch();
    let mut writer = made::writer(&folder.path().join("trace.dat"), Settings::default());
    (1..=TASKS).for_each(|pid| writer.event(BufferId::TOP, pid % 4, pid.into(), &tick(pid, pid)).unwrap());
    let cmdlines = (1..=TASKS).flat_map(|pid| format!("{pid} task{pid}\n").into_bytes()).collect();
    writer.finish(Metadata { cmdlines, ..made::tick_metadata() }).unwrap();
    let report = run(folder.path(), "report");
    let tasks = report.lines().skip(1).map(|line| line.split_whitespace().next().unwrap());
    assert!(tasks.eq((1..=TASKS).map(|pid| format!("task{pid}-{pid}"))));
    let mut folded: Vec<_> = (1..=TASKS).map(|pid| format!("task{pid};test:tick 1")).collect();
    folded.sort_by(|a, b| a.split(';').cmp(b.split(';')));
    assert!(run(folder.path(), "convert --to folded").lines().eq(&folded));
    assert!(run(folder.path(), "convert --to firefox").contains("\"task100000\""));
}

/// A profile in which each of `processes` has a sample in each of `functions` of its own. Gives the nth address.
fn wide_profile(path: &Path, processes: u32, functions: u32) -> impl Fn(u32) -> u64 + use<> {
    let (mut writer, address) = (made::profile_writer(path), |n| 0x40_0000 + 16 * u64::from(n) + 4);
    let (event, module) =
        (writer.add_event(EventInfo::default()).unwrap(), writer.module("/app", &[], ModuleKind::User));
    for n in 0..processes * functions {
        let (name, pid) = (format!("f{n}"), 1 + n / functions);
        let function = Function { name: &name, start: 16 * u64::from(n), size: 16, ..Function::default() };
        let location = writer.add_location(module, function.start + 4, Some(function), &[]);
        let frame = writer.frame(location, address(n));
        let stack = writer.push(StackId::EMPTY, frame);
        writer.thread(0, pid, pid, "app");
        writer.sample(&Sample { event, time: n.into(), pid, tid: pid, stack, ..Sample::default() }, &[]).unwrap();
    }
    writer.finish().unwrap();
    address
}

#[test]
fn a_hundred_thousand_processes_keep_their_symbols_through_a_conversion() {
    let folder = scratch();
    let address = wide_profile(&folder.path().join("trace.dat"), 100_000, 1)(99_999);
    run(folder.path(), "convert -o copy");
    let found = run(folder.path(), &format!("lookup -i copy --pid 100000 {address:x}"));
    assert_eq!(found, format!("{address:#x} f99999+0x4 /app start={:#x}\n", address - 4));
}

#[test]
fn a_million_user_symbols_are_each_found() {
    let folder = scratch();
    let address = wide_profile(&folder.path().join("trace.dat"), 1, 1_000_000);
    let trace = Trace::open(folder.path().join("trace.dat")).unwrap();
    let symbols = Symbols::read(&trace, &Profile::read(&trace));
    assert!((0..1_000_000).all(|n| symbols.lookup(1, address(n)).unwrap().name() == format!("f{n}")));
    let folded = run(folder.path(), "convert --to folded");
    assert!(folded.lines().count() == 1_000_000 && folded.ends_with("app;f999999 1\n"));
}

#[test]
fn a_million_kernel_symbols_are_each_found() {
    let folder = scratch();
    let address = |n: u64| 0xffff_ffff_8000_0000 + 32 * n;
    // In an order that has to be sorted.
    let kallsyms =
        (0..=1_000_000).map(|n| n * 7 % 1_000_001).flat_map(|n| format!("{:x} t f{n}\n", address(n)).into_bytes());
    let mut metadata = Metadata { kallsyms: kallsyms.collect(), ..Metadata::default() };
    metadata.add_format("test", made::format("call", 100, &[("void * ip", 8, false)], r#""%pS", REC->ip"#));
    let mut writer = made::writer(&folder.path().join("trace.dat"), Settings::default());
    for n in 0..1_000_000 {
        writer
            .event(BufferId::TOP, 0, n, &made::payload(Endian::Little, 100, 1, &(address(n) + 1).to_le_bytes()))
            .unwrap();
    }
    writer.finish(metadata).unwrap();
    let report = trace_rs(["report"]).current_dir(&folder).text();
    let names = report.lines().skip(1).map(|line| line.rsplit(' ').next().unwrap());
    assert!(names.eq((0..1_000_000).map(|n| format!("f{n}+0x1"))));
}
