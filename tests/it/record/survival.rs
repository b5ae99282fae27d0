//! A recorder that is killed, out of disk or kept from running.

use std::fs;
use std::process::Command;

use super::programs::{Running, User, namespaces, signal, wait_until, workload};
use super::recorded::{Recorded, Recorder, launch};
use crate::support::Run;

fn recover(user: &User, name: &str) -> Recorded {
    user.trace_rs(&format!("recover -i {name} -o saved.dat")).bytes();
    Recorded::read(&user.path("saved.dat"), String::new())
}

/// The CPU time that a process has used, in hundredths of a second.
fn cpu_time(pid: u32) -> u64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2).map(|word| word.parse::<u64>().unwrap()).sum()
}

fn work_for(pid: u32, hundredths: u64) {
    let end = cpu_time(pid) + hundredths;
    wait_until("the target has worked", || cpu_time(pid) >= end);
}

#[test]
fn after_sigkill_all_but_the_last_second_comes_back_with_names() {
    let (user, Some(program)) = (User::this(), workload("split-nofp")) else { return };
    let target = Running::busy(Command::new(user.copy(&program)).arg("100"));
    let recorder = Recorder::attach(&user, target.pid()).wait_for(1);
    work_for(target.pid(), 200);
    recorder.signal("KILL");
    recorder.outcome();
    drop(target);
    user.shell("rm split-nofp");
    for command in ["report", "top", "dump", "convert --to folded", "lookup --pid 1 0"] {
        let message = user.trace_rs(command).failure();
        assert!(message.contains("trace-rs recover -i trace.dat"), "{command}: {message}");
    }
    let recorded = recover(&user, "trace.dat");
    assert!(recorded.samples.len() as u64 + recorded.profile.lost_samples() >= 1000, "{recorded}");
    recorded.assert_split();

    let again = Recorded::by(&mut user.trace_rs("perf -- true"));
    assert!(again.said.contains("an unfinished recording is kept"), "{again}");
    assert!(String::from_utf8(user.trace_rs("report").outcome().stderr).unwrap().contains("is unfinished"));
    assert_eq!(recover(&user, "trace.dat").samples.len(), recorded.samples.len());
}

#[test]
fn a_full_disk_stops_the_recording_and_keeps_it() {
    let (user, Some(()), Some(program)) = (User::this(), namespaces(), workload("split")) else { return };
    let code = "mkdir small; mount -t tmpfs -o size=12k none small; $0 perf -o small/trace.dat -- $1 1000 2>said
                echo $? >status; cp -r small kept";
    user.command("unshare").args(["-m", "sh", "-c", code, env!("CARGO_BIN_EXE_trace-rs")]).arg(program).bytes();
    let said = user.shell("cat status said; ls kept");
    assert!(said.starts_with("1\n") && said.contains("No space left on device"), "{said}");
    assert!(said.ends_with("`trace-rs recover -i small/trace.dat -o OUT`\ntrace.dat.partial\n"), "{said}");
    recover(&user, "kept/trace.dat").assert_split();
}

#[test]
fn a_limit_on_file_size_is_like_a_full_disk() {
    let (user, Some(program)) = (User::this().after("ulimit -f 24"), workload("split")) else { return };
    let said = user.trace_rs("perf -o a.dat --").arg(program).arg("1000").failure();
    assert!(said.contains("`trace-rs recover -i a.dat -o OUT`"), "{said}");
    recover(&User::this(), user.path("a.dat").to_str().unwrap()).assert_split();
}

#[test]
fn nothing_is_lost_while_the_rings_have_room() {
    let Some(program) = workload("split") else { return };
    // All of these samples fit in one ring, even if the recorder never runs.
    let recorded = launch("-e cpu-clock -F 20000 --stack-size 0", &program, "0.2");
    assert!(recorded.samples.len() > 500 && recorded.profile.lost_samples() == 0, "{recorded}");
}

#[test]
fn samples_lost_while_the_recorder_is_paused_are_counted() {
    let (user, Some(program)) = (User::this(), workload("split")) else { return };
    let target = Running::busy(Command::new(program).arg("100"));
    for stops_at_once in [false, true] {
        let recorder = Recorder::attach(&user, target.pid()).wait_for(100);
        recorder.signal("STOP");
        work_for(target.pid(), 100);
        // The kernel only reports a loss with the next record, and a stopped target makes none.
        signal(target.pid(), if stops_at_once { "STOP" } else { "CONT" });
        recorder.signal("CONT");
        let recorded = if stops_at_once { recorder.stop() } else { recorder.wait_for(300).stop() };
        let lost = recorded.profile.lost_samples();
        assert!(lost >= 400, "{recorded}");
        recorded.assert_split();
        for text in [recorded.said, user.trace_rs("top").text(), user.trace_rs("dump --summary").text()] {
            assert!(text.contains(&format!(" {lost} lost (")) && text.contains("record with a lower -F"), "{text}");
        }
        assert!(user.trace_rs("report").text().contains("EVENTS DROPPED"));
    }
}

#[test]
fn after_sigkill_the_waits_that_never_ended_come_back() {
    let (user, Some(program)) = (User::this(), workload("threads")) else { return };
    let target = Running::busy(Command::new(program).arg("1000"));
    let recorder = Recorder::start(&mut user.trace_rs(&format!("perf --off-cpu --pid {}", target.pid())));
    let recorder = recorder.wait_for(10).wait_for(500);
    recorder.signal("KILL");
    recorder.outcome();
    let recorded = recover(&user, "trace.dat");
    // The first thread waits for the others throughout.
    let waits: Vec<_> = recorded.samples.iter().filter(|seen| seen.sample.tid == target.pid()).collect();
    let span = recorded.cpu().last().unwrap().sample.time - recorded.samples[0].sample.time;
    assert!(waits.len() == 1 && waits[0].sample.period >= span, "{span}\n{recorded}");
}

#[test]
fn a_command_that_removes_the_folder_of_the_output_loses_nothing() {
    let (user, Some(program)) = (User::this(), workload("split")) else { return };
    user.shell("mkdir build");
    user.trace_rs("perf -o build/trace.dat -- sh -c").arg("$0 0.3; rm -r build").arg(program).bytes();
    assert!(Recorded::read(&user.path("build/trace.dat"), String::new()).percent(|seen| seen.has("hot60")) > 30.0);
}
