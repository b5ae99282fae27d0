//! The exports for data tools, each checked by its real consumer: folded, pprof, JSON lines and Parquet.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use trace_rs::Trace;
use trace_rs::format::{Endian, Metadata};
use trace_rs::schema::Value;
use trace_rs::write::{BufferId, Settings};

use crate::made;
use crate::support::{Run, python, scratch, testdata, tool, trace_rs};

pub const AWKWARD: &str = "<script>\"x\"; a&b\n]]>'\u{1}é\\";

/// 10 samples: 6 in an inlined function, 3 in the kernel and 1 in a function with an awkward name.
pub fn small_profile(folder: &Path) -> PathBuf {
    let awkward = format!("main|{AWKWARD}>");
    made::profile(
        &folder.join("p.dat"),
        &[("app", "main|work>inner", 6), ("i;o 2", "main|k:read", 3), ("app", &awkward, 1)],
    )
}

pub fn convert(input: &Path, output: &Path) -> PathBuf {
    trace_rs(["convert", "-i"]).arg(input).arg("-o").arg(output).bytes();
    output.to_owned()
}

/// For each kind of event, what our reader sees: `system name count sum-of-times sum-of-pids`.
fn digest(path: &Path) -> String {
    let (trace, mut sums) = (Trace::open(path).unwrap(), BTreeMap::<_, (u64, u128, i64)>::new());
    let mut events = trace.events();
    while let Some(event) = events.next().unwrap() {
        let sum =
            sums.entry(event.format().map(|format| format!("{} {}", format.system, format.name)).unwrap()).or_default();
        *sum = (sum.0 + 1, sum.1 + u128::from(event.time()), sum.2 + i64::from(event.pid()));
    }
    sums.iter().map(|(name, (count, times, pids))| format!("{name} {count} {times} {pids}\n")).collect()
}

const TRACES: [&str; 4] = [
    "x86_64-6.12-instances.v7-zstd",
    "s390x-6.1-dropped.v7-zstd",
    "x86_64-6.12-marker.v7-zstd",
    "x86_64-6.12-kstack.v7-zstd",
];

#[test]
fn folded_names_never_split_a_frame() {
    let folder = scratch();
    let folded = convert(&small_profile(folder.path()), &folder.path().join("p.folded"));
    let expected = "app;main;<script>\"x\": a&b ]]>' é\\> 1\napp;main;work;inner 6\ni:o_2;main;read 3\n";
    assert_eq!(fs::read_to_string(&folded).unwrap(), expected);
    let Some(inferno) = tool("inferno-flamegraph") else { return };
    let svg = Command::new(inferno).arg(folded).text();
    assert!(
        ["all (10 samples", "inner (6 samples", "read (3 samples"].iter().all(|title| svg.contains(title)),
        "{svg}"
    );
}

