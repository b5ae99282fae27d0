//! What the fuzz targets share: small traces around an input, and everything that the commands do with a trace.

pub mod seeds;

use std::io::{self, Write};
use std::path::PathBuf;

use tempfile::TempDir;
use trace_rs::Trace;
use trace_rs::export::{self, Source};
use trace_rs::format::{Encoder, Endian, Layout, MAGIC, RawOption};
use trace_rs::output::{Access, Output};
use trace_rs::print::{Filter, Report, ReportSettings};
use trace_rs::profile::{CallTree, Grouping, Selection, Totals, View};

/// What stands between the parts of an input.
pub const SEPARATOR: &[u8] = b"\xfe=\xfd";

/// The parts of an input, and then empty ones without end.
pub fn parts(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    some_parts(input).chain(std::iter::repeat(&[][..]))
}

/// The parts of an input.
pub fn some_parts(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(input);
    std::iter::from_fn(move || {
        let bytes = rest?;
        let end = bytes.windows(SEPARATOR.len()).position(|window| window == SEPARATOR);
        rest = end.map(|end| &bytes[end + SEPARATOR.len()..]);
        Some(&bytes[..end.unwrap_or(bytes.len())])
    })
}

/// The byte order and size of `long` that a byte of the input chooses.
pub fn layout(choice: u8) -> Layout {
    Layout {
        endian: [Endian::Little, Endian::Big][usize::from(choice & 1)],
        long_size: [8, 4][usize::from(choice >> 1 & 1)],
    }
}

/// The contents of a trace of one page. The library's writer needs a file, which is too slow here.
#[derive(Default)]
pub struct Contents<'a> {
    /// Each format file, with its system.
    pub formats: Vec<(&'a [u8], &'a [u8])>,
    pub kallsyms: &'a [u8],
    pub printk: &'a [u8],
    pub cmdlines: &'a [u8],
    pub options: Vec<RawOption>,
    pub payloads: Vec<&'a [u8]>,
}

impl Contents<'_> {
    /// A version 6 trace in memory.
    pub fn open(&self, Layout { endian, long_size }: Layout) -> Trace {
        let mut records = Encoder::new(endian);
        for payload in self.payloads.iter().filter(|payload| !payload.is_empty()) {
            let padding = payload.len().next_multiple_of(4) - payload.len();
            records.u32(1 << 12).u32((payload.len() + padding + 4) as u32).bytes(payload).bytes(&[0; 3][..padding]);
        }
        let (records, mut out) = (records.take(), Encoder::new(endian));
        let page = out.u64(1 << 32).counted(long_size, &records).bytes(&[0; 64]).take();
        out.bytes(MAGIC).string("6").bytes(&[endian as u8, long_size as u8]).u32(page.len() as u32);
        let commit = format!("\tfield: local_t commit;\toffset:8;\tsize:{long_size};\tsigned:1;\n");
        out.string("header_page").counted(8, commit.as_bytes()).string("header_event").u64(0);
        out.u32(0).u32(self.formats.len() as u32);
        for (system, text) in &self.formats {
            out.string(trace_rs::format::until_nul(system)).u32(1).counted(8, text);
        }
        out.counted(4, self.kallsyms).counted(4, self.printk).counted(8, self.cmdlines).u32(1).string("options  ");
        for option in &self.options {
            out.u16(option.id).counted(4, &option.data);
        }
        let head = out.u16(0).string("flyrecord").take();
        out.bytes(&head).u64(head.len() as u64 + 16).u64(page.len() as u64).bytes(&page);
        Trace::from_bytes(out.take()).expect("the container is sound")
    }
}

/// An output that fails once it has taken a few megabytes, as a closed pipe does.
pub struct Drain(usize);

impl Default for Drain {
    fn default() -> Self {
        Self(4 << 20)
    }
}

impl Write for Drain {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 = self.0.checked_sub(bytes.len()).ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Prints a report with the flags that the bits of `flags` choose. Like any command, it may fail but not panic.
pub fn report(trace: &Trace, flags: u8) {
    let (mut settings, flag) = (ReportSettings::default(), |bit: u8| flags >> bit & 1 != 0);
    (settings.style.raw, settings.style.handlers) = (flag(0), !flag(1));
    (settings.latency_format, settings.time_differences, settings.wakeups) = (flag(2), flag(2), flag(3));
    (settings.style.function_parent, settings.style.function_offsets) = (flag(4), flag(4));
    (settings.style.graph_exit_names, settings.style.graph_depth) = (flag(5), flag(5));
    let _ = Report::new(vec![Filter::new(trace)], settings).write(&mut Drain::default(), |_| ());
}

/// Runs the export that `choice` picks.
pub fn export(trace: &Trace, choice: u8) {
    let (source, out, all) = (Source::new(trace), Drain::default(), Selection::default());
    let totals = || Totals::read(trace, &all, &|_| ());
    let tree = |grouping| {
        let mut tree = CallTree::new(View { grouping, ..View::default() })?;
        tree.add(&totals()?).map(|()| tree)
    };
    let _ = match choice % 8 {
        0 => export::jsonl(source, out),
        1 => export::perfetto(source, out),
        2 => export::firefox(source, &all, out),
        3 => totals().and_then(|totals| export::pprof(&totals, out)),
        4 => tree(Grouping::ThreadAndFunction).and_then(|tree| export::folded(&tree, out)),
        5 => tree(Grouping::Function).and_then(|tree| export::flamegraph(&tree, Some(&tree), "", out)),
        6 => tree(Grouping::Line).map(|tree| drop((tree.weights(), tree.callers(1), tree.quality.advice()))),
        _ => tree(Grouping::File).map(|tree| drop(tree.callees(1))),
    };
}

/// A path in a folder that belongs to this process.
pub fn scratch(name: &str) -> PathBuf {
    thread_local!(static FOLDER: TempDir = tempfile::tempdir().expect("a scratch folder"));
    FOLDER.with(|folder| folder.path().join(name))
}

/// The output that [`written`] reads.
pub fn output() -> Output {
    Output::create(scratch("out.dat"), Access::Shared).expect("a scratch file")
}

/// What was last committed to [`output`]. Whatever the input was, a file of ours must open.
pub fn written() -> Trace {
    Trace::open(scratch("out.dat")).expect("our own output opens")
}
