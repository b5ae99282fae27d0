//! What each command gives, says and exits with when its input is damaged.

use std::fs;
use std::path::Path;

use trace_rs::Trace;
use trace_rs::format::id;
use trace_rs::rewrite::{self, Target};

use super::{FIXTURES, FORMS, Fixture};
use crate::made::{self, events_of};
use crate::support::{Run, scratch, testdata, tool, trace_rs};

/// Every command that goes through the events.
pub const COMMANDS: [&str; 12] = [
    "report",
    "top",
    "dump --validate",
    "split -o out.dat",
    "convert -o out.dat",
    "convert -o out.folded",
    "convert -o out.svg",
    "convert -o out.pprof",
    "convert -o out.json",
    "convert -o out.pftrace",
    "convert -o out.parquet",
    "convert -o out.jsonl",
];

/// Whether a command succeeds on `bytes`, all that it writes, and its messages.
fn outcome(bytes: &[u8], command: &str) -> (bool, Vec<u8>, String) {
    let folder = scratch();
    fs::write(folder.path().join("trace.dat"), bytes).unwrap();
    let mut output = trace_rs(command.split(' ')).current_dir(&folder).outcome();
    let message = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(matches!(output.status.code(), Some(0 | 1)), "{command}: {message}");
    if let Some((_, name)) = command.split_once("-o ") {
        let path = folder.path().join(name);
        output.stdout = match name {
            "out.dat" => format!("{:?}", events_of(&path)).into_bytes(),
            "out.parquet" => fs::read(path.join("test.tick.parquet")).unwrap(),
            _ => fs::read(path).unwrap(),
        };
    }
    if command == "report" {
        // The column of instances is as wide as the names that the file still has.
        output.stdout =
            output.stdout.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_start).collect::<Vec<_>>().join(&b'\n');
    }
    (output.status.success(), output.stdout, message)
}

/// Checks that each command gives for `damaged` just what it gives for `equal`, a sound file of the events that are left.
fn check_commands(damaged: &[u8], equal: &[u8], words: &str) {
    for command in COMMANDS.into_iter().chain(["recover -o out.dat"]) {
        let ((succeeded, output, message), sound) = (outcome(damaged, command), outcome(equal, command));
        assert!(sound.0 && succeeded == command.starts_with("recover"), "{command}: {message}");
        assert!(message.contains("trace.dat is damaged") && message.contains(words), "{command}: {words}: {message}");
        assert!(output == sound.1 || (command.starts_with("dump") && output.is_empty()), "{command}: {message}");
    }
}

/// Writes a fixture's events anew, as far as they are in `intact` pages and chunks.
fn only(fixture: &Fixture, intact: impl Fn(&std::ops::Range<usize>) -> bool) -> Vec<u8> {
    let folder = scratch();
    let mut writer =
        made::writer(&folder.path().join("a"), trace_rs::write::Settings { cpus: 600, ..Default::default() });
    let buffers = [trace_rs::write::BufferId::TOP, writer.add_buffer("other", "mono", 4096).unwrap()];
    for event in fixture.events_in(intact) {
        writer.event(buffers[usize::from(!event.buffer.is_empty())], event.cpu, event.time, &event.data).unwrap();
    }
    writer.finish(made::tick_metadata()).unwrap();
    fs::read(folder.path().join("a")).unwrap()
}

#[test]
fn every_command_gives_all_but_a_bad_page_or_chunk_and_says_where_it_is() {
    for fixture in &FIXTURES[..FORMS.len()] {
        let ((event, unit), mut bytes) = (&fixture.events[4001], fixture.bytes.clone());
        bytes[unit.start + 10..unit.end].fill(0xee);
        let place = format!("(buffer flyrecord, CPU {}, offset {})", event.cpu, unit.start);
        check_commands(&bytes, &only(fixture, |other| other != unit), &place);
    }
}

#[test]
fn every_command_gives_all_before_a_cut() {
    for fixture in &FIXTURES[..FORMS.len()] {
        let cut = fixture.events.last().unwrap().1.start + 3;
        check_commands(
            &fixture.bytes[..cut],
            &only(fixture, |unit| unit.end <= cut),
            &format!("it ends at byte {cut}"),
        );
        for command in ["dump", "dump --flyrecord", "report --stat", "report --events"] {
            let (succeeded, output, message) = outcome(&fixture.bytes[..cut], command);
            assert!(!succeeded && !output.is_empty() && message.contains("cut short"), "{command}: {message}");
        }
    }
}

#[test]
fn recover_infers_the_cpus_of_a_file_that_lost_its_last_options() {
    let Some(stock) = tool("trace-cmd") else { return };
    for name in ["sched-irq.v7-none", "sched-irq.v7-zlib", "instances.v7-zstd"] {
        let (folder, path) = (scratch(), testdata(&format!("traces/x86_64-6.12-{name}.dat")));
        let fixture = Fixture::of(&path);
        fs::write(folder.path().join("trace.dat"), &fixture.bytes[..fixture.data().end]).unwrap();
        let output = trace_rs(["recover", "-o", "out"]).current_dir(&folder).outcome();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && message.contains("the CPU numbers are inferred"), "{message}");
        assert!(message.contains(&format!("recovered {} events", fixture.events.len())), "{message}");
        assert!(events_of(&folder.path().join("out")) == events_of(&path), "{name}");
        let report = |path: &Path| {
            trace_rs(["convert", "-o", "plain", "-i"]).arg(path).current_dir(&folder).bytes();
            std::process::Command::new(&stock).args(["report", "plain"]).current_dir(&folder).bytes()
        };
        assert!(report(Path::new("out")) == report(&path), "{name}");
    }
}