#[test]
fn go_pprof_sees_functions_lines_mappings_and_labels() {
    let (folder, Some(go)) = (scratch(), tool("go")) else { return };
    let file = convert(&small_profile(folder.path()), &folder.path().join("p.pb.gz"));
    let pprof = |flags: &str| {
        let text =
            Command::new(&go).args(["tool", "pprof", "-symbolize=none"]).args(flags.split(' ')).arg(&file).text();
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    for (flags, expected) in [
        (
            "-top",
            &[
                "Build ID: abcd",
                "Type: cpu",
                "6ms 60.00% 60.00% 6ms 60.00% inner (inline)",
                "10ms 100% main",
                "1ms 10.00% <script>\"x\"; a&b",
            ][..],
        ),
        ("-top -sample_index=samples -lines", &["3 30.00% 90.00% 3 30.00% read app.c:30"]),
        ("-top -tagfocus=thread=app", &["accounting for 7ms"]),
        ("-raw", &["/opt/my app/app abcd", "tid:[701]"]),
    ] {
        let text = pprof(flags);
        assert!(expected.iter().all(|expected| text.contains(expected)), "{flags}: {text}");
    }
}

#[test]
fn python_and_duckdb_see_every_json_line() {
    let code = r#"
rows = [json.loads(line) for line in open(sys.argv[1], encoding="utf-8")]
query = 'select system, event, count(*), sum("time"), sum(pid) from read_json(?) group by all order by all'
for system, event, *sums in duckdb.execute(query, [sys.argv[1]]).fetchall():
    mine = [row for row in rows if (row["system"], row["event"]) == (system, event)]
    assert sums == [len(mine), sum(row["time"] for row in mine), sum(row["pid"] for row in mine)]
    print(system, event, *sums)
"#;
    let folder = scratch();
    for path in TRACES.map(|name| testdata(&format!("traces/{name}.dat"))) {
        let Some(mut python) = python("json, duckdb", code) else { return };
        assert_eq!(python.arg(convert(&path, &folder.path().join("t.jsonl"))).text(), digest(&path));
    }
}

#[test]
fn json_lines_have_exact_fields_names_frames_and_losses() {
    let lines = |path: &Path| -> Vec<serde_json::Value> {
        trace_rs(["convert", "--to", "jsonl", "-i"])
            .arg(path)
            .text()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    };
    let folder = scratch();
    let samples = lines(&small_profile(folder.path()));
    let names = |line: &serde_json::Value| {
        line["frames"]
            .as_array()
            .unwrap()
            .iter()
            .map(|frame| frame["function"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        [names(&samples[0]), names(&samples[9])],
        [vec!["inner".to_owned(), "work".into(), "main".into()], vec![format!("{AWKWARD}>"), "main".into()]]
    );
    assert_eq!(
        (&samples[6]["comm"], &samples[6]["fields"]["ip"]),
        (&"i;o 2".into(), &0xffff_ffff_8100_0308_u64.into())
    );
    assert_eq!((&samples[0]["frames"][0]["inline"], &samples[0]["frames"][0]["line"]), (&true.into(), &20.into()));

    let Some(stock) = tool("trace-cmd") else { return };
    let path = testdata("traces/s390x-6.1-dropped.v7-zstd.dat");
    let text = Command::new(stock).args(["report", "-t"]).arg(&path).text();
    let mut expected = text.lines().skip(1);
    for line in lines(&path) {
        if let Some(lost) = line["lost"].as_i64() {
            assert!(lost < 0 || expected.next().unwrap().contains(&format!("[{lost} EVENTS DROPPED]")));
        }
        let stock = expected.find(|line| !line.contains("DROPPED")).unwrap();
        assert!(
            stock.trim_start().starts_with(&format!("{}-{} ", line["comm"].as_str().unwrap(), line["pid"])),
            "{line} {stock}"
        );
        assert!(
            line["event"] != "sys_exit"
                || stock.ends_with(&format!("NR {} = {}", line["fields"]["id"], line["fields"]["ret"])),
            "{line} {stock}"
        );
    }
}

#[test]
fn duckdb_and_polars_see_every_parquet_row() {
    let code = r#"
for path in sorted(pathlib.Path(sys.argv[1]).iterdir(), key=lambda path: path.name.split(".")):
    sums = duckdb.execute("select count(*), sum(common_time), sum(common_pid) from read_parquet(?)", [str(path)]).fetchone()
    table = polars.read_parquet(path)
    assert sums == (len(table), sum(table["common_time"]), sum(table["common_pid"]))
    assert table.columns[:5] == ["common_time", "common_cpu", "common_pid", "common_comm", "common_instance"]
    print(*path.name.split(".")[:2], *sums)
"#;
    let folder = scratch();
    for path in TRACES.map(|name| testdata(&format!("traces/{name}.dat"))) {
        let Some(mut python) = python("pathlib, duckdb, polars", code) else { return };
        assert_eq!(python.arg(convert(&path, &folder.path().join("t.parquet"))).text(), digest(&path));
    }
    // The last of them has kernel stacks, whose callers are lists.
    let mut events = Trace::open(testdata("traces/x86_64-6.12-kstack.v7-zstd.dat"))
        .unwrap()
        .events()
        .only(|format| format.name == "kernel_stack");
    let Some(Value::List(callers)) = events.next().unwrap().unwrap().field("caller") else { panic!("no callers") };
    let mut first = python("polars", r#"print(polars.read_parquet(sys.argv[1])["caller"][0].to_list())"#).unwrap();
    assert_eq!(
        first.arg(folder.path().join("t.parquet/ftrace.kernel_stack.parquet")).text().trim(),
        format!("{:?}", callers.collect::<Vec<_>>())
    );
}

#[test]
fn parquet_columns_have_one_type_on_every_machine() {
    let folder = scratch();
    let code = r#"
table = polars.read_parquet(sys.argv[1] + "/*/*.parquet")
print(table["letter"].to_list(), table["block"].to_list(), table["size"].to_list(), table["pid"].dtype)
"#;
    let Some(mut python) = python("polars", code) else { return };
    for (name, size, is_signed) in [("a", 4, true), ("b", 8, false)] {
        let fields = [
            ("sector_t block", size, false),
            ("long size", size, true),
            ("pid_t pid", 4, true),
            ("char letter", 1, is_signed),
        ];
        let mut metadata = Metadata::default();
        metadata.add_format("test", made::format("io", 7, &fields, r#""""#));
        let path = folder.path().join(format!("{name}.dat"));
        let mut writer = made::writer(&path, Settings::default());
        writer.event(BufferId::TOP, 0, 1, &made::payload(Endian::Little, 7, 1, &[0xff; 24])).unwrap();
        writer.finish(metadata).unwrap();
        convert(&path, &path.with_extension("parquet"));
    }
    assert_eq!(
        python.arg(folder.path()).text().trim(),
        format!("[-1, 255] [{}, {}] [-1, -1] Int32", u32::MAX, u64::MAX)
    );
}

#[test]
fn parquet_tells_two_recordings_of_one_name_apart() {
    let code = r#"print(polars.read_parquet(sys.argv[1] + "/*/test.tick.parquet")["common_trace"].n_unique())"#;
    let (folder, Some(mut python)) = (scratch(), python("polars", code)) else { return };
    let path = folder.path().join("trace.dat");
    for time in [1, 2] {
        let mut writer = made::writer(&path, Settings::default());
        writer.event(BufferId::TOP, 0, time, &made::tick(1, 1)).unwrap();
        writer.finish(made::tick_metadata()).unwrap();
        convert(&path, &folder.path().join(format!("{time}.parquet")));
    }
    assert_eq!(python.arg(folder.path()).text().trim(), "2");
}

#[test]
fn json_lines_have_the_text_that_the_kernel_gives_trace_printk() {
    let kernel =
        zstd::decode_all(fs::File::open(testdata("reports/s390x-6.1-printk.kernel.txt.zst")).unwrap()).unwrap();
    let kernel = String::from_utf8_lossy(&kernel);
    let lines =
        trace_rs(["convert", "--to", "jsonl", "-i"]).arg(testdata("traces/s390x-6.1-printk.v7-zstd.dat")).text();
    let lines = lines.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let (printed, others): (Vec<_>, Vec<_>) =
        lines.partition(|line| line["event"] == "bprint" || line["event"] == "bputs");
    assert!(others.iter().all(|line| line["text"].is_null()));
    let texts: Vec<_> = printed.iter().map(|line| line["text"].as_str().unwrap()).collect();
    // The rest have pointers, which the kernel hashes.
    let same = texts.iter().filter(|text| kernel.contains(&format!(": {}\n", text.trim_end()))).count();
    assert!(texts.len() >= 24 && same * 2 > texts.len(), "{texts:?}");
}

#[test]
fn a_clock_that_does_not_count_nanoseconds_is_scaled_or_named() {
    let folder = scratch();
    let mut writer =
        made::writer(&folder.path().join("trace.dat"), Settings { clock: "x86-tsc".into(), ..Settings::default() });
    writer.event(BufferId::TOP, 0, 6_000, &made::tick(1, 1)).unwrap();
    writer.finish(made::tick_metadata()).unwrap();
    let run = |flags: &str| {
        let output = trace_rs(format!("convert --to jsonl {flags}").split_whitespace()).current_dir(&folder).outcome();
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap())
    };
    let [line, said] = run("");
    assert!(line.contains(r#""time":6000,"#) && said.contains("x86-tsc") && said.contains("--ts2secs"), "{line}{said}");
    let [line, said] = run("--ts2secs 2000000000");
    assert!(line.contains(r#""time":3000,"#) && said.is_empty(), "{line}{said}");
    let mut writer = made::writer(&folder.path().join("two.dat"), Settings::default());
    for buffer in [BufferId::TOP, writer.add_buffer("wall", "tai", 4096).unwrap()] {
        writer.event(buffer, 0, 1, &made::tick(1, 1)).unwrap();
    }
    writer.finish(made::tick_metadata()).unwrap();
    assert!(run("-i two.dat")[1].contains("different clocks (local, tai)"));
    assert!(trace_rs(["convert", "-o", "x.dat", "--ts2secs", "5"]).failure().contains("does not go with dat"));
}

#[test]
fn the_documented_query_finds_the_hottest_functions_across_hosts() {
    let manual = fs::read_to_string(crate::support::project("docs/converting.md")).unwrap();
    let query = manual.split("```sql\n").nth(1).unwrap().split("```").next().unwrap();
    let code = r#"duckdb.sql("create view samples as from 'fleet/*/perf.cpu_sample.parquet'"); print(duckdb.sql(sys.argv[1]).fetchall()[:2])"#;
    let (folder, Some(mut python)) = (scratch(), python("duckdb", code)) else { return };
    fs::create_dir(folder.path().join("fleet")).unwrap();
    convert(&small_profile(folder.path()), &folder.path().join("fleet/a.parquet"));
    let mut other = made::profile_writer(&folder.path().join("q.dat"));
    other.set_machine(&trace_rs::profile::Machine {
        cpus: 2,
        clock: "mono".into(),
        uname: "Linux bench-2 6.1 aarch64".into(),
    });
    made::add_stacks(&mut other, &[("app", "main|k:read", 5)]);
    other.finish().unwrap();
    convert(&folder.path().join("q.dat"), &folder.path().join("fleet/b.parquet"));
    assert_eq!(python.arg(query).current_dir(&folder).text().trim(), "[('read', 8, 2), ('inner', 6, 1)]");
}

#[test]
fn names_from_a_trace_never_steer_a_path_and_other_files_are_not_replaced() {
    let folder = scratch();
    let (path, out) = (folder.path().join("t.dat"), folder.path().join("out.parquet"));
    let mut metadata = Metadata::default();
    metadata.add_format("../..", made::format("/x/../y", 7, &[("int common_time", 4, true)], r#""""#));
    let mut writer = made::writer(&path, Settings::default());
    writer.event(BufferId::TOP, 0, 1, &made::payload(Endian::Little, 7, 1, &[0; 4])).unwrap();
    writer.finish(metadata).unwrap();
    let names = || fs::read_dir(&out).unwrap().map(|entry| entry.unwrap().file_name()).collect::<Vec<_>>();
    convert(&path, &out);
    assert_eq!(names(), ["_____._x____y.parquet"]);
    fs::write(out.join("mine.parquet"), "precious").unwrap();
    assert!(trace_rs(["convert", "-i"]).arg(&path).arg("-o").arg(&out).failure().contains("holds other files"));
    assert_eq!(names().len(), 2);
}

#[test]
fn nothing_to_convert_is_an_error_and_no_file() {
    let folder = scratch();
    made::writer(&folder.path().join("empty.dat"), Settings::default()).finish(made::tick_metadata()).unwrap();
    for input in [folder.path().join("empty.dat"), testdata("traces/x86_64-6.12-rt-latency-wakeup.v7-zstd.dat")] {
        for format in ["folded", "flamegraph", "pprof", "firefox", "perfetto", "parquet", "jsonl"] {
            let message =
                trace_rs(["convert", "--to", format, "-o", "out", "-i"]).arg(&input).current_dir(&folder).failure();
            assert!(message.contains("nothing to") || message.contains("is only text"), "{format}: {message}");
        }
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    assert!(trace_rs(["convert", "-o", "x.jsonl", "--focus", "a"]).failure().contains("does not go with jsonl"));
}

#[test]
fn a_name_of_a_format_that_we_lack_is_refused() {
    let folder = scratch();
    let mut command = trace_rs(["convert", "-o", "flame.png", "-i"]);
    let message = command.arg(small_profile(folder.path())).current_dir(&folder).failure();
    assert!(message.contains("there is no .png format") && !folder.path().join("flame.png").exists(), "{message}");
}
