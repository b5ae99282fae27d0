//! The exports for viewers, each checked by the viewer's own engine: Chromium, Perfetto and the Firefox Profiler.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use trace_rs::Trace;
use trace_rs::format::{Encoder, Endian, Metadata, RawOption, id};
use trace_rs::profile::Count;
use trace_rs::write::{BufferId, Settings};

use crate::export::{AWKWARD, convert, small_profile};
use crate::made;
use crate::support::{Run, scratch, shared, testdata, tool, trace_rs};

#[test]
fn a_flame_graph_zooms_searches_and_shows_names_as_text() {
    let (folder, Some(chromium)) = (scratch(), tool("chromium")) else { return };
    let profile = small_profile(folder.path());
    convert(&profile, &folder.path().join("graph.svg"));
    let page = r#"<meta charset="utf-8"><pre id="log"></pre><iframe src="graph.svg" width="1020" height="400" onload="
        const svg = contentDocument, log = (...words) => parent.log.append(words.join(' ') + '\n');
        const frame = (name) => [...svg.querySelectorAll('#frames g')].find((g) => g.firstChild.textContent.startsWith(name));
        const fire = (element, kind) => element.dispatchEvent(new MouseEvent(kind, {bubbles: true}));
        const width = (name) => Math.round(frame(name).children[1].getBoundingClientRect().width);
        log('before', width('inner'), width('read'), frame('inner').getAttribute('class'), frame('read').getAttribute('class'));
        fire(frame('work').children[1], 'click');
        log('zoomed', width('inner'), width('read'));
        fire(svg.getElementById('unzoom'), 'click');
        contentWindow.prompt = () => 'inner|read|work';
        fire(svg.getElementById('search'), 'click');
        log('reset', width('inner'), svg.getElementById('matched').textContent, svg.querySelectorAll('.match').length);
        fire(frame('&lt;script').children[1], 'mouseover');
        log(encodeURIComponent(svg.getElementById('details').textContent), svg.querySelectorAll('script').length);
    "></iframe>"#;
    fs::write(folder.path().join("page.html"), page).unwrap();
    let mut browser = Command::new(chromium);
    browser.args("--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync".split(' '));
    let is_root = std::os::unix::fs::MetadataExt::uid(&fs::metadata(&folder).unwrap()) == 0;
    browser.args(is_root.then_some("--no-sandbox")).args([
        "--user-data-dir=browser",
        "--allow-file-access-from-files",
        "--dump-dom",
        "page.html",
    ]);
    let text = browser.current_dir(&folder).text();
    let tip = "%3Cscript%3E%22x%22%3B%20a%26b%5Cn%5D%5D%3E'%5Cu%7B1%7D%C3%A9%5C%3E%20(1%20samples%2C%2010.00%25) 1\n";
    assert!(
        text.contains(&format!("before 600 300 inlined kernel\nzoomed 1000 0\nreset 600 Matched: 90.0% 3\n{tip}")),
        "{text}"
    );

    made::profile(&folder.path().join("base.dat"), &[("app", "main|work>inner", 1), ("i;o 2", "main|k:read", 9)]);
    let svg = trace_rs("convert -i p.dat --to flamegraph --diff base.dat".split(' ')).current_dir(&folder).text();
    let fill =
        |title: &str| svg.split_once(title).unwrap().1.split_once("fill=\"hsl(").unwrap().1.split(',').next().unwrap();
    assert_eq!([fill("inner (6 samples, 60.00%, +50.00%"), fill("read (3 samples, 30.00%, -60.00%")], ["0", "215"]);
}

/// Converts a trace, and gives a function that runs SQL on it in Perfetto's trace processor.
fn in_perfetto(path: &Path) -> Option<impl Fn(&str) -> String + use<>> {
    let (engine, folder) = (shared("tools/perfetto-query")?, scratch());
    convert(path, &folder.path().join("t.pftrace"));
    let query = move |sql: &str| {
        Command::new(&engine).arg(folder.path().join("t.pftrace")).arg(sql).text().trim().replace('\t', " ")
    };
    assert_eq!(query("select name from stats where severity = 'error' and value > 0"), "", "{path:?}");
    Some(query)
}

