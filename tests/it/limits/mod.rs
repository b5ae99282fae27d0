//! Small files that ask for too much time or memory. Each is refused, in 2 GB, by the name of the limit.
//!
//! With `TRACE_RS_CRAFTED` set to a folder, the files are padded to 4 MB and left there for the benchmarks instead.

mod raw;

use std::fs;
use std::iter::{once, repeat_n};
use std::path::Path;

use raw::{PAGE, Raw, Tables, chunk, counted, cpu, encoder, pages, sample, varints, zstd};
use trace_rs::format::{Endian, id};
use trace_rs::write::{BufferId, Settings};

use crate::made::{self, TICK, tick};
use crate::support::{Run, limited, project, scratch, trace_rs};

const FOLDED: &str = "convert --to folded";
const FLAMEGRAPH: &str = "convert --to flamegraph";
const FIREFOX: &str = "convert --to firefox";
const JSONL: &str = "convert --to jsonl";
const PARQUET: &str = "convert -o out.parquet";
const PERFETTO: &str = "convert --to perfetto -o -";
const PPROF: &str = "convert --to pprof -o -";
const RECOVER: &str = "recover -o out";
const VALIDATE: &str = "dump --validate";

/// Makes a file of at least `size` bytes, and checks that each command fails with a message that has the words beside it.
fn check(name: &str, size: usize, make: impl FnOnce(usize) -> Vec<u8>, refusals: &[(&str, &str)]) {
    if let Some(folder) = std::env::var_os("TRACE_RS_CRAFTED") {
        return fs::write(Path::new(&folder).join(name), make(4_000_000)).unwrap();
    }
    let (folder, bytes) = (scratch(), make(size));
    assert!(bytes.len() < 6_000_000, "{name} has {} bytes", bytes.len());
    fs::write(folder.path().join("trace.dat"), bytes).unwrap();
    for (command, words) in refusals {
        let message = limited("ulimit -v 2000000; exec >/dev/null", command).current_dir(&folder).failure();
        assert!(message.contains(words), "{name}: {command}: {message}");
    }
}

fn refused(name: &str, make: impl FnOnce(usize) -> Raw, commands: &[&str], words: &str) {
    let refusals: Vec<_> = commands.iter().map(|command| (*command, words)).collect();
    check(name, 0, |size| make(size).bytes(), &refusals);
}

fn event(id: u16, pid: usize, rest: &[u8]) -> Vec<u8> {
    made::payload(Endian::Little, id, pid as u32, rest)
}

#[test]
fn event_data_cannot_expand_without_bound() {
    let (all, empty) =
        (["report", "top", JSONL, VALIDATE, "convert -o out", "split -o out", RECOVER], chunk(&vec![0; 32 << 20]));
    let words = "bytes of events after decompression: 3355443200 is past the limit";
    refused("many-chunks", |size| Raw::new(size).cpus(vec![cpu(std::slice::from_ref(&empty), 100)]), &all, words);
    let words = "bytes in one chunk of every CPU after decompression: 268435456 is past the limit";
    refused("large-chunks", |size| Raw::new(size).cpus(vec![cpu(std::slice::from_ref(&empty), 1); 8]), &all, words);
    let claim = encoder().u32(1).u32(zstd(b"x").len() as u32).u32(u32::MAX).bytes(&zstd(b"x")).take();
    refused(
        "claimed-chunk",
        |size| Raw::new(size).cpus(vec![claim]),
        &all,
        "bytes in a chunk: 4294967295 is past the limit",
    );
    let tiny = || once(vec![TICK as u8, 0, 0, 0]);
    check("tiny-events", 200_000, |size| Raw::new(size).flood(tiny()).bytes(), &[("top", "events: 17")]);
    let full =
        |size| Raw::new(size).cpus(vec![cpu(&[chunk(&pages(tiny().cycle().take(509)).repeat(8192))], 1); 4]).bytes();
    check("full-chunks", 1000, full, &[(VALIDATE, "too short for its field")]);
}

