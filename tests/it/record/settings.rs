//! Ordinary users, tight limits, and very many threads and processes.

use std::collections::BTreeMap;

use super::programs::{Running, User, root, signal, wait_until, workload};
use super::recorded::{Recorded, Recorder};
use crate::support::Run;

#[test]
fn an_ordinary_user_needs_no_flags_and_kernel_time_stays_in_the_shares() {
    let (Some(program), Some(user)) = (workload("kernel_heavy-nofp"), User::ordinary()) else { return };
    let recorded = Recorded::by(user.trace_rs("perf --").arg(user.copy(&program)).arg("1.5"));
    let (vdso, kernel) =
        (recorded.percent(|seen| seen.has("main;vdso_calls")), recorded.percent(|seen| seen.has("[kernel]")));
    // Where the clock has no vDSO path, that third is mostly in the kernel too.
    assert!(vdso < 42.0 && (vdso > 22.0 || kernel > 60.0) && kernel > 30.0, "{vdso} {kernel}\n{recorded}");
    assert!(recorded.samples.len() > 1300 || recorded.profile.lost_samples() > 0, "{recorded}");
    recorded.assert_rooted();
    let share = format!("{kernel:.1}% of CPU time unsampled");
    for text in [recorded.said, user.trace_rs("top").text(), user.trace_rs("dump --summary").text()] {
        assert!(text.contains(&share) && text.contains("perf_event_paranoid"), "{share}: {text}");
    }
}

#[test]
fn little_locked_memory_is_enough() {
    let (Some(()), Some(program), Some(user)) = (root(), workload("deep-nofp"), User::ordinary()) else { return };
    let (program, user) = (user.copy(&program), user.after("ulimit -l 64 && ulimit -n 256"));
    let recorded = Recorded::by(user.trace_rs("perf --").arg(program).args(["1", "500"]));
    recorded
        .assert_share_of("whole", 100.0, |seen| seen.has("main;recurse_small") && seen.count("recurse_small") == 500);
}

fn churning(user: &User) -> Option<Running> {
    let target = Running::start(user.command(user.copy(&workload("churn")?)).arg("2.4"));
    wait_until("it has its threads", || trace_rs::record::threads_of(target.pid()).unwrap().len() > 300);
    Some(target)
}

#[test]
fn threads_that_come_and_go_while_we_attach_are_each_sampled_once() {
    for user in User::each().map(|user| user.after("ulimit -Sn 256")) {
        let Some(target) = churning(&user) else { return };
        let recorder = Recorder::attach(&user, target.pid()).wait_for(1);
        signal(target.pid(), "USR1");
        let (recorded, mut counts) = (recorder.finish(), BTreeMap::<u32, u64>::new());
        recorded
            .cpu()
            .filter(|seen| seen.has("last_work"))
            .for_each(|seen| *counts.entry(seen.sample.tid).or_default() += 1);
        let lost = recorded.profile.lost_samples();
        assert!(counts.len() as u64 + lost / 4 >= 300, "{} threads\n{recorded}", counts.len());
        // Each works for 8 ms.
        assert!(counts.values().filter(|&&count| count > 13).count() < 6, "{counts:?}");
    }
}

#[test]
fn a_hard_limit_on_descriptors_is_refused_with_a_number_that_suffices() {
    let user = User::this().after("ulimit -n 256");
    let Some(target) = churning(&user) else { return };
    let arguments = format!("perf --duration 0.1 --pid {}", target.pid());
    let message = user.trace_rs(&arguments).failure();
    assert!(message.contains("the hard limit is 256") && !user.path("trace.dat").exists(), "{message}");
    let advice = message.split('`').nth(1).unwrap();
    User::this().after(advice).trace_rs(&arguments).bytes();
}

#[test]
fn a_command_keeps_the_limits_that_we_were_given() {
    let (user, Some(_)) = (User::this().after("ulimit -Sn 200"), workload("split")) else { return };
    assert_eq!(user.trace_rs("perf -- sh -c").arg("ulimit -Sn").text(), "200\n");
}

#[test]
fn thousands_of_short_processes_under_a_low_descriptor_limit() {
    let (user, Some(program)) = (User::this().after("ulimit -n 128"), workload("split-static")) else { return };
    // Each of 200 copies is too large to be kept in memory, so it takes a descriptor while it is in use.
    let code =
        "for copy in $(seq 200); do cp $0 app$copy; for run in 1 2 3 4 5 6 7 8 9 10; do ./app$copy 0.001; done; done";
    let recorded = Recorded::by(user.trace_rs("perf -- sh -ec").arg(code).arg(program));
    let apps: Vec<_> = recorded.cpu().filter(|seen| seen.thread.starts_with("app") && seen.user_frames > 0).collect();
    let unnamed = apps.iter().filter(|seen| seen.stack.iter().any(|name| name.starts_with("app"))).count();
    assert!(apps.iter().filter(|seen| seen.has("main;outer")).count() > 500, "{recorded}");
    assert!(unnamed * 100 <= apps.len(), "{unnamed} of {}\n{recorded}", apps.len());
    recorded.assert_never("[not sampled]");
    assert!(recorded.profile.threads().filter(|thread| thread.3.starts_with("app")).count() >= 2000);
}

#[test]
fn the_time_of_a_program_that_the_kernel_bars_us_from_stays_in_the_shares() {
    let (Some(()), Some(program), Some(user)) = (root(), workload("split"), User::ordinary()) else { return };
    user.copy(&program);
    user.shell("cp split hidden; chmod 711 hidden");
    let recorded = Recorded::by(user.trace_rs("perf -- sh -c").arg("./split 0.5; ./hidden 1.5; true"));
    let barred = recorded.percent(|seen| seen.thread == "hidden" && seen.stack == ["[not sampled]"]);
    assert!((60.0..82.0).contains(&barred) && recorded.said.contains("unreadable program (hidden)"), "{recorded}");
    let said = |arguments| String::from_utf8(user.trace_rs(arguments).outcome().stderr).unwrap();
    assert!(said("stat -- ./hidden 0.3").contains("s of CPU time were not counted"));
    assert_eq!(said("stat -- ./split 0.3"), "");
}
