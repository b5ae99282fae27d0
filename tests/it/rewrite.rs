//! `convert` between trace.dat forms, and `split`.

use std::fs;
use std::path::Path;
use std::process::Command;

use trace_rs::Trace;
use trace_rs::format::{Metadata, RawOption, Version, id};
use trace_rs::write::{BufferId, Settings};

use crate::made::{self, Seen, events_of};
use crate::support::{Run, all_traces, peer, scratch, testdata, tool, trace_rs};

fn report(stock: &Path, path: &Path) -> Vec<u8> {
    // trace-cmd crashes on this event's print format.
    Command::new(stock).args(["report", "-t", "-r", "demo_odd"]).arg(path).bytes()
}

#[test]
fn stock_trace_cmd_prints_the_same_from_converted_files() {
    let (folder, Some(stock)) = (scratch(), peer("trace-cmd").or_else(|| tool("trace-cmd"))) else { return };
    let (six, seven) = (folder.path().join("six.dat"), folder.path().join("seven.dat"));
    for (index, path) in all_traces().iter().enumerate().filter(|(_, path)| !path.to_string_lossy().contains("zlib")) {
        trace_rs(["convert", "--file-version", "6", "-i"]).arg(path).arg("-o").arg(&six).bytes();
        trace_rs(["convert", "--compression", ["zstd", "none"][index % 2], "-i"])
            .arg(&six)
            .arg("-o")
            .arg(&seven)
            .bytes();
        let (expected, events) = (report(&stock, path), events_of(path));
        for converted in [&six, &seven] {
            assert!(events_of(converted) == events, "{path:?} as {converted:?}");
            assert!(report(&stock, converted) == expected, "{path:?} as {converted:?}");
        }
    }
}

#[test]
fn converting_and_splitting_keep_what_trace_cmd_drops() {
    let folder = scratch();
    let unknown = RawOption { id: 0x7123, data: b"\0odd\xff".to_vec() };
    let (btf, modules) = (b"\x9f\xebtypes".to_vec(), b"ext4 1 0 - Live 0x1\n".to_vec());
    let metadata = Metadata {
        btf: Some(btf.clone()),
        modules: Some(modules.clone()),
        options: vec![unknown.clone()],
        ..made::tick_metadata()
    };
    made::writer(&folder.path().join("a"), Settings::default()).finish(metadata).unwrap();
    for step in [
        "convert -i a -o b --file-version 6",
        "split -i b -o c",
        "convert -i c -o d --compression zlib",
        "split -i d -o e",
    ] {
        trace_rs(step.split(' ')).current_dir(&folder).bytes();
    }
    let trace = Trace::open(folder.path().join("e")).unwrap();
    assert_eq!((trace.btf(), trace.section(id::MODULES_FILE)), (Some(&btf[..]), Some(modules)));
    assert_eq!(trace.raw_options().iter().filter(|option| option.id > 25).collect::<Vec<_>>(), [&unknown]);

    made::profile(&folder.path().join("p"), &[("app", "main|a>b", 3), ("app", "main|c", 3)]);
    trace_rs("split -i p -o q 5.002 5.003".split(' ')).current_dir(&folder).bytes();
    assert_eq!(
        trace_rs("convert -i q --to folded --no-inline -o -".split(' ')).current_dir(&folder).text(),
        "app;main;a 1\napp;main;c 1\n"
    );
}

#[test]
fn split_takes_the_events_that_trace_cmd_takes() {
    let (folder, Some(stock)) = (scratch(), peer("trace-cmd")) else { return };
    let (theirs, ours) = (folder.path().join("theirs"), folder.path().join("ours"));
    let both = ["", "-e 100", "-m 20", "-u 7000", "-c -e 30", "-C 1", "MIDDLE", "MIDDLE LATER", "-m 5 MIDDLE"];
    let instances = ["--top", "-B irqs", "-B timers -t -B irqs", "--top -b old"];
    for (name, flags) in
        [("sched-irq.v7-none", &both[..]), ("date.v7-zstd", &both[..2]), ("instances.v7-zstd", &instances[..])]
    {
        let path = testdata(&format!("traces/x86_64-6.12-{name}.dat"));
        let all = events_of(&path);
        let time = |third: usize| format!("{:.6}", all[all.len() * third / 3].time as f64 / 1e9);
        for flags in flags {
            let flags = flags.replace("MIDDLE", &time(1)).replace("LATER", &time(2));
            Command::new(&stock)
                .args(["split", "-i"])
                .arg(&path)
                .arg("-o")
                .arg(&theirs)
                .args(flags.split_whitespace())
                .bytes();
            trace_rs(["split", "-i"]).arg(&path).arg("-o").arg(&ours).args(flags.split_whitespace()).bytes();
            let (expected, found) = (events_of(&theirs), events_of(&ours));
            assert!(
                !found.is_empty() && found == expected,
                "{name} {flags}: {} events, not {}",
                found.len(),
                expected.len()
            );
            assert_eq!(
                report(&stock, &ours).split(|&byte| byte == b'\n').count(),
                report(&stock, &theirs).split(|&byte| byte == b'\n').count()
            );
        }
    }
}

