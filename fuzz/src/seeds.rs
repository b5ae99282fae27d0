//! First inputs, made when a target starts with an empty corpus.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use trace_rs::Trace;
use trace_rs::profile::{
    Count, EventInfo, EventKind, Function, Machine, ModuleKind, ProfileWriter, Sample, SourceLine, StackId, Switch,
};
use trace_rs::schema::EventFormat;

/// Fills the corpus of `target` if it is empty.
pub fn plant(target: &str, seeds: impl FnOnce() -> Vec<Vec<u8>>) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&corpus).unwrap();
    if corpus.read_dir().unwrap().next().is_none() {
        for (number, seed) in seeds().iter().enumerate() {
            fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
        }
    }
}

/// The files in the folders of `testdata/`, and in those that `TRACE_RS_FUZZ_SEEDS` lists as `PATH` does.
pub fn files() -> Vec<PathBuf> {
    let entries = |folder: PathBuf| folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    let more = std::env::var_os("TRACE_RS_FUZZ_SEEDS").unwrap_or_default();
    let folders = entries(Path::new(env!("CARGO_MANIFEST_DIR")).join("../testdata"));
    folders.chain(std::env::split_paths(&more)).flat_map(entries).filter(|path| path.is_file()).collect()
}

/// Those of them that are traces.
pub fn traces() -> impl Iterator<Item = Trace> {
    files().into_iter().filter_map(|path| Trace::open(path).ok())
}

/// Each format that has events in a trace, with the payloads of the first few.
pub fn examples(trace: &Trace) -> Vec<(&EventFormat, Vec<Vec<u8>>)> {
    let (mut events, mut found) = (trace.events(), BTreeMap::<u16, Vec<Vec<u8>>>::new());
    while let Some(event) = events.next_readable() {
        let payloads = found.entry(event.type_id()).or_default();
        if payloads.len() < 3 && event.data().len() < 400 {
            payloads.push(event.data().to_vec());
        }
    }
    found.into_iter().filter_map(|(id, payloads)| Some((trace.formats().get(id)?, payloads))).collect()
}

/// Writes a profile that has something in every table to [`output`](crate::output), and gives its journal.
pub fn profile() -> Vec<u8> {
    let machine = Machine { cpus: 2, clock: "mono".into(), uname: "Linux host 6.12 x86_64".into() };
    let mut writer = ProfileWriter::new(crate::output(), &machine, true).unwrap();
    let mut stack = StackId::EMPTY;
    let kinds = [
        (EventKind::Cpu, ModuleKind::User),
        (EventKind::Blocked, ModuleKind::Jit),
        (EventKind::Other, ModuleKind::Kernel),
    ];
    for ((kind, home), n) in kinds.into_iter().zip(1..) {
        let event =
            writer.add_event(EventInfo { name: format!("e{n}"), kind, frequency: 99, ..EventInfo::default() }).unwrap();
        let (module, name) = (writer.module("/my app", &[1, 2], home), format!("f {n}"));
        let lines = [SourceLine { function: "inner", file: "a.c", line: 7 }; 2];
        let function = Function { name: &name, start: 16, size: 64, ..Function::default() };
        let location = writer.add_location(module, 32, Some(function), &lines);
        let frame = writer.frame(location, 0x1020);
        stack = writer.push(stack, frame);
        writer.thread(n, 7, 7, &name);
        writer.mapping(7, 0x1000, 0x1000 + 0x800 * n, "/my app");
        writer.name_late(location, function);
        writer
            .sample(&Sample { event, time: n, pid: 7, tid: 7, period: 1000, stack, ..Sample::default() }, &[])
            .unwrap();
    }
    writer.note("a note");
    writer.lost(1, 5, 3).unwrap();
    writer.switch(&Switch { time: 6, from: 7, ..Switch::default() }).unwrap();
    writer.count(&Count { event: "cycles", time: 7, value: 9, enabled: 2, running: 1, ..Count::default() }).unwrap();
    writer.flush().unwrap();
    let journal = fs::read(writer.journal_path().unwrap()).unwrap();
    writer.finish().unwrap();
    journal
}
