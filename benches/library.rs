//! The Rust side of the races of the libraries: `iterate FILE`, `text FILE` and `lookup`.
//! `spread IN OUT` and `repeat N IN OUT` make inputs with many CPUs and with many events.

use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use trace_rs::format::{Metadata, id};
use trace_rs::output::{Access, Output};
use trace_rs::print::{Printer, Style};
use trace_rs::profile::Symbols;
use trace_rs::write::{BufferId, Settings, Writer};
use trace_rs::{Result, Trace};

/// Goes through all events in order, as `iterate.c` does.
fn iterate(trace: &Trace, with_text: bool) -> Result<()> {
    let (mut events, mut sum) = (trace.events(), 0u64);
    let mut printer = with_text.then(|| Printer::new(trace, Style::default()));
    while let Some(event) = events.next()? {
        let size = printer.as_mut().map_or(event.data().len(), |printer| printer.text(&event).len());
        sum = sum.wrapping_add(event.time()).wrapping_add(size as u64 + u64::from(event.cpu()));
    }
    println!("{sum}");
    Ok(())
}

/// The least nanoseconds that `probe` takes for a key, in five rounds over all keys.
fn time(keys: &[(u32, u64)], probe: impl Fn(u32, u64) -> u64) -> f64 {
    let round = |_| {
        let start = Instant::now();
        black_box(keys.iter().fold(0u64, |sum, &(pid, address)| sum.wrapping_add(probe(pid, address))));
        start.elapsed().as_secs_f64() * 1e9 / keys.len() as f64
    };
    (0..5).map(round).fold(f64::INFINITY, f64::min)
}

/// Prints the nanoseconds of a look-up among a million addresses, and those of a bare hash map on the same keys.
fn lookup() -> Result<()> {
    const PIDS: u32 = 10;
    const ADDRESSES: u64 = 100_000;
    let address = |index: u64| 0x5555_5555_0000 + 24 * index;
    let mut symbols = Symbols::default();
    for pid in 0..PIDS {
        let line =
            |index| format!("/usr/bin/app function_{} {:x} {:x}\n", index / 8, address(index & !7), address(index));
        symbols.add(format!("{pid:x} {ADDRESSES}\n{}", (0..ADDRESSES).map(line).collect::<String>()).as_bytes())?;
    }
    let mut keys: Vec<_> = (0..PIDS).flat_map(|pid| (0..ADDRESSES).map(move |index| (pid, address(index)))).collect();
    let bare: foldhash::HashMap<_, _> = keys.iter().map(|&key| (key, key.1)).collect();
    keys.sort_by_key(|&(pid, address)| (address + u64::from(pid)).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let ours = time(&keys, |pid, address| {
        let symbol = symbols.lookup(pid, address).expect("every key is in the table");
        symbol.vma_start + (symbol.name().len() + symbol.file().len()) as u64
    });
    println!("{ours} {}", time(&keys, |pid, address| bare[&(pid, address)]));
    Ok(())
}

/// Writes a trace's events again, `times` over, on the CPUs that `place` gives for an event's number and its own CPU.
fn copy(trace: &Trace, path: &str, times: u64, place: impl Fn(u32, u32) -> u32) -> Result<()> {
    let settings = Settings { layout: trace.layout(), ..Settings::default() };
    let mut writer = Writer::new(Output::create(Path::new(path), Access::Shared)?, settings)?;
    for round in 0..times {
        const HOUR: u64 = 3_600_000_000_000;
        let (mut events, mut count) = (trace.events(), 0);
        while let Some(event) = events.next()? {
            writer.event(BufferId::TOP, place(count, event.cpu()), event.time() + round * HOUR, event.data())?;
            count += 1;
        }
    }
    let text = |section| trace.view(section, |view| view.text(section).map(<[u8]>::to_vec)).unwrap_or_default();
    let [kallsyms, printk, cmdlines] = [id::KALLSYMS, id::PRINTK, id::CMDLINES].map(text);
    let mut metadata = Metadata { kallsyms, printk, cmdlines, ..Metadata::default() };
    trace.formats().iter().for_each(|format| metadata.add_format(&format.system, format.text.clone()));
    writer.finish(metadata)
}

fn main() -> Result<()> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [work, path] => iterate(&Trace::open(path)?, work == "text"),
        [_, path, to] => copy(&Trace::open(path)?, to, 1, |count, _| (count / 4).wrapping_mul(0x9e37_79b9) >> 24),
        [_, times, path, to] => copy(&Trace::open(path)?, to, times.parse().expect("a number"), |_, cpu| cpu),
        _ => lookup(),
    }
}
