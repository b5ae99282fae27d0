//! What the writer writes, the reader reads: in every version and layout, in any direction and from any place.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use trace_rs::format::{
    Compression, Endian, Guest, Layout, Lost, Mapping, ProcessMaps, RawOption, ShiftSample, TimeShift, TraceOption,
    Tsc2Nsec, Version, id,
};
use trace_rs::profile::{Profile, Symbols};
use trace_rs::read::ClockSettings;
use trace_rs::rewrite::{self, Target};
use trace_rs::schema::Value;
use trace_rs::write::{BufferId, Settings};
use trace_rs::{Events, Trace};

use crate::made::{self, Seen, TICK, events_of};
use crate::support::{Run, scratch, testdata, tool};

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() }
}

pub const FORMS: [(Version, Compression); 4] = [
    (Version::V6, Compression::None),
    (Version::V7, Compression::None),
    (Version::V7, Compression::Zstd),
    (Version::V7, Compression::Zlib),
];

fn settings() -> impl Strategy<Value = Settings> {
    let choices = (0..FORMS.len(), any::<bool>(), any::<bool>(), prop::sample::select(vec![256, 4096, 16_384, 65_536]));
    choices.prop_map(|(form, big, long, page_size)| {
        let layout =
            Layout { endian: if big { Endian::Big } else { Endian::Little }, long_size: if long { 8 } else { 4 } };
        Settings {
            version: FORMS[form].0,
            compression: FORMS[form].1,
            layout,
            page_size,
            cpus: 3,
            ..Settings::default()
        }
    })
}

/// Whether it is in the instance, its CPU, the time since the last, its size or its distance below the largest, and a loss.
type Step = (bool, u32, u64, Result<usize, usize>, Option<u64>);

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let gap = prop_oneof![4 => 1..1000u64, 1 => (1u64 << 27) - 2..(1 << 27) + 2, 1 => 1u64 << 30..1 << 40];
    let size = prop_oneof![4 => (3..10usize).prop_map(|n| Ok(4 * n)), 4 => (26..31usize).prop_map(|n| Ok(4 * n)), 1 => (0..34usize).prop_map(|n| Err(4 * n))];
    prop::collection::vec(
        (any::<bool>(), prop::sample::select(vec![0, 2, 5]), gap, size, prop::option::weighted(0.1, 0..1000u64)),
        0..150,
    )
}

fn write(path: &std::path::Path, settings: &Settings, steps: &[Step]) -> Vec<Seen> {
    let mut writer = made::writer(path, settings.clone());
    let instance = writer.add_buffer("second", "mono", settings.page_size).unwrap();
    let (mut time, mut expected) = (0, Vec::new());
    for (n, &(second, cpu, gap, size, lost)) in steps.iter().enumerate() {
        let size = size.unwrap_or_else(|below| settings.layout.largest_payload(settings.page_size as usize) - below);
        let data = made::payload(settings.layout.endian, TICK, 1, &vec![n as u8; size - 8]);
        let buffer = if second { instance } else { BufferId::TOP };
        time += gap;
        if let Some(count) = lost {
            writer.lost(buffer, cpu, if count == 0 { Lost::Uncounted } else { Lost::Counted(count) }).unwrap();
        }
        writer.event(buffer, cpu, time, &data).unwrap();
        let room = size + settings.layout.long_size <= settings.layout.largest_payload(settings.page_size as usize);
        let lost = lost.map(|count| if room { count } else { 0 });
        expected.push(Seen { time, buffer: if second { "second" } else { "" }.into(), cpu, data, lost });
    }
    writer.finish(made::tick_metadata()).unwrap();
    expected
}

