//! Traces that come through pipes, and files that are nearly traces.

use std::fs;

use super::commands::COMMANDS;
use super::{FIXTURES, FORMS};
use crate::made::{self, events_of};
use crate::support::{Run, limited, scratch, trace_rs};

fn reading_commands() -> impl Iterator<Item = &'static str> {
    COMMANDS.into_iter().chain(["lookup --pid 700 400108", "recover -o out.dat"])
}

#[test]
fn every_command_reads_standard_input_and_pipes() {
    let folder = scratch();
    made::profile(&folder.path().join("a"), &[("app", "main|work", 3)]);
    for command in reading_commands() {
        let named = trace_rs(command.split(' ')).args(["-i", "a"]).current_dir(&folder).text();
        for (setup, name) in [("exec <a", "-"), ("exec < <(cat a)", "-"), ("exec 3< <(cat a)", "/dev/fd/3")] {
            let piped = limited(setup, command).args(["-i", name]).current_dir(&folder).text();
            assert_eq!(
                piped.replace(if name == "-" { "standard input" } else { name }, "a"),
                named,
                "{command}: {setup}"
            );
        }
    }
}

#[test]
fn a_cut_trace_on_a_pipe_is_recovered_to_a_pipe() {
    for fixture in &FIXTURES[..FORMS.len()] {
        let (folder, cut) = (scratch(), fixture.events.last().unwrap().1.start);
        fs::write(folder.path().join("a"), &fixture.bytes[..cut]).unwrap();
        let sound = limited("exec < <(cat a)", "recover -i - -o -").current_dir(&folder).bytes();
        fs::write(folder.path().join("b"), sound).unwrap();
        assert!(events_of(&folder.path().join("b")).iter().eq(fixture.events_in(|unit| unit.end <= cut)));
    }
}

#[test]
fn a_near_miss_is_named_with_what_to_do() {
    let folder = scratch();
    let tar = [&b"trace.dat"[..], &[0; 248], b"ustar\0"].concat();
    let misses: [(&[u8], [&str; 2]); 12] = [
        (b"", ["is empty", "make it again"]),
        (b"cpus=2\n   <idle>-0  [000] 1.0: sched_switch: a\n", ["this is text", "use the binary file"]),
        ("\u{feff}# tracer: nop\r\n# \u{1b}[1m\u{b5}s\r\n".as_bytes(), ["this is text", "use the binary file"]),
        (b"\xff\xfec\0p\0u\0s\0=\x002\0", ["this is text", "use the binary file"]),
        (b"\x1f\x8b\x08\0\0\0\0\0", ["gzip", "`gunzip -k FILE`"]),
        (b"\xfd7zXZ\0\0\x04", ["xz", "`unxz -k FILE`"]),
        (b"PK\x03\x04\x14\0", ["zip", "`unzip FILE`"]),
        (b"\x28\xb5\x2f\xfd\x04", ["zstd", "`unzstd FILE`"]),
        (&tar, ["tar", "`tar xf FILE`"]),
        (b"\x7fELF\x02\x01\x01\0", ["not a trace.dat", "trace-cmd record"]),
        (b"\x17\x08\x44tracing8\0\0\x08\0\x10\0\0", ["version \"8\"", "only 6 and 7"]),
        (b"\x17\x08\x44tracing7\0\0\x08\0\x10\0\0lz4\0\0", ["\"lz4\"", "only zstd and zlib"]),
    ];
    for (index, (bytes, words)) in misses.into_iter().enumerate() {
        fs::write(folder.path().join("trace.dat"), bytes).unwrap();
        let piped = limited("exec < <(cat trace.dat)", "report -i -").current_dir(&folder).failure();
        let commands = reading_commands().take(if index < 2 { usize::MAX } else { 3 });
        for message in
            commands.map(|command| trace_rs(command.split(' ')).current_dir(&folder).failure()).chain([piped])
        {
            assert!(words.iter().all(|words| message.contains(words)) && message.lines().count() == 1, "{message}");
        }
    }
    for command in reading_commands() {
        let failure = |input| trace_rs(command.split(' ')).args(["-i", input]).current_dir(&folder).failure();
        assert!(failure(".").contains("is a directory; name the trace.dat"), "{command}");
        assert!(failure("absent").contains("cannot open absent"), "{command}");
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1, "no command leaves an output");
}
