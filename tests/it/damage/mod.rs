//! Files that are cut short or corrupt, near misses, and writes that fail.

mod commands;
mod inputs;
mod writes;

use std::collections::HashSet;
use std::fs;
use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::Index;
use trace_rs::format::{Compression, Version, id};
use trace_rs::read::ClockSettings;
use trace_rs::rewrite::{self, Target};
use trace_rs::write::{BufferId, Settings};
use trace_rs::{Error, ErrorKind, Trace};

use crate::made::{self, Seen, tick};
use crate::round_trip::{FORMS, seeded};
use crate::support::{scratch, testdata, traces_in};

/// A sound file, and each of its events with the bytes of the page or chunk that holds it.
struct Fixture {
    name: String,
    bytes: Vec<u8>,
    events: Vec<(Seen, Range<usize>)>,
}

/// A trace with its times as they are stored, since a cut can take the options that correct them.
fn open(bytes: &[u8]) -> trace_rs::Result<Trace> {
    Ok(Trace::from_bytes(bytes.to_vec())?.with_clock(ClockSettings { raw: true, ..ClockSettings::default() }))
}

impl Fixture {
    fn of(path: &Path) -> Self {
        let bytes = fs::read(path).unwrap();
        let trace = open(&bytes).unwrap();
        let (mut cursor, mut events) = (trace.events(), Vec::new());
        while let Some(event) = cursor.next().unwrap() {
            let at = event.locate(Error::damaged("")).offset().unwrap() as usize;
            let page = trace.buffers()[event.buffer()].page_size as usize;
            let unit = match trace.header().compression {
                Compression::None => at / page * page..(at / page + 1) * page,
                _ => at..at + 8 + trace.layout().endian.unsigned(&bytes[at..at + 4]) as usize,
            };
            events.push((Seen::of(&event), unit));
        }
        Self { name: path.file_name().unwrap().to_string_lossy().into(), bytes, events }
    }

    /// Ticks on three of four CPUs and in an instance, with several chunks on each.
    fn made(folder: &Path, (version, compression): (Version, Compression)) -> Self {
        let path = folder.join(format!("made-{version:?}-{compression:?}"));
        let mut writer = made::writer(&path, Settings { version, compression, cpus: 600, ..Settings::default() });
        let buffers = [BufferId::TOP, writer.add_buffer("other", "mono", 4096).unwrap()];
        for n in 0..9000u32 {
            let (buffer, cpu) = (buffers[usize::from(n % 10 == 0)], [0, 1, 3][n as usize % 3]);
            writer.event(buffer, cpu, u64::from(n * n), &tick(1, n)).unwrap();
        }
        writer.finish(made::tick_metadata()).unwrap();
        Self::of(&path)
    }

    /// The part of the file from its first event to its last.
    fn data(&self) -> Range<usize> {
        let units = || self.events.iter().map(|event| &event.1);
        units().map(|unit| unit.start).min().unwrap()..units().map(|unit| unit.end).max().unwrap()
    }

    /// The events in the pages and chunks that `intact` accepts.
    fn events_in(&self, intact: impl Fn(&Range<usize>) -> bool) -> impl Iterator<Item = &Seen> {
        self.events.iter().filter(move |event| intact(&event.1)).map(|event| &event.0)
    }
}

/// Our writer's files in each form, and trace-cmd's, which have their table of CPUs at the end.
static FIXTURES: LazyLock<Vec<Fixture>> = LazyLock::new(|| {
    let folder = scratch();
    let small = traces_in(&testdata("traces")).into_iter().filter(|path| path.metadata().unwrap().len() < 200_000);
    FORMS
        .map(|form| Fixture::made(folder.path(), form))
        .into_iter()
        .chain(small.map(|path| Fixture::of(&path)).filter(|fixture| !fixture.events.is_empty()))
        .collect()
});