proptest! {
    #![proptest_config(seeded(120))]

    #[test]
    fn events_come_back_and_survive_conversion(settings in settings(), steps in steps(), form in 0..FORMS.len()) {
        let folder = scratch();
        let (first, second) = (folder.path().join("a.dat"), folder.path().join("b.dat"));
        let expected = write(&first, &settings, &steps);
        let trace = Trace::open(&first).unwrap();
        prop_assert_eq!(trace.layout(), settings.layout);
        prop_assert_eq!(&events_of(&first), &expected);
        trace_rs::validate(&trace).unwrap();
        prop_assert_eq!(trace.damage(), []);

        let target = Target { version: FORMS[form].0, compression: FORMS[form].1, ..Target::default() };
        rewrite::convert(&trace, made::output(&second), &target).unwrap();
        prop_assert_eq!(&events_of(&second), &expected);
    }

    #[test]
    fn the_cursor_seeks_and_turns(settings in settings(), steps in steps(), moves in prop::collection::vec((0..5, any::<prop::sample::Index>()), 60)) {
        let folder = scratch();
        let path = folder.path().join("a.dat");
        let expected = write(&path, &settings, &steps);
        let (mut events, mut at, mut saved) = (Trace::open(&path).unwrap().events(), 0, None);
        for (action, index) in moves {
            match action {
                0 | 1 => {
                    let event = events.next().unwrap();
                    prop_assert_eq!(event.map(|event| Seen::of(&event)), expected.get(at).cloned());
                    saved = event.filter(|_| action == 0).map(|event| (event.position(), at)).or(saved);
                    at = expected.len().min(at + 1);
                }
                2 => {
                    prop_assert_eq!(events.previous().unwrap().map(|event| Seen::of(&event)), at.checked_sub(1).map(|at| expected[at].clone()));
                    at = at.saturating_sub(1);
                }
                3 => {
                    at = index.index(expected.len() + 1);
                    events.seek(expected.get(at).map_or(u64::MAX, |event| event.time));
                }
                _ => if let Some((position, index)) = saved {
                    events.seek_to(position).unwrap();
                    at = index;
                }
            }
        }
    }
}

/// Field report 7: trace-cmd's writer overran a page that a record of 112 bytes ended on.
#[test]
fn records_around_112_bytes_end_on_the_edge_of_a_page() {
    let (folder, Some(stock)) = (scratch(), tool("trace-cmd")) else { return };
    let path = folder.path().join("edge.dat");
    for last in [108, 112, 116] {
        let filler = 4080 - 8 - last - if last > 112 { 8 } else { 4 };
        let steps = [filler, last, 12].map(|size| (false, 0, 1, Ok(size), None));
        let expected = write(&path, &Settings { compression: Compression::None, ..Settings::default() }, &steps);
        assert_eq!(events_of(&path), expected);
        assert_eq!(Trace::open(&path).unwrap().buffers()[0].cpus[0].size, 2 * 4096);
        let text = std::process::Command::new(&stock).arg("report").arg(&path).text();
        let numbers: Vec<_> = text.lines().filter_map(|line| line.split("n=").nth(1)).collect();
        assert_eq!(numbers, ["0", "16843009", "33686018"]);
    }
}

#[test]
fn options_come_back_typed_in_both_byte_orders() {
    let sample = |time, offset| ShiftSample { time, offset, scaling: 3, fraction: 1 };
    let mappings = vec![Mapping { start: 0x1000, end: 0x2000, path: "/a b".into() }];
    let options = [
        TraceOption::Date(-5),
        TraceOption::Offset(77),
        TraceOption::TraceId(u64::MAX - 1),
        TraceOption::Uname(b"Linux far 6.1 s390x"),
        TraceOption::ProcMaps(ProcessMaps { pid: 0xabc, program: "/a b".into(), mappings }),
        TraceOption::TimeShift(TimeShift { peer: 9, flags: 1, cpus: vec![vec![sample(1, -4), sample(9, 4)], vec![]] }),
        TraceOption::Guest(Guest { name: "vm".into(), trace_id: 3, cpus: vec![(0, 41), (1, 42)] }),
        TraceOption::Tsc2Nsec(Tsc2Nsec { multiplier: 5, shift: 2, offset: 1 }),
        TraceOption::Other(0x7777, b"\0\x01"),
    ];
    let folder = scratch();
    let path = folder.path().join("options.dat");
    for (endian, version) in [(Endian::Little, Version::V7), (Endian::Big, Version::V6)] {
        let mut metadata = made::tick_metadata();
        metadata.options = options.iter().map(|option| option.encode(endian)).collect();
        made::writer(&path, Settings { version, layout: Layout { endian, long_size: 8 }, ..Settings::default() })
            .finish(metadata)
            .unwrap();
        let trace = Trace::open(&path).unwrap();
        assert_eq!(trace.options().skip(2).collect::<Vec<_>>(), options);
        assert_eq!((trace.trace_id(), trace.host_name()), (Some(u64::MAX - 1), Some("far".into())));
    }
}

