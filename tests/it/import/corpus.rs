//! Other people's perf.data files, against their manifest, `perf script` and stock trace-cmd.

use std::path::{Path, PathBuf};
use std::process::Command;

use trace_rs::profile::ModuleKind;

use crate::record::programs::User;
use crate::record::recorded::Recorded;
use crate::support::{Run, peer, shared, tool};

/// Each file, and its number of samples.
fn manifest() -> Vec<(PathBuf, usize)> {
    let Some(folder) = shared("corpus/public") else { return Vec::new() };
    let text = std::fs::read_to_string(folder.join("MANIFEST.md")).unwrap();
    let rows = text.split_once("## perf-data/").unwrap().1.lines().filter(|line| line.starts_with("| `"));
    let entry = |row: &str| {
        let cells: Vec<_> = row.split(" | ").collect();
        (
            folder.join("perf-data").join(cells[0].trim_matches(['|', ' ', '`'])),
            cells[7].replace(',', "").parse().unwrap(),
        )
    };
    let files: Vec<_> = rows.map(entry).collect();
    assert_eq!(files.len(), std::fs::read_dir(folder.join("perf-data")).unwrap().count());
    files
}

fn convert(user: &User, path: &Path) -> Recorded {
    Recorded::by(user.trace_rs("convert -o trace.dat -i").arg(path))
}

fn converted(name: &str) -> Option<Recorded> {
    Some(convert(&User::this(), &shared("corpus/public/perf-data")?.join(name)))
}

#[test]
fn every_file_has_its_samples_and_opens_in_stock_trace_cmd() {
    let (user, stock) = (User::this(), [tool("trace-cmd"), peer("trace-cmd")]);
    for (path, count) in manifest() {
        let recorded = convert(&user, &path);
        assert_eq!(recorded.samples.len(), count, "{path:?}");
        let events: u64 = recorded.trace.count_events().iter().sum();
        for trace_cmd in stock.iter().flatten() {
            user.command(trace_cmd).args(["dump", "--validate", "-i", "trace.dat"]).bytes();
            let output = user.command(trace_cmd).arg("report").outcome();
            assert!(output.status.success() && output.stderr.is_empty(), "{path:?}: {}", output.stderr.escape_ascii());
            assert!(output.stdout.split(|&byte| byte == b'\n').count() as u64 > events, "{path:?}");
        }
        let piped = user.trace_rs("report -i -").stdin(std::fs::File::open(&path).unwrap()).text();
        assert!(piped == user.trace_rs("report").text(), "{path:?}");
    }
}

/// A sample's time, process, thread and period, and its addresses.
pub type Printed = ((u64, u32, u32, u64), Vec<u64>);

/// What `perf script` prints, unless it cannot read the file.
pub fn perf_script(perf: &Path, path: &Path) -> Option<Vec<Printed>> {
    let flags = "script -f --ns -F pid,tid,time,period,ip --no-itrace --no-inline --max-stack 1000 -i".split(' ');
    let output = Command::new(perf).args(flags).arg(path).outcome();
    let mut samples = Vec::<Printed>::new();
    for line in String::from_utf8(output.stdout).unwrap().lines() {
        let mut words: Vec<_> = line.split_whitespace().filter(|word| *word != "[unknown]").collect();
        if let Some((pid, tid)) = words.first().and_then(|word| word.split_once('/')) {
            let (time, id) =
                (words[1].replace(['.', ':'], "").parse().unwrap(), |id: &str| id.parse::<i32>().unwrap() as u32);
            samples.push(((time, id(pid), id(tid), words[2].parse().expect(line)), Vec::new()));
            words.drain(..3);
        }
        words.iter().for_each(|word| samples.last_mut().unwrap().1.push(u64::from_str_radix(word, 16).expect(line)));
    }
    output.status.success().then_some(samples)
}

