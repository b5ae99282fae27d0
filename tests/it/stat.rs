//! `trace-rs stat`, and the library's counters.

use std::process::Command;

use serde_json::Value;
use trace_rs::record::{Counters, Event, Scope, online_cpus};

use crate::record::programs::{Running, User, may_sample, wait_until, workload};
use crate::record::recorded::Recorded;
use crate::support::{Run, peer, tool};

/// The values that a file has for an event.
pub fn stored(recorded: &Recorded, name: &str) -> Vec<u64> {
    let (mut events, mut values) = (recorded.trace.events(), Vec::new());
    while let Some(event) = events.next_readable() {
        values.extend(recorded.profile.count(&event).filter(|count| count.event == name).map(|count| count.value));
    }
    values
}

fn rows(command: &mut Command) -> Vec<Value> {
    command.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn seconds<'a>(rows: impl IntoIterator<Item = &'a Value>) -> f64 {
    rows.into_iter().map(|row| row["value"].as_u64().unwrap() as f64 / 1e9).sum()
}

/// Asserts that a measure is within a share of the truth. Time that a hypervisor takes from a running thread is in
/// task-clock but not in the thread's own clock, so a measure that is too high is taken again.
#[track_caller]
fn assert_within(share: f64, truth: f64, measure: impl Fn() -> f64) {
    let mut found = Vec::new();
    while found.len() < 10 && found.last().is_none_or(|&last| last > truth * (1.0 + share)) {
        found.push(measure());
    }
    assert!((found[found.len() - 1] / truth - 1.0).abs() <= share, "{found:?} is not {truth}");
}

#[test]
fn task_clock_is_within_two_percent_over_threads_and_children() {
    for name in ["split", "threads", "forkexec"] {
        let (user, Some(program)) = (User::this(), workload(name)) else { return };
        let truth = if name == "split" { 1.0 } else { 2.0 };
        assert_within(0.02, truth, || {
            seconds(&rows(user.trace_rs("stat -j -e task-clock --").arg(&program).arg(truth.to_string())))
        });
    }
}

#[test]
fn each_thread_has_its_own_count() {
    let (user, Some(program)) = (User::this(), workload("threads")) else { return };
    let rows = rows(user.trace_rs("stat -j -e task-clock --per-thread -o trace.dat --").arg(program).arg("1"));
    for (name, truth) in [("early", 0.4), ("late worker", 0.2), ("new:name-1 [2]", 0.2)] {
        let own = seconds(rows.iter().filter(|row| row["comm"] == name));
        assert!((truth - 0.1..truth * 1.5).contains(&own), "{name}: {rows:?}");
    }
    assert!((0.98..1.5).contains(&seconds(&rows)), "{rows:?}");
    let report = user.trace_rs("report").text();
    assert!(report.matches(" counter: ").count() == rows.len() && !report.contains("thread=-1"), "{report}");
}

#[test]
fn each_cpu_has_its_real_number_and_is_not_scaled_for_time_spent_on_another() {
    let (user, Some(program), Some(_)) = (User::this(), workload("split"), tool("taskset")) else { return };
    let allowed = user.shell("taskset -cp $$");
    let last = *trace_rs::record::parse_cpus(allowed.rsplit(' ').next().unwrap()).unwrap().last().unwrap();
    let rows =
        rows(user.trace_rs(&format!("stat -j -e task-clock --per-cpu -- taskset -c {last}")).arg(program).arg("0.3"));
    assert_eq!(rows.iter().map(|row| row["cpu"].as_u64().unwrap() as u32).collect::<Vec<_>>(), online_cpus().unwrap());
    let (own, others): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row["cpu"] == last);
    assert!(seconds(own) > 0.28 && seconds(others) < 0.05, "{rows:?}");
    assert!(rows.iter().all(|row| row["scaled"] == row["value"]), "{rows:?}");
}

#[test]
fn intervals_add_up_and_are_stored_for_us_and_stock_trace_cmd() {
    let (user, Some(program)) = (User::this(), workload("split")) else { return };
    let rows = rows(user.trace_rs("stat -j -e task-clock:u -I 50 -o trace.dat --").arg(program).arg("0.6"));
    assert!(rows.len() >= 3 && (0.59..0.9).contains(&seconds(&rows)), "{rows:?}");
    let values: Vec<_> = rows.iter().map(|row| row["value"].as_u64().unwrap()).collect();
    assert_eq!(stored(&Recorded::read(&user.path("trace.dat"), String::new()), "task-clock:u"), values);
    for reader in
        [Some(env!("CARGO_BIN_EXE_trace-rs").into()), tool("trace-cmd"), peer("trace-cmd")].into_iter().flatten()
    {
        let report = user.command(reader).arg("report").text();
        assert_eq!(report.lines().count(), rows.len() + 1);
        for (line, row) in report.lines().skip(1).zip(&rows) {
            let (value, enabled, running) = (&row["value"], &row["enabled"], &row["running"]);
            let fields =
                format!("event=task-clock:u cpu=-1 thread=-1 value={value} enabled={enabled} running={running}");
            assert!(line.ends_with(&fields), "{line}");
        }
    }
}

#[test]
fn a_running_process_is_counted_for_a_duration() {
    let Some(program) = workload("threads") else { return };
    for user in User::each() {
        let target = Running::busy(user.command(user.copy(&program)).arg("1000"));
        let rows = rows(&mut user.trace_rs(&format!("stat -j -e task-clock --duration 0.5 --pid {}", target.pid())));
        let elapsed = rows[0]["seconds"].as_f64().unwrap();
        assert!(rows.len() == 1 && elapsed >= 0.5 && (0.005..elapsed + 0.2).contains(&seconds(&rows)), "{rows:?}");
    }
}

#[test]
fn an_event_that_the_machine_lacks_is_named_and_alone_is_an_error() {
    let (user, Some(())) = (User::this(), may_sample()) else { return };
    let lacking = "software/config=999/u";
    let output = user.trace_rs(&format!("stat -e {lacking},page-faults:u -- sh -c")).arg("exit 3").outcome();
    let text = String::from_utf8(output.stdout).unwrap();
    let lines: Vec<Vec<_>> = text.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!((output.status.code(), &lines[0][..]), (Some(3), &["<not", "supported>", lacking][..]));
    assert!(lines[1][0].parse::<u32>().unwrap() > 10 && lines[1][1] == "page-faults:u", "{text}");
    let message = user.trace_rs(&format!("stat -e {lacking} -o trace.dat -- touch ran")).failure();
    assert!(message.contains(&format!("not supported on this machine: {lacking}")), "{message}");
    assert_eq!(user.shell("ls"), "");
}

#[test]
fn counters_are_read_by_real_ids_and_hold_more_than_32_bits() {
    let Some(program) = workload("split") else { return };
    let target = Running::busy(Command::new(program).arg("100"));
    let scope = Scope { cpus: online_cpus().unwrap(), threads: vec![target.pid()], inherit: false };
    let counters = Counters::open(&Event::parse_list("task-clock").unwrap(), &scope).unwrap();
    counters.enable().unwrap();
    wait_until("it passes 2^32", || counters.read(0, None, None).unwrap().value > 1 << 32);
    counters.disable().unwrap();
    let each = scope.cpus.iter().map(|&cpu| counters.read(0, Some(cpu), Some(target.pid())).unwrap().value);
    assert_eq!(each.sum::<u64>(), counters.read(0, None, None).unwrap().value);
    assert!(counters.read(0, None, Some(0)).unwrap_err().to_string().contains("thread 0 is not counted"));
}
