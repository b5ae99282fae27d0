//! `dump` and `lookup`.

use std::process::Command;

use crate::made::{self, PID};
use crate::support::{Run, all_traces, peer, scratch, tool, trace_rs};

#[test]
fn dump_prints_what_trace_cmd_prints() {
    let Some(stock) = peer("trace-cmd") else { return };
    let each = "--head-page --head-event --ftrace-events --systems --events --kallsyms --printk --cmd-lines --options --flyrecord --clock --strings --sections --modules";
    // trace-cmd takes a version 6 file that has no events for a broken one.
    for path in all_traces().into_iter().filter(|path| !path.ends_with("x86_64-6.12-empty.v6.dat")) {
        let small = path.starts_with(env!("CARGO_MANIFEST_DIR")) && !path.to_string_lossy().contains("shared");
        for flag in ["--summary", "--all", "--validate"].into_iter().chain(each.split(' ').filter(|_| small)) {
            let (expected, ours) = (
                Command::new(&stock).args(["dump", flag]).arg(&path).text(),
                trace_rs(["dump", flag]).arg(&path).text(),
            );
            let difference = expected.lines().zip(ours.lines()).find(|(expected, ours)| expected != ours);
            assert!(ours == expected, "{path:?} {flag}: {difference:?}");
        }
    }
}

#[test]
fn options_show_pid_symbols_line_by_line() {
    let folder = scratch();
    let path = made::profile(&folder.path().join("p.dat"), &[("app", "main|f(int, char)>inlined|?|k:read", 2)]);
    let payload = "2bc 2\n/opt/my\\040app/app main 400100 400108\n/opt/my\\040app/app f(int,\\040char) 400200 400208\n";
    let text = trace_rs(["dump", "--options"]).arg(&path).text();
    assert!(text.contains(&format!("[Option PID_SYMBOLS, {} bytes]\n{payload}", payload.len() + 1)), "{text}");
    assert!(text.contains("2bc 1 /opt/my\\040app/app\n400000 800000 /opt/my\\040app/app\n"), "{text}");
    assert!(trace_rs(["dump", "--kallsyms"]).arg(&path).text().contains("ffffffff81000400 t read\n"));
    let summary = trace_rs(["dump"]).arg(&path).text();
    assert!(
        summary.contains("2 samples, 0 lost (0.0%), 0.0% of stacks truncated, 25.0% of frames unnamed"),
        "{summary}"
    );
}

#[test]
fn stock_trace_cmd_reads_a_profile_and_we_read_what_it_makes_of_it() {
    let folder = scratch();
    let path =
        made::profile(&folder.path().join("p.dat"), &[("app", "main|work>inner|k:read", 2), ("a b", "main|rest", 1)]);
    let folded = |path: &std::path::Path| trace_rs(["convert", "--to", "folded", "-o", "-", "-i"]).arg(path).text();
    let expected = "a b;main;rest 1\napp;main;work;inner;read 2\n";
    for stock in [tool("trace-cmd"), peer("trace-cmd")].into_iter().flatten() {
        let stock = |args: &str| {
            let output = Command::new(&stock).args(args.split(' ')).current_dir(&folder).outcome();
            assert!(output.status.success(), "{args}: {output:?}");
            (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
        };
        assert!(stock("dump --validate p.dat").0.contains("is a valid"));
        let (text, errors) = stock("report p.dat");
        assert_eq!(errors, "");
        assert!(
            text.contains(
                "5.001000: cpu_sample:           read <- inner <- work <- main (ip=0xffffffff81000308 period=1000000)"
            ),
            "{text}"
        );
        stock("convert -i p.dat -o six.dat --file-version 6 --compression none");
        stock("convert -i six.dat -o seven.dat");
        assert_eq!(
            trace_rs(["report", "seven.dat"]).current_dir(&folder).text(),
            trace_rs(["report"]).arg(&path).text()
        );
        // Its split drops the tables, and the names are what remains.
        stock("split -r -e 9 -i p.dat -o cut");
        assert_eq!(folded(&folder.path().join("cut.0001")), expected);
    }
    assert_eq!(folded(&path), expected);
}

#[test]
fn lookup_names_an_address_or_says_what_is_known() {
    let folder = scratch();
    let path = made::profile(&folder.path().join("p.dat"), &[("app", "main|work>inner", 1), ("worker", "main", 1)]);
    let lookup = |pid: u32, addresses: &[&str]| {
        let mut command = trace_rs(["lookup", "--pid", &pid.to_string(), "-i"]);
        command.arg(&path).args(addresses);
        command
    };
    let expected =
        "0x400208 work+0x8 /opt/my app/app start=0x400200\n0x400108 main+0x8 /opt/my app/app start=0x400100\n";
    assert_eq!(lookup(PID, &["400208", "0x400108"]).text(), expected);
    assert_eq!(lookup(PID + 1, &["400208", "0x400108"]).text(), expected);
    let unknown = lookup(PID, &["400209", "1"]).outcome();
    assert_eq!((unknown.status.code(), &unknown.stdout[..]), (Some(1), &b"0x400209 ? /opt/my app/app\n0x1 ? ?\n"[..]));
    assert!(lookup(9, &["1"]).failure().contains("has no process 9"));
    assert!(lookup(PID, &["xyz"]).failure().contains("hexadecimal"));
}