/// Asserts that the samples are perf's. With `whole`, perf could follow each stack as far as we can.
#[track_caller]
pub fn assert_same_samples(recorded: &Recorded, mut theirs: Vec<Printed>, whole: bool, name: &str) {
    let mut ours: Vec<_> = recorded.samples.iter().map(|seen| seen.sample).collect();
    ours.sort_by_key(|sample| (sample.time, sample.pid, sample.tid, sample.period));
    theirs.sort_by_key(|sample| sample.0);
    assert_eq!(ours.len(), theirs.len(), "{name}");
    for (sample, (fields, addresses)) in ours.iter().zip(theirs) {
        assert_eq!((sample.time, sample.pid, sample.tid, sample.period), fields, "{name}");
        let frames = recorded.profile.frame_ids(sample.stack).map(|id| recorded.profile.frame(id));
        let frames: Vec<_> = frames.filter(|frame| frame.module.kind != ModuleKind::Marker).collect();
        // In a callchain, perf shows an address in a file as its offset there.
        let same =
            frames.iter().zip(&addresses).all(|(frame, address)| [frame.address, frame.offset].contains(address));
        let enough = if whole { frames.len() == addresses.len() } else { frames.len() >= addresses.len() };
        let ours: Vec<_> = frames.iter().map(|frame| (frame.address, frame.offset)).collect();
        assert!(same && enough, "{name}: {fields:?}: {ours:x?} is not {addresses:x?}");
    }
}

#[test]
fn times_ids_periods_and_addresses_are_those_of_perf_script() {
    let (user, Some(perf)) = (User::this(), peer("perf")) else { return };
    let (files, mut compared) = (manifest(), 0);
    for (path, _) in &files {
        let (name, Some(mut theirs)) = (path.file_name().unwrap().to_str().unwrap(), perf_script(&perf, path)) else {
            continue;
        };
        let recorded = convert(&user, path);
        if name.contains("group-read") {
            // perf prints the group's other member as a second sample, and we store it as a count.
            let (mut events, mut counts) = (recorded.trace.events(), Vec::new());
            while let Some(event) = events.next_readable() {
                counts.extend(recorded.profile.count(&event).map(|count| (count.time, count.value)));
            }
            assert_eq!(
                counts,
                theirs.iter().skip(1).step_by(2).map(|(fields, _)| (fields.0, fields.3)).collect::<Vec<_>>()
            );
            theirs = theirs.into_iter().step_by(2).collect();
        }
        // Without its binaries perf gives no user frame of a stack copy, and we give the first.
        assert_same_samples(&recorded, theirs, !name.contains("dwarf") && !name.contains("group-read"), name);
        compared += 1;
    }
    assert!(compared + 2 >= files.len(), "perf read only {compared} files");
}

#[test]
fn another_machines_kernel_and_binaries_are_not_named_from_ours() {
    let user = User::this();
    for (path, _) in manifest().iter().filter(|(path, _)| !path.to_string_lossy().contains("simpleperf")) {
        let recorded = convert(&user, path);
        let mut frames = recorded.samples.iter().flat_map(|seen| recorded.profile.frames(seen.sample.stack));
        assert_eq!(frames.find(|frame| frame.function.is_some() && frame.module.kind != ModuleKind::Marker), None);
    }
}

#[test]
fn simpleperfs_own_symbols_are_used() {
    let Some(recorded) = converted("simpleperf-x86_64-embedded-symbols.data") else { return };
    assert!(recorded.percent(|seen| seen.has("main") || seen.has("func2(int, int)")) > 99.0, "{recorded}");
    let recorded = converted("simpleperf-arm64-callchain-symbols.data").unwrap();
    assert!(recorded.cpu().any(|seen| seen.has("deflate;deflate_slow;longest_match")), "{recorded}");
    assert!(recorded.cpu().any(|seen| seen.has("android.os.Looper.loop")), "{recorded}");
}

#[test]
fn the_summary_says_what_is_missing_lost_or_left_out() {
    for (name, words) in [
        ("x86_64-intel-pt.data", "not carried over: processor traces"),
        ("x86_64-branch-stack.data", "not carried over: branch records"),
        ("x86_64-lost-samples.data", "191 samples, 2 lost"),
        ("x86_64-dwarf-stack.data", "/vector_static_gcc_v9.1.0 (build id "),
        ("x86_64-callchain-systemwide.data", "missing [kernel.kallsyms]"),
    ] {
        let Some(recorded) = converted(name) else { return };
        assert!(recorded.said.contains(words), "{name}: {}", recorded.said);
    }
    assert!(converted("pipe-old-throttle.data").unwrap().profile.notes().any(|note| note.contains("throttled")));
}