#[test]
fn metadata_and_options_cannot_either() {
    let lines = |count| b"1 t f\n".repeat(count);
    let commands = ["report -f", VALIDATE, RECOVER];
    let huge = |size| Raw { sections: vec![(id::KALLSYMS, encoder().u32(0).u32(u32::MAX).take())], ..Raw::new(size) };
    refused("claimed-section", huge, &commands[..2], "bytes in a section: 4294967295 is past the limit");
    refused(
        "symbols",
        |size| Raw::new(size).text(id::KALLSYMS, &lines(17 << 20)),
        &["report -f"],
        "kernel symbols: 1782",
    );
    let three = |size| (id::KALLSYMS..=id::CMDLINES).fold(Raw::new(size), |raw, id| raw.text(id, &lines(12 << 20)));
    refused("sections", three, &commands, "bytes of metadata after decompression");
    let maps = [&b"1 1 a\n"[..], &b"1 2 a\n".repeat(6 << 20)].concat();
    refused("long-option", |size| Raw::new(size).option(id::PROCMAPS, &maps, 1), &commands, "bytes of options");
    refused("option-cycle", |size| Raw { cyclic: true, ..Raw::new(size) }, &["report", "dump", "top"], "is a cycle");
    let many = |size| Raw::new(size).option(id::CPUCOUNT, &[255; 4], 1).option(99, &[], 2 << 20);
    refused("many-options", many, &["report", "convert -o out"], "CPUs: 4294967295 is past the limit of 65536");
    let announced = |size| Raw::new(size).option(id::PID_SYMBOLS, b"1 4000000000\na b 1 2\n\0", 1);
    refused("announced-symbols", announced, &["lookup --pid 1 2", VALIDATE], "symbols: 4000000000 is past the limit");
}

#[test]
fn cpus_buffers_and_pages_are_limited() {
    let one = cpu(&[chunk(&pages([tick(1, 1)])[..32])], 1);
    let buffers =
        |count, page_size, cpus: &[Vec<u8>]| (0..count).map(|n| (format!("i{n}"), page_size, cpus.to_vec())).collect();
    let file = |size, buffers| Raw { buffers, ..Raw::new(size) };
    refused("cpus", |size| Raw::new(size).cpus(vec![vec![]; 65_537]), &["report"], "CPUs in a buffer: 65537 is past");
    refused("buffers", |size| file(size, buffers(4097, PAGE, &[])), &["report"], "buffers: 4097 is past");
    refused(
        "streams",
        |size| file(size, buffers(1000, PAGE, std::slice::from_ref(&one))).option(id::CPUCOUNT, &[0, 0, 1, 0], 1),
        &["convert -o out"],
        "CPUs in all buffers",
    );
    refused(
        "buffer-name",
        |size| file(size, vec![("n".repeat(1 << 20), PAGE, vec![])]),
        &["report"],
        "name of a buffer",
    );
    refused("page-size", |size| file(size, buffers(1, 1 << 30, &[])), &["report"], "bytes in a page");
    refused(
        "large-pages",
        |size| file(size, buffers(4000, 16 << 20, std::slice::from_ref(&one))),
        &["convert -o out"],
        "bytes of output",
    );
    let torn = [tick(1, 1), event(99, 1, &[])].into_iter().cycle().take(50_000);
    refused("page-for-each", |size| Raw::new(size).events(torn), &[RECOVER], "bytes in a chunk");
    check(
        "all-cpus",
        0,
        |size| Raw::new(size).cpus(vec![one.clone(); 65_536]).bytes(),
        &[("split -C 65536", "has 65536 CPUs")],
    );
}

