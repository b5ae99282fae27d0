"""Ten times the large trace, and small files that are crafted to ask for too much."""

import functools
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from harness import Bench, Figure

EXPORTS = ["folded", "flamegraph", "pprof", "perfetto", "jsonl"]


def commands(bench: Bench) -> list[str]:
    """Every command that goes through the events, but for the Firefox Profiler's export, which has a limit on them."""
    written = [f"{command} -o {bench.scratch}" for command in ["convert --to parquet", "convert", "split", "recover"]]
    return ["report", "top", "dump --validate", *(f"convert --to {form} -o /dev/null" for form in EXPORTS), *written]


def growth(bench: Bench, command: str) -> tuple[str, bool]:
    large = bench.large / "x86_64-6.12-mixed.v7-zstd.dat"
    paths = [bench.made(f"{n}-times.dat", f"{bench.library} repeat {n} {large} {n}-times.dat") for n in [1, 10]]
    once, tenfold = (bench.cost(f"{bench.ours} {command} -i {path}") for path in paths)
    met = tenfold.wall <= 11 * once.wall and tenfold.megabytes <= 1.2 * once.megabytes + 10
    return f"{tenfold.wall / once.wall:.1f}x the time; {once.megabytes:.0f} MB and {tenfold.megabytes:.0f} MB", met


def bounded(bench: Bench, command: str, path: Path) -> tuple[float, str]:
    """The seconds that a command takes in 2 GB to finish or to refuse, and what it was."""
    bench.clear()
    start, line = time.perf_counter(), f"ulimit -v 2000000; exec timeout 60 {bench.ours} {command} -i {path}"
    status = subprocess.run(["bash", "-c", line], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).returncode
    return time.perf_counter() - start if status in (0, 1) else float(
        "inf"
    ), f"`{command.split(' -o')[0]}` of {path.name}"


def crafted(bench: Bench) -> tuple[str, bool]:
    folder = bench.made("crafted", "mkdir crafted; TRACE_RS_CRAFTED=$PWD/crafted cargo test --test it limits::")
    every = [*commands(bench), "convert --to firefox -o /dev/null"]
    runs = [bounded(bench, command, path) for path in sorted(folder.iterdir()) for command in every]
    seconds, worst = max(runs)
    return f"{seconds:.1f} s at most in {len(runs)} runs, for {worst}", seconds <= 10


def races(bench: Bench) -> Iterator[Figure]:
    for command in commands(bench):
        name = f"`{command.split(' -o')[0]}`, ten times the large mixed trace"
        yield Figure(name, "11x, flat", functools.partial(growth, bench, command))
    yield Figure("Crafted files of 4 MB under `ulimit -v` of 2 GB", "10 s", functools.partial(crafted, bench))
