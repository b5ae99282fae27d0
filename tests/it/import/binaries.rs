//! Which binaries are used for a perf.data, and which are not.

use std::fs;
use std::path::Path;

use super::{import, perf_record, recorder};
use crate::record::programs::{User, root};
use crate::record::recorded::Recorded;
use crate::support::Run;

/// Records `bin/app`, and builds `other` with the same layout and a function called `wrong`.
fn recorded(link: &str, flags: &str) -> Option<User> {
    let (user, build) = (User::this(), format!("-fno-omit-frame-pointer {link}"));
    user.shell("mkdir bin");
    root().and_then(|()| user.compile("bin/app", "split.c", &build))?;
    user.compile("other", "split.c", &format!("{build} -Dhot60=wrong"));
    perf_record(&user, &format!("-e cpu-clock -g {flags}"), Path::new("bin/app"), "0.3").map(|()| user)
}

#[track_caller]
fn assert_unnamed(recorded: &Recorded, reason: &str) {
    recorded.assert_never("wrong");
    recorded.assert_never("hot60");
    let line = recorded.said.lines().find(|line| line.contains("missing ") && line.contains("/bin/app"));
    assert!(line.is_some_and(|line| line.contains(reason)), "{recorded}");
}

#[test]
fn a_rebuilt_program_is_named_from_perfs_cache_a_sysroot_or_a_debug_folder_or_not_at_all() {
    let Some(user) = recorded("-static", "--buildid-cache") else { return };
    user.shell("mv bin/app kept; cp other bin/app");
    import(&user, "").assert_split();
    user.shell("rm -r .debug");
    assert_unnamed(&import(&user, ""), "has another build id");
    user.shell("mkdir -p root$PWD/bin debug; cp other root$PWD/bin/app; cp other debug/app");
    assert_unnamed(&import(&user, "--sysroot root --debug-dir debug"), "has another build id");
    user.shell("cp kept root$PWD/bin/app; cp kept debug/app");
    import(&user, "--sysroot root").assert_split();
    import(&user, "--debug-dir debug").assert_split();
}

#[test]
fn with_no_build_id_a_file_must_be_no_newer_than_the_recording() {
    for change in ["cp other bin/app", "mv other bin/app", "touch -d yesterday other; cp -p other bin/app"] {
        let Some(user) = recorded("-Wl,--build-id=none", "") else { return };
        import(&user, "").assert_split();
        user.shell(&format!("mkdir -p root$PWD/bin; cp bin/app root$PWD/bin; {change}"));
        assert_unnamed(&import(&user, ""), "");
        import(&user, "--sysroot root").assert_split();
    }
}

#[test]
fn perfs_link_in_its_cache_is_no_change_and_hides_none() {
    let changes = ["true", "cp other bin/app", "mv other bin/app", "touch -d yesterday other; cp -p other bin/app"];
    for change in changes {
        // Static, so that perf links no library of the machine's.
        let Some(user) = recorded("-static", "-z") else { return };
        user.shell(change);
        let later = "-e cpu-clock --buildid-cache -o later.data";
        recorder(&user, Path::new("perf"), later).args(["bin/app", "0.1"]).bytes();
        assert_eq!(user.shell("stat -c %h bin/app"), "2\n");
        if change == "true" { import(&user, "").assert_split() } else { assert_unnamed(&import(&user, ""), "") }
    }
}

#[test]
fn any_other_link_may_hide_a_change_and_the_message_has_the_remedy() {
    let Some(user) = recorded("", "-z") else { return };
    user.shell("ln bin/app link");
    assert_unnamed(&import(&user, ""), "pass --sysroot /");
    import(&user, "--sysroot /").assert_split();
}

#[test]
fn a_program_rebuilt_while_perf_recorded_is_not_named() {
    let Some(user) = recorded("", "") else { return };
    // perf reads build ids when it ends, and so stores that of the new file.
    fs::write(user.path("run"), "bin/app 0.3; mv other bin/app").unwrap();
    perf_record(&user, "-e cpu-clock -g", Path::new("sh"), "run");
    assert_unnamed(&import(&user, ""), "was replaced during the recording");
}

#[test]
fn with_no_build_ids_another_machines_recording_gets_no_names_from_this_one() {
    let Some(user) = recorded("", "--no-buildid") else { return };
    import(&user, "").assert_split();
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap().replace('\n', "\0");
    let mut bytes = fs::read(user.path("perf.data")).unwrap();
    let places: Vec<_> = memchr::memmem::find_iter(&bytes, &release).collect();
    places.into_iter().for_each(|at| bytes[at] = b'2');
    fs::write(user.path("perf.data"), bytes).unwrap();
    let foreign = import(&user, "");
    assert_unnamed(&foreign, "is not known to be from this machine");
    assert!(
        foreign.samples.iter().flat_map(|seen| &seen.stack).all(|name| name.contains("+0x") || name.starts_with('[')),
        "{foreign}"
    );
    assert!(user.trace_rs("convert -i perf.data -o x.dat --sysroot absent").failure().contains("cannot search absent"));
}
