//! What must not be tried on the machine itself, and another processor: recordings in QEMU.

use std::path::{Path, PathBuf};
use std::process::Command;

use trace_rs::profile::ModuleKind;

use super::programs::{User, workload};
use super::recorded::{Recorded, Seen};
use super::truth::{assert_forkexec, assert_plugins};
use crate::support::{Run, project, shared, skip, testdata, tool};

/// Runs a script in a guest that has these files on its PATH, and gives the folder with what it left.
fn in_guest(options: &[&str], files: &[PathBuf], script: &str) -> Option<User> {
    let (user, guest) = (User::this(), shared("tools/guest-record")?);
    std::fs::write(user.path("job.sh"), script).unwrap();
    let mut command = Command::new(guest);
    command.args(["--out", ".", "--packages", "libgcc-s1"]).args(options).arg("job.sh").args(files);
    let output = command.current_dir(&user.folder).outcome();
    assert!(output.status.success(), "{}{}", output.stdout.escape_ascii(), output.stderr.escape_ascii());
    Some(user)
}

fn read(user: &User, name: &str) -> Recorded {
    Recorded { is_emulated: true, ..Recorded::read(&user.path(&format!("{name}.dat")), String::new()) }
}

/// The percentage of a program's samples for which something holds.
fn percent_of(recorded: &Recorded, thread: &str, holds: impl Fn(&Seen) -> bool) -> f64 {
    100.0 * recorded.percent(|seen| seen.thread == thread && holds(seen))
        / recorded.percent(|seen| seen.thread == thread)
}

#[test]
fn the_whole_machine_with_its_modules_bpf_programs_and_cpus_that_go() {
    let script = "
        taskset 1 split-nofp 1000 & first=$!
        taskset 2 deep 1000 & second=$!
        trace-rs perf -q -F 200 -a -o all.dat --duration 4
        trace-rs perf -q -F 200 --cpu 1 -o one.dat --duration 2
        trace-rs stat -j -e cpu-clock --cpu 1 --per-cpu --duration 1 >counts.json
        kill $first $second
        trace-rs perf -q -F 200 -o bpf.dat -- bpf 2
        trace-rs perf -q -F 200 -a -o module.dat -- sh -c '
            for i in $(seq 20); do dd if=/dev/scratch of=/dev/null bs=4k count=100 iflag=direct; done'
        trace-rs perf -q -F 200 -a -o unplugged.dat -- sh -c 'echo 0 >/sys/devices/system/cpu/cpu1/online; split-nofp 1'
        trace-rs perf -q -F 200 -o plugged.dat -- sh -c 'echo 1 >/sys/devices/system/cpu/cpu1/online; taskset 2 split-nofp 2'";
    let Some(mut files) = ["split-nofp", "deep", "bpf"].map(workload).into_iter().collect::<Option<Vec<_>>>() else {
        return;
    };
    files.push(env!("CARGO_BIN_EXE_trace-rs").into());
    let Some(user) = in_guest(&[], &files, script) else { return };

    let all = read(&user, "all");
    assert!((35.0..85.0).contains(&percent_of(&all, "split-nofp", |seen| seen.has("main;outer;hot60"))), "{all}");
    assert!(percent_of(&all, "deep", |seen| seen.has("recurse_small;bottom") && seen.is_rooted()) > 95.0, "{all}");
    assert!(all.cpu().all(|seen| !seen.has("hot60") || seen.sample.cpu == 0));
    let one = read(&user, "one");
    assert!(one.cpu().all(|seen| seen.sample.cpu == 1) && one.percent(|seen| seen.has("bottom")) > 30.0, "{one}");
    let counts: serde_json::Value = serde_json::from_str(&user.shell("cat counts.json")).unwrap();
    assert!(counts["cpu"] == 1 && counts["value"].as_u64().unwrap() >= 500_000_000, "{counts}");

    let (bpf, module) = (read(&user, "bpf"), read(&user, "module"));
    let is_spin = |name: &String| name.starts_with("bpf_prog_") && name.ends_with("_spin");
    assert!(bpf.percent(|seen| seen.has("main") && seen.stack.iter().any(is_spin)) > 30.0, "{bpf}");
    let mut frames = module.samples.iter().flat_map(|seen| module.profile.frames(seen.sample.stack));
    let in_driver = frames
        .find(|frame| frame.function.is_some_and(|name| name.starts_with("virtio_queue_rq")))
        .unwrap_or_else(|| panic!("{module}"));
    assert_eq!((in_driver.module.path.as_str(), in_driver.module.kind), ("[virtio_blk]", ModuleKind::Kernel));

    assert!(read(&user, "unplugged").profile.notes().any(|note| note.contains("CPUs went online or offline")));
    let plugged = read(&user, "plugged");
    assert!(plugged.percent(|seen| seen.has("main;outer") && seen.sample.cpu == 1) > 50.0, "{plugged}");
}

