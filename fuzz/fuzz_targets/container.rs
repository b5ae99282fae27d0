//! Whole files: the container, its options, its chunks and its pages. What `recover` makes of one must be sound.

#![no_main]

use trace_rs::format::{Compression, Lost, Metadata, Version, id};
use trace_rs::rewrite::{self, Limit, Selection, Splitter, Target};
use trace_rs::write::{BufferId, Settings, Writer};
use trace_rs::{ErrorKind, Trace};
use trace_rs_fuzz::{output, scratch, seeds, written};

const FORMS: [(Version, Compression); 4] = [
    (Version::V6, Compression::None),
    (Version::V7, Compression::None),
    (Version::V7, Compression::Zstd),
    (Version::V7, Compression::Zlib),
];

/// A few events and options of a real trace, in small pages.
fn shrunk(trace: &Trace, (version, compression): (Version, Compression)) -> Vec<u8> {
    let settings = Settings { version, compression, layout: trace.layout(), page_size: 192, ..Settings::default() };
    let (mut writer, mut metadata) = (Writer::new(output(), settings).unwrap(), Metadata::default());
    let buffers = [BufferId::TOP, writer.add_buffer("other", "mono", 192).unwrap()];
    writer.lost(BufferId::TOP, 0, Lost::Counted(3)).unwrap();
    if let Some((format, payloads)) = seeds::examples(trace).into_iter().min_by_key(|example| example.0.text.len()) {
        metadata.add_format(&format.system, format.text.clone());
        for (payload, n) in payloads.iter().filter(|payload| payload.len() < 160).cycle().zip(0..12) {
            writer.event(buffers[n / 10], n as u32 % 2, 1 << (3 * n), payload).unwrap();
        }
    }
    let options = trace.raw_options().iter().filter(|option| !id::is_structure(option.id) && option.id != id::CPUCOUNT);
    metadata.options = options.filter(|option| option.data.len() < 400).cloned().collect();
    metadata.options.dedup_by_key(|option| option.id);
    writer.finish(metadata).unwrap();
    std::fs::read(scratch("out.dat")).unwrap()
}

fn first_inputs() -> Vec<Vec<u8>> {
    let mut files: Vec<_> =
        seeds::traces().zip(FORMS.iter().cycle()).map(|(trace, &form)| shrunk(&trace, form)).collect();
    seeds::profile();
    files.push(std::fs::read(scratch("out.dat")).unwrap());
    files
}

fn read(input: &[u8]) {
    let Ok(trace) = Trace::from_bytes(input.to_vec()) else { return };
    let choice = input[input.len() - 1];
    let _ = trace_rs::validate(&trace);
    let (mut events, mut middle, mut count) = (trace.events(), None, 0u64);
    while let Some(event) = events.next_readable() {
        count += 1;
        middle = count.is_power_of_two().then(|| event.position()).or(middle);
    }
    while !matches!(events.previous(), Ok(None)) {}
    if let Some(position) = middle {
        events.seek(position.time);
        events.seek_to(position).expect("an event is found again");
    }
    let (version, compression) = FORMS[usize::from(choice % 4)];
    let target = Target { version, compression, only_valid_records: true, ..Target::default() };
    match choice / 4 % 4 {
        0 if rewrite::convert(&trace, output(), &target).is_ok() => {
            let recovered = written();
            trace_rs::validate(&recovered).unwrap();
            let damage = recovered.damage().into_iter().find(|error| error.kind() == ErrorKind::Damaged);
            assert_eq!(damage, None, "a recovered file is sound");
        }
        1 => {
            let selection = Selection { limit: Some(Limit::Events(3)), ..Selection::default() };
            let _ = Splitter::new(&trace, selection).and_then(|mut parts| parts.write_next(output(), &target));
        }
        2 => trace_rs_fuzz::report(&trace, choice >> 2),
        _ => trace_rs_fuzz::export(&trace, choice >> 4),
    }
}

libfuzzer_sys::fuzz_target!(init: seeds::plant("container", first_inputs), |input: &[u8]| read(input));