/// Field reports 5 and 6: instances and marks of lost events vanished in trace-cmd's split.
#[test]
fn repeated_split_puts_each_event_in_exactly_one_file() {
    for name in [
        "x86_64-6.12-instances.v6",
        "x86_64-6.12-overwritten.v7-zstd",
        "s390x-6.1-dropped.v7-zstd",
        "x86_64-6.12-date.v7-zstd",
    ] {
        let path = testdata(&format!("traces/{name}.dat"));
        let mut expected = events_of(&path);
        expected.sort();
        for limit in ["-e 150", "-m 40", "-p 2", "-c -e 90"] {
            let folder = scratch();
            trace_rs(["split", "-r", "-o", "part", "-i"])
                .arg(&path)
                .args(limit.split(' '))
                .current_dir(&folder)
                .bytes();
            let mut found: Vec<Seen> =
                fs::read_dir(&folder).unwrap().flat_map(|entry| events_of(&entry.unwrap().path())).collect();
            found.sort();
            assert!(found == expected && folder.path().join("part.0001").exists(), "{name} {limit}");
        }
    }
}

#[test]
fn the_input_is_never_written_over_and_a_failure_leaves_nothing() {
    let folder = scratch();
    let original = fs::read(testdata("traces/x86_64-6.12-kstack.v7-zstd.dat")).unwrap();
    fs::write(folder.path().join("in"), &original).unwrap();
    fs::write(folder.path().join("old"), "precious").unwrap();
    std::os::unix::fs::symlink("in", folder.path().join("link")).unwrap();
    for args in [
        "convert -i in -o in",
        "convert -i in -o link",
        "split -i link -o ./in",
        "recover -i in -o in",
        "convert -i in -o in --to folded",
    ] {
        assert!(trace_rs(args.split(' ')).current_dir(&folder).failure().contains("is the input"), "{args}");
    }
    let limited = format!("trap '' XFSZ; ulimit -f 100; exec {} convert -i in -o old", env!("CARGO_BIN_EXE_trace-rs"));
    assert!(Command::new("sh").args(["-c", &limited]).current_dir(&folder).failure().contains("cannot write old"));
    assert!(
        trace_rs("convert -i in -o no/such".split(' ')).current_dir(&folder).failure().contains("create its folder")
    );
    assert!(trace_rs("split -i in -B nope".split(' ')).current_dir(&folder).failure().contains("no instance \"nope\""));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 3);
    assert_eq!(
        (fs::read(folder.path().join("in")).unwrap(), fs::read(folder.path().join("old")).unwrap()),
        (original, b"precious".to_vec())
    );
}

#[test]
fn links_and_pipes_are_written_through_and_private_files_stay_private() {
    use std::os::unix::fs::PermissionsExt;
    let folder = scratch();
    let input = made::profile(&folder.path().join("in"), &[("app", "main", 3)]);
    fs::set_permissions(&input, fs::Permissions::from_mode(0o600)).unwrap();
    std::os::unix::fs::symlink("real", folder.path().join("link")).unwrap();
    trace_rs("convert -i in -o link".split(' ')).current_dir(&folder).bytes();
    assert!(folder.path().join("link").is_symlink());
    assert_eq!(fs::metadata(folder.path().join("real")).unwrap().permissions().mode() & 0o777, 0o600);
    for command in ["convert", "split", "recover"] {
        trace_rs([command, "-i", "-", "-o", command])
            .stdin(fs::File::open(&input).unwrap())
            .current_dir(&folder)
            .bytes();
        assert_eq!(fs::metadata(folder.path().join(command)).unwrap().permissions().mode() & 0o777, 0o600);
    }
    for output in ["-", "/dev/stdout"] {
        let piped = trace_rs(["convert", "-i", "in", "--to", "dat", "-o", output]).current_dir(&folder).bytes();
        assert_eq!(piped, fs::read(folder.path().join("real")).unwrap());
    }
}

#[test]
fn what_stock_trace_cmd_writes_oddly_is_no_damage() {
    let (folder, Some(stock)) = (scratch(), peer("trace-cmd").or_else(|| tool("trace-cmd"))) else { return };
    let path = |name| folder.path().join(name);
    made::writer(&path("empty"), Settings::default()).finish(made::tick_metadata()).unwrap();
    let mut writer = made::writer(&path("six"), Settings { version: Version::V6, ..Settings::default() });
    for buffer in [BufferId::TOP, writer.add_buffer("side", "local", 4096).unwrap()] {
        writer.event(buffer, 0, 1000, &made::tick(1, 1)).unwrap();
    }
    writer.finish(made::tick_metadata()).unwrap();
    for (command, input) in [("convert --compression none -o bare -i empty", "empty"), ("split -o part -i six", "six")]
    {
        let words: Vec<_> = command.split(' ').collect();
        Command::new(&stock).args(&words).current_dir(&folder).bytes();
        let written = [words[words.len() - 3], "part.1"].map(path).into_iter().find(|path| path.exists()).unwrap();
        let (theirs, whole) = (events_of(&written), events_of(&path(input)));
        // Older releases split only the top buffer.
        assert!(theirs == whole || theirs == whole[..1], "{command}: {theirs:?}");
    }
}