#[test]
fn aarch64() {
    let command = project("target/aarch64-unknown-linux-gnu/debug/trace-rs");
    let Some(command) = command.exists().then_some(command).or_else(|| skip("the command for aarch64, from .ci/cross"))
    else {
        return;
    };
    let Some(_) = tool("aarch64-linux-gnu-gcc") else { return };
    let built = Path::new(env!("CARGO_TARGET_TMPDIR")).join("aarch64");
    let names = [
        "split",
        "split-nofp",
        "split-static-nofp",
        "threads-nofp",
        "plugins-nofp",
        "forkexec-nofp",
        "signals-nofp",
        "jit",
        "deep-nofp",
    ];
    let mut make = Command::new("make");
    make.args(["CC=aarch64-linux-gnu-gcc", "-f"])
        .arg(testdata("workloads/Makefile"))
        .arg(format!("OUT={}", built.display()));
    make.args(names.map(|name| built.join(name))).bytes();
    let files = std::fs::read_dir(&built).unwrap().map(|entry| entry.unwrap().path()).chain([command]);
    let script = format!("for name in {}; do trace-rs perf -q -F 200 -o $name.dat -- $name 3; done", names.join(" "));
    let Some(user) = in_guest(&["--arch", "arm64"], &files.collect::<Vec<_>>(), &script) else { return };

    let threads = read(&user, "threads-nofp");
    assert!(threads.cpu().all(|seen| !seen.thread.is_empty()), "{threads}");
    // Emulation makes faults and the start of a program slow, so only the time in named user code is compared.
    let read = |user: &User, name: &str| {
        let mut recorded = read(user, name);
        let is_named = |seen: &Seen| seen.stack.last().is_some_and(|leaf| !leaf.contains("+0x"));
        recorded
            .samples
            .retain(|seen| seen.user_frames == seen.stack.len() && is_named(seen) && !seen.stack[0].starts_with("ld-"));
        recorded
    };
    names[..3].iter().for_each(|name| read(&user, name).assert_split());
    assert!(threads.percent(|seen| seen.has("[truncated]")) < 1.0, "{threads}");
    assert!(threads.percent(|seen| seen.has("early_main;early_work;clock_s;clock_gettime")) > 0.0, "{threads}");
    assert!(threads.cpu().all(|seen| !seen.has("ret_from_fork") || seen.user_frames == 1), "{threads}");
    assert_plugins(&read(&user, "plugins-nofp"));
    assert_forkexec(&read(&user, "forkexec-nofp"));
    read(&user, "signals-nofp")
        .assert_share_of("handler", 100.0, |seen| seen.has("main;interrupted") && seen.has("in_handler"));
    read(&user, "jit").assert_shares(&[("main;run_jit;jit_first", 50.0), ("main;run_jit;jit_reused", 25.0)]);
    read(&user, "deep-nofp")
        .assert_share_of("deep", 100.0, |seen| seen.has("main;recurse_small") && seen.has("bottom"));
}
