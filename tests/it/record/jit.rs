//! Generated code, named through `/tmp/perf-PID.map`.

use std::process::Command;

use super::programs::{Running, User, child_of, may_sample, namespaces, root, wait_for_work, workload};
use super::recorded::{Recorded, Recorder, launch};
use crate::support::{Run, testdata, tool};

/// Removes the maps that a recording's processes left.
pub fn tidy(recorded: Recorded) -> Recorded {
    recorded.profile.threads().for_each(|thread| _ = std::fs::remove_file(format!("/tmp/perf-{}.map", thread.1)));
    recorded
}

fn assert_jit(recorded: &Recorded) {
    let names = [("jit_first", 50.0), ("JS:*jit second app.js:1:2", 25.0), ("jit_reused", 25.0)];
    names.iter().for_each(|(name, truth)| recorded.assert_shares(&[(&format!("main;run_jit;{name}"), *truth)]));
    let times = |name| recorded.cpu().filter(move |seen| seen.has(name)).map(|seen| seen.sample.time);
    assert!(names.windows(2).all(|pair| times(pair[0].0).max() < times(pair[1].0).min()));
    recorded.assert_rooted();
}

#[test]
fn a_reused_address_is_named_by_time() {
    for program in ["jit", "jit-nofp"].into_iter().filter_map(workload) {
        assert_jit(&tidy(launch("", &program, "1")));
    }
}

#[test]
fn on_attach() {
    let Some(program) = workload("jit-nofp") else { return };
    for user in User::each() {
        let target = Running::busy(user.command(user.copy(&program)).arg("1000"));
        let recorded = tidy(Recorder::attach(&user, target.pid()).wait_for(200).stop());
        recorded.assert_shares(&[("main;run_jit;jit_first", 100.0)]);
    }
}

#[test]
fn in_a_container_that_ends_before_we_stop() {
    let (user, Some(()), Some(program)) = (User::this(), namespaces(), workload("jit")) else { return };
    let container = |seconds| {
        let code = format!(
            "exec 3<$0; mount -t tmpfs none /tmp; cat <&3 >/tmp/jit; chmod +x /tmp/jit; exec /tmp/jit {seconds}"
        );
        let words = ["-mpf", "--kill-child", "--mount-proc", "sh", "-ec", &code, program.to_str().unwrap()];
        words.map(String::from)
    };
    assert_jit(&Recorded::by(user.trace_rs("perf -- unshare").args(container(2))));

    let outer = Running::start(Command::new("unshare").args(container(1000)));
    let target = child_of(outer.pid());
    wait_for_work(target);
    let recorder = Recorder::attach(&user, target).wait_for(200);
    drop(outer);
    recorder.finish().assert_shares(&[("main;run_jit;jit_first", 100.0)]);
}

/// Records `jit` as root while an ordinary user runs it, after `plant` has put something at its map's path `$map`.
fn planted(plant: &str) -> Option<Recorded> {
    let (user, program) = (root().and_then(|()| User::ordinary())?, workload("jit")?);
    user.shell("echo 0 7fffffffffffffff secret >private; chmod 600 private");
    let target = Running::busy(user.command(user.copy(&program)).args(["1000", "/dev/null"]));
    user.shell(&format!("map=/tmp/perf-{0}.map; user=$(stat -c %u /proc/{0}); rm -f $map; {plant}", target.pid()));
    let root = User::this();
    Some(tidy(Recorder::attach(&root, target.pid()).wait_for(100).stop()))
}

#[test]
fn what_a_target_puts_at_its_maps_path_cannot_hang_us_or_show_anothers_file() {
    let Some(its_own) = planted("cp private $map; chown $user $map") else { return };
    its_own.assert_shares(&[("main;run_jit;secret", 100.0)]);
    for plant in [
        "mkfifo $map; chown $user $map",
        "ln -s $PWD/private $map; chown -h $user $map",
        "ln -s /dev/zero $map; chown -h $user $map",
        "cp -p private $map",
        "cp private $map; chown 12345 $map",
        "cp private $map; chown $user $map; truncate -s 100G $map",
        "cp private $map; chown $user $map; touch -d yesterday $map",
    ] {
        let recorded = planted(plant).unwrap();
        recorded.assert_never("secret");
        recorded.assert_shares(&[("main;run_jit", 100.0)]);
    }
}

#[test]
fn node() {
    let (user, Some(()), Some(node)) = (User::this(), may_sample(), tool("node")) else { return };
    let flags = ["--perf-basic-prof", "--no-logfile-per-isolate", "--logfile=/dev/null"];
    let target = Running::busy(user.command(node).args(flags).arg(testdata("workloads/spin.js")).arg("1000"));
    let recorded = tidy(Recorder::attach(&user, target.pid()).wait_for(1500).stop());
    let in_fib = |name: &String| name.starts_with("JS:") && name.contains("fib ") && name.contains("spin.js:2:");
    let named = recorded.percent(|seen| seen.stack.iter().any(in_fib));
    let whole = recorded.percent(|seen| seen.stack.iter().any(in_fib) && seen.has("node::Start(int, char**)"));
    assert!(named > 60.0 && whole > named - 2.0, "{named} {whole}\n{recorded}");
}

#[test]
fn java_which_writes_its_map_as_it_exits() {
    let (user, Some(()), Some(javac)) = (User::this(), may_sample(), tool("javac")) else { return };
    user.command(javac).args(["-d", "."]).arg(testdata("workloads/Spin.java")).bytes();
    let java = "java -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -XX:+PreserveFramePointer Spin";
    let recorded = tidy(Recorded::by(&mut user.trace_rs(&format!("perf -- {java} 1.5"))));
    let named = recorded.percent(|seen| seen.has("int Spin.fib(int)"));
    let whole = recorded.percent(|seen| seen.has("int Spin.fib(int)") && seen.has("JavaMain") && seen.is_rooted());
    assert!(named > 50.0 && whole > named - 3.0, "{named} {whole}\n{recorded}");
}
