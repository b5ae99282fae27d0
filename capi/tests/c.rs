//! The installed C library, used by a C and a C++ program under valgrind.

use std::path::Path;
use std::process::Command;

fn shell(script: &str, prefix: &Path) -> String {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).env("PREFIX", prefix).env("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig"));
    let output = command.env("LD_LIBRARY_PATH", prefix.join("lib")).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_header_is_that_of_the_code() {
    let mut made = Vec::new();
    let config = cbindgen::Config::from_file("cbindgen.toml").unwrap();
    cbindgen::Builder::new().with_config(config).with_src("src/lib.rs").generate().unwrap().write(&mut made);
    if std::env::var_os("UPDATE_HEADER").is_some() {
        std::fs::write("include/trace_rs.h", &made).unwrap();
    }
    assert!(made == std::fs::read("include/trace_rs.h").unwrap(), "run this test with UPDATE_HEADER=1");
}

#[test]
fn a_c_viewer_reads_events_samples_and_symbols_without_a_leak() {
    let prefix = tempfile::tempdir().unwrap();
    let run = |script: &str| shell(script, prefix.path());
    run("make -s install PROFILE=dev
         cc -std=c99 -Wall -Wextra -Werror examples/viewer.c $(pkg-config --cflags --libs trace-rs) -o $PREFIX/viewer
         c++ -std=c++17 -Wall -Werror tests/moves.cpp -I$PREFIX/include $PREFIX/lib/libtrace_rs.a -lpthread -ldl -lm -o $PREFIX/moves");
    let mut checked =
        "valgrind -q --error-exitcode=9 --leak-check=full --show-leak-kinds=definite --errors-for-leak-kinds=definite";
    if Command::new("valgrind").arg("--version").output().is_err() {
        assert!(std::env::var_os("CI").is_none(), "valgrind is missing, and no test may skip in CI");
        std::io::Write::write_all(
            &mut std::io::stderr(),
            b"SKIPPED the memory check of the C library: needs valgrind\n",
        )
        .unwrap();
        checked = "";
    }
    run(&format!("{checked} $PREFIX/moves ../testdata/traces/x86_64-6.12-kstack.v7-zstd.dat"));

    // These lines are those of trace-cmd report -t, in the viewer's layout.
    let text = run(&format!("{checked} $PREFIX/viewer ../testdata/traces/s390x-6.1-dropped.v7-zstd.dat"));
    assert_eq!(text.lines().count(), 372);
    assert!(
        text.contains("72711842562 ls-223 sched_switch: to gzip:224")
            && text.contains("72705403078 ls-223 sys_exit: NR 288 = -2"),
        "{text}"
    );

    let text = run(&format!("{checked} $PREFIX/viewer ../testdata/stored/profile-v1.dat 5005000000"));
    let expected = "5005000000 app-700 cpu_sample: cpu-clock\n\tinner (inlined) at work+8 in /opt/my app/app\n\
                    \twork at work+8 in /opt/my app/app\n\tmain at main+8 in /opt/my app/app\n5006000000 worker 1-701 cpu_sample: cpu-clock\n\tread\n";
    assert!(text.starts_with(expected), "{text}");
    assert!(run("$PREFIX/viewer Makefile 2>&1 || true").contains("this is text"));
}
