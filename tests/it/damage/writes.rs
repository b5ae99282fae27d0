//! Writes that fail or are interrupted.

use std::fs;
use std::path::Path;

use trace_rs::format::{Metadata, RawOption, id};
use trace_rs::write::Settings;

use super::commands::COMMANDS;
use crate::made;
use crate::support::{Run, limited, scratch, testdata, trace_rs};

fn writing_commands() -> impl Iterator<Item = (&'static str, &'static str)> {
    COMMANDS
        .into_iter()
        .chain(["recover -o out.dat"])
        .filter_map(|command| Some((command, command.split_once("-o ")?.1)))
}

/// Each file in a folder and in the folders in it, with its bytes. Hidden names are left out unless `all`.
fn contents(folder: &Path, all: bool) -> Vec<(String, Vec<u8>)> {
    let mut files = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if all || !path.file_name().unwrap().to_string_lossy().starts_with('.') {
            files.push((path.display().to_string(), fs::read(&path).unwrap_or_default()));
            files.extend(if path.is_dir() { contents(&path, all) } else { Vec::new() });
        }
    }
    files.sort();
    files
}

#[test]
fn a_write_that_fails_or_is_killed_leaves_what_was_there() {
    let input = testdata("traces/x86_64-6.12-kstack.v7-zstd.dat");
    for (command, name) in writing_commands() {
        let folder = scratch();
        for is_first in [true, false] {
            let before = contents(folder.path(), false);
            let run = |setup| limited(setup, command).arg("-i").arg(&input).current_dir(&folder).outcome();
            // Past the limit on a file's size a write fails if the signal is ignored, and otherwise kills.
            let failed = run("trap '' XFSZ; ulimit -f 1");
            let message = String::from_utf8_lossy(&failed.stderr);
            assert!(failed.status.code() == Some(1) && message.contains("cannot write"), "{command}: {message}");
            assert!(contents(folder.path(), is_first) == before, "{command}");
            assert_eq!(run("ulimit -c 0 -f 1").status.code(), None, "{command}");
            assert!(contents(folder.path(), false) == before, "{command}");
            assert!(run(":").status.success() && folder.path().join(name).exists(), "{command}");
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_output_is_an_error_and_a_closed_pipe_is_not() {
    let input = testdata("traces/x86_64-6.12-date.v7-zstd.dat");
    let formats = ["dat", "folded", "flamegraph", "pprof", "firefox", "perfetto", "jsonl"]
        .map(|to| format!("convert -o - --to {to}"));
    for command in
        formats.iter().map(String::as_str).chain(["report", "report -e", "top", "dump", "split -o -", "recover -o -"])
    {
        let message = limited("exec >/dev/full", command).arg("-i").arg(&input).failure();
        assert!(message.contains("No space left on device"), "{command}: {message}");
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = trace_rs(command.split(' ')).arg("-i").arg(&input).stdout(writer).outcome();
        assert!(output.status.success() && output.stderr.is_empty(), "{command}: {output:?}");
    }
}

#[test]
fn the_writer_refuses_options_that_would_break_its_file() {
    let folder = scratch();
    for option in [RawOption { id: id::BUFFER, data: vec![1; 40] }, RawOption { id: id::CPUCOUNT, data: vec![255; 4] }]
    {
        let writer = made::writer(&folder.path().join("a"), Settings::default());
        assert!(writer.finish(Metadata { options: vec![option], ..Metadata::default() }).is_err());
        assert_eq!(contents(folder.path(), true), []);
    }
}