#[test]
fn perfetto_has_every_event_with_its_time_and_fields() {
    for name in ["x86_64-6.12-sched-irq.v7-none", "s390x-6.1-dropped.v7-zstd", "x86_64-6.12-marker.v7-zstd"] {
        let path = testdata(&format!("traces/{name}.dat"));
        let Some(query) = in_perfetto(&path) else { return };
        let (trace, mut sums, mut losses) = (Trace::open(&path).unwrap(), BTreeMap::<_, (u64, u64)>::new(), 0);
        let mut events = trace.events();
        while let Some(event) = events.next().unwrap() {
            let sum = sums.entry(event.format().unwrap().name.clone()).or_default();
            (*sum, losses) = ((sum.0 + 1, sum.1 + event.time()), losses + usize::from(event.lost().is_some()));
        }
        let expected: Vec<_> = sums.iter().map(|(name, (count, times))| format!("{name} {count} {times}")).collect();
        assert_eq!(
            query("select name, count(*), sum(ts) from ftrace_event group by 1 order by 1"),
            expected.join("\n")
        );
        let count = |name: &str| sums.get(name).map_or(0, |sum| sum.0);
        let drawn = query(
            "select (select count(*) from sched), (select count(*) from slice where category = 'irq'),
             (select count(*) from slice where name like '%events lost'), (select count(*) from slice s join track t on s.track_id = t.id where t.name = 'Markers')",
        );
        assert_eq!(
            drawn,
            format!(
                "{} {} {losses} {}",
                count("sched_switch"),
                count("irq_handler_entry") + count("softirq_entry"),
                count("print").saturating_sub(2)
            ),
            "{name}"
        );
        // The other two markers are `B|42|frame` and `E|42`.
        let frames = query("select count(*) from slice where name = 'frame' and dur > 0");
        assert_eq!(frames, count("print").min(1).to_string());
    }
    let Some(stock) = tool("trace-cmd") else { return };
    let path = testdata("traces/x86_64-6.12-sched-irq.v7-none.dat");
    let (text, query) = (Command::new(stock).arg("report").arg(&path).text(), in_perfetto(&path).unwrap());
    let execs: Vec<_> = text
        .lines()
        .filter_map(|line| line.split_once("sched_process_exec:   filename=")?.1.split(' ').next())
        .collect();
    assert_eq!(
        query(
            "select extract_arg(arg_set_id, 'filename') from ftrace_event where name = 'sched_process_exec' order by ts"
        ),
        execs.join("\n")
    );
    // A task that is woken while it still runs gets no new state.
    let woken: usize = query("select count(waker_utid) from thread_state").parse().unwrap();
    let wakings = text.matches(" sched_waking: ").count();
    assert!((wakings * 9 / 10..=wakings).contains(&woken), "{woken} of {wakings}");
    assert_eq!(query("select count(*) > 0 from thread where name = 'gzip'"), "1");
}

