//! `convert --symbolize`, on recordings of the workload `calls` from another machine.

use crate::record::programs::User;
use crate::support::{Run, testdata};

/// A folder with the recordings and their sysroot.
fn fixtures() -> User {
    let user = User::this();
    user.command("cp").arg("-r").arg(testdata("ftrace/.")).arg(".").bytes();
    user
}

/// Names a recording's addresses into `trace.dat`, and gives what was said.
fn symbolize(user: &User, arguments: &str) -> String {
    let output = user.trace_rs(&format!("convert --symbolize -o trace.dat {arguments}")).outcome();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn user_stacks_get_their_known_names_and_keep_them_without_the_binary() {
    let user = fixtures();
    let said = symbolize(&user, "-i stacks.dat --sysroot sysroot");
    assert!(said.contains("/libc.so.6: it is not under the sysroot"), "{said}");
    user.shell("rm -r sysroot");
    let folded = user.trace_rs("convert --to folded").text();
    let count = |path| folded.lines().find(|line| line.contains(path)).map(|line| line.rsplit(' ').next().unwrap());
    assert_eq!([count(";main;outer;often"), count(";main;outer;seldom")], [Some("30"), Some("10")], "{folded}");
    let report = user.trace_rs("report").text();
    assert_eq!([report.matches("often+0x").count(), report.matches("outer+0x").count()], [30, 40]);
    assert!(user.trace_rs("top").text().contains(" seldom\n"));
    assert!(user.trace_rs("dump --options").text().contains("\n/in/calls often "));
}

#[test]
fn a_uprobes_address_is_named() {
    let user = fixtures();
    assert!(symbolize(&user, "-i uprobe.dat --sysroot sysroot").contains("named 1 of 1 "));
    assert_eq!(user.trace_rs("report").text().matches("seldom+0x0").count(), 10);
}

#[test]
fn no_binary_is_used_unless_it_is_vouched_for_and_fits() {
    let user = fixtures();
    let said = symbolize(&user, "-i stacks.dat");
    assert!(said.contains("named 0 of ") && said.contains("is not known to be from this machine"), "{said}");
    user.command("cp").arg(env!("CARGO_BIN_EXE_trace-rs")).arg("sysroot/in/calls").bytes();
    let said = symbolize(&user, "-i stacks.dat --sysroot sysroot");
    assert!(said.contains("named 0 of ") && said.contains("/in/calls: its segments do not fit"), "{said}");
}

#[test]
fn a_recording_without_maps_is_refused() {
    let mut convert = crate::support::trace_rs(["convert", "--symbolize", "--to", "folded", "-i"]);
    assert!(convert.arg(testdata("traces/x86_64-6.12-kstack.v7-zstd.dat")).failure().contains("--proc-map"));
}
