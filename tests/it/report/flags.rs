//! The flags that trace-cmd lacks or gets wrong, and how the command behaves towards its surroundings.

use std::io::Read;
use std::process::{Command, Stdio};

use super::crafted::Crafted;
use super::crafted::V::{B, N};
use super::differences::entries;
use super::{recorded, report};
use crate::support::{Run, scratch, tool, trace_rs};

#[test]
fn from_and_to_cut_at_times_that_the_report_shows() {
    let file = recorded("x86_64-6.12-sched-irq.v7-zlib");
    let all = report(&file, &["-N"]).text();
    let all = &entries(&all)[1..];
    let time = |index: usize| all[index].head.rsplit(' ').next().unwrap().trim_end_matches(':');
    for (first, last) in [(0, 0), (700, 1900), (2000, all.len() - 1)] {
        let part = report(&file, &["-N", "--from", time(first), "--to", time(last)]).text();
        let expected = (0..all.len()).filter(|&index| (time(first)..=time(last)).contains(&time(index)));
        assert!(entries(&part)[1..].iter().eq(expected.map(|index| &all[index])));
    }
    assert!(report(&file, &["--from", "2", "--to", "1"]).failure().contains("later than"));
    assert!(report(&file, &["--from", "soon"]).failure().contains("--from"));
}

