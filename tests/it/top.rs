//! `top`, on profiles and ftrace recordings whose truth is known.

use std::path::Path;

use serde_json::Value;
use trace_rs::format::{Encoder, Endian, Metadata};
use trace_rs::profile::{EventInfo, EventKind, Sample, StackId};
use trace_rs::write::{BufferId, Settings};

use crate::made::{self, PID};
use crate::support::{Run, scratch, testdata, tool, trace_rs};

const STACKS: [(&str, &str, u64); 4] = [
    ("app", "main|walk|walk|walk|leaf", 50),
    ("app", "main|walk", 10),
    ("io", "main|save>encode|k:write", 30),
    ("io", "[truncated]|leaf", 10),
];

fn top(path: &Path, flags: &str) -> Value {
    let mut command = trace_rs(["top", "--json"]);
    serde_json::from_slice(
        &command.arg(path).args(flags.split_whitespace()).current_dir(path.parent().unwrap()).bytes(),
    )
    .unwrap()
}

/// `name self/total` for each row.
fn rows(table: &Value) -> String {
    let row = |row: &Value| {
        let indent = ".".repeat(row["depth"].as_u64().unwrap_or(0) as usize);
        format!("{indent}{} {}/{}", row["name"].as_str().unwrap(), row["self"], row["total"])
    };
    table["rows"].as_array().unwrap().iter().map(row).collect::<Vec<_>>().join(", ")
}

#[test]
fn each_view_adds_up_the_known_stacks() {
    let folder = scratch();
    let path = made::profile(&folder.path().join("p.dat"), &STACKS);
    for (flags, expected) in [
        ("", "leaf 60/60, write 30/30, walk 10/60, main 0/90, encode 0/30, save 0/30, [truncated] 0/10"),
        ("--sort total -n 2", "main 0/90, leaf 60/60"),
        ("--no-inline --thread io", "write 30/30, leaf 10/10, main 0/30, save 0/30, [truncated] 0/10"),
        ("--tree --thread 700", "main 0/60, .walk 10/60, ..walk 0/50, ...walk 0/50, ....leaf 50/50"),
        ("--callers leaf", "walk 50/50, [truncated] 10/10"),
        ("--callers walk", "main 10/60, walk 0/50"),
        ("--callees mai", "walk 10/60, save 0/30"),
        ("--by thread", "app (700) 60/60, io (701) 40/40"),
        ("--by process", "app (700) 100/100"),
        ("--by file -n 2", "/opt/my app/app 70/100, [kernel.kallsyms] 30/30"),
        ("--by line -n 1", "app.c:30 leaf 60/60"),
        ("--focus ^enc -n 1", "write 30/30"),
        ("--ignore leaf|write", "walk 10/10, main 0/10"),
        ("--from 5.045 --to 5.054 -n 2", "walk 5/10, leaf 5/5"),
        ("p.dat -n 1", "leaf 120/120"),
    ] {
        assert_eq!(rows(&top(&path, flags)), expected, "{flags}");
    }
    let text = trace_rs(["top", "-i"]).arg(&path).text();
    assert!(
        text.contains(" 60.00%   60.00%       60  app                leaf\n")
            && text.contains("10.0% of stacks truncated"),
        "{text}"
    );
    assert!(text.contains("--stack-size") && !text.contains('\x1b'), "{text}");
    for (flags, message) in [
        ("--callers nope", "no sample has"),
        ("--callers a", "functions match"),
        ("-e cycles", "it has:"),
        ("--thread x", "nothing to show"),
    ] {
        assert!(trace_rs(["top"]).arg(&path).args(flags.split(' ')).failure().contains(message), "{flags}");
    }
}

#[test]
fn a_difference_is_one_of_shares() {
    let folder = scratch();
    made::profile(
        &folder.path().join("base.dat"),
        &[("app", "main|same", 200), ("app", "main|gone", 500), ("app", "main|grown", 300)],
    );
    let path = made::profile(
        &folder.path().join("p.dat"),
        &[("app", "main|grown", 7), ("app", "main|same", 2), ("app", "main|new", 1)],
    );
    let table = top(&path, "--diff base.dat");
    let change = |row: &Value| {
        (
            row["name"].as_str().unwrap().to_owned(),
            row["self_percent"].as_f64().unwrap() - row["base"]["self_percent"].as_f64().unwrap(),
        )
    };
    let changes: Vec<_> = table["rows"].as_array().unwrap().iter().map(change).collect();
    assert_eq!(
        changes[..4],
        [("gone".into(), -50.0), ("grown".into(), 40.0), ("new".into(), 10.0), ("same".into(), 0.0)]
    );
    assert_eq!((&table["total"], &table["base_total"]), (&10.into(), &1000.into()));
    let text = trace_rs(["top", "p.dat", "--diff", "base.dat"]).current_dir(&folder).text();
    assert!(text.starts_with("10 samples of cpu-clock; the base has 1000 samples\n"), "{text}");
}