#[test]
fn print_formats_cannot_ask_for_endless_text_or_work() {
    let format = |size, print_fmt: String| {
        Raw::new(size).format("test", made::format("e", TICK, &[("u32 n", 4, false)], &print_fmt))
    };
    let repeated = |piece: &str, argument: &str, times| {
        format!("\"{}\"{}", piece.repeat(times), format!(",{argument}").repeat(times))
    };
    let checked = |name, print_fmt: String, words: &str| {
        check(name, 0, |size| format(size, print_fmt.clone()).bytes(), &[]);
        let folder = scratch();
        fs::write(folder.path().join("trace.dat"), format(0, print_fmt).bytes()).unwrap();
        let output = trace_rs(["report"]).current_dir(&folder).outcome();
        assert!(String::from_utf8_lossy(&output.stderr).contains(words), "{name}: {output:?}");
        assert!(output.stdout.ends_with(b" n=1\n"), "{name}: {output:?}");
    };
    checked("width", repeated("%999999999d", "REC->n", 1), "limit of 4096");
    checked("nesting", repeated("%d", &format!("{}1{}", "(".repeat(100_000), ")".repeat(100_000)), 1), "limit of 256");
    checked("long-format", repeated("%d", "1", 300_000), "limit of 1048576 bytes");
    let doubling = |times| format!("({{ int a = REC->n; {} a; }})", "a = a * a;".repeat(times));
    checked("steps", repeated("%d", &doubling(60), 1), "limit of 8192 steps");

    let ticks = || once(tick(1, 1));
    refused(
        "long-line",
        |size| format(size, repeated("%4096d", "REC->n", 3000)),
        &["report"],
        "event's text is past the limit",
    );
    let wide = |size| format(size, repeated("%4096d", "REC->n", 60)).flood(ticks()).bytes();
    check("wide-lines", 0, wide, &[("report", "bytes of output")]);
    let texts = |size| format(size, repeated("%4096d", "REC->n", 60)).events(repeat_n(tick(1, 1), 100_000));
    refused("wide-markers", texts, &[FIREFOX], "bytes in a profile for the Firefox Profiler");
    let slow = |size| format(size, repeated("%d", &doubling(9), 3)).flood(ticks());
    refused("slow-lines", slow, &["report"], "steps of print formats");
}

#[test]
fn formats_and_their_fields_are_limited() {
    let with_fields = |id, count, line: &str| {
        let lines: String = (0..count).map(|n| format!("\tfield:{};\n", line.replace('#', &n.to_string()))).collect();
        made::format("e", id, &[], "\"\"").replace("\nprint", &(lines + "\nprint"))
    };
    let (scalar, array) = ("u8 f#;\toffset:8;\tsize:1", "u8 f#[4000];\toffset:8;\tsize:4000");
    refused(
        "fields",
        |size| Raw::new(size).format("test", with_fields(TICK, 5000, scalar)),
        &["report"],
        "limit of 4096 fields",
    );
    refused(
        "event-name",
        |size| Raw::new(size).format("test", made::format(&"n".repeat(2000), 7, &[], "")),
        &["report"],
        "name of an event",
    );
    let overlapping =
        |size| Raw::new(size).format("test", with_fields(TICK, 4000, array)).flood(once(event(TICK, 1, &[200; 4000])));
    let refusals =
        [(JSONL, "bytes in the text of an event"), (PERFETTO, "bytes in a batch"), (PARQUET, "bytes in a batch")];
    check("overlapping-fields", 0, |size| overlapping(size).bytes(), &refusals);
    let kinds = |size, count: u16, format: &dyn Fn(u16) -> String| {
        let formats = (TICK..TICK + count).map(|id| ("test", format(id))).collect();
        Raw { formats, ..Raw::new(size) }.events((TICK..TICK + count).map(|id| event(id, 1, &[1; 4])))
    };
    let long = format!("\"{}\"{}", "%d".repeat(100_000), ",REC->n".repeat(100_000));
    let long = |id| made::format("e", id, &[("u32 n", 4, false)], &long);
    refused("long-formats", |size| kinds(size, 40, &long), &["top"], "bytes of event formats");
    refused(
        "many-formats",
        |size| kinds(size, 60_000, &|id| with_fields(id, 1, scalar)),
        &[PARQUET],
        "columns in all tables",
    );
    refused(
        "wide-formats",
        |size| kinds(size, 150, &|id| with_fields(id, 4000, scalar)),
        &[PARQUET],
        "columns in all tables",
    );
}