#[test]
fn time_flags_and_cpu_apply_to_every_buffer() {
    let mut trace = Crafted::new();
    let id = trace.format("test:tick", "", r#""""#);
    let (top, instance) = (trace.buffer, trace.writer.add_buffer("side", "local", 4096).unwrap());
    for (buffer, cpu) in [(instance, 1), (top, 0), (top, 1)] {
        (trace.buffer, trace.cpu) = (buffer, cpu);
        trace.numbers(id, &[]);
    }
    let made = trace.finish();
    let times = |flags: &[&str]| -> Vec<String> {
        let text = report(&made.path, flags).text();
        entries(&text)[1..].iter().map(|entry| entry.head.rsplit(' ').next().unwrap().into()).collect()
    };
    assert_eq!(times(&["--cpu", "1"]), ["1.000001:", "1.000003:"]);
    assert_eq!(times(&["--align-ts"]), ["0.000000:", "0.000001:", "0.000002:"]);
    assert_eq!(times(&["--ts-offset", "-1000"]), ["1.000000:", "1.000001:", "1.000002:"]);
    let expected = format!(
        "List of CPUs in {} with data:\n  0\tFirst event:    1.000002\tLast event:    1.000002\n",
        made.path.display()
    );
    assert!(report(&made.path, &["--first-event", "--last-event", "--align-ts"]).text().starts_with(&expected));
    let twice = |flag: &[&str]| report(&made.path, flag).arg("-i").arg(&made.path).text().matches(" tick:").count();
    assert_eq!([twice(&[]), twice(&["--cpu", "0"]), twice(&["--pid", "999"])], [6, 2, 0]);
}

#[test]
fn a_loss_is_shown_after_a_long_gap_too() {
    let mut trace = Crafted::new();
    let id = trace.format("test:tick", "", r#""""#);
    trace.numbers(id, &[]);
    trace.lose(17);
    trace.time += 1 << 40;
    trace.numbers(id, &[]);
    assert!(report(&trace.finish().path, &[]).text().contains("\nCPU:0 [17 EVENTS DROPPED]\n"));
}

#[test]
fn ts_check_warns_where_time_goes_backwards() {
    let mut trace = Crafted::new();
    let id = trace.format("test:tick", "", r#""""#);
    trace.numbers(id, &[]);
    trace.time -= 5000;
    trace.numbers(id, &[]);
    let warning = report(&trace.finish().path, &["--ts-check"]).outcome().stderr;
    assert!(String::from_utf8_lossy(&warning).contains("cpu 0 went backwards: 1000001000 to 999997000 delta: -4000"));
}

#[test]
fn listings_describe_the_file() {
    let file = recorded("s390x-6.1-dropped.v7-zstd");
    assert!(report(&file, &["-e"]).text().starts_with("file is big endian and host is "));
    assert!(report(&file, &["-p"]).text().starts_with("file page size is 4096, "));
    assert!(report(&file, &["--events"]).text().contains("\nsystem: sched\n"));
    let extent = trace_rs::Trace::open(&file).unwrap().buffers()[0].cpus[0];
    assert!(
        report(&file, &["--stat"]).text().contains(&format!("CPU0 data recorded at offset={:#x}\n", extent.offset))
    );
    assert_eq!(report(&file, &["--check-events"]).text(), "");
    assert!(report(&recorded("x86_64-6.12-rt-latency-wakeup.v7-zstd"), &["--uname"]).text().lines().count() == 3);
}

#[test]
fn kallsyms_can_come_from_another_file() {
    let mut trace = Crafted::new();
    let id = trace.format("test:at", "unsigned long ip:8", r#""%ps", REC->ip"#);
    trace.numbers(id, &[0x1010]);
    let (made, folder) = (trace.finish(), scratch());
    let symbols = folder.path().join("kallsyms");
    std::fs::write(&symbols, "1000 T mine\r\n2000 T end\r\n").unwrap();
    assert_eq!(made.bodies(&["--kallsyms", symbols.to_str().unwrap()]), ["mine"]);
}

#[test]
fn a_flag_or_option_that_we_lack_is_refused_by_name() {
    let file = recorded("x86_64-6.12-marker.v7-zstd");
    for flags in [&["--profile"][..], &["--boundary"], &["-G"], &["-O", "colour"]] {
        assert!(report(&file, flags).failure().contains(flags.last().unwrap()));
    }
}

#[test]
fn the_text_does_not_depend_on_the_number_of_threads() {
    let mut trace = Crafted::new();
    let wakeup = trace.format("sched:sched_wakeup", "char comm[16]:16, pid_t pid:4, int prio:4", r#""w""#);
    for pid in 1000..41_000 {
        // Each task is named by its own second event, and so is known from its third.
        for (name, woken) in [("other", 7), ("learned", pid), ("later", pid)] {
            trace.pid = pid as u32;
            trace.event(wakeup, &[B(name.as_bytes()), N(woken), N(-1)]);
        }
    }
    let made = trace.finish();
    let text = report(&made.path, &[]).env("TRACE_RS_THREADS", "1").text();
    assert!(text == report(&made.path, &[]).env("TRACE_RS_THREADS", "5").text());
    assert_eq!(["<...>-", "learned-", " [-1]\n"].map(|part| text.matches(part).count()), [80_000, 40_000, 120_000]);
}

#[test]
fn damage_costs_only_its_page_and_fails_the_command() {
    let (file, folder) = (recorded("x86_64-6.12-sched-irq.v7-none"), scratch());
    let page = trace_rs::Trace::open(&file).unwrap().buffers()[0].cpus[1].offset as usize + 4096;
    let mut bytes = std::fs::read(&file).unwrap();
    bytes[page + 8..page + 11].fill(0xff);
    let damaged = folder.path().join("damaged.dat");
    std::fs::write(&damaged, bytes).unwrap();
    let (whole, output) = (report(&file, &[]).text().lines().count(), report(&damaged, &[]).outcome());
    assert!((whole - 200..whole).contains(&String::from_utf8_lossy(&output.stdout).lines().count()));
    assert!(report(&damaged, &[]).failure().contains("CPU 1"));
}

#[test]
fn it_reads_standard_input_and_a_closed_pipe_is_a_quiet_success() {
    let file = recorded("x86_64-6.12-kstack.v7-zstd");
    let mut command = trace_rs(["report", "-"]);
    let mut child = command
        .stdin(std::fs::File::open(file).unwrap())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut start = [0; 5];
    child.stdout.take().unwrap().read_exact(&mut start).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((&start, output.status.success(), &output.stderr[..]), (b"cpus=", true, &b""[..]));
}

#[test]
fn control_characters_are_escaped_on_a_terminal_only() {
    let mut trace = Crafted::new();
    let id = trace.format("test:say", "char text[16]:16", r#""%s", REC->text"#);
    trace.event(id, &[B(b"\x1b[2Jhi")]);
    let made = trace.finish();
    assert_eq!(made.bodies(&[]), ["\x1b[2Jhi"]);
    let Some(script) = tool("script") else { return };
    let mut command = Command::new(script);
    command.args(["-qec", r#""$PROGRAM" report "$FILE""#, "/dev/null"]).stdin(Stdio::null());
    let text = command.env("PROGRAM", env!("CARGO_BIN_EXE_trace-rs")).env("FILE", &made.path).text();
    assert!(text.contains("\\x1b[2Jhi") && !text.contains('\x1b'), "{text}");
}

#[test]
fn raw_takes_a_system_and_an_event() {
    let file = recorded("x86_64-6.12-date.v7-zstd");
    let text = report(&file, &["-r", "sched/sched_switch"]).text();
    assert!(text.contains(" prev_comm=") && text == report(&file, &["-r", "sched_switch"]).text());
}

#[test]
fn a_latency_trace_says_that_it_cannot_be_filtered() {
    let file = recorded("x86_64-6.12-rt-latency-wakeup.v7-zstd");
    let whole = report(&file, &[]).outcome();
    for flags in [["--from", "1"], ["--pid", "9"], ["--cpu", "0"]] {
        let output = report(&file, &flags).outcome();
        assert!(whole.stderr.is_empty() && output.stdout == whole.stdout);
        assert!(String::from_utf8_lossy(&output.stderr).contains("nothing is filtered"));
    }
}