#[test]
fn perfetto_draws_calls_markers_and_frequencies() {
    let folder = scratch();
    let path = folder.path().join("t.dat");
    let mut metadata = Metadata {
        kallsyms: b"1000 T outer\n2000 T inner\n3000 T end\n".to_vec(),
        cmdlines: b"5 five\n".to_vec(),
        ..Metadata::default()
    };
    let call = [("unsigned long func", 8, false), ("int depth", 4, true)];
    metadata.add_format("ftrace", made::format("funcgraph_entry", 11, &call, r#""""#));
    metadata.add_format("ftrace", made::format("funcgraph_exit", 10, &call, r#""""#));
    metadata.add_format(
        "ftrace",
        made::format("print", 5, &[("unsigned long ip", 8, false), ("char buf[]", 0, false)], r#""""#),
    );
    metadata.add_format(
        "power",
        made::format("cpu_frequency", 50, &[("u32 state", 4, false), ("u32 cpu_id", 4, false)], r#""""#),
    );
    let body = |number: u64, rest: &[u8]| Encoder::new(Endian::Little).u64(number).bytes(rest).bytes(&[0; 4]).take();
    let events = [
        (11, body(0x1000, &[])),
        (11, body(0x2000, &[1])),
        (10, body(0x2000, &[1])),
        (10, body(0x1000, &[])),
        (5, body(0, b"B|5|frame\n")),
        (50, body(800_000, &[])),
        (5, body(0, b"E|5\n")),
    ];
    let mut writer = made::writer(&path, Settings::default());
    for ((type_id, rest), time) in events.iter().zip(1..) {
        writer.event(BufferId::TOP, 0, time * 100, &made::payload(Endian::Little, *type_id, 5, rest)).unwrap();
    }
    writer.finish(metadata).unwrap();
    let Some(query) = in_perfetto(&path) else { return };
    let slices = query(
        "select s.name, ts, dur, depth, t.name from slice s join thread_track k on track_id = k.id join thread t using (utid) order by ts",
    );
    assert_eq!(slices, "outer 100 300 0 five\ninner 200 100 1 five\nframe 500 200 0 five");
    assert_eq!(
        query("select name, ts, value from counter c join cpu_counter_track t on track_id = t.id"),
        "cpufreq 600 800000"
    );
}

/// A `sched_switch` whose format names the bits of its state so, and the payload of one between two threads.
fn switches(letters: &str) -> (Metadata, impl Fn(u32, u64, u32) -> Vec<u8>) {
    let fields = [
        ("char prev_comm[16]", 16, false),
        ("pid_t prev_pid", 4, true),
        ("int prev_prio", 4, true),
        ("long prev_state", 8, true),
        ("char next_comm[16]", 16, false),
        ("pid_t next_pid", 4, true),
        ("int next_prio", 4, true),
    ];
    let names: Vec<_> =
        letters.chars().zip(0..).map(|(letter, bit)| format!("{{ {}, \"{letter}\" }}", 1 << bit)).collect();
    let text = format!(r#""%s", __print_flags(REC->prev_state, "|", {})"#, names.join(", "));
    let mut metadata = Metadata::default();
    metadata.add_format("sched", made::format("sched_switch", 60, &fields, &text));
    (metadata, |from, state, to| {
        let (mut out, name) = (Encoder::new(Endian::Little), b"worker\0\0\0\0\0\0\0\0\0\0");
        out.bytes(name).u32(from).u32(120).u64(state).bytes(name).u32(to).u32(120);
        made::payload(Endian::Little, 60, from, &out.take())
    })
}

#[test]
fn perfetto_shows_the_states_that_each_kernel_means() {
    // The letters of Linux 6.12 and of 3.10, with the bits of: asleep, parked, a zombie, and preempted.
    let (new, old) = (("SDTtXZPI", [1, 0x40, 0x20, 0x100]), ("SDTtZXxKWP", [1, 0x200, 0x10, 0x400]));
    for ((letters, states), release) in [(new, Some("6.12.0")), (new, None), (old, Some("3.10.0")), (old, None)] {
        let (folder, (mut metadata, switch)) = (scratch(), switches(letters));
        let uname = release.map(|release| format!("Linux host {release} x86_64\0").into_bytes());
        metadata.options.extend(uname.map(|data| RawOption { id: id::UNAME, data }));
        let path = folder.path().join("t.dat");
        let mut writer = made::writer(&path, Settings::default());
        for (state, tid) in [1].into_iter().chain(states).zip(10..) {
            writer.event(BufferId::TOP, 0, 100 * u64::from(tid), &switch(tid, state, tid + 1)).unwrap();
        }
        writer.finish(metadata).unwrap();
        let Some(query) = in_perfetto(&path) else { return };
        let ends = query("select end_state from sched where dur > 0 order by ts");
        assert_eq!(ends, "S\nP\nZ\nR+", "{letters} {release:?}");
    }
}

#[test]
fn perfetto_draws_a_tracepoint_once_that_two_instances_recorded() {
    let (folder, (metadata, switch)) = (scratch(), switches("SDTtXZPI"));
    let path = folder.path().join("t.dat");
    let mut writer = made::writer(&path, Settings::default());
    let second = writer.add_buffer("second", "local", 4096).unwrap();
    for tid in 10..14 {
        writer.event(BufferId::TOP, 0, 100 * u64::from(tid), &switch(tid, 1, tid + 1)).unwrap();
        writer.event(second, 0, 100 * u64::from(tid) + 5, &switch(tid, 1, tid + 1)).unwrap();
    }
    writer.finish(metadata).unwrap();
    let Some(query) = in_perfetto(&path) else { return };
    assert_eq!(query("select count(*) from ftrace_event where name = 'sched_switch'"), "8");
    assert_eq!(
        query("select tid, dur from sched join thread using (utid) order by ts"),
        "11 100\n12 100\n13 100\n14 -1"
    );
}

#[test]
fn perfetto_follows_the_renames_and_calls_of_the_newest_kernels() {
    let folder = scratch();
    let path = folder.path().join("t.dat");
    let mut metadata = Metadata { kallsyms: b"1000 T outer\n2000 T end\n".to_vec(), ..Metadata::default() };
    let call = [("unsigned long func", 8, false), ("int depth", 4, true)];
    let names = [("char oldcomm[16]", 16, false), ("char newcomm[16]", 16, false)];
    metadata.add_format("ftrace", made::format("fgraph_retaddr_entry", 12, &call, r#""""#));
    metadata.add_format("ftrace", made::format("funcgraph_exit", 10, &call, r#""""#));
    metadata.add_format("task", made::format("task_rename", 70, &names, r#""""#));
    let call = Encoder::new(Endian::Little).u64(0x1000).u32(0).take();
    let events = [(70, format!("{:\0<16}{:\0<16}", "before", "after").into_bytes()), (12, call.clone()), (10, call)];
    let mut writer = made::writer(&path, Settings::default());
    for ((type_id, rest), time) in events.iter().zip(1..) {
        writer.event(BufferId::TOP, 0, time * 100, &made::payload(Endian::Little, *type_id, 5, rest)).unwrap();
    }
    writer.finish(metadata).unwrap();
    let Some(query) = in_perfetto(&path) else { return };
    let slices = "select s.name, dur, tid, t.name from slice s join thread_track k on track_id = k.id join thread t using (utid)";
    assert_eq!(query(slices), "outer 100 5 after");
    assert_eq!(query("select tid from thread where name = 'after'"), "5");
}

fn counts(folder: &Path) -> std::path::PathBuf {
    let mut writer = made::profile_writer(&folder.join("counts.dat"));
    for (time, value) in [(1_000_000, 30), (2_000_000, 50)] {
        writer
            .count(&Count { event: "instructions:u", time, cpu: Some(1), thread: None, value, enabled: 10, running: 5 })
            .unwrap();
    }
    writer.finish().unwrap();
    folder.join("counts.dat")
}

#[test]
fn perfetto_has_samples_with_stacks_and_counters() {
    let folder = scratch();
    let Some(query) = in_perfetto(&small_profile(folder.path())) else { return };
    let leaves = query(
        "select t.name, f.name, depth, count(*), min(ts) from perf_sample join thread t using (utid) join stack_profile_callsite c on callsite_id = c.id
         join stack_profile_frame f on frame_id = f.id group by 1, 2 order by 4 desc",
    );
    assert_eq!(leaves, format!("app inner 2 6 5000000000\ni;o 2 read 1 3 5006000000\napp {AWKWARD}> 1 1 5009000000"));
    let query = in_perfetto(&counts(folder.path())).unwrap();
    assert_eq!(
        query("select name, ts, value from counter join counter_track t on track_id = t.id"),
        "instructions:u CPU 1 1000000 60\ninstructions:u CPU 1 2000000 100"
    );
}

#[test]
fn the_firefox_profiler_has_threads_samples_markers_and_counters() {
    let (folder, Some(viewer)) = (scratch(), tool("profiler-cli")) else { return };
    let ask = |path: &Path, questions: &[&str]| {
        convert(path, &folder.path().join("t.json"));
        let command = |args: &str| {
            let mut command = Command::new(&viewer);
            command
                .args(args.split(' '))
                .current_dir(&folder)
                .env("PROFILER_CLI_NO_SYMBOLICATE", "1")
                .env("PROFILER_CLI_SESSION_DIR", folder.path());
            String::from_utf8_lossy(&command.outcome().stdout).split_whitespace().collect::<Vec<_>>().join(" ")
        };
        ["load t.json"]
            .iter()
            .chain(questions)
            .chain(&["stop"])
            .map(|args| command(args))
            .collect::<Vec<_>>()
            .join("\n")
    };
    let text = ask(
        &small_profile(folder.path()),
        &["profile info", "thread samples --thread t-0", "thread samples --thread t-1"],
    );
    assert!(
        ["i;o 2", "inner - self: 6 ", "main - total: 7 ", "read - self: 3 ", "<script>\"x\"; a&b"]
            .iter()
            .all(|words| text.contains(words)),
        "{text}"
    );
    let text = ask(&counts(folder.path()), &["counter list"]);
    assert!(text.contains("instructions:u CPU 1") && text.contains("3 samples"), "{text}");

    let path = testdata("traces/x86_64-6.12-date.v7-zstd.dat");
    let mut events = Trace::open(&path).unwrap().events().only(|format| format.name == "sched_switch");
    let switches =
        std::iter::from_fn(|| events.next().unwrap().map(|event| event.pid())).filter(|&pid| pid == 0).count();
    let text = ask(&path, &["thread markers --thread t-0"]);
    assert!(text.contains(&format!("sched_switch {switches} markers")), "{switches}: {text}");
}