#[test]
fn a_profiles_tables_are_limited() {
    let commands = ["report", "top", FOLDED, "lookup --pid 1 8", "dump"];
    let tables = |name, tables: Tables, words| refused(name, |size| tables.file(size), &commands, words);
    tables("stack-cycle", Tables::new("f").frame(1).add(6, &[0, 0], 1), "the tree of stacks has a cycle");
    tables("deep-stack", Tables::new("f").frame(1).recursion(1 << 20), "frames in a stack: 16385 is past the limit");
    tables("deep-inlining", Tables::new("f").frame(200).recursion(200), "frames in a stack");
    tables(
        "long-names",
        Tables::new(&"f".repeat(1 << 20)).frame(1).add(5, &[0, 2], 9999),
        "bytes in the names of all frames",
    );
    tables("long-notes", Tables::new(&"f".repeat(1 << 20)).add(9, &[1], 9999), "bytes in the names of all frames");
    tables("thread-name", Tables::new(&"f".repeat(2000)).add(7, &[0, 1, 1, 1], 1), "name of a thread");
    let locations = |size| Tables::new("f").add(4, &[0; 7], 5 << 20).file(size);
    refused("locations", locations, &["top"], "bytes in the profile's tables");
}

#[test]
fn stacks_cannot_multiply_their_names_threads_or_samples() {
    let spelt =
        |size| Tables::new(&"f".repeat(60_000)).frame(1).recursion(16_000).file(size).events([sample(1, 16_000)]);
    let refusals = [
        ("report", "event's text is past the limit"),
        ("top --tree", "bytes in the rows to show"),
        (FOLDED, "bytes in the text of a stack"),
        (JSONL, "bytes in the text of an event"),
        (PARQUET, "bytes in a batch"),
    ];
    check("names-times-depth", 0, |size| spelt(size).bytes(), &refusals);
    let deep = |size| Tables::new(&"f".repeat(20_000)).frame(1).recursion(200).file(size).flood(once(sample(1, 200)));
    refused("stacks-times-samples", deep, &[JSONL], "bytes of output");
    let threads = |size| {
        Tables::new("f")
            .frame(100)
            .recursion(160)
            .threads(20_000)
            .file(size)
            .events((1..20_000).map(|tid| sample(tid, 160)))
    };
    let refusals = [(FLAMEGRAPH, "nodes in the call tree"), (FIREFOX, "bytes in a profile for the Firefox Profiler")];
    check("stacks-times-threads", 0, |size| threads(size).bytes(), &refusals);
    let deep = |size| {
        Tables::new("f").frame(1).recursion(16_000).file(size).events((1..100_000).map(|tid| sample(tid, 16_000)))
    };
    let refusals = [(PPROF, "frames gone through"), (PARQUET, "frames gone through"), (FIREFOX, "bytes in a profile")];
    check("depth-times-threads", 0, |size| deep(size).bytes(), &refusals);
    let roots: Vec<_> = (1..100_000).flat_map(|id| varints(&[id, 0])).collect();
    let same = |size| {
        Tables::new("f").frame(16_000).add(6, &roots, 1).file(size).events((1..100_000).map(|stack| sample(1, stack)))
    };
    check(
        "inlining-times-stacks",
        0,
        |size| same(size).bytes(),
        &[("top", "frames gone through"), (PERFETTO, "bytes in a batch")],
    );
}

#[test]
fn ftraces_stacks_are_limited_too() {
    let format =
        made::format("kernel_stack", 4, &[("u64 size", 8, false), ("unsigned long caller[8]", 64, false)], "\"\"");
    let stacks =
        (1..30_000u64).map(|root| event(4, 1, &[&[0; 8][..], &[7; 3990 / 8 * 8], &root.to_le_bytes()].concat()));
    refused(
        "kernel-stacks",
        |size| Raw::new(size).format("ftrace", format).events(stacks),
        &["top"],
        "nodes in the tree of stacks",
    );
    let format = made::format("funcgraph_entry", 11, &[("u64 func", 8, false), ("int depth", 4, true)], "\"\"");
    let calls = (1..400_000).map(|tid| event(11, tid, &encoder().u64(1).u32(1 << 20).take()));
    refused(
        "graph-tasks",
        |size| Raw::new(size).format("ftrace", format).events(calls),
        &[FIREFOX],
        "bytes in a profile for the Firefox",
    );
}

