"""The Python package, against Debian's perf, which has Python, and against trace-cmd's text."""

import os
from collections.abc import Iterator

from harness import PROJECT, Bench, Figure, Race, shell
from inputs import fresh
from profiles import profile

COUNT_STACKS = """\
import collections
stacks = collections.Counter()
def process_event(d):
    stacks[tuple(frame["sym"]["name"] for frame in d["callchain"] if "sym" in frame)] += 1
"""
COUNT_SWITCHES = """\
import collections
tasks = collections.Counter()
def sched__sched_switch(name, context, cpu, secs, nsecs, pid, comm, callchain, *fields):
    tasks[comm] += 1
"""
FRAME = "import sys, polars, trace_rs; polars.DataFrame(trace_rs.open(sys.argv[1]).table('sched_switch'))"
EVENTS = "import sys, trace_rs; sum(event.time for event in trace_rs.open(sys.argv[1]).events())"
SAMPLES = "import sys, trace_rs; sum(len(sample.stack) for sample in trace_rs.open(sys.argv[1]).samples())"
TIMED_FRAME = f"import time, polars, trace_rs; start = time.perf_counter(); {FRAME}; print(time.perf_counter() - start)"


def races(bench: Bench) -> Iterator[Race | Figure]:
    python = bench.made("venv", "python3 -m venv venv; venv/bin/pip install polars maturin") / "bin/python"
    develop = f"{python.parent}/maturin build --profile {bench.ours.parent.name} -m python/Cargo.toml"
    bench.built(f"{develop} -o {bench.work}/wheel; {python} -m pip install --force-reinstall {bench.work}/wheel/*")
    os.environ["TRACE_RS_PYTHON"] = str(python)
    stacks, switches = bench.work / "stacks.py", bench.work / "switches.py"
    stacks.write_text(COUNT_STACKS)
    switches.write_text(COUNT_SWITCHES)

    record = "perf record -N -e sched:sched_switch -m 1024 -o switches.data perf bench sched pipe -l 100000"
    old, dat = profile(bench, "node")
    script = f"perf script -i {old} -s {stacks}"
    yield Race("`script`, node", f"{bench.ours} script -i {dat} -s {stacks}", script, "perf script -s", 3)
    yield Race("`script`, node's perf.data", f"{bench.ours} script -i {old} -s {stacks}", script, "perf script -s")
    yield Race("`samples()`, node", f'{python} -c "{SAMPLES}" {dat}', script, "perf script -s")
    data = bench.made("switches.data", record)
    dat = bench.made("switches.dat", f"{bench.ours} convert -i {data} -o switches.dat")
    script = f"perf script -i {data} -s {switches}"
    yield Race("`script`, tracepoints", f"{bench.ours} script -i {dat} -s {switches}", script, "perf script -s")
    events, trace_cmd = fresh(bench, "events"), bench.peers / "trace-cmd"
    yield Race(
        "`events()`, fresh events", f'{python} -c "{EVENTS}" {events}', f"{trace_cmd} report {events}", "trace-cmd"
    )
    mixed = bench.large / "x86_64-6.12-mixed.v7-zstd.dat"

    def frame() -> tuple[str, bool]:
        ours = sorted(float(shell(f'{python} -c "{TIMED_FRAME}" {mixed}')) for _ in range(5))[2]
        ratio = bench.cost(f"{trace_cmd} report {mixed}").wall / ours
        return f"{ours:.3f} s after the imports, {ratio:.0f}x `trace-cmd report`", ratio >= 15

    def memory() -> tuple[str, bool]:
        (bench.work / "all.py").write_text("def trace_unhandled(name, context, fields):\n    pass\n")
        small = PROJECT / "testdata/traces/x86_64-6.12-date.v7-zstd.dat"
        few, many = (bench.once(f"{bench.ours} script -i {path} -s {bench.work}/all.py") for path in [small, mixed])
        return f"{few.megabytes:.0f} MB and {many.megabytes:.0f} MB", many.megabytes < few.megabytes + 30

    yield Figure("`sched_switch` of large mixed as a Polars frame", "15x", frame)
    yield Figure("`script`, 516 and 3.3 million callbacks", "flat", memory)