#[test]
fn blocked_time_makes_every_weight_microseconds() {
    let folder = scratch();
    let path = folder.path().join("p.dat");
    let mut writer = made::profile_writer(&path);
    made::add_stacks(&mut writer, &[("app", "main", 3)]);
    let event = writer
        .add_event(EventInfo {
            name: "off-cpu".into(),
            kind: EventKind::Blocked,
            period_is_time: true,
            ..EventInfo::default()
        })
        .unwrap();
    let frame = writer.marker("[blocked]");
    let stack = writer.push(StackId::EMPTY, frame);
    writer.lost(0, 6_000_000_000, 4).unwrap();
    writer
        .sample(
            &Sample { event, time: 6_000_000_000, pid: PID, tid: PID, period: 7_000_000, stack, ..Sample::default() },
            &[],
        )
        .unwrap();
    writer.finish().unwrap();
    let table = top(&path, "");
    assert_eq!(
        (rows(&table).as_str(), &table["unit"], &table["quality"]["lost"]),
        ("[blocked] 7000/7000, main 3000/3000", &"microseconds".into(), &4.into())
    );
    assert_eq!(rows(&top(&path, "-e cpu")), "main 3/3");
    // The wait lasts from 5.993 to 6.
    for (flags, microseconds) in
        [("--from 5.998 --to 7", 2000), ("--from 5.9 --to 5.996", 3000), ("--from 5.995 --to 5.996", 1000)]
    {
        assert_eq!(rows(&top(&path, flags)), format!("[blocked] {microseconds}/{microseconds}"), "{flags}");
    }
    assert_eq!(rows(&top(&path, "--to 5.99")), "main 3000/3000");
    assert_eq!(trace_rs(["convert", "--to", "folded", "-i"]).arg(&path).text(), "app;[blocked] 7000\napp;main 3000\n");
}

/// The time in microseconds, the CPU, the thread, the function, its depth and, for an exit, the time of its call.
type GraphRecord = (u64, u32, u32, u64, u32, Option<u64>);

