import re
import sys
import threading
from collections import Counter

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import trace_rs
from conftest import EXAMPLES, STORED, TRACES, output, run, tool

SCHED = TRACES / "x86_64-6.12-sched-irq.v7-none.dat"
LINE = re.compile(r"^(?:\w+: )? *(.*)-(\d+) +\[(\d+)\] +(?:\S+ +)?(\d+)\.(\d{9}): (\w+): +(.*)$", re.MULTILINE)


def stock(path, *flags):
    """The comm, pid, CPU, time, name and text of each event, as trace-cmd prints them."""
    text = output(tool("trace-cmd"), "report", "-t", *flags, path)
    return [
        (comm, int(pid), int(cpu), int(s + ns), name, rest) for comm, pid, cpu, s, ns, name, rest in LINE.findall(text)
    ]


def stock_switches(path):
    fields = re.compile(r"prev_pid=(\d+) .*next_comm=(.*) next_pid=(\d+)")
    rows = [(row[3], row[2], *fields.search(row[5]).groups()) for row in stock(path, "-R") if row[4] == "sched_switch"]
    assert len(rows) > 10
    return [(time, cpu, int(prev), comm, int(following)) for time, cpu, prev, comm, following in rows]


@pytest.mark.parametrize(
    "path", [SCHED, TRACES / "s390x-6.1-dropped.v7-zstd.dat", TRACES / "i386-6.1-sched-irq.v6.dat"]
)
def test_events_are_those_that_trace_cmd_prints(path):
    trace, expected = trace_rs.open(path), stock(path)
    events = list(trace.events())
    assert [(e.comm, e.pid, e.cpu, e.time, e.name) for e in events] == [row[:5] for row in expected]
    wakeups = [
        (event.text, row[5]) for event, row in zip(events, expected, strict=True) if event.name == "sched_waking"
    ]
    assert wakeups and all(ours == theirs for ours, theirs in wakeups)
    switches = [
        (e.time, e.cpu, e["prev_pid"], e["next_comm"], e.fields["next_pid"]) for e in trace.events("sched_switch")
    ]
    assert switches == stock_switches(path)
    assert {kind.name for kind in trace.event_types(recorded=True)} == {row[4] for row in expected}


def test_events_are_chosen_by_cpu_and_time():
    expected = stock(SCHED)
    start, end = expected[100][3], expected[400][3]
    chosen = trace_rs.open(SCHED).events(cpu=1, start=start, end=end)
    assert (
        [event.time for event in chosen] == [row[3] for row in expected if row[2] == 1 and start <= row[3] <= end] != []
    )


def test_losses_are_marked():
    path = TRACES / "x86_64-6.12-overwritten.v7-zstd.dat"
    dropped = re.findall(r"CPU:(\d+) \[(\d*) ?EVENTS DROPPED\]", output(tool("trace-cmd"), "report", path))
    marks = [(event.cpu, event.lost) for event in trace_rs.open(path).events() if event.lost]
    assert marks == [(int(cpu), int(count or -1)) for cpu, count in dropped] != []


def test_polars_duckdb_pandas_and_pyarrow_take_a_table():
    table, expected = trace_rs.open(SCHED).table("sched:sched_switch"), stock_switches(SCHED)
    columns = ["common_time", "common_cpu", "prev_pid", "next_comm", "next_pid"]
    assert pl.DataFrame(table).select(columns).rows() == expected
    assert duckdb.from_arrow(table).select(*columns).fetchall() == expected
    assert list(pd.DataFrame.from_arrow(table)[columns].itertuples(index=False, name=None)) == expected
    assert pa.table(table).num_rows == len(expected)


