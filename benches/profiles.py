"""Recordings of real programs, by perf and as trace.dat."""

import sys
from pathlib import Path

from harness import PROJECT, Bench

PYTHON_LOOP = f"{sys.executable} {PROJECT}/testdata/workloads/mixed.py 6"
NODE_LOOP = """\
const fib = (n) => (n < 2 ? n : fib(n - 1) + fib(n - 2));
while (process.cpuUsage().user < 6e6) JSON.parse(JSON.stringify([...Array(2000).keys()].map((n) => ({ n })))), fib(27);
"""

# By name: perf's flags, and the program. Each gives over 50,000 samples.
PROGRAMS = {
    # About 30 frames a stack.
    "node": "-F 20000 -g node --perf-basic-prof --no-logfile-per-isolate --logfile=/dev/null loop.js",
    "python": f"-F 20000 -m 2048 -z --call-graph dwarf {PYTHON_LOOP}",
    "python-plain": f"-F 10000 -m 2048 --call-graph dwarf {PYTHON_LOOP}",
    # Nearly every stack is distinct.
    "rustc": f"-F 5000 -m 2048 -z --call-graph dwarf,32768 cargo check -j1 --no-default-features"
    f" --manifest-path {PROJECT}/Cargo.toml --target-dir check",
}


def recording(bench: Bench, name: str) -> Path:
    """One of `PROGRAMS` as a perf.data of the installed perf, which the newest reads too."""
    (bench.work / "loop.js").write_text(NODE_LOOP)
    record = f"rm -rf check; perf record -N -e cpu-clock -o part {PROGRAMS[name]}; mv part {name}.data"
    return bench.made(f"{name}.data", record)


def profile(bench: Bench, name: str) -> tuple[Path, Path]:
    """The same, and its samples as a trace.dat."""
    data = recording(bench, name)
    return data, bench.made(f"{name}.profile.dat", f"{bench.ours} convert -i {data} -o {name}.profile.dat")
