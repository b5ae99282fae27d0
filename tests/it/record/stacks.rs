//! Stacks that are deep, interrupted or short of unwind information.

use super::programs::{User, may_sample, workload};
use super::recorded::{Recorded, Seen, launch};
use crate::support::{Run, testdata, trace_rs};

fn is_whole(seen: &Seen, recursion: &str, depth: usize) -> bool {
    seen.has(&format!("main;{recursion}")) && seen.count(recursion) == depth && seen.has(&format!("{recursion};bottom"))
}

#[test]
fn deep_stacks_are_whole() {
    for (name, flags, depth, size) in [
        ("deep", "", 500, "small"),
        ("deep-nofp", "", 500, "small"),
        ("deep", "", 100, "large"),
        ("deep", "--stack-size 65528", 2000, "small"),
        ("deep-nofp", "--stack-size 65528", 2000, "small"),
    ] {
        let Some(program) = workload(name) else { return };
        let recorded = launch(flags, &program, &format!("0.4 {depth} {size}"));
        recorded.assert_share_of(name, 100.0, |seen| is_whole(seen, &format!("recurse_{size}"), depth));
        recorded.assert_rooted();
    }
}

#[test]
fn a_cut_stack_is_marked_and_gets_no_invented_caller() {
    for (name, flags, arguments) in [
        ("deep-nofp", "", "100 large"),
        ("deep", "", "500 large"),
        ("deep-nofp", "--stack-size 1024", "100 small"),
        ("deep", "--stack-size 0", "500 small"),
    ] {
        let (user, Some(program)) = (User::this(), workload(name)) else { return };
        let recorded =
            Recorded::by(user.trace_rs(&format!("perf {flags} --")).arg(program).arg("0.3").args(arguments.split(' ')));
        recorded.assert_shares(&[("bottom", 100.0)]);
        for seen in recorded.cpu().filter(|seen| seen.has("bottom")) {
            let callers: Vec<_> = seen.stack.iter().take_while(|name| *name != "bottom").collect();
            assert!(
                callers[0] == "[truncated]" && callers[1..].iter().all(|name| name.starts_with("recurse_")),
                "{callers:?}"
            );
        }
        let share = format!("{:.1}% of stacks truncated", recorded.percent(|seen| seen.has("[truncated]")));
        let remedy = "record with a larger --stack-size";
        for text in [recorded.said, user.trace_rs("top").text(), user.trace_rs("dump --summary").text()] {
            assert!(text.contains(&share) && text.contains(remedy), "{text}");
        }
    }
}

#[test]
fn a_leaf_without_a_frame_keeps_its_caller_and_frame_pointers_stand_in_for_tables() {
    let no_tables = "-g0 -fno-asynchronous-unwind-tables -fno-unwind-tables -mno-omit-leaf-frame-pointer";
    for flags in ["-momit-leaf-frame-pointer", no_tables, "-fomit-frame-pointer -fno-asynchronous-unwind-tables"] {
        let user = User::this();
        let Some(_) = user.compile("app", "split.c", &format!("-fno-omit-frame-pointer {flags}")) else { return };
        Recorded::by(&mut user.trace_rs("perf -- ./app 0.4")).assert_split();
    }
}

#[test]
fn with_neither_tables_nor_frame_pointers_a_stack_is_cut() {
    let user = User::this();
    let Some(_) = user.compile("app", "split.c", "-g0 -fno-asynchronous-unwind-tables -fno-unwind-tables") else {
        return;
    };
    let recorded = Recorded::by(&mut user.trace_rs("perf -- ./app 0.3"));
    recorded.assert_shares(&[("hot60", 60.0)]);
    assert!(
        recorded.cpu().all(|seen| !seen.has("hot60") || seen.has("[truncated];hot60") || seen.has("outer;hot60")),
        "{recorded}"
    );
}

#[test]
fn through_a_signal_handler() {
    for (name, arguments) in
        [("signals", "0.3"), ("signals-nofp", "0.3"), ("signals", "0.3 alt"), ("signals-nofp", "0.3 alt")]
    {
        let Some(program) = workload(name) else { return };
        let recorded = launch("", &program, arguments);
        let handled: Vec<_> = recorded.cpu().filter(|seen| seen.has("on_signal;in_handler")).collect();
        assert!(handled.len() > 100, "{recorded}");
        // A sample only copies the stack that is in use.
        let may_be_cut =
            |seen: &Seen| arguments.ends_with("alt") && seen.stack[0] == "[truncated]" && !seen.has("main");
        assert!(
            handled.iter().all(|seen| seen.has("main;interrupted") && seen.is_rooted() || may_be_cut(seen)),
            "{recorded}"
        );
    }
}

#[test]
fn a_cargo_build_is_rooted() {
    let (user, Some(())) = (User::this(), may_sample()) else { return };
    std::fs::copy(testdata("workloads/collections.rs"), user.path("main.rs")).unwrap();
    let manifest = "[package]\nname = 'app'\nedition = '2024'\n[[bin]]\nname = 'app'\npath = 'main.rs'\n[workspace]\n";
    std::fs::write(user.path("Cargo.toml"), manifest).unwrap();
    let mut record = trace_rs(["perf", "--", env!("CARGO"), "build", "--release", "--offline", "--quiet"]);
    let recorded = Recorded::by(record.args(["--target-dir", "target"]).current_dir(&user.folder));
    assert!(
        recorded.cpu().any(|seen| seen.stack.iter().any(|name| name.starts_with("rustc_interface::"))),
        "{recorded}"
    );
    // rustc's front end runs under one frame of half a megabyte, which is more than a sample can carry.
    let is_in_front_end = |seen: &Seen| seen.stack[1].starts_with("rustc_interface::interface::run_compiler");
    assert!(recorded.percent(|seen| seen.stack[0] != "[truncated]" || is_in_front_end(seen)) >= 97.0, "{recorded}");
    assert!(recorded.percent(|seen| !seen.has("[truncated]")) >= 80.0, "{recorded}");
}
