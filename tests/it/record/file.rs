//! What a recording holds, as we and stock trace-cmd read it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use trace_rs::profile::{ModuleKind, Symbols};
use trace_rs::symbolize::{Binary, Search, functions_in_process};

use super::programs::{Running, User, is_root, workload};
use super::recorded::{Recorded, launch};
use crate::support::{Run, peer, tool};

fn hex(word: &str) -> u64 {
    u64::from_str_radix(word.trim_start_matches("0x"), 16).unwrap()
}

/// The address and size of each symbol, as nm gives them.
fn linked(program: &Path) -> BTreeMap<String, (u64, u64)> {
    let text = Command::new("nm").arg("-S").arg(program).text();
    let lines = text.lines().map(|line| line.split(' ').collect::<Vec<_>>()).filter(|words| words.len() == 4);
    lines.map(|words| (words[3].to_owned(), (hex(words[0]), hex(words[1])))).collect()
}

#[test]
fn each_sample_has_all_its_fields() {
    let (user, Some(program)) = (User::this(), workload("split")) else { return };
    let recorded =
        Recorded::by(user.trace_rs("perf -e cpu-clock -- sh -c").arg("echo $$ >pid; exec $0 0.5").arg(program));
    let (pid, cpus) = (user.shell("cat pid").trim().parse().unwrap(), trace_rs::record::online_cpus().unwrap());
    let count = recorded.samples.len() as u64 + recorded.profile.lost_samples();
    assert!(count >= 450, "{recorded}");
    assert!(recorded.samples.is_sorted_by_key(|seen| seen.sample.time));
    for seen in recorded.cpu().filter(|seen| seen.has("main")) {
        let sample = seen.sample;
        assert_eq!((sample.pid, sample.tid, sample.period, seen.thread.as_str()), (pid, pid, 1_001_001, "split"));
        assert!(sample.id != 0 && cpus.contains(&sample.cpu));
        assert_eq!(recorded.profile.frames(sample.stack).next().unwrap().address, sample.ip);
    }
}

#[test]
fn the_report_is_the_same_with_the_binaries_deleted() {
    let (user, Some(program)) = (User::this(), workload("split-stripped-nofp")) else { return };
    user.copy(&program.with_extension("debug"));
    user.trace_rs("perf --").arg(user.copy(&program)).arg("0.2").bytes();
    let before = user.trace_rs("report").text();
    let frame = before.lines().find(|line| line.starts_with("\t=> hot60+0x")).unwrap();
    assert!(frame.contains("/split-stripped-nofp) at ") && frame.ends_with("/split.c:4"), "{frame}");
    user.shell("rm split*");
    assert_eq!(user.trace_rs("report").text(), before);
}

#[test]
fn pid_symbols_and_procmaps_agree_with_nm() {
    let (user, Some(program)) = (User::this(), workload("split-nopie")) else { return };
    let recorded = Recorded::by(user.trace_rs("perf --").arg(&program).arg("0.3"));
    let (pid, truth, options) =
        (recorded.samples[0].sample.pid, linked(&program), user.trace_rs("dump --options").text());
    let mut lines = options.lines().skip_while(|line| !line.contains("[Option PID_SYMBOLS,")).skip(1);
    let (owner, count) = lines.next().unwrap().split_once(' ').unwrap();
    let lines: Vec<Vec<_>> = lines.take_while(|line| !line.is_empty()).map(|line| line.split(' ').collect()).collect();
    assert_eq!((hex(owner), count.parse().unwrap()), (pid.into(), lines.len()));

    let frames = recorded.samples.iter().flat_map(|seen| recorded.profile.frames(seen.sample.stack));
    let named = frames.filter(|frame| frame.module.kind == ModuleKind::User && frame.function.is_some());
    let listed: BTreeSet<_> = lines.iter().map(|words| hex(words[3])).collect();
    assert_eq!(listed, named.map(|frame| frame.address).collect());

    let symbols = Symbols::read(&recorded.trace, &recorded.profile);
    let own: Vec<_> =
        lines.iter().filter(|words| Path::new(words[0]) == program && !words[1].ends_with("@plt")).collect();
    assert!(own.len() >= 5);
    for words in own {
        let ((start, size), near) = (truth[words[1]], hex(words[3]));
        assert!(hex(words[2]) == start && (start..=start + size).contains(&near), "{words:?}");
        let found = user.trace_rs(&format!("lookup --pid {pid} {near:x}")).text();
        assert!(found.contains(&format!("{}+{:#x}", words[1], near - start)), "{found}");
        assert_eq!(Path::new(&symbols.mapping(pid, near).unwrap().path), program);
    }
}