#[test]
fn symbols_under_the_old_id_14_are_read_and_never_written_there() {
    let folder = scratch();
    let (old, new) = (folder.path().join("old.dat"), folder.path().join("new.dat"));
    let text = b"2a 1\n/bin/x main 1000 1010\n\0";
    let mut metadata = made::tick_metadata();
    metadata.options.push(RawOption { id: 0x7fff, data: text.to_vec() });
    let mut writer = made::writer(&old, Settings::default());
    writer.event(BufferId::TOP, 0, 5_000_000_000, &made::tick(42, 1)).unwrap();
    writer.finish(metadata).unwrap();
    let mut bytes = std::fs::read(&old).unwrap();
    let at = bytes.windows(text.len()).position(|window| window == text).unwrap();
    bytes[at - 6..at - 4].copy_from_slice(&[14, 0]);

    let trace = Trace::from_bytes(bytes).unwrap();
    assert_eq!(made::readable(&trace)[0].time, 5_000_000_000);
    assert_eq!(Symbols::read(&trace, &Profile::default()).lookup(42, 0x1010).unwrap().name(), "main");
    rewrite::convert(&trace, made::output(&new), &Target::default()).unwrap();
    let ids: Vec<_> = Trace::open(&new).unwrap().raw_options().iter().map(|option| option.id).collect();
    assert!(ids.contains(&id::PID_SYMBOLS) && !ids.contains(&14), "{ids:?}");
}

/// The counts are those of `trace-cmd report` on the same files.
#[test]
fn a_viewer_can_choose_files_cpus_and_events() {
    let traces = ["x86_64-6.12-sched-irq.v7-none.dat", "i386-6.1-sched-irq.v6.dat"]
        .map(|name| Trace::open(testdata("traces").join(name)).unwrap());
    let times = |mut events: Events| {
        std::iter::from_fn(|| events.next().unwrap().map(|event| event.time())).collect::<Vec<_>>()
    };
    let merged = times(Events::new(&traces, |_| true));
    assert!(merged.len() == 2380 + 2711 && merged.is_sorted());

    let Some(stock) = tool("trace-cmd") else { return };
    let text = std::process::Command::new(stock).args(["report", "-N", traces[0].name()]).text();
    let expected: Vec<_> =
        text.lines().filter(|line| line.contains("[001]") && line.contains(" sched_switch:")).collect();
    let mut events = Events::new(&traces[..1], |stream| stream.cpu == 1).only(|format| format.name == "sched_switch");
    for line in &expected {
        let event = events.next().unwrap().unwrap();
        let (Some(Value::Text(name)), Some(Value::Signed(pid))) = (event.field("next_comm"), event.field("next_pid"))
        else {
            panic!("{line}")
        };
        assert!(line.contains(&format!("next_comm={} next_pid={pid} ", String::from_utf8_lossy(name))), "{line}");
    }
    assert!(!expected.is_empty() && events.next().unwrap().is_none());
}

#[test]
fn time_corrections_apply_in_trace_cmds_order() {
    let folder = scratch();
    let path = folder.path().join("clock.dat");
    let sample = |time, offset| ShiftSample { time, offset, scaling: 1, fraction: 0 };
    let shift = TimeShift { peer: 1, flags: 1, cpus: vec![vec![sample(2000, 300), sample(0, 100)]] };
    let options = [
        TraceOption::Offset(7),
        TraceOption::Date(2),
        TraceOption::Tsc2Nsec(Tsc2Nsec { multiplier: 6, shift: 1, offset: 99 }),
        TraceOption::TimeShift(shift),
    ];
    let mut writer = made::writer(&path, Settings::default());
    (0..2).for_each(|cpu| writer.event(BufferId::TOP, cpu, 1000, &made::tick(1, 1)).unwrap());
    let options = options.iter().map(|option| option.encode(Endian::Little)).collect();
    writer.finish(trace_rs::format::Metadata { options, ..made::tick_metadata() }).unwrap();
    let times = |settings| {
        made::readable(&Trace::open(&path).unwrap().with_clock(settings))
            .iter()
            .map(|event| (event.cpu, event.time))
            .collect::<Vec<_>>()
    };
    assert_eq!(times(ClockSettings::default()), [(1, 1000 * 3 + 2007), (0, (1000 + 200) * 3 + 2007)]);
    assert_eq!(times(ClockSettings { no_date: true, ..ClockSettings::default() }), [(1, 3007), (0, 3607)]);
    assert_eq!(times(ClockSettings { raw: true, ..ClockSettings::default() }), [(0, 1000), (1, 1000)]);
}