fn graph(path: &Path, calls: &[GraphRecord]) {
    let mut metadata = Metadata {
        kallsyms: b"1000 T outer\n2000 T inner\n3000 T end\n".to_vec(),
        cmdlines: b"5 five\n6 six\n".to_vec(),
        ..Metadata::default()
    };
    let fields = [
        ("unsigned long func", 8, false),
        ("int depth", 4, true),
        ("unsigned long long calltime", 8, false),
        ("unsigned long long rettime", 8, false),
    ];
    metadata.add_format("ftrace", made::format("funcgraph_entry", 11, &fields[..2], r#""""#));
    metadata.add_format("ftrace", made::format("funcgraph_exit", 10, &fields, r#""""#));
    let mut writer = made::writer(path, Settings::default());
    for &(time, cpu, tid, function, depth, called) in calls {
        let rest = Encoder::new(Endian::Little)
            .u64(function)
            .u32(depth)
            .u64(called.unwrap_or(0) * 1000)
            .u64(time * 1000)
            .take();
        writer
            .event(
                BufferId::TOP,
                cpu,
                time * 1000,
                &made::payload(Endian::Little, if called.is_some() { 10 } else { 11 }, tid, &rest),
            )
            .unwrap();
    }
    writer.finish(metadata).unwrap();
}

#[test]
fn function_graph_gives_each_call_its_own_time() {
    let folder = scratch();
    let path = folder.path().join("graph.dat");
    let calls = [
        (10, 0, 5, 0x1000, 0, None),
        (20, 0, 5, 0x2000, 1, None),
        (25, 0, 6, 0x2000, 3, None),
        (28, 0, 6, 0x2000, 3, Some(25)),
        (50, 1, 5, 0x2000, 1, Some(20)),
        (110, 1, 5, 0x1000, 0, Some(10)),
    ];
    graph(&path, &calls);
    let folded =
        |flags: &str| trace_rs(["convert", "--to", "folded", "-i"]).arg(&path).args(flags.split_whitespace()).text();
    assert_eq!(folded(""), "five;outer 70\nfive;outer;inner 30\nsix;[truncated];inner 3\n");
    assert_eq!(folded("--from 0.00004 --until 0.00007"), "five;outer 20\nfive;outer;inner 10\n");
    assert_eq!(folded("--from 0.00006 --until 0.00009"), "five;outer 30\n");
}

#[test]
fn an_interrupt_at_the_edge_of_a_call_counts_once() {
    let folder = scratch();
    let path = folder.path().join("graph.dat");
    // `end` interrupts just after an exit, then before an entry's start, between a start and its record, and between
    // the end of a call that took no time and its record.
    let calls = [
        (0, 0x1000, 0, None),
        (10, 0x2000, 1, None),
        (20, 0x2000, 1, Some(10)),
        (21, 0x3000, 2, None),
        (31, 0x3000, 2, Some(21)),
        (40, 0x3000, 2, None),
        (50, 0x3000, 2, Some(40)),
        (52, 0x2000, 1, None),
        (60, 0x2000, 1, Some(51)),
        (71, 0x3000, 2, None),
        (81, 0x3000, 2, Some(71)),
        (82, 0x2000, 1, None),
        (90, 0x2000, 1, Some(70)),
        (91, 0x2000, 1, None),
        (93, 0x3000, 2, None),
        (98, 0x3000, 2, Some(93)),
        (99, 0x2000, 1, Some(99)),
        (100, 0x1000, 0, Some(0)),
    ];
    graph(&path, &calls.map(|(time, function, depth, called)| (time, 0, 5, function, depth, called)));
    assert_eq!(rows(&top(&path, "")), "outer 36/100, end 35/35, inner 29/34");
}

#[test]
fn a_stack_finds_its_event_across_an_interrupt() {
    let folder = scratch();
    let path = folder.path().join("stacks.dat");
    let mut metadata =
        Metadata { kallsyms: b"1000 T task\n2000 T handler\n3000 T end\n".to_vec(), ..made::tick_metadata() };
    let fields = [("int size", 4, true), ("int pad", 4, true), ("unsigned long caller[]", 0, false)];
    metadata.add_format("ftrace", made::format("kernel_stack", 4, &fields, r#""""#));
    metadata.add_format("test", made::format("irq", 50, &[], r#""""#));
    let stack = |address| made::payload(Endian::Little, 4, 5, &Encoder::new(Endian::Little).u64(1).u64(address).take());
    let mut events = [made::tick(5, 0), made::payload(Endian::Little, 50, 5, &[]), stack(0x2008), stack(0x1008)];
    events[1..3].iter_mut().for_each(|event| event[2] = 0x08);
    let mut writer = made::writer(&path, Settings::default());
    events.iter().zip(1..).for_each(|(event, time)| writer.event(BufferId::TOP, 0, time, event).unwrap());
    writer.finish(metadata).unwrap();
    assert_eq!([rows(&top(&path, "-e tick")), rows(&top(&path, "-e irq"))], ["task 1/1", "handler 1/1"]);
}

#[test]
fn ftrace_stacks_and_counts_agree_with_trace_cmd() {
    let Some(stock) = tool("trace-cmd") else { return };
    let report = |path: &Path| std::process::Command::new(&stock).arg("report").arg(path).text();
    let total_of = |table: &Value, list: &str, name: &str| {
        table[list].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap()["total"].clone()
    };

    let path = testdata("traces/x86_64-6.12-kstack.v7-zstd.dat");
    let (text, table) = (report(&path), top(&path, ""));
    assert_eq!(table["total"], text.matches("<stack trace").count());
    assert_eq!(total_of(&table, "rows", "do_syscall_64"), text.matches("=> do_syscall_64 ").count());
    assert_eq!(top(&path, "-e sched_waking")["total"], text.matches(" sched_waking: ").count());

    let path = testdata("traces/x86_64-6.12-sched-irq.v7-none.dat");
    let (text, table) = (report(&path), top(&path, ""));
    assert_eq!((&table["unit"], &table["total"]), (&"events".into(), &2380.into()));
    assert_eq!(total_of(&table, "rows", "sched:sched_switch"), text.matches(" sched_switch: ").count());
    assert_eq!(total_of(&table, "tasks", "<idle> (0)"), text.matches(" <idle>-0 ").count());
}

#[test]
fn profiles_at_different_rates_are_pooled_as_time() {
    let folder = scratch();
    let fast = made::profile(&folder.path().join("fast.dat"), &[("app", "main", 20)]);
    let mut writer = made::profile_writer(&folder.path().join("slow.dat"));
    let info = EventInfo { name: "cycles".into(), kind: EventKind::Cpu, frequency: 100, ..EventInfo::default() };
    let (event, frame) = (writer.add_event(info).unwrap(), writer.marker("[slow]"));
    let stack = writer.push(StackId::EMPTY, frame);
    for time in 1..=3 {
        writer.sample(&Sample { event, time, pid: PID, tid: PID, period: 9, stack, ..Sample::default() }, &[]).unwrap();
    }
    writer.finish().unwrap();
    let stacks = testdata("traces/x86_64-6.12-kstack.v7-zstd.dat");
    assert!(trace_rs(["top"]).args([&fast, &stacks]).failure().contains("cannot be summed"));
    let table = top(&fast, "slow.dat fast.dat");
    assert_eq!(
        (rows(&table).as_str(), &table["unit"]),
        ("main 40000/40000, [slow] 30000/30000", &"microseconds".into())
    );
}

#[test]
fn a_time_that_is_copied_from_the_report_takes_its_event() {
    let path = testdata("traces/x86_64-6.12-date.v7-zstd.dat");
    let text = trace_rs(["report"]).arg(&path).text();
    let times: Vec<_> = text
        .split_whitespace()
        .filter_map(|word| word.strip_suffix(':'))
        .filter(|word| word.parse::<f64>().is_ok())
        .collect();
    for time in &times[..6] {
        let count = times.iter().filter(|other| *other == time).count();
        assert_eq!(top(&path, &format!("--from {time} --to {time}"))["total"], count);
        let lines = trace_rs(["convert", "--to", "jsonl", "--from", time, "--until", time, "-i"]).arg(&path).text();
        assert_eq!(lines.lines().count(), count);
    }
}