#[test]
fn a_functions_address_and_file_offset_are_found_by_its_name() {
    let (Some(program), Some(objdump)) = (workload("split-nopie"), tool("objdump")) else { return };
    let heading = Command::new(objdump).args(["-F", "--disassemble=warm30"]).arg(&program).text();
    let offset = hex(heading.split_once("<warm30> (File Offset: ").unwrap().1.split(')').next().unwrap());
    let target = Running::busy(Command::new(&program).arg("100"));
    let in_file = Binary::open(&program, &Search::default()).unwrap().functions_named("warm30");
    for found in [in_file, functions_in_process(target.pid(), "warm30", &Search::default()).unwrap()] {
        let found: Vec<_> = found.iter().map(|function| (function.address, function.file_offset)).collect();
        assert_eq!(found, [(linked(&program)["warm30"].0, offset)]);
    }
    let in_libc = &functions_in_process(target.pid(), "getppid", &Search::default()).unwrap()[0];
    let (mut loaded, mut stored) = ([0; 8], [1; 8]);
    let read = |path: &Path, into: &mut [u8], at| {
        std::os::unix::fs::FileExt::read_exact_at(&std::fs::File::open(path).unwrap(), into, at).unwrap();
    };
    read(format!("/proc/{}/mem", target.pid()).as_ref(), &mut loaded, in_libc.address);
    read(&in_libc.path, &mut stored, in_libc.file_offset);
    assert_eq!(loaded, stored);
}

#[test]
fn kernel_frames_are_named_as_in_kallsyms_and_only_those_are_stored() {
    let (true, Some(program)) = (is_root(), workload("kernel_heavy")) else { return };
    let (recorded, all) = (launch("", &program, "0.3"), std::fs::read_to_string("/proc/kallsyms").unwrap());
    let words = all.lines().map(|line| line.split([' ', '\t']).collect::<Vec<_>>());
    let truth: BTreeSet<_> = words.map(|words| (hex(words[0]), words[2])).collect();
    let frames = recorded.samples.iter().flat_map(|seen| recorded.profile.frames(seen.sample.stack));
    let kernel = frames.filter(|frame| frame.module.kind == ModuleKind::Kernel);
    let used: BTreeSet<_> = kernel.filter_map(|frame| Some((frame.function_start, frame.function?))).collect();
    assert!(used.len() > 3 && used.is_subset(&truth), "{used:?}");
    assert_eq!(recorded.trace.kallsyms().iter().len(), used.len());
}

#[test]
fn stock_trace_cmd_validates_prints_and_converts_it() {
    let (user, Some(program)) = (User::this(), workload("threads")) else { return };
    let recorded = Recorded::by(user.trace_rs("perf --").arg(program).arg("0.4"));
    let ours = user.trace_rs("report").text();
    assert!(recorded.trace.formats().iter().all(|format| i16::try_from(format.id).is_ok()), "KernelShark needs that");
    for trace_cmd in [tool("trace-cmd"), peer("trace-cmd")].into_iter().flatten() {
        let stock = |arguments: &str| {
            let output = user.command(&trace_cmd).args(arguments.split(' ')).outcome();
            let said = String::from_utf8_lossy(&output.stderr);
            assert!(
                output.status.success() && (said.is_empty() || arguments.starts_with("convert")),
                "{arguments}: {said}"
            );
            String::from_utf8(output.stdout).unwrap()
        };
        stock("dump --validate -i trace.dat");
        let report = stock("report -t");
        let lines: Vec<_> = report.lines().filter(|line| line.contains(" cpu_sample: ")).collect();
        assert_eq!(lines.len(), recorded.samples.len());
        // Samples of different CPUs can have the same time, so each is looked for.
        for seen in &recorded.samples {
            let (time, names) = (seen.sample.time, seen.stack.iter().rev().take(3).cloned().collect::<Vec<_>>());
            let stamp = format!(" {}.{:09}: ", time / 1_000_000_000, time % 1_000_000_000);
            assert!(lines.iter().any(|line| line.contains(&stamp) && line.contains(&names.join(" <- "))), "{stamp}");
        }
        stock("convert -i trace.dat -o v6.dat --file-version 6");
        stock("convert -i v6.dat -o v7.dat --file-version 7 --compression zstd");
        for name in ["v6.dat", "v7.dat"] {
            assert!(user.trace_rs("report -i").arg(name).text() == ours, "{name}");
        }
    }
}
