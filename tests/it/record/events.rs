//! Blocked time, context switches, and events other than CPU time.

use std::process::Command;

use trace_rs::profile::EventKind;

use super::programs::{Running, User, may_sample, namespaces, root, workload};
use super::recorded::{Recorded, Recorder, launch};
use crate::support::{Run, peer, shared, tool};

/// The sum of the folded lines that hold some text.
fn weight(folded: &str, text: &str) -> f64 {
    folded
        .lines()
        .filter(|line| line.contains(text))
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}

#[test]
fn off_cpu_time_is_beside_cpu_time_in_microseconds() {
    let (user, Some(()), Some(program)) = (User::this(), root(), workload("sleeper-nofp")) else { return };
    let recorded = Recorded::by(user.trace_rs("perf --off-cpu --").arg(program).arg("1"));
    let waits: Vec<_> =
        recorded.samples.iter().filter(|seen| seen.kind == EventKind::Blocked && seen.has("main;off_cpu")).collect();
    assert!(waits.len() as u64 + recorded.profile.lost_samples() >= 50 && waits.len() <= 50, "{recorded}");
    assert!(waits.iter().all(|seen| seen.has("schedule") && seen.is_rooted()), "{recorded}");
    // A wait lasts until the thread runs again, which a busy machine delays.
    let folded = user.trace_rs("convert --to folded").text();
    let (on, off) = (weight(&folded, ";on_cpu"), weight(&folded, ";off_cpu"));
    assert!((400_000.0..700_000.0).contains(&on) && off > 450_000.0, "{folded}");
    let shortest = waits.iter().map(|seen| seen.sample.period).min().unwrap();
    assert!(shortest < 15_000_000, "{shortest}");
    let top = user.trace_rs("top --limit 1000").text();
    let line = top.lines().find(|line| line.ends_with(" off_cpu")).unwrap_or_else(|| panic!("{top}"));
    let total: f64 = line.split('%').nth(1).unwrap().trim().parse().unwrap();
    assert!(top.contains("microseconds") && (total - 100.0 * off / weight(&folded, "")).abs() < 0.1, "{top}");
}

#[test]
fn an_ordinary_users_blocked_time_has_a_bare_marker() {
    let (Some(program), Some(user)) = (workload("sleeper"), User::ordinary()) else { return };
    let recorded = Recorded::by(user.trace_rs("perf --off-cpu --").arg(user.copy(&program)).arg("1"));
    assert!(recorded.samples.iter().all(|seen| (seen.kind == EventKind::Blocked) == (seen.stack == ["[blocked]"])));
    let folded = user.trace_rs("convert --to folded").text();
    assert!(weight(&folded, "sleeper;[blocked] ") > 400_000.0 && weight(&folded, ";on_cpu") > 300_000.0, "{folded}");
    assert!(recorded.said.contains("the stacks of blocked threads are denied"), "{recorded}");
}

#[test]
fn a_thread_that_is_blocked_throughout_has_its_time_and_stack() {
    let (user, Some(()), Some(program)) = (User::this(), root(), workload("threads-nofp")) else { return };
    let target = Running::busy(Command::new(program).arg("1000"));
    let recorded =
        Recorder::start(&mut user.trace_rs(&format!("perf --off-cpu --pid {}", target.pid()))).wait_for(300).stop();
    let waits: Vec<_> = recorded.samples.iter().filter(|seen| seen.sample.tid == target.pid()).collect();
    let span = recorded.cpu().last().unwrap().sample.time - recorded.samples[0].sample.time;
    assert!(waits.len() == 1 && waits[0].has("main") && waits[0].sample.period >= span, "{recorded}");
}

#[test]
fn context_switches_show_perfetto_when_a_thread_ran() {
    let (user, Some(program)) = (User::this(), workload("sleeper")) else { return };
    let recorded = Recorded::by(user.trace_rs("perf --").arg(program).arg("0.6"));
    let pid = recorded.samples[0].sample.pid;
    let (report, mut running) = (user.trace_rs("report").text(), false);
    let sleeps = report.lines().filter(|line| line.contains(&format!("sleeper:{pid} [120] S ==>"))).count();
    assert!(sleeps as u64 + recorded.profile.lost_samples() >= 30, "{sleeps}");
    for line in report.lines().filter(|_| recorded.profile.lost_samples() == 0) {
        assert!(running || !line.contains("cpu_sample:"), "a sample while it is off the CPU: {line}");
        running = if line.contains("sched_switch:") { line.ends_with(&format!(":{pid} [120]")) } else { running };
    }
    assert_perfetto_draws_its_runs(&user, &recorded);
}

fn assert_perfetto_draws_its_runs(user: &User, recorded: &Recorded) {
    let (pid, Some(query)) = (recorded.samples[0].sample.pid, shared("tools/perfetto-query")) else { return };
    user.trace_rs("convert -o trace.pftrace").bytes();
    let sql = format!("select sum(dur) / 1000000 from sched join thread using (utid) where tid = {pid}");
    let answer = Command::new(query).arg(user.path("trace.pftrace")).arg(sql).text();
    let milliseconds: usize = answer.lines().last().unwrap().trim().parse().unwrap_or_else(|_| panic!("{answer}"));
    let sampled = recorded.cpu().count();
    assert!(milliseconds.abs_diff(sampled) < sampled / 3 || recorded.profile.lost_samples() > 0, "{answer} {sampled}");
}