def test_samples_symbols_and_mappings_are_those_that_were_stored():
    trace = trace_rs.open(STORED / "profile-v1.dat")
    samples = list(trace.samples())
    assert Counter((s.comm, s.tid, *(frame.label for frame in s.stack)) for s in samples) == {
        ("app", 700, "inner", "work", "main"): 6,
        ("worker 1", 701, "read", "main"): 3,
        ("app", 700, "app+0x508", "[truncated]"): 1,
    }
    first = samples[0]
    assert (first.event, first.id, first.ip, first.pid, first.cpu) == ("cpu-clock", 9, 0x400208, 700, 0)
    assert (first.time, first.period) == (5_000_000_000, 1_000_000)
    assert [(f.inline, f.file, f.line) for f in first.stack] == [
        (True, "app.c", 20),
        (False, "app.c", 20),
        (False, "app.c", 10),
    ]
    symbol = trace.lookup(700, 0x400208)
    assert (symbol.file, symbol.name, symbol.vma_start, symbol.vma_near) == (
        "/opt/my app/app",
        "work",
        0x400200,
        0x400208,
    )
    assert trace.lookup(700, 0x400209) is None and trace.lookup(1, 0x400208) is None
    assert trace.mapping(700, 0x7FFFFF).path == "/opt/my app/app" and trace.mapping(700, 0x800000) is None


def test_counts_are_scaled():
    counts = trace_rs.open(STORED / "counters-v1.dat").counts()
    assert [(c.event, c.value, c.scaled) for c in counts if c.time == 2e9] == [
        ("cycles", 2000, 4000),
        ("instructions", 1000, 1000),
    ]


def test_errors_have_types(tmp_path):
    with pytest.raises(FileNotFoundError, match="nothing.dat"):
        trace_rs.open(tmp_path / "nothing.dat")
    with pytest.raises(trace_rs.NotATraceError, match="this is text"):
        trace_rs.open(__file__)
    with pytest.raises(trace_rs.NotFoundError, match="no_such_event"):
        trace_rs.open(SCHED).table("no_such_event")
    with pytest.raises(KeyError):
        next(trace_rs.open(SCHED).events())["no_such_field"]


def test_a_damaged_file_gives_its_events_and_then_raises(tmp_path):
    whole = TRACES / "i386-6.1-sched-irq.v6.dat"
    (tmp_path / "cut.dat").write_bytes(whole.read_bytes()[:-5000])
    trace, times = trace_rs.open(tmp_path / "cut.dat"), []
    with pytest.raises(trace_rs.DamagedError, match="CPU"):
        times.extend(event.time for event in trace.events())
    expected = [row[3] for row in stock(whole)]
    assert len(expected) / 2 < len(times) < len(expected) and set(times) <= set(expected) and trace.damage
    with pytest.raises(pa.ArrowException, match="cut.dat"):
        pa.table(trace.table("sched_switch"))


def test_threads_share_a_trace():
    trace, counts = trace_rs.open(SCHED), []
    threads = [threading.Thread(target=lambda: counts.append(sum(1 for _ in trace.events()))) for _ in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert counts == [len(stock(SCHED))] * 4


def test_the_wakeup_example_finds_the_longest_wait_that_trace_cmd_does():
    longest = re.search(
        r"Maximum Latency: (\S+) usecs at timestamp: (\S+)", output(tool("trace-cmd"), "report", "-w", SCHED)
    )
    first = output(sys.executable, EXAMPLES / "wakeup_latency.py", SCHED).splitlines()[0].split()
    assert first[0] == longest[1] and float(first[-1]) == pytest.approx(float(longest[2]), abs=2e-6)


def test_the_stubs_match_the_module(tmp_path):
    (tmp_path / "allowed").write_text("trace_rs._native.__all__")
    done = run(sys.executable, "-m", "mypy.stubtest", "trace_rs._native", "--allowlist", "allowed", cwd=tmp_path)
    assert done.returncode == 0, done.stdout


def test_in_asks_for_a_field():
    event = next(trace_rs.open(SCHED).events("sched_switch"))
    assert "next_pid" in event and "pid" not in event


def test_a_latency_trace_does_not_pass_for_an_empty_one():
    trace = trace_rs.open(TRACES / "x86_64-6.12-rt-latency-wakeup.v7-zstd.dat")
    for read in [lambda: list(trace.events()), lambda: list(trace.samples()), lambda: trace.table("function")]:
        with pytest.raises(trace_rs.Error, match="latency trace"):
            read()