/// The events of what `recover` makes of a trace, which must be sound.
fn recovered(trace: &Trace) -> Vec<Seen> {
    let folder = scratch();
    let path = folder.path().join("out");
    rewrite::convert(trace, made::output(&path), &Target { only_valid_records: true, ..Target::like(trace) }).unwrap();
    let trace = open(&fs::read(path).unwrap()).unwrap();
    trace_rs::validate(&trace).unwrap();
    assert_eq!(trace.damage(), []);
    made::readable(&trace)
}

/// How many of `wanted` are not among `found`, wherever they are said to be from.
fn missing<'a>(wanted: impl IntoIterator<Item = &'a Seen>, found: impl IntoIterator<Item = &'a Seen>) -> usize {
    let found: HashSet<_> = found.into_iter().map(|event| (event.time, &event.data)).collect();
    wanted.into_iter().filter(|event| !found.contains(&(event.time, &event.data))).count()
}

fn check_cut(fixture: &Fixture, cut: usize) {
    let (trace, case) = (open(&fixture.bytes[..cut]).unwrap(), format!("{} cut at {cut}", fixture.name));
    let found = recovered(&trace);
    assert_ne!(trace.damage(), [], "{case}");
    assert_eq!(missing(fixture.events_in(|unit| unit.end <= cut), &found), 0, "{case}: events are lost");
    assert_eq!(missing(&found, fixture.events_in(|_| true)), 0, "{case}: events are made up");
    let inferred = trace.damage().iter().any(|error| error.to_string().contains("CPU numbers are inferred"));
    let places: HashSet<_> = fixture.events_in(|_| true).map(|event| (event.time, event.cpu, &event.buffer)).collect();
    assert!(inferred || found.iter().all(|event| places.contains(&(event.time, event.cpu, &event.buffer))), "{case}");
}

