//! What perf records here and now.

use std::fs;
use std::process::Stdio;

use super::corpus::{assert_same_samples, perf_script};
use super::{import, perf_record, recorder};
use crate::record::jit::tidy;
use crate::record::programs::{Running, User, child_of, namespaces, root, signal, wait_until, workload};
use crate::record::recorded::Recorded;
use crate::record::truth::{assert_forkexec, assert_plugins, assert_templates, assert_threads};
use crate::support::{Run, peer, tool};

const FP: &str = "-F 999 -e cpu-clock --call-graph fp";
const DWARF: &str = "-F 999 -e cpu-clock --call-graph dwarf -m 1024";

/// A skip for an ordinary user, whom perf's own flags for stacks may not serve.
fn perf_workload(name: &str) -> Option<std::path::PathBuf> {
    root().and_then(|()| workload(name))
}

#[test]
fn the_workloads_give_their_truth_with_frame_pointers_and_with_dwarf() {
    type Check = fn(&Recorded);
    let checks: [(&str, Check); 7] = [
        ("split", Recorded::assert_split),
        ("split-static", Recorded::assert_split),
        ("split-stripped", Recorded::assert_split),
        ("threads", assert_threads),
        ("plugins", assert_plugins),
        ("forkexec", assert_forkexec),
        ("templates", assert_templates),
    ];
    for (name, check) in checks {
        for (flags, suffix) in [(FP, ""), (DWARF, "-nofp")] {
            let (user, Some(program)) = (User::this(), perf_workload(&format!("{name}{suffix}"))) else { return };
            let Some(()) = perf_record(&user, flags, &program, "0.8") else { return };
            check(&import(&user, ""));
        }
    }
}

#[test]
fn kernel_frames_jit_code_and_deep_stacks() {
    let (user, Some(program)) = (User::this(), perf_workload("kernel_heavy-nofp")) else { return };
    let Some(()) = perf_record(&user, DWARF, &program, "0.6") else { return };
    let (recorded, third) = (import(&user, ""), 100.0 / 3.0);
    recorded.assert_shares(&[("main;long_syscalls", third), ("main;tiny_syscalls", third), ("main;vdso_calls", third)]);
    recorded.assert_share_of("reading", third, |seen| seen.has("long_syscalls") && seen.has("vfs_read"));

    perf_record(&user, DWARF, &workload("jit-nofp").unwrap(), "0.6");
    let recorded = tidy(import(&user, ""));
    recorded.assert_shares(&[("main;run_jit;JS:*jit second app.js:1:2", 25.0), ("main;run_jit", 100.0)]);
    // Nothing tells when that address changed hands.
    recorded.assert_never("jit_");

    for flags in [FP, DWARF] {
        perf_record(&user, flags, &workload("deep").unwrap(), "0.3 500");
        import(&user, "").assert_shares(&[("[truncated];recurse_small", 100.0)]);
    }
}

#[test]
fn pipes_and_compressed_records_from_each_perf() {
    let Some(program) = perf_workload("split-nofp") else { return };
    for perf in [tool("perf"), peer("perf")].into_iter().flatten() {
        for flags in ["-o -", "-z -o -", "-z -o perf.data"] {
            let user = User::this();
            let mut record = recorder(&user, &perf, &format!("{DWARF} {flags}"));
            record.arg(&program).arg("0.4");
            if flags.ends_with("perf.data") {
                record.bytes();
                import(&user, "").assert_split();
                continue;
            }
            let mut record = Running(record.stdout(Stdio::piped()).spawn().unwrap());
            Recorded::by(user.trace_rs("convert -i - -o trace.dat").stdin(record.0.stdout.take().unwrap()))
                .assert_split();
        }
    }
}

#[test]
fn every_view_takes_a_perf_data() {
    let (user, Some(program)) = (User::this(), perf_workload("split")) else { return };
    let Some(()) = perf_record(&user, FP, &program, "0.3") else { return };
    import(&user, "");
    for command in ["report", "top", "convert --to folded", "convert --to jsonl"] {
        let text = user.trace_rs(&format!("{command} -i perf.data")).text();
        assert!(text.contains("hot60") && text == user.trace_rs(command).text(), "{command}");
    }
}

#[test]
fn groups_tracepoints_and_context_switches_are_as_perf_script_has_them() {
    let (user, Some(()), Some(program), Some(perf)) =
        (User::with_tracefs(), namespaces(), workload("sleeper"), tool("perf"))
    else {
        return;
    };
    perf_record(&user, "-g -e {cpu-clock/freq=999/,page-faults/freq=999/} -e sched:sched_switch", &program, "0.4");
    let recorded = import(&user, "");
    assert_same_samples(&recorded, perf_script(&perf, &user.path("perf.data")).unwrap(), true, "sleeper");
    let theirs = user.command(&perf).args(["script", "-G", "-F", "trace:trace", "-F", "sw:"]).text();
    let (ours, sleep) = (user.trace_rs("report -N").text(), |line: &&str| {
        line.contains("prev_state=S ==>") || line.contains("] S ==> ")
    });
    assert!(theirs.lines().filter(sleep).count() >= 20, "{theirs}");
    assert_eq!(ours.lines().filter(sleep).count(), theirs.lines().filter(sleep).count());

    perf_record(&user, "-e cpu-clock --switch-events", &program, "0.4");
    let theirs = user.command(&perf).args(["script", "--show-switch-events"]).text();
    let ours = user.trace_rs("report -i perf.data").text();
    assert_eq!(ours.matches(" sched_switch: ").count(), theirs.matches("PERF_RECORD_SWITCH").count());
}

