//! Binaries that change, or that are not what their path holds outside their namespace.

use std::process::Command;

use super::programs::{Running, User, child_of, namespaces, wait_for_work, workload};
use super::recorded::{Recorded, Recorder};

/// Builds `app` from `split`, and `other` with the same layout and names that start with `wrong`.
fn build_twins(user: &User, flags: &str) -> Option<()> {
    user.compile("app", "split.c", flags)?;
    let renamed = "-Dhot60=wrong -Dwarm30=wrong1 -Dcool10=wrong2 -Douter=wrong3";
    user.compile("other", "split.c", &format!("{flags} {renamed}")).map(drop)
}

/// A build id of its own, none, and one that a rebuild leaves as it is.
const BUILD_IDS: [&str; 3] = ["", "-Wl,--build-id=none", "-Wl,--build-id=0x0123456789abcdef"];

#[test]
fn a_program_deleted_or_replaced_before_we_attach() {
    for (flags, change) in BUILD_IDS.map(|flags| (flags, "mv other app")).into_iter().chain([("", "rm app")]) {
        for user in User::each() {
            let Some(()) = build_twins(&user, flags) else { return };
            let target = Running::busy(user.command("./app").arg("100"));
            user.shell(change);
            let recorded = Recorder::attach(&user, target.pid()).wait_for(200).stop();
            recorded.assert_split();
            recorded.assert_never("wrong");
        }
    }
}

#[test]
fn a_program_deleted_or_replaced_while_we_record() {
    // A static program is too large to be read at once.
    for (flags, change) in [("", "rm app"), ("", "mv other app"), ("-static -Wl,--build-id=none", "mv other app")] {
        let user = User::this();
        let Some(()) = build_twins(&user, flags) else { return };
        let target = Running::busy(user.command("./app").arg("100"));
        let recorder = Recorder::attach(&user, target.pid()).wait_for(1);
        user.shell(change);
        let recorded = recorder.wait_for(200).stop();
        recorded.assert_split();
        recorded.assert_never("wrong");
    }
}

#[test]
fn a_program_rebuilt_between_two_runs_has_each_builds_names() {
    for (flags, change) in BUILD_IDS.into_iter().zip(["mv other app", "cp other app", "cp other app"]) {
        let user = User::this();
        let Some(()) = build_twins(&user, flags) else { return };
        let recorded = Recorded::by(user.trace_rs("perf -- sh -ec").arg(format!("./app 0.3; {change}; ./app 0.3")));
        recorded.assert_shares(&[("main;outer", 50.0), ("main;wrong3", 50.0)]);
        let times = |name| recorded.cpu().filter(move |seen| seen.has(name)).map(|seen| seen.sample.time);
        assert!(times("outer").max() < times("wrong3").min());
    }
}

#[test]
fn a_library_overwritten_in_place_never_gets_the_other_files_names() {
    let Some(program) = workload("plugins") else { return };
    let overwrite = "dd if=libplugin_b.so of=libplugin_a.so conv=notrunc status=none";
    for before_attaching in [false, true] {
        let user = User::this();
        for name in ["plugins", "libplugin_a.so", "libplugin_b.so"] {
            user.copy(&program.with_file_name(name));
        }
        let target = Running::busy(user.command("./plugins").arg("1000"));
        user.shell(if before_attaching { overwrite } else { "" });
        let recorder = Recorder::attach(&user, target.pid()).wait_for(1);
        user.shell(overwrite);
        let recorded = recorder.wait_for(200).stop();
        recorded.assert_never("plugin_b_work");
        if before_attaching {
            assert!(recorded.said.contains("libplugin_a.so: it was overwritten"), "{recorded}");
            recorded.assert_share_of("offsets", 100.0, |seen| {
                seen.stack.iter().any(|name| name.starts_with("libplugin_a.so+0x"))
            });
        } else {
            recorded.assert_shares(&[("main;run_plugin;plugin_a_work", 100.0)]);
        }
    }
}

/// Runs `app` as `inside/app` in new namespaces, with the twin at that path outside.
fn contained(user: &User, flags: &str, seconds: &str) -> Option<Vec<String>> {
    namespaces().and_then(|()| build_twins(user, ""))?;
    user.shell("objcopy --only-keep-debug app app.debug; objcopy -S --add-gnu-debuglink=app.debug app");
    user.shell("mkdir inside; mv other inside/app");
    let code = format!("mount -t tmpfs none inside; mv app app.debug inside; exec inside/app {seconds}");
    Some(["unshare", flags, "--kill-child", "sh", "-ec", &code].map(String::from).into())
}

#[test]
fn a_target_in_other_namespaces_that_exits_before_we_stop() {
    for flags in ["-mf", "-mpf"] {
        let user = User::this();
        let Some(words) = contained(&user, flags, "100") else { return };
        let outer = Running::start(Command::new(&words[0]).args(&words[1..]).current_dir(&user.folder));
        let target = child_of(outer.pid());
        wait_for_work(target);
        let bystander = Running::start(Command::new("sleep").arg("1000"));
        let recorder = Recorder::start(&mut user.trace_rs(&format!("perf --pid {target},{}", bystander.pid())));
        let recorder = recorder.wait_for(300);
        drop(outer);
        let recorded = recorder.stop();
        recorded.assert_split();
        recorded.assert_never("wrong");
    }
}

#[test]
fn a_command_that_enters_other_namespaces() {
    let user = User::this();
    let Some(words) = contained(&user, "-mpf", "1") else { return };
    let recorded = Recorded::by(user.trace_rs("perf --").args(words));
    recorded.assert_shares(&[("main;outer;hot60", 60.0), ("main;outer;warm30", 30.0)]);
    recorded.assert_never("wrong");
}
