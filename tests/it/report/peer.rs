//! Real traces, against trace-cmd 3.4.

use std::path::{Path, PathBuf};
use std::process::Command;

use trace_rs::Trace;
use trace_rs::print::{Printer, Style};

use super::differences::assert_same;
use super::{in_parallel, latin1, recorded, refreshing, report, unpacked};
use crate::support::{Run, peer, project, scratch, shared, testdata, traces_in};

/// Our text, which must come with nothing on standard error but a note on hidden losses or on a latency trace.
fn ours(file: &Path, flags: &[&str]) -> String {
    let output = report(file, flags).outcome();
    let warnings = latin1(&output.stderr);
    assert!(
        output.status.success()
            && warnings.lines().all(|line| line.contains("dropped") || line.contains("latency trace")),
        "{file:?} {flags:?}: {warnings}"
    );
    latin1(&output.stdout)
}

/// trace-cmd's text, unless it crashes.
fn theirs(trace_cmd: &Path, file: &Path, flags: &[&str]) -> Option<String> {
    let output = Command::new(trace_cmd).arg("report").args(flags).arg("-i").arg(file).outcome();
    output.status.code().map(|_| latin1(&output.stdout))
}

const SCHED: &str = "x86_64-6.12-date.v7-zstd";

/// The cases whose expected text is stored: a trace, a name for the flags, and the flags.
const STORED: &[(&str, &str, &[&str])] = &[
    ("i386-6.1-sched-irq.v6", "default", &[]),
    ("s390x-6.1-dropped.v7-zstd", "default", &[]),
    ("s390x-6.1-printk.v7-zstd", "default", &[]),
    ("s390x-6.1-printk.v7-zstd", "raw", &["-R"]),
    ("x86_64-6.12-instances.v7-zstd", "default", &[]),
    ("x86_64-6.12-kstack.v7-zstd", "default", &[]),
    ("x86_64-6.12-kstack.v7-zstd", "filter", &["-F", "sched_waking: prio < 120 || comm =~ \"^W-\""]),
    ("x86_64-6.12-marker.v7-zstd", "default", &[]),
    ("x86_64-6.12-marker.v7-zstd", "formats", &["-N"]),
    ("x86_64-6.12-overwritten.v7-zstd", "default", &[]),
    ("x86_64-6.12-rt-latency-wakeup.v7-zstd", "default", &[]),
    ("x86_64-6.12-ustack-procmap.v7-zstd", "default", &[]),
    ("x86_64-6.12-sched-irq.v7-none", "stat", &["--stat"]),
    ("x86_64-6.12-sched-irq.v7-zlib", "no-interrupts", &["-I", "-S", "--cpu", "1,3"]),
    ("x86_64-6.12-instances.v6", "event", &["--event", "sched:wak"]),
    (SCHED, "default", &[]),
    (SCHED, "formats", &["-N", "--nodate"]),
    (SCHED, "raw", &["-R", "--raw-ts"]),
    (SCHED, "some-raw", &["-r", "sched_waking", "-n", "sched_sw.*", "--ts2secs", "2000000000"]),
    (SCHED, "latency", &["-l", "-t", "--ts-diff", "--align-ts"]),
    (SCHED, "wakeups", &["-w", "--ts-diff"]),
    (SCHED, "excluded", &["-F", "sched", "-v", "-F", "sched_wak.*,sched/sched_stat_runtime"]),
    (SCHED, "tasks", &["--pid", "19,711", "--comm", "gzip"]),
    (SCHED, "names", &["-E"]),
    (SCHED, "strings", &["-P"]),
    (SCHED, "symbols", &["-f"]),
    (SCHED, "uname", &["--uname"]),
    (SCHED, "version", &["--version"]),
];

#[test]
fn small_traces_read_as_the_stored_text_of_trace_cmd() {
    for &(trace, name, flags) in STORED {
        let (file, stored) = (recorded(trace), testdata(&format!("reports/{trace}.{name}.txt.zst")));
        if refreshing() {
            let text = Command::new(peer("trace-cmd").unwrap()).arg("report").args(flags).arg("-i").arg(&file).bytes();
            std::fs::write(&stored, zstd::encode_all(&text[..], 19).unwrap()).unwrap();
        }
        assert_same(&unpacked(&stored), &ours(&file, flags), flags, trace);
    }
}

fn corpus() -> Option<Vec<PathBuf>> {
    Some([traces_in(&shared("corpus/recorded")?), traces_in(&shared("corpus/public/trace-dat")?)].concat())
}