#[test]
fn samples_of_faults_weigh_as_many_as_they_stand_for() {
    let (user, Some(program), Some(perf)) = (User::this(), workload("forkexec"), tool("perf")) else { return };
    perf_record(&user, "-e page-faults:u -F 999", &program, "0.3");
    let periods = user.command(perf).args(["script", "-F", "period"]).text();
    let (samples, faults) =
        (periods.lines().count() as u64, periods.split_whitespace().map(|word| word.parse::<u64>().unwrap()).sum());
    assert!(import(&user, "").said.contains("has no CPU numbers") && faults > samples, "{periods}");
    let top: serde_json::Value = serde_json::from_str(&user.trace_rs("top --json").text()).unwrap();
    assert_eq!((top["unit"].as_str(), top["total"].as_u64()), (Some("events"), Some(faults)));
    let folded = user.trace_rs("convert --to folded").text();
    assert_eq!(
        folded.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum::<u64>(),
        faults
    );
}

#[test]
fn readings_of_events_that_perf_never_opened_are_no_damage() {
    let Some(program) = workload("sleeper") else { return };
    for perf in [tool("perf"), peer("perf")].into_iter().flatten() {
        let user = User::this();
        let arguments = "stat -e duration_time,task-clock:u,instructions:u record -o perf.data --";
        user.command(&perf).args(arguments.split(' ')).arg(&program).arg("0.2").bytes();
        let counts = crate::stat::stored(&import(&user, ""), "task-clock:u");
        assert!(counts.len() == 1 && counts[0] >= 90_000_000, "{counts:?}");
    }
}

#[test]
fn lost_samples_are_counted_once() {
    let Some(program) = perf_workload("split") else { return };
    for perf in [tool("perf"), peer("perf")].into_iter().flatten() {
        let user = User::this();
        let mut record = recorder(&user, &perf, "-o perf.data -F 999 -e cpu-clock -g -m 2");
        // perf is stopped for as long as the program runs.
        record.args(["sh", "-c", "kill -STOP $PPID; $0 0.5; kill -CONT $PPID"]).arg(&program).bytes();
        let recorded = import(&user, "");
        let (kept, lost) = (recorded.samples.len() as u64, recorded.profile.lost_samples());
        assert!(lost > 200 && (450..750).contains(&(kept + lost)), "{kept} {lost}");
    }
}

#[test]
fn the_counts_of_perf_stat_record_are_those_that_it_printed() {
    let (user, Some(program), Some(perf)) = (User::this(), workload("sleeper"), tool("perf")) else { return };
    for flags in ["", "-I 100"] {
        let arguments = format!("stat -x , -e page-faults:u,task-clock:u {flags} record -o perf.data --");
        let output = user.command(&perf).args(arguments.split_whitespace()).arg(&program).arg("0.4").outcome();
        let printed = String::from_utf8(output.stderr).unwrap();
        let recorded = import(&user, "");
        for (name, scale) in [("page-faults:u", 1.0), ("task-clock:u", 1e6)] {
            let lines = printed.lines().filter(|line| line.contains(name));
            let value =
                |line: &str| line.split(',').nth(usize::from(!flags.is_empty())).unwrap().parse().unwrap_or(0.0);
            let theirs: Vec<f64> = lines.map(value).collect();
            let ours = crate::stat::stored(&recorded, name);
            assert!(
                theirs.len() == ours.len() && theirs.len() >= if flags.is_empty() { 1 } else { 4 },
                "{ours:?}\n{printed}"
            );
            assert!(
                ours.iter().zip(theirs).all(|(ours, theirs)| (*ours as f64 / scale - theirs).abs() < 0.01),
                "{ours:?}\n{printed}"
            );
        }
    }
}

#[test]
fn what_a_killed_perf_left_is_recovered_with_names() {
    let (user, Some(program), Some(perf)) = (User::this(), perf_workload("split-nofp"), tool("perf")) else { return };
    let record =
        Running::start(recorder(&user, &perf, "-F 999 -e cpu-clock --call-graph dwarf").arg(program).arg("100"));
    wait_until("perf has written", || fs::metadata(user.path("perf.data")).is_ok_and(|meta| meta.len() > 3 << 20));
    let target = child_of(record.pid());
    drop(record);
    signal(target, "KILL");
    let message = user.trace_rs("top -i perf.data").failure();
    assert!(message.contains("`perf record` did not finish it") && message.contains("trace-rs recover"), "{message}");
    let recorded = Recorded::by(&mut user.trace_rs("recover -i perf.data -o trace.dat"));
    recorded.assert_split();
    assert!(!recorded.said.contains("missing [kernel") && !recorded.said.contains("not carried"), "{recorded}");
    // The dates of a copy say nothing about this boot, but the inode numbers still show whose files these are.
    user.shell("cp perf.data copy");
    Recorded::by(&mut user.trace_rs("recover -i copy -o trace.dat")).assert_split();
}

#[test]
fn a_folder_from_perf_is_read_through_its_data_file() {
    let Some(program) = perf_workload("split") else { return };
    let user = User::this();
    perf_record(&user, "-e cpu-clock:u", &program, "0.1");
    user.shell("mkdir folder; cp perf.data folder/data");
    assert_eq!(user.trace_rs("top folder").text(), user.trace_rs("top perf.data").text());
}

#[test]
fn a_recording_of_user_space_does_not_claim_all_of_the_time() {
    let Some(program) = perf_workload("split") else { return };
    let user = User::this();
    perf_record(&user, "-e cpu-clock:u", &program, "0.1");
    let top = user.trace_rs("top perf.data").text();
    assert!(top.contains("kernel time left out") && !top.contains("unsampled"), "{top}");
}
