//! Profiles and user addresses.

use trace_rs::profile::SymbolLine;

use super::crafted::V::{B, N};
use super::crafted::{Crafted, longs};
use super::report;
use crate::made;
use crate::support::{Run, scratch};

#[test]
fn a_sample_has_a_line_for_each_frame() {
    let folder = scratch();
    let file =
        made::profile(&folder.path().join("trace.dat"), &[("worker", "[truncated]|?|parse>next_token|k:read", 1)]);
    let expected = "cpus=2
          worker-700   [000] .....     5.000000: cpu_sample:           tgid=700 ip=0xffffffff81000408 period=1000000
\t=> read+0x8 ([kernel.kallsyms]) at app.c:40
\t=> next_token (inlined) at app.c:30
\t=> parse+0x8 (/opt/my app/app) at app.c:30
\t=> 0x400208 (/opt/my app/app+0x208) at app.c:20
\t=> [truncated]
";
    assert_eq!(report(&file, &[]).text(), expected);
    assert_eq!(report(&file, &["-N"]).text().lines().count(), 2);
}

#[test]
fn a_thread_has_the_name_that_it_had_at_the_time() {
    let folder = scratch();
    let file = folder.path().join("trace.dat");
    let mut writer = made::profile_writer(&file);
    made::add_stacks(&mut writer, &[("shell", "main", 600)]);
    writer.thread(made::START + 250 * made::PERIOD, made::PID, made::PID, "compiler");
    writer.finish().unwrap();
    for flags in [&[][..], &["--align-ts"]] {
        let text = report(&file, flags).text();
        assert_eq!(["shell-700", "compiler-700"].map(|task| text.matches(task).count()), [250, 350]);
    }
    for (name, count) in [("shell", 250), ("compiler", 350)] {
        assert_eq!(report(&file, &["--comm", name]).text().matches(" cpu_sample: ").count(), count);
    }
}

#[test]
fn user_stacks_and_uprobes_are_named_through_pid_symbols() {
    let mut trace = Crafted::new();
    let line = |function, start, near| SymbolLine { file: "/bin/app", function, start, near };
    trace
        .metadata
        .options
        .push(SymbolLine::to_option(7, vec![line("leaf", 0x1000, 0x1000), line("main", 0x2000, 0x2010)]));
    let stack = trace.format("ftrace:user_stack", "u32 tgid:8, unsigned long caller[8]:64", r#""u""#);
    let probe = trace.format(
        "uprobes:left",
        "unsigned long __probe_func:8, unsigned long __probe_ret_ip:8",
        r#""(%lx <- %lx)", REC->__probe_func, REC->__probe_ret_ip"#,
    );
    trace.event(stack, &[N(7), B(&longs(&[0x1000, 0x2010, 0x3000]))]);
    trace.numbers(probe, &[0x1000, 0x2010]);
    trace.pid = 8;
    trace.numbers(probe, &[0x1000, 0x2010]);
    let stack = "\t=> leaf+0x0 (/bin/app)\n\t=> main+0x10 (/bin/app)\n\t=> 0x3000";
    assert_eq!(trace.finish().bodies(&[]), [stack, "(leaf+0x0 <- main+0x10)", "(1000 <- 2010)"]);
}
