//! Starting and stopping, exit statuses, the summary, and errors.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use super::programs::{Running, User, child_of, may_sample, root, signal, wait_until, workload};
use super::recorded::{Recorded, Recorder};
use crate::support::{Run, tool};

#[test]
fn a_commands_status_and_output_are_passed_on() {
    let (user, Some(())) = (User::this(), may_sample()) else { return };
    for (code, status) in [("echo out", 0), ("echo out; exit 7", 7), ("echo out; kill -USR1 $$", 138)] {
        let output = user.trace_rs("perf -- sh -c").arg(code).outcome();
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(status), &b"out\n"[..]));
        user.trace_rs("report").bytes();
    }
}

#[test]
fn each_stop_signal_leaves_a_complete_file_and_the_target_running() {
    let Some(program) = workload("split-nofp") else { return };
    let mut target = Running::busy(Command::new(program).arg("100"));
    for name in ["INT", "TERM", "HUP"] {
        let user = User::this();
        let mut command = user.command("env");
        command.args([
            "--default-signal=HUP",
            env!("CARGO_BIN_EXE_trace-rs"),
            "perf",
            "--pid",
            &target.pid().to_string(),
        ]);
        let recorder = Recorder::start(&mut command).wait_for(200);
        recorder.signal(name);
        recorder.finish().assert_split();
        assert!(!user.path("trace.dat.partial").exists());
    }
    assert!(target.0.try_wait().unwrap().is_none());
}

#[test]
fn a_duration_ends_the_recording_and_its_command() {
    let (user, Some(program)) = (User::this(), workload("split")) else { return };
    let recorded = Recorded::by(user.trace_rs("perf --duration 0.5 --").arg(program).arg("1000"));
    let pid = recorded.profile.threads().find(|thread| thread.3 == "split").unwrap().1;
    assert!(!fs::exists(format!("/proc/{pid}")).unwrap());
    let seconds: f64 = recorded.said.split_once(" for ").unwrap().1.split(' ').next().unwrap().parse().unwrap();
    assert!(seconds >= 0.5, "{recorded}");
}

#[test]
fn several_processes_are_recorded_until_the_last_ends() {
    let (user, Some(split), Some(deep)) = (User::this(), workload("split"), workload("deep")) else { return };
    let [first, second] = [split, deep].map(|program| Running::busy(Command::new(program).arg("100")));
    let recorder = Recorder::start(&mut user.trace_rs(&format!("perf --pid {},{}", first.pid(), second.pid())));
    let (recorder, pids) = (recorder.wait_for(300), [first.pid(), second.pid()]);
    drop(first);
    let recorder = recorder.wait_for(100);
    drop(second);
    let recorded = recorder.finish();
    for (pid, function) in pids.into_iter().zip(["outer", "bottom"]) {
        assert!(recorded.cpu().any(|seen| seen.has(function)), "{recorded}");
        assert!(recorded.cpu().all(|seen| !seen.has(function) || seen.sample.pid == pid));
    }
}

#[test]
fn the_file_is_private_and_an_earlier_one_is_kept_once_the_new_one_is_complete() {
    let (user, Some(program)) = (User::this(), workload("split")) else { return };
    fs::write(user.path("trace.dat"), "earlier").unwrap();
    user.trace_rs("perf -- ./absent").failure();
    let recorder = Recorder::start(user.trace_rs("perf --").arg(program).arg("100")).wait_for(1);
    assert_eq!(fs::read(user.path("trace.dat")).unwrap(), b"earlier");
    assert!(!user.path("trace.dat.old").exists());
    assert_eq!(fs::metadata(user.path("trace.dat.partial")).unwrap().mode() & 0o777, 0o600);
    recorder.stop();
    assert_eq!(fs::read(user.path("trace.dat.old")).unwrap(), b"earlier");
    assert_eq!(fs::metadata(user.path("trace.dat")).unwrap().mode() & 0o777, 0o600);
}

#[test]
fn the_summary_says_what_was_sampled_and_what_to_try_next() {
    let (user, Some(program)) = (User::this(), workload("split")) else { return };
    let recorded = Recorded::by(user.trace_rs("perf --").arg(program).arg("0.5"));
    let (said, event) = (&recorded.said, &recorded.samples[0].event);
    assert!(event.starts_with("cpu-clock") || event.starts_with("cycles"));
    assert!(said.starts_with(&format!("Sampled {event} at 999 Hz for ")), "{said}");
    let size = fs::metadata(user.path("trace.dat")).unwrap().len() as f64 / 1024.0;
    let counts = format!("\n{} samples, {} lost", recorded.samples.len(), recorded.profile.lost_samples());
    assert!(said.contains(&format!("({size:.2} KiB){counts}")), "{said}");
    let hottest: Vec<_> = said.lines().filter_map(|line| line.split_once("%  ")?.1.split(' ').next()).collect();
    assert!(hottest.starts_with(&["hot60", "warm30"]) && hottest.len() <= 5, "{said}");
    let next: Vec<_> = said.lines().filter_map(|line| line.strip_prefix("  trace-rs ")).collect();
    assert_eq!(next.len(), 3);
    next.iter().for_each(|arguments| _ = user.trace_rs(arguments).bytes());
    assert!(!said.contains("sampling"), "progress is for terminals: {said}");
}

