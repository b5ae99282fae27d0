"""Recordings of real programs, by perf and as trace.dat."""

import sys
from pathlib import Path

from harness import PROJECT, Bench

PYTHON_LOOP = """\
import json, re, time
fib = lambda n: n if n < 2 else fib(n - 1) + fib(n - 2)
rows = [{'n': n, 'name': str(n) * 3} for n in range(500)]
while time.process_time() < 6:
    fib(18), sorted(json.loads(json.dumps(rows)), key=str), re.findall('[0-9]+', str(rows))
"""
NODE_LOOP = """\
const fib = (n) => (n < 2 ? n : fib(n - 1) + fib(n - 2));
while (process.cpuUsage().user < 6e6) JSON.parse(JSON.stringify([...Array(2000).keys()].map((n) => ({ n })))), fib(27);
"""

# By name: perf's flags, and the program. Each gives over 100,000 samples.
PROGRAMS = {
    # About 30 frames a stack.
    "node": "-F 20000 -g node --perf-basic-prof --no-logfile-per-isolate --logfile=/dev/null loop.js",
    "python": f"-F 20000 -m 2048 -z --call-graph dwarf {sys.executable} loop.py",
    # Nearly every stack is distinct.
    "rustc": f"-F 5000 -m 2048 -z --call-graph dwarf,32768 cargo check -j1 --no-default-features"
    f" --manifest-path {PROJECT}/Cargo.toml --target-dir check",
}


def profile(bench: Bench, name: str) -> tuple[Path, Path]:
    """One of `PROGRAMS` as a perf.data of the installed perf, which the newest reads too, and the same samples as a trace.dat."""
    (bench.work / "loop.py").write_text(PYTHON_LOOP)
    (bench.work / "loop.js").write_text(NODE_LOOP)
    record = f"rm -rf check; perf record -N -e cpu-clock -o part {PROGRAMS[name]}; mv part {name}.data"
    data = bench.made(f"{name}.data", record)
    return data, bench.made(f"{name}.profile.dat", f"{bench.ours} convert -i {data} -o {name}.profile.dat")
