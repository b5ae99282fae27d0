"""top and the exports, against perf and trace-cmd. Needs inferno-collapse-perf and inferno-flamegraph on PATH."""

from collections.abc import Iterator

from harness import Bench, Race
from inputs import fresh
from profiles import profile

# LISA's trace-dump, the one other writer of Parquet, takes 1.72 times as long as trace-cmd report. The target is 8x.
PARQUET_TARGET = 8 / 1.72


def races(bench: Bench) -> Iterator[Race]:
    perf, trace_cmd = bench.peers / "perf", bench.peers / "trace-cmd"
    for name in ["node", "python", "rustc"]:
        data, dat = profile(bench, name)
        script, convert = f"{perf} script --no-inline -i {data}", f"{bench.ours} convert -i {dat} -o /dev/null --to"
        folded = f"{script} | inferno-collapse-perf"
        report = f"{perf} report --stdio --no-inline -g none -i {data}"
        yield Race(f"`top`, {name}", f"{bench.ours} top {dat}", report, "perf report", 20)
        yield Race(f"`folded`, {name}", f"{convert} folded", folded, "perf script, inferno", 20)
        if name == "node":
            yield Race(f"`report`, {name}", f"{bench.ours} report {dat}", script, "perf script")
            yield Race(f"`flamegraph`, {name}", f"{convert} flamegraph", f"{folded} | inferno-flamegraph", "the same")
            for form in ["pprof", "firefox", "perfetto", "jsonl"]:
                yield Race(f"`{form}`, {name}", f"{convert} {form}", script, "perf script")

    traces = {"large mixed": bench.large / "x86_64-6.12-mixed.v7-zstd.dat", "fresh events": fresh(bench, "events")}
    for name, path in traces.items():
        convert, report = f"{bench.ours} convert -i {path} --to", f"{trace_cmd} report {path}"
        parquet = f"{convert} parquet -o {bench.scratch}"
        yield Race(f"`parquet`, {name}", parquet, report, "trace-cmd report", PARQUET_TARGET, megabytes=300)
        for form in ["perfetto", "jsonl"]:
            yield Race(f"`{form}`, {name}", f"{convert} {form} -o /dev/null", report, "trace-cmd report", 6, None, 150)
    for name in ["stacks", "graph"]:
        path = fresh(bench, name)
        yield Race(f"`top`, fresh {name}", f"{bench.ours} top {path}", f"{trace_cmd} hist -i {path}", "trace-cmd hist")