#[test]
fn recover_describes_the_events_whose_format_is_corrupt() {
    let mut bytes = FIXTURES[0].bytes.clone();
    let at = bytes.windows(7).position(|text| text == b"ID: 100").unwrap();
    bytes[at] = b'?';
    let folder = scratch();
    fs::write(folder.path().join("trace.dat"), bytes).unwrap();
    trace_rs(["recover", "-o", "out"]).current_dir(&folder).bytes();
    trace_rs(["dump", "--validate", "out"]).current_dir(&folder).bytes();
    let lines = trace_rs(["convert", "--to", "jsonl", "-i", "out"]).current_dir(&folder).text();
    let last = lines.lines().last().unwrap();
    assert!(last.contains(r#""event":"type_100""#) && last.contains(r#""data":[39,35,0,0]"#), "{last}");
}

#[test]
fn recover_writes_nothing_if_no_event_is_left() {
    let folder = scratch();
    fs::write(folder.path().join("trace.dat"), &FIXTURES[2].bytes[..FIXTURES[2].data().start]).unwrap();
    assert!(trace_rs(["recover", "-o", "out"]).current_dir(&folder).failure().contains("no event of trace.dat can be"));
    assert!(!folder.path().join("out").exists());
}

/// A profile in a form, and the offset in it of an option's payload.
fn profile(form: usize, option: u16) -> (Vec<u8>, usize) {
    let (folder, (version, compression)) = (scratch(), FORMS[form]);
    let trace =
        Trace::open(made::profile(&folder.path().join("a"), &[("app", "main|work", 3), ("app", "main", 1)])).unwrap();
    rewrite::convert(
        &trace,
        made::output(&folder.path().join("b")),
        &Target { version, compression, ..Target::default() },
    )
    .unwrap();
    let (bytes, data) = (
        fs::read(folder.path().join("b")).unwrap(),
        &trace.raw_options().iter().find(|raw| raw.id == option).unwrap().data,
    );
    let at = bytes.windows(data.len()).position(|window| window == data).unwrap();
    (bytes, at)
}

#[test]
fn samples_keep_their_names_when_the_tables_are_corrupt_or_newer() {
    for form in 0..FORMS.len() {
        for (offset, words) in
            [(0, "tables are of version 2, and this trace-rs reads up to 1; upgrade"), (20, "(profile tables)")]
        {
            let (mut bytes, at) = profile(form, id::PROFILE);
            bytes[at + offset] ^= 3;
            let (succeeded, folded, message) = outcome(&bytes, "convert --to folded");
            assert!(!succeeded && message.contains(words), "{message}");
            assert_eq!(String::from_utf8_lossy(&folded), "app;main 1\napp;main;work 3\n");
            let (succeeded, report, message) = outcome(&bytes, "report");
            assert!(!succeeded && message.contains(words), "{message}");
            assert_eq!(String::from_utf8_lossy(&report).matches("=> main").count(), 4);
        }
    }
}

#[test]
fn newer_tables_pass_through_a_conversion() {
    let (folder, (mut bytes, at)) = (scratch(), profile(2, id::PROFILE));
    bytes[at] = 2;
    fs::write(folder.path().join("trace.dat"), &bytes).unwrap();
    trace_rs(["convert", "-o", "out"]).current_dir(&folder).bytes();
    let trace = Trace::open(folder.path().join("out")).unwrap();
    assert!(bytes[at..].starts_with(&trace.raw_options().iter().find(|option| option.id == id::PROFILE).unwrap().data));
}

#[test]
fn lookup_names_what_it_can_in_a_damaged_file() {
    for form in 0..FORMS.len() {
        let (mut bytes, at) = profile(form, id::PID_SYMBOLS);
        let (succeeded, found, message) = outcome(&bytes[..bytes.len() - 1], "lookup --pid 700 400208");
        assert!(!succeeded && found.starts_with(b"0x400208 work+0x8") && message.contains("cut short"), "{message}");
        let first = at + bytes[at..].windows(6).position(|text| text == b"400108").unwrap();
        bytes[first] = b'?';
        let (succeeded, found, message) = outcome(&bytes, "lookup --pid 700 400208");
        assert!(!succeeded && found.starts_with(b"0x400208 work+0x8"), "{message}");
        assert!(message.contains("line 2 is malformed (PID_SYMBOLS)"), "{message}");
    }
}

#[test]
fn a_journal_that_is_cut_anywhere_gives_its_whole_blocks() {
    let folder = scratch();
    let (mut writer, mut ends) = (made::profile_writer(&folder.path().join("a")), Vec::new());
    for _ in 0..3 {
        made::add_stacks(&mut writer, &[("app", "main|work", 5)]);
        writer.flush().unwrap();
        ends.push(writer.journal_path().unwrap().metadata().unwrap().len() as usize);
    }
    let journal = fs::read(writer.journal_path().unwrap()).unwrap();
    let (input, output) = (folder.path().join("cut"), folder.path().join("out"));
    for cut in (20..journal.len()).step_by(23).chain(ends.iter().flat_map(|&end| [end - 1, end])) {
        fs::write(&input, &journal[..cut]).unwrap();
        trace_rs::profile::recover(&input, made::output(&output)).unwrap();
        assert_eq!(events_of(&output).len(), 5 * ends.iter().filter(|&&end| end <= cut).count(), "{cut}");
    }
}