#[test]
fn a_cut_at_the_edge_of_a_page_or_chunk_costs_only_what_is_after_it() {
    for fixture in FIXTURES.iter() {
        let ends: std::collections::BTreeSet<_> = fixture.events.iter().map(|event| event.1.end).collect();
        for &end in ends.iter().step_by(ends.len().div_ceil(4)).chain(ends.last()) {
            [end - 1, end, end + 5]
                .into_iter()
                .filter(|&cut| cut < fixture.bytes.len())
                .for_each(|cut| check_cut(fixture, cut));
        }
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_cut_anywhere_in_the_events_costs_only_what_is_after_it(fixture: Index, at: Index) {
        let fixture = fixture.get(&FIXTURES);
        check_cut(fixture, fixture.data().start + at.index(fixture.data().len()));
    }

    #[test]
    fn a_cut_before_the_events_is_told(fixture: Index, at: Index) {
        let fixture = fixture.get(&FIXTURES);
        if let Ok(trace) = open(&fixture.bytes[..at.index(fixture.data().start)]) {
            prop_assert_eq!(trace_rs::validate(&trace).unwrap(), 0);
            prop_assert!(trace.damage().iter().any(|error| error.kind() == ErrorKind::Damaged));
        }
    }

    #[test]
    fn a_bad_page_or_chunk_costs_only_itself(fixture: Index, event: Index, at: Index, in_header: bool, junk: [u8; 4]) {
        let fixture = fixture.get(&FIXTURES);
        let (unit, mut bytes) = (&event.get(&fixture.events).1, fixture.bytes.clone());
        let at = unit.start + at.index(if in_header { 16 } else { unit.len() - 4 });
        bytes[at..at + 4].copy_from_slice(&junk);
        let found = recovered(&open(&bytes).unwrap());
        prop_assert_eq!(missing(fixture.events_in(|other| other != unit), &found), 0, "{} at {}", fixture.name, at);
    }

    #[test]
    fn whatever_opens_is_recovered_to_a_sound_file(fixture: Index, changes: [(Index, u8); 3], at_end: bool) {
        let fixture = fixture.get(&FIXTURES);
        let mut bytes = fixture.bytes.clone();
        let outside = if at_end && fixture.data().end < bytes.len() { fixture.data().end..bytes.len() } else { 0..fixture.data().start };
        changes.iter().for_each(|(at, byte)| bytes[outside.start + at.index(outside.len())] = *byte);
        if let Ok(trace) = open(&bytes) {
            let sound = trace_rs::validate(&trace).unwrap();
            prop_assert_eq!(recovered(&trace).len() as u64, sound);
        }
    }
}

#[test]
fn a_bad_section_of_metadata_costs_no_event() {
    for fixture in FIXTURES.iter() {
        let sections = open(&fixture.bytes).unwrap().sections().to_vec();
        for section in sections.iter().filter(|section| id::METADATA.contains(&section.header.id)) {
            let mut bytes = fixture.bytes.clone();
            bytes[section.offset as usize + 16..][..section.header.size as usize].fill(0xee);
            let (trace, case) = (open(&bytes).unwrap(), format!("{}, section {}", fixture.name, section.header.id));
            assert_eq!(missing(fixture.events_in(|_| true), &recovered(&trace)), 0, "{case}");
            let name = trace_rs::format::section_name(section.header.id);
            assert!(
                trace.damage().iter().any(|error| error.section() == Some(name) && error.offset().is_some()),
                "{case}"
            );
        }
    }
}

#[test]
fn a_bad_count_of_cpus_costs_no_event() {
    for fixture in FIXTURES.iter() {
        let trace = open(&fixture.bytes).unwrap();
        let option =
            trace_rs::format::Encoder::new(trace.layout().endian).u16(id::CPUCOUNT).u32(4).u32(trace.cpus()).take();
        let Some(at) = fixture.bytes.windows(10).position(|bytes| bytes == option) else { continue };
        let mut bytes = fixture.bytes.clone();
        bytes[at + 6..at + 10].fill(0xee);
        assert_eq!(missing(fixture.events_in(|_| true), &recovered(&open(&bytes).unwrap())), 0, "{}", fixture.name);
    }
}

#[test]
fn the_cursor_tells_of_a_bad_chunk_and_goes_on() {
    for fixture in &FIXTURES[..FORMS.len()] {
        let ((event, unit), mut bytes) = (&fixture.events[4001], fixture.bytes.clone());
        bytes[unit.start + 10..unit.end].fill(0xee);
        let trace = open(&bytes).unwrap();
        let (mut cursor, mut found, mut errors) = (trace.events(), Vec::new(), Vec::new());
        while let Some(next) = cursor.next().transpose() {
            match next {
                Ok(event) => found.push(Seen::of(&event)),
                Err(error) => errors.push(error),
            }
        }
        assert!(found.iter().eq(fixture.events_in(|other| other != unit)), "{}", fixture.name);
        let places: Vec<_> =
            errors.iter().map(|error| (error.kind(), error.section(), error.cpu(), error.offset())).collect();
        assert_eq!(
            places,
            [(ErrorKind::Damaged, Some("buffer flyrecord"), Some(event.cpu), Some(unit.start as u64))],
            "{}",
            fixture.name
        );
        assert_eq!(trace.damage(), errors);
    }
}

#[test]
fn a_cpu_that_is_listed_twice_costs_no_event() {
    let (fixture, mut bytes) = (&FIXTURES[2], FIXTURES[2].bytes.clone());
    let second = open(&bytes).unwrap().buffers()[0].cpus[1];
    let row = trace_rs::format::Encoder::new(trace_rs::format::Endian::Little).u32(1).u64(second.offset).take();
    let at = bytes.windows(12).position(|window| window == row).unwrap();
    bytes[at] = 0;
    let trace = open(&bytes).unwrap();
    assert!(recovered(&trace).iter().eq(fixture.events_in(|_| true)));
    assert!(trace.check().unwrap_err().to_string().contains("CPU 0 is listed twice"));
}
