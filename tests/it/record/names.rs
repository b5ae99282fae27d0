//! Names from each linker, form of debug information and language.

use std::process::Command;

use super::programs::{Running, User, may_sample};
use super::recorded::{Recorded, Recorder};
use crate::support::{Run, testdata, tool};

const INLINED: &str = "main;inline_host;inlined_middle;inlined_leaf";

fn record(user: &User, flags: &str) -> Recorded {
    Recorded::by(&mut user.trace_rs(&format!("perf {flags} -- ./app 0.3")))
}

#[test]
fn each_linker_gives_the_same_stacks_and_names_its_stubs() {
    for (linker, program) in [("bfd", "ld.bfd"), ("lld", "ld.lld"), ("mold", "ld.mold")] {
        for position in ["-fPIE -pie", "-fno-pie -no-pie -Wl,-z,now"] {
            let (user, flags) = (User::this(), format!("-fuse-ld={linker} {position} -fno-builtin"));
            let Some(_) = tool(program).and_then(|_| user.compile("app", "split.c", &flags)) else { continue };
            record(&user, "").assert_split();
            user.compile("app", "stubs.c", &flags);
            let recorded = record(&user, "");
            assert!(recorded.cpu().any(|seen| seen.has("main;caller;labs@plt")), "{flags}\n{recorded}");
            recorded.assert_rooted();
        }
    }
}

#[test]
fn each_form_of_debug_information_gives_inline_frames_and_lines() {
    let by_id = "id=$(readelf -n app | sed -n 's/.*Build ID: \\(..\\)/\\1\\//p'); mkdir -p debug/.build-id/${id%/*}; \
                 objcopy --only-keep-debug app debug/.build-id/$id.debug; strip app";
    let linked = "objcopy --only-keep-debug app app.dbg; objcopy -S --add-gnu-debuglink=app.dbg app";
    for (flags, needs, afterwards) in [
        ("-gdwarf-4", "cc", ""),
        ("-flto", "cc", ""),
        ("-gsplit-dwarf", "cc", ""),
        ("-gsplit-dwarf -gdwarf-4", "dwp", "dwp -e app; rm *.dwo"),
        ("-gz=zlib", "cc", ""),
        ("", "objcopy", "objcopy --compress-debug-sections=zlib-gnu app"),
        ("", "objcopy", "objcopy --compress-debug-sections=zstd app"),
        ("", "dwz", "cp app twin; dwz -m common.debug app twin"),
        ("", "readelf", by_id),
        ("", "objcopy", &format!("{linked}; mv app.dbg debug")),
        ("-Wl,--build-id=none", "objcopy", &format!("{linked}; mkdir .debug; mv app.dbg .debug")),
    ] {
        let user = User::this();
        let Some(_) = tool(needs).and_then(|_| user.compile("app", "inlines.c", flags)) else { continue };
        user.shell(&format!("mkdir debug; {afterwards}"));
        let recorded = record(&user, "--debug-dir debug");
        recorded.assert_share_of(&format!("{flags} {afterwards}"), 100.0, |seen| seen.has(INLINED));
        let seen = recorded.cpu().find(|seen| seen.stack.last().unwrap() == "inlined_leaf").unwrap();
        let frames = recorded.profile.frames(seen.sample.stack).take(4);
        let places: Vec<_> = frames.map(|frame| (frame.file.unwrap().ends_with("/inlines.c"), frame.line)).collect();
        assert_eq!(places, [(true, 4), (true, 5), (true, 6), (true, 10)], "{flags} {afterwards}");
    }
}

#[test]
fn mini_debug_info_names_a_stripped_program() {
    let user = User::this();
    let Some(_) = tool("xz").and_then(|_| user.compile("app", "split.c", "")) else { return };
    user.shell("objcopy --only-keep-debug app mini; strip -g mini; xz mini; strip app");
    user.shell("objcopy --add-section .gnu_debugdata=mini.xz app; rm mini.xz");
    record(&user, "").assert_split();
}