#[test]
fn a_journal_cannot_expand_without_bound() {
    let plain = [varints(&[67]), counted(&[varints(&[20]), counted(&vec![b'\n'; 100 << 20])].concat())].concat();
    let block =
        encoder().u32(zstd(&plain).len() as u32).u32(plain.len() as u32).u32(u32::MAX).bytes(&zstd(&plain)).take();
    let journal = |_| encoder().bytes(b"trace-rs journal").u32(1).bytes(&block.repeat(100)).take();
    check("journal", 0, journal, &[(RECOVER, "bytes of metadata in the journal")]);
}

#[test]
fn a_trusted_file_is_read_past_the_limits_that_go_by_its_size() {
    let (folder, empty) = (scratch(), chunk(&vec![0; 16 << 20]));
    let mut chunks = vec![empty; 10];
    chunks.push(chunk(&pages([tick(1, 42)])));
    fs::write(folder.path().join("trace.dat"), Raw::new(0).cpus(vec![cpu(&chunks, 1)]).bytes()).unwrap();
    fs::write(folder.path().join("old"), "kept").unwrap();
    assert!(trace_rs(["convert", "-o", "old"]).current_dir(&folder).failure().contains("set TRACE_RS_TRUSTED=1"));
    assert_eq!(fs::read(folder.path().join("old")).unwrap(), b"kept");
    trace_rs(["convert", "-o", "copy"]).env("TRACE_RS_TRUSTED", "1").current_dir(&folder).bytes();
    assert!(trace_rs(["report", "copy"]).current_dir(&folder).text().ends_with(" n=42\n"));
}

#[test]
fn what_our_writer_makes_is_within_the_limits_however_well_it_compresses() {
    let folder = scratch();
    let mut writer = made::writer(&folder.path().join("a"), Settings { page_size: 1 << 20, ..Settings::default() });
    (0..300).for_each(|cpu| writer.event(BufferId::TOP, cpu, 1, &tick(1, cpu)).unwrap());
    writer.finish(made::tick_metadata()).unwrap();
    assert_eq!(made::events_of(&folder.path().join("a")).len(), 300);
}

#[test]
fn the_docs_state_each_limit_as_the_code_has_it() {
    let number = |text: &str| -> u64 {
        let (value, shift) = text.split_once(" << ").unwrap_or((text, "0"));
        value.replace('_', "").parse::<u64>().unwrap() << shift.parse::<u32>().unwrap()
    };
    let shown = |name: &str, value: u64| {
        let units = if name.ends_with("BYTES") { &[(30, "GiB"), (20, "MiB"), (10, "KiB")][..] } else { &[(20, "Mi")] };
        let unit = units.iter().find(|unit| value.trailing_zeros() >= unit.0);
        unit.map_or(value.to_string(), |(shift, unit)| format!("{} {unit}", value >> shift))
    };
    let source = fs::read_to_string(project("src/limits.rs")).unwrap();
    let limit = |line: &str| {
        let (name, value) = line.strip_circumfix("pub const ", ';')?.split_once(':')?;
        let value = value.split_once("= ")?.1;
        Some(match value.strip_circumfix("Scaled::new(", ')').and_then(|both| both.split_once(", ")) {
            Some((allowance, factor)) => format!("| `{name}` | {} + {factor} × size |", shown(name, number(allowance))),
            None => format!("| `{name}` | {} |", shown(name, number(value))),
        })
    };
    let (limits, docs): (Vec<_>, _) =
        (source.lines().filter_map(limit).collect(), fs::read_to_string(project("docs/limits.md")).unwrap());
    assert_eq!(
        limits.iter().filter(|row| !docs.contains(*row)).collect::<Vec<_>>(),
        [""; 0],
        "rows that docs/limits.md lacks"
    );
    assert_eq!(docs.lines().filter(|line| line.starts_with("| `")).count(), source.matches("\npub const ").count());
}
