//! PID_SYMBOLS, PROCMAPS, the profile's tables and the recorder's journal, all without their compression.
//!
//! An input is a byte of choices and either a journal's segments, or these parts: the segments of the tables,
//! PID_SYMBOLS, PROCMAPS, printk, payloads.

#![no_main]

use std::sync::OnceLock;

use trace_rs::Trace;
use trace_rs::format::{Blob, Codec, Compression, Encoder, Endian, RawOption, id};
use trace_rs::profile::{self, Profile, Symbols};
use trace_rs_fuzz::{Contents, SEPARATOR, layout, output, scratch, seeds, some_parts, written};

const IS_JOURNAL: u8 = 0x80;
const WITHOUT_TABLES: u8 = 0x40;
/// Tables that are indexed by type id make our own high ids slow, so most inputs have ids from 100 up.
const HIGH_IDS: u8 = 0x20;

/// The profile that gives the formats, and its journal.
fn model() -> &'static (Vec<u8>, Trace) {
    static MODEL: OnceLock<(Vec<u8>, Trace)> = OnceLock::new();
    MODEL.get_or_init(|| (seeds::profile(), written()))
}

fn unpacked(size: &[u8], frame: &[u8]) -> Vec<u8> {
    let plain_size = Endian::Little.unsigned(size) as usize;
    Codec::default().plain_bytes(Blob { compression: Compression::Zstd, plain_size, bytes: frame.to_vec() }).unwrap()
}

fn packed(plain: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    Codec::default().pack(plain, Compression::Zstd, &mut frame).unwrap();
    frame
}

fn first_inputs() -> Vec<Vec<u8>> {
    let (journal, trace) = model();
    let option = |id| &trace.raw_options().iter().find(|option| option.id == id).unwrap().data;
    let mut parts = vec![unpacked(&option(id::PROFILE)[4..8], &option(id::PROFILE)[8..])];
    parts.extend([
        option(id::PID_SYMBOLS).clone(),
        option(id::PROCMAPS).clone(),
        trace.section(id::PRINTK).unwrap().split_off(4),
    ]);
    parts.extend(seeds::examples(trace).into_iter().flat_map(|example| example.1));
    let bodies = [
        (0, parts.join(SEPARATOR)),
        (WITHOUT_TABLES, parts.join(SEPARATOR)),
        (IS_JOURNAL, unpacked(&journal[24..28], &journal[32..])),
    ];
    let mut inputs: Vec<_> = bodies
        .iter()
        .flat_map(|(kind, body)| (0..8).map(move |export| [&[kind | export], &lowered(body)[..]].concat()))
        .collect();
    inputs.push([&[HIGH_IDS | 1], &bodies[0].1[..]].concat());
    inputs
}

/// `bytes` with the type ids from 30000 made into those from 100, as varints, in payloads and in format files.
fn lowered(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for at in 0..bytes.len() {
        match &mut bytes[at..] {
            [low @ 0xb0..0xb8, middle @ 0xea, high @ 1, ..] => (*low, *middle, *high) = (*low + 52, 0x80, 0),
            [low @ 0x30..0x38, high @ 0x75, ..] => (*low, *high) = (*low + 52, 0),
            [b' ', first @ b'3', b'0', third @ b'0', ..] => (*first, *third) = (b'0', b'1'),
            _ => {}
        }
    }
    bytes
}

fn from_journal(segments: &[u8]) -> Option<Trace> {
    let (frame, mut out) = (packed(segments), Encoder::new(Endian::Little));
    out.bytes(&model().0[..20]).u32(frame.len() as u32).u32(segments.len() as u32).u32(256).bytes(&frame);
    std::fs::write(scratch("journal"), out.take()).unwrap();
    profile::recover(&scratch("journal"), output()).ok().map(|_| written())
}

fn from_parts(input: &[u8], choice: u8) -> Option<Trace> {
    let parts: Vec<_> = some_parts(input).collect();
    let [tables, symbols, maps, printk, ref payloads @ ..] = parts[..] else { return None };
    let tables = Encoder::new(Endian::Little).u32(1).u32(tables.len() as u32).bytes(&packed(tables)).take();
    let options = [(id::PID_SYMBOLS, symbols), (id::PROCMAPS, maps), (id::PROFILE, &tables)];
    let options = options
        .iter()
        .take(2 + usize::from(choice & WITHOUT_TABLES == 0))
        .map(|&(id, data)| RawOption { id, data: data.to_vec() });
    let text = |text: &[u8]| if choice & HIGH_IDS == 0 { lowered(text) } else { text.to_vec() };
    let texts: Vec<_> =
        model().1.formats().iter().map(|format| (format.system.as_bytes(), text(&format.text))).collect();
    let formats = texts.iter().map(|(system, text)| (*system, &text[..])).collect();
    let contents =
        Contents { formats, printk, options: options.collect(), payloads: payloads.to_vec(), ..Contents::default() };
    Some(contents.open(layout(0)))
}

fn read(input: &[u8]) {
    let Some((&choice, rest)) = input.split_first() else { return };
    let trace = if choice & IS_JOURNAL != 0 { from_journal(rest) } else { from_parts(rest, choice) };
    let Some(trace) = trace else { return };
    let symbols = Symbols::read(&trace, &Profile::read(&trace));
    for pid in symbols.processes() {
        let _ = format!("{:?} {:?}", symbols.lookup_at(pid, 0x1020, 2), symbols.history(pid, 0x1020).last());
        symbols.file_base(pid, 0x1020);
    }
    trace_rs_fuzz::report(&trace, choice >> 3 & 3);
    trace_rs_fuzz::export(&trace, choice);
}

libfuzzer_sys::fuzz_target!(init: seeds::plant("profile", first_inputs), |input: &[u8]| read(input));