#[test]
fn another_builds_debug_file_is_not_used_and_the_summary_gives_the_remedy() {
    for flags in ["", "-Wl,--build-id=none"] {
        let user = User::this();
        let Some(_) = user.compile("app", "split.c", flags) else { return };
        user.compile("other", "split.c", &format!("{flags} -Dhot60=wrong"));
        user.shell("objcopy --only-keep-debug app app.debug; objcopy -S --add-gnu-debuglink=app.debug app");
        user.shell("objcopy --only-keep-debug other app.debug");
        let recorded = record(&user, "");
        recorded.assert_never("wrong");
        recorded.assert_share_of("offsets", 100.0, |seen| seen.stack.iter().any(|name| name.starts_with("app+0x")));
        for text in [recorded.said, user.trace_rs("top").text()] {
            assert!(text.contains("/app: install the debug symbols, or point --debug-dir at them"), "{text}");
        }
    }
}

#[test]
fn debuginfod_is_asked_only_on_request() {
    let user = User::this();
    let Some(_) = user.compile("app", "inlines.c", "") else { return };
    user.shell(
        "objcopy --only-keep-debug app served; strip app; mkdir bin
         printf '#!/bin/sh\\necho \"$@\" >>asked; echo served' >bin/debuginfod-find; chmod +x bin/*",
    );
    let path = format!("{}:{}", user.path("bin").display(), std::env::var("PATH").unwrap());
    let record = |flags| Recorded::by(user.trace_rs(&format!("perf {flags} -- ./app 0.3")).env("PATH", &path));
    record("").assert_never("inline");
    assert!(!user.path("asked").exists());
    record("--debuginfod").assert_shares(&[(INLINED, 100.0)]);
}

#[test]
fn cpp_names_stay_whole() {
    let user = User::this();
    let Some(_) = user.compile("app", "closures.cpp", "") else { return };
    let (recorded, third) = (record(&user, ""), 100.0 / 3.0);
    recorded.assert_shares(&[
        ("main;holder<std::function<int (int)> >(double)", third),
        ("main;(anonymous namespace)::hidden(double)", third),
        ("main;main::{lambda(double)#1}::operator()(double) const", third),
    ]);
}

#[test]
fn rust_names_are_demangled_however_long_and_stay_one_folded_frame() {
    let (user, Some(()), Some(rustc)) = (User::this(), may_sample(), tool("rustc")) else { return };
    let flags = "-O -g -Csymbol-mangling-version=v0 --edition=2024 -o".split(' ');
    Command::new(rustc).args(flags).arg(user.path("app")).arg(testdata("workloads/generics.rs")).bytes();
    assert!(user.shell("nm app").lines().any(|line| line.contains("4spin") && line.len() > 1024));
    let recorded = record(&user, "");
    let is_long = |name: &String| name.starts_with("generics::spin::<generics::AStructure") && name.len() > 2000;
    assert!(recorded.percent(|seen| seen.stack.iter().any(is_long)) > 20.0, "{recorded}");
    assert!(recorded.percent(|seen| seen.stack.contains(&"generics::spin::<[u8; 2]>".into())) > 20.0, "{recorded}");
    recorded.assert_never("_R");
    let folded = user.trace_rs("convert --to folded").text();
    assert!(
        folded.split(';').any(|frame| frame.starts_with("generics::spin::<[u8") && frame.contains("2]>")),
        "{folded}"
    );
}

#[test]
fn go_programs_with_and_without_their_symbols() {
    let (Some(()), Some(go)) = (may_sample(), tool("go")) else { return };
    let older = cfg!(target_arch = "x86_64").then_some([("386", ""), ("386", "-s -w")]);
    for (arch, flags) in [("", ""), ("", "-s -w")].into_iter().chain(older.into_iter().flatten()) {
        let (user, cache) = (User::this(), concat!(env!("CARGO_TARGET_TMPDIR"), "/go"));
        let mut build = user.command(&go);
        build
            .args(["build", "-o", "app", "-ldflags", flags])
            .arg(testdata("workloads/spin.go"))
            .env("GOCACHE", cache)
            .env("GOARCH", arch)
            .bytes();
        let target = Running::busy(&mut user.command("./app"));
        let recorded = Recorder::attach(&user, target.pid()).wait_for(400).stop();
        let spinning = recorded.percent(|seen| seen.has("main.(*counter).spin"));
        let whole = recorded.percent(|seen| seen.has("runtime.main;main.main;main.outer;main.(*counter).spin"));
        assert!(spinning > 70.0 && whole > spinning - 2.0, "{flags}: {spinning} {whole}\n{recorded}");
        assert!(recorded.percent(|seen| seen.has("[truncated]")) < 5.0, "{recorded}");
    }
}