fn compare_corpus(flags: &[&str], applies: impl Fn(&Trace) -> bool + Sync) {
    let Some((files, trace_cmd)) = corpus().zip(peer("trace-cmd")) else { return };
    in_parallel(&files, |file| {
        let trace = Trace::open(file).unwrap();
        if !applies(&trace) {
            return;
        }
        let ours = ours(file, flags);
        assert!(!ours.contains("[FAILED TO PARSE]"), "{file:?}");
        // Once in hundreds of runs, trace-cmd misreads the clock of an old file. Two runs out of three decide.
        let run = || theirs(&trace_cmd, file, flags);
        let first = run();
        match if first.as_ref() == Some(&ours) || first == run() { first } else { run() } {
            Some(theirs) => assert_same(&theirs, &ours, flags, file),
            // Its two known crashes: on `__get_rel_dynamic_array_len`, and on a filter where there are instances.
            None => assert!(ours.contains(" demo_odd: ") || trace.buffers().len() > 1, "trace-cmd crashed on {file:?}"),
        }
    });
}

#[test]
fn the_corpus_reads_as_in_trace_cmd() {
    compare_corpus(&[], |_| true);
}

#[test]
fn the_corpus_reads_as_in_trace_cmd_without_plugins() {
    compare_corpus(&["-N"], |_| true);
}

#[test]
fn the_corpus_reads_as_in_trace_cmd_as_raw_fields() {
    compare_corpus(&["-R"], |_| true);
}

#[test]
fn the_corpus_reads_as_in_trace_cmd_with_other_columns() {
    compare_corpus(&["-t"], |_| true);
    compare_corpus(&["-l", "--ts-diff"], |_| true);
}

#[test]
fn the_corpus_is_filtered_as_in_trace_cmd() {
    let has = |event: &'static str| move |trace: &Trace| trace.formats().find(event).is_some();
    compare_corpus(&["-F", "sched_switch: prev_pid > 100 && !(next_comm =~ \"^K\")"], has("sched_switch"));
    compare_corpus(&["-F", "irq", "-F", "ftrace", "-v", "-F", "softirq_.*: vec == 9"], has("softirq_entry"));
    compare_corpus(&["--pid", "0,19"], |trace| !trace.is_latency());
}

#[test]
fn several_files_merge_as_in_trace_cmd() {
    let Some(trace_cmd) = peer("trace-cmd") else { return };
    let files =
        ["x86_64-6.12-instances.v6", "x86_64-6.12-sched-irq.v7-none", "s390x-6.1-dropped.v7-zstd"].map(recorded);
    let [first, second, third] = files.each_ref().map(|file| file.to_str().unwrap());
    let flags = ["-i", first, "-i", second, "--ts-offset", "-5000000000", "-F", "sched_switch"];
    assert_same(&theirs(&trace_cmd, third.as_ref(), &flags).unwrap(), &ours(third.as_ref(), &flags), &flags, "merged");
}

#[test]
fn every_format_compiles_or_calls_a_function_that_the_docs_list() {
    let Some(folder) = shared("corpus/recorded") else { return };
    let docs = std::fs::read_to_string(project("docs/report.md")).unwrap();
    let mut compiled = 0;
    for file in traces_in(&folder) {
        let trace = Trace::open(&file).unwrap();
        let printer = Printer::new(&trace, Style::default());
        for format in trace.formats().iter() {
            let Err(error) = printer.check(format).map(|()| compiled += 1) else { continue };
            let error = error.to_string();
            let function = error.split_once("it calls ").and_then(|(_, rest)| rest.split_once('('));
            assert!(function.is_some_and(|(name, _)| docs.contains(&format!("`{name}`"))), "{file:?}: {error}");
        }
    }
    assert!(compiled > 8000, "only {compiled} formats");
}

#[test]
fn the_gpuvis_sample_reads_in_full() {
    let Some(archive) = shared("corpus/public/trace-dat/v6-x86_64-amdgpu-foreign-option.zip") else { return };
    // The archive's one file is a raw deflate stream after the header that ends with its name.
    let (zip, name) = (std::fs::read(archive).unwrap(), b"traces_x/amdgpu.dat");
    let at = memchr::memmem::find(&zip, name).unwrap();
    let extra = usize::from(u16::from_le_bytes([zip[at - 2], zip[at - 1]]));
    let (folder, mut packed) = (scratch(), flate2::read::DeflateDecoder::new(&zip[at + name.len() + extra..]));
    let file = folder.path().join("amdgpu.dat");
    std::io::copy(&mut packed, &mut std::fs::File::create(&file).unwrap()).unwrap();
    assert_eq!(super::differences::entries(&ours(&file, &[])).len() - 1, 53_507);
}
