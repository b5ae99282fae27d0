//! Programs whose true profile is known, recorded under default flags.

use std::collections::BTreeSet;
use std::process::Command;

use super::programs::{Running, User, is_root, may_sample, signal, wait_until, workload};
use super::recorded::{Recorded, Recorder, launch};
use crate::support::{testdata, tool};

/// Records a workload with and without frame pointers.
fn both(name: &str, arguments: &str) -> impl Iterator<Item = Recorded> {
    let programs = [name.to_owned(), format!("{name}-nofp")].into_iter().filter_map(|name| workload(&name));
    programs.map(move |program| launch("", &program, arguments))
}

pub fn assert_threads(recorded: &Recorded) {
    let threads = [
        ("early", "early_main;early_work", 40.0),
        ("late worker", "late_main;late_work", 20.0),
        ("old-name", "renamed_main;before_rename", 10.0),
        ("new:name-1 [2]", "renamed_main;after_rename", 10.0),
        ("short-", "short_main;short_work", 20.0),
    ];
    for (thread, path, truth) in threads {
        recorded.assert_shares(&[(path, truth)]);
        assert!(recorded.cpu().all(|seen| !seen.has(path) || seen.thread.starts_with(thread)), "{thread}\n{recorded}");
    }
    recorded.assert_rooted();
}

pub fn assert_plugins(recorded: &Recorded) {
    recorded.assert_shares(&[("main;run_plugin;plugin_a_work", 50.0), ("main;run_plugin;plugin_b_work", 50.0)]);
    let times = |name| recorded.cpu().filter(move |seen| seen.has(name)).map(|seen| seen.sample.time);
    assert!(times("plugin_a_work").max() < times("plugin_b_work").min());
    recorded.assert_rooted();
}

pub fn assert_forkexec(recorded: &Recorded) {
    let truths = [("parent_work", 30.0), ("forked_work", 20.0), ("before_exec", 10.0), ("main;after_exec", 40.0)];
    recorded.assert_shares(&truths);
    recorded.assert_rooted();
}

pub fn assert_templates(recorded: &Recorded) {
    recorded.assert_shares(&[
        ("main;demo::Spaced<unsigned long long, char const*>::operator()(double) const", 25.0),
        ("demo::inline_host(double);inlined_middle;inlined_leaf", 25.0),
    ]);
    let is_long = |name: &String| name.starts_with("demo::long_name<") && name.len() > 3000;
    recorded.assert_share_of("long_name", 25.0, |seen| seen.stack.iter().any(is_long));
    let names = recorded.cpu().flat_map(|seen| &seen.stack);
    let overloads: BTreeSet<_> = names.filter(|name| name.starts_with("demo::overloaded(")).collect();
    assert_eq!(overloads.len(), 2, "{recorded}");
    overloads.iter().for_each(|name| recorded.assert_shares(&[(name, 12.5)]));
    recorded.assert_rooted();
}

#[test]
fn split_in_every_build() {
    for name in ["split", "split-nopie", "split-static", "split-stripped"] {
        both(name, "0.6").for_each(|recorded| recorded.assert_split());
    }
}

#[test]
fn threads_that_start_late_are_renamed_or_are_short() {
    for recorded in both("threads", "1") {
        assert_threads(&recorded);
        let short: BTreeSet<_> =
            recorded.cpu().filter(|seen| seen.has("short_work")).map(|seen| &seen.thread).collect();
        assert!(short.len() == 20 || recorded.profile.lost_samples() > 0, "{short:?}");
    }
}

#[test]
fn plugins_at_one_address() {
    both("plugins", "0.6").for_each(|recorded| assert_plugins(&recorded));
}

#[test]
fn children_through_fork_and_exec() {
    both("forkexec", "1").for_each(|recorded| assert_forkexec(&recorded));
}

#[test]
fn templates_overloads_and_inline_frames() {
    both("templates", "1").for_each(|recorded| assert_templates(&recorded));
}

#[test]
fn kernel_frames_and_the_vdso_sit_on_their_callers() {
    for recorded in both("kernel_heavy", "1").filter(|_| is_root()) {
        let third = 100.0 / 3.0;
        recorded.assert_shares(&[
            ("main;long_syscalls", third),
            ("main;tiny_syscalls", third),
            ("main;vdso_calls", third),
        ]);
        recorded.assert_rooted();
        let reads = recorded.percent(|seen| seen.has("long_syscalls;read") && seen.has("vfs_read"));
        let leaf_file = |stack| recorded.profile.frames(stack).next().map(|frame| frame.module.path.as_str());
        let in_vdso = recorded.percent(|seen| seen.has("vdso_calls") && leaf_file(seen.sample.stack) == Some("[vdso]"));
        assert!(reads > 20.0 && in_vdso > 0.0, "{reads} {in_vdso}\n{recorded}");
    }
}

#[test]
fn attaching_covers_the_threads_that_run_and_those_that_start_later() {
    let (user, Some(program)) = (User::this(), workload("threads-nofp")) else { return };
    let target = Running::busy(Command::new(program).arg("3"));
    // The target is held while we attach, so that `early` still has most of its work to do.
    signal(target.pid(), "STOP");
    let recorder = Recorder::attach(&user, target.pid());
    wait_until("it has attached", || user.path("trace.dat.partial").exists());
    signal(target.pid(), "CONT");
    let recorded = recorder.finish();
    let threads: BTreeSet<_> = recorded.cpu().map(|seen| seen.thread.as_str()).collect();
    for name in ["early", "late worker", "old-name", "new:name-1 [2]", "short-00", "short-19"] {
        assert!(threads.contains(name), "{name}: {threads:?}");
    }
    assert!(recorded.cpu().all(|seen| seen.sample.pid == target.pid()));
    recorded.assert_rooted();
}

#[test]
fn real_programs_without_frame_pointers() {
    let (Some(()), Some(python), Some(_)) = (may_sample(), tool("python3"), tool("xz")) else { return };
    let mut commands = [Command::new(python), Command::new("sh")];
    commands[0].arg(testdata("workloads/mixed.py")).arg("100");
    commands[1].args(["-c", "exec xz -T1 </dev/urandom"]);
    for (command, function) in commands.iter_mut().zip(["_PyEval_EvalFrameDefault", "lzma_code"]) {
        let (user, target) = (User::this(), Running::busy(command));
        let recorded = Recorder::attach(&user, target.pid()).wait_for(800).stop();
        recorded.assert_rooted();
        assert!(recorded.percent(|seen| seen.has(function)) > 50.0, "{recorded}");
    }
}