#[test]
fn a_terminal_shows_progress() {
    let (user, Some(program), Some(script)) = (User::this(), workload("split"), tool("script")) else { return };
    let mut terminal = user.command(script);
    let command =
        format!("stty cols 100; exec '{}' perf -- '{}' 100", env!("CARGO_BIN_EXE_trace-rs"), program.display());
    terminal.args(["-qfec", &command, "shown"]).env("TERM", "xterm").env("SHELL", "/bin/sh");
    let mut terminal = Running::start(&mut terminal);
    let shown = || fs::read_to_string(user.path("shown")).unwrap_or_default();
    wait_until("progress shows", || shown().contains(" lost (Ctrl-C stops)"));
    signal(child_of(terminal.pid()), "INT");
    assert!(terminal.0.wait().unwrap().success());
    assert!(shown().contains("Sampled "));
}

#[test]
fn a_mistake_is_explained_before_anything_is_run_or_written() {
    let (user, Some(())) = (User::this(), may_sample()) else { return };
    fs::write(user.path("text"), "").unwrap();
    for (arguments, words) in [
        ("", "--pid N, -a for the whole machine, or -- COMMAND"),
        ("--pid 4194305", "there is no process 4194305; find the one you want with `pgrep"),
        ("-- absent-program", "no such command is in PATH"),
        ("-- ./text", "check that it is an executable file"),
        ("-o absent/trace.dat -- touch ran", "cannot write absent/trace.dat"),
        ("-o . -- touch ran", "cannot write ."),
        ("-e cylces -- touch ran", "unknown event 'cylces'"),
        ("-o /dev/stdout -- touch ran", "is the command's"),
        ("-F 0 -- touch ran", "at least 1"),
        ("-F 100000000 -- touch ran", "perf_event_max_sample_rate"),
        ("--stack-size 70000 -- touch ran", "at most 65528"),
        ("--cpu 60000 -- touch ran", "CPU 60000 is not online"),
        ("--debug-dir absent -- touch ran", "cannot search absent"),
    ] {
        let message = user.trace_rs(&format!("perf {arguments}")).failure();
        assert!(message.contains(words), "{arguments}: {message}");
        assert_eq!(fs::read_dir(&user.folder).unwrap().count(), 1, "{arguments}");
    }
}

#[test]
fn record_says_what_to_use_instead() {
    assert!(User::this().trace_rs("record -e sched").failure().contains("`trace-rs perf` records"));
}

#[test]
fn a_denial_gives_its_real_cause() {
    let (Some(()), Some(user)) = (root(), User::ordinary()) else { return };
    let other = Running::start(Command::new("sleep").arg("100"));
    for (arguments, words) in [
        (format!("--pid {}", other.pid()).as_str(), "belongs to user 0; run as that user or as root"),
        ("-a", "kernel.perf_event_paranoid=0"),
        ("-e cpu-clock:k -- true", "use the modifier :u, or run as root"),
    ] {
        let message = user.trace_rs(&format!("perf {arguments}")).failure();
        assert!(message.contains(words), "{arguments}: {message}");
    }
    assert!(!user.path("trace.dat").exists() && !user.path("trace.dat.partial").exists());
}

#[test]
fn a_status_is_passed_on_although_sigchld_was_ignored() {
    let (user, Some(())) = (User::this(), may_sample()) else { return };
    for command in ["perf", "stat"] {
        let arguments = ["--ignore-signal=CHLD", env!("CARGO_BIN_EXE_trace-rs"), command, "--", "sh", "-c", "exit 7"];
        assert_eq!(user.command("env").args(arguments).outcome().status.code(), Some(7));
    }
}

#[test]
fn blocked_time_is_refused_on_some_cpus_only() {
    let (user, Some(())) = (User::this(), may_sample()) else { return };
    let cpus = trace_rs::record::online_cpus().unwrap();
    let arguments = format!("perf --off-cpu --duration 0.1 --cpu {} --pid {}", cpus[0], std::process::id());
    let said = String::from_utf8(user.trace_rs(&arguments).outcome().stderr).unwrap();
    assert_eq!(said.contains("may wake on any"), cpus.len() > 1, "{said}");
}
