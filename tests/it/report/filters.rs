//! Filters, where their meaning is that of C or of the kernel and not that of trace-cmd.

use super::crafted::V::{B, N};
use super::crafted::{Crafted, Made, TEXT, longs};
use super::report;
use crate::support::Run;

/// Four events, numbered by `n`, on CPUs 0 and 1 in turn.
fn four() -> Made {
    let mut trace = Crafted::new();
    trace.metadata.printk = b"0x10 : \"start\"\n".into();
    let fields = "u32 n:4, int i:4, unsigned long ip:8, char comm[16]:16, __data_loc char[] path:4";
    let id = trace.format("test:item", fields, r#""%u", REC->n"#);
    let rows =
        [(-4, TEXT + 0x1000, "bash", "/etc/a.conf"), (2, 0x10, "Bash", "/tmp/b"), (2, 0, "a+b", "a+b"), (9, 5, "", "")];
    for (n, (i, ip, comm, path)) in rows.into_iter().enumerate() {
        (trace.cpu, trace.pid) = (n as u32 % 2, if n == 3 { 8 } else { 7 });
        trace.event(id, &[N(n as i64), N(i), N(ip), B(comm.as_bytes()), B(format!("{path}\0").as_bytes())]);
    }
    trace.finish()
}

#[test]
fn conditions_mean_what_they_say() {
    let made = four();
    for (condition, expected) in [
        ("i < 0", "0"),
        ("i == -4", "0"),
        ("n == i", "2"),
        ("n + 1 == 2 || (n * 2) == 6", "13"),
        ("n == 0 || n == 1 && i == 2", "01"),
        ("n & 1", "13"),
        ("n & 2 == 2", "23"),
        ("!(n >= 1) || common_pid != 7", "03"),
        (r#"comm == "bash""#, "0"),
        ("comm == bash || comm == 'a+b'", "02"),
        (r#"comm != """#, "012"),
        (r#"comm =~ "^BA.h$""#, "01"),
        (r#"comm =~ "a+b""#, "2"),
        (r#"path !~ "\(etc\|tmp\)/[[:alpha:]]""#, "23"),
        (r#"path ~ "/[a-e]*.conf""#, "0"),
        ("comm == path", "23"),
        (r#"ip == "first" || ip == "start" || ip == "0x5""#, "013"),
        (r#"CPU == 1 && COMM == "task""#, "1"),
        ("missing == 0 || n == 3", "3"),
    ] {
        assert_eq!(made.bodies(&["-F", &format!("item: {condition}")]).concat(), expected, "{condition}");
    }
}

#[test]
fn a_filter_works_before_or_after_its_file_and_v_excludes() {
    let made = four();
    let after = report(&made.path, &[]).args(["-F", "test/IT.*: n > 0", "-v", "-F", "item: n == 2"]).text();
    assert_eq!(after, report(&made.path, &["-F", "test: n == 1", "-F", "item: n == 3"]).text());
    assert_eq!(after.lines().count(), 3);
    assert_eq!(made.bodies(&["--pid", "8"]), ["3"]);
    assert_eq!(made.bodies(&["--comm", "nobody"]), [""; 0]);
}

#[test]
fn a_bad_filter_says_what_is_wrong() {
    let made = four();
    for (filter, message) in [
        ("nothing", "no event or system \"nothing\""),
        ("item: n ==", "expected a value"),
        ("item: n = 1", "expected an operator before `=`"),
        ("item: comm == 5", "compared with a number"),
        ("item: comm < \"a\"", "does not work on strings"),
        ("item: comm =~ \"\\(\"", "not a valid pattern"),
        ("item: comm == \"a", "quote is not closed"),
    ] {
        let error = report(&made.path, &["-T", "-F", filter]).failure();
        assert!(error.contains(message), "{filter}: {error}");
    }
    assert_eq!(report(&made.path, &["-T", "-F", "item: n > 1"]).text(), " 'item: n > 1'\n");
    let warning = report(&made.path, &["-F", "item: nn > 1"]).outcome().stderr;
    assert!(String::from_utf8_lossy(&warning).contains("field `nn`"));
}

#[test]
fn a_stack_follows_only_its_own_event() {
    let mut trace = Crafted::new();
    let [wanted, other] =
        ["wanted", "other"].map(|name| trace.format(&format!("test:{name}"), "", &format!("\"{name}\"")));
    let kernel = trace.format("ftrace:kernel_stack", "int size:8, unsigned long caller[]:0", r#""k""#);
    let user = trace.format("ftrace:user_stack", "", r#""user""#);
    // Enough rounds for each case to meet the edges of pages and chunks.
    for _ in 0..3000 {
        for id in [wanted, kernel, user, kernel, wanted, other, other, kernel, user, other, other] {
            trace.event(id, &[N(1), B(&longs(&[5]))]);
        }
    }
    let round = ["wanted", "<stack trace >\n=> 5", "user", "wanted"];
    assert!(trace.finish().bodies(&["-F", "wanted"]) == round.repeat(3000));
}

#[test]
fn a_loss_that_a_filter_hides_is_told_of() {
    let mut trace = Crafted::new();
    let [wanted, other] = ["wanted", "other"].map(|name| trace.format(&format!("test:{name}"), "", r#""""#));
    trace.lose(4);
    [other, other, wanted].into_iter().for_each(|id| trace.numbers(id, &[]));
    let output = report(&trace.finish().path, &["-F", "wanted"]).outcome();
    assert!(!String::from_utf8_lossy(&output.stdout).contains("DROPPED"));
    assert!(String::from_utf8_lossy(&output.stderr).contains("dropped"));
}