#[test]
fn several_events_at_once() {
    let Some(program) = workload("forkexec") else { return };
    let recorded = launch("-e cpu-clock,page-faults/period=1/u", &program, "0.6");
    recorded.assert_shares(&[("parent_work", 30.0), ("after_exec", 40.0)]);
    let faults: Vec<_> = recorded.samples.iter().filter(|seen| seen.event.starts_with("page-faults")).collect();
    assert!(faults.len() > 100 && faults.iter().all(|seen| seen.sample.period == 1 && seen.kind == EventKind::Other));
    assert!(faults.iter().filter(|seen| seen.is_rooted()).count() * 10 > faults.len() * 9, "{recorded}");
}

#[test]
fn hardware_and_raw_events_are_sampled_or_named_as_lacking() {
    let (user, Some(())) = (User::this(), may_sample()) else { return };
    for event in ["cycles:u", "instructions:u", "r003c:u"] {
        let output = user.trace_rs(&format!("perf -e {event} -- true")).outcome();
        let said = String::from_utf8(output.stderr).unwrap();
        let expected = if output.status.success() { format!("Sampled {event} ") } else { format!(" {event}") };
        assert!(said.contains(&expected) && (output.status.success() || said.contains("cpu-clock")), "{said}");
    }
}

#[test]
fn a_tracepoint_that_adds_more_than_one_is_sampled_once_each_time() {
    let (user, Some(()), Some(program)) = (User::this(), namespaces(), workload("sleeper")) else { return };
    let recorded = Recorded::by(user.trace_rs("perf -e sched:sched_stat_runtime --").arg(program).arg("0.2"));
    // It adds the nanoseconds that the thread has run, and the workload runs for half of its time.
    let nanoseconds: u64 = recorded.samples.iter().map(|seen| seen.sample.period).sum();
    assert!(nanoseconds > 50_000_000 && recorded.samples.len() < 20_000, "{nanoseconds}\n{recorded}");
}

#[test]
fn a_clock_period_below_the_kernels_least_states_the_real_one() {
    let (user, Some(program)) = (User::this(), workload("split")) else { return };
    let recorded = Recorded::by(user.trace_rs("perf -e cpu-clock/period=100/ --").arg(program).arg("0.02"));
    assert!(recorded.cpu().count() > 0 && recorded.cpu().all(|seen| seen.sample.period == 10_000), "{recorded}");
}

#[test]
fn switches_away_from_one_process_alone_are_not_drawn_as_a_timeline() {
    let (user, Some(()), Some(program)) = (User::this(), namespaces(), workload("sleeper")) else { return };
    let recorded = Recorded::by(user.trace_rs("perf -e sched:sched_switch --no-switches --").arg(program).arg("0.2"));
    let Some(query) = shared("tools/perfetto-query") else { return };
    user.trace_rs("convert -o trace.pftrace").bytes();
    let sql = "select (select count(*) from sched), count(*) from ftrace_event where name = 'sched_switch'";
    let answer = Command::new(query).arg(user.path("trace.pftrace")).arg(sql).text();
    assert_eq!(answer.trim(), format!("0\t{}", recorded.samples.len()));
}

#[test]
fn tracepoints_keep_the_kernels_format_and_get_stacks() {
    let (user, Some(()), Some(program)) = (User::this(), namespaces(), workload("sleeper-nofp")) else { return };
    let arguments = "perf -e sched:sched_switch,sched:sched_process_exit -e cpu-clock --";
    let recorded = Recorded::by(user.trace_rs(arguments).arg(program).arg("0.4"));
    let sleeps = recorded.samples.iter().filter(|seen| seen.event == "sched:sched_switch" && seen.has("main;off_cpu"));
    assert!(sleeps.count() as u64 + recorded.profile.lost_samples() >= 20, "{recorded}");
    recorded.assert_shares(&[("main;on_cpu", 100.0)]);
    assert_perfetto_draws_its_runs(&user, &recorded);
    let format = User::with_tracefs().command("cat").arg("/sys/kernel/tracing/events/sched/sched_switch/format").text();
    assert!(user.trace_rs("dump --events").text().contains(format.trim_end()));
    let pid = recorded.samples[0].sample.pid;
    for trace_cmd in [tool("trace-cmd"), peer("trace-cmd")].into_iter().flatten() {
        let output = user.command(trace_cmd).args(["report", "-N"]).outcome();
        let (report, fields) =
            (String::from_utf8_lossy(&output.stdout), format!("prev_comm=sleeper-nofp prev_pid={pid} "));
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        assert!(report.lines().any(|line| line.contains(&fields) && line.contains("prev_state=S ==>")), "{report}");
        assert!(report.contains(&format!("comm=sleeper-nofp pid={pid} prio=")), "{report}");
    }
}
