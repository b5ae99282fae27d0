"""perf and stat, against perf. The Python that runs the races is sampled, so it should have its DWARF."""

import functools
import os
import re
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from harness import PROJECT, Bench, Cost, Figure, Race, shell

LOOP = f"{sys.executable} {PROJECT}/testdata/workloads/mixed.py"
DWARF = "record -q -N -e cpu-clock --call-graph dwarf"


def attached(bench: Bench, recorder: str, seconds: float = 5) -> Cost:
    """What a recorder takes while it is attached to the loop for some seconds of CPU time."""
    with subprocess.Popen(shlex.split(f"{LOOP} {seconds}")) as target:
        time.sleep(0.1)
        return bench.once(f"{recorder} -p {target.pid}")


def summary(bench: Bench, path: Path) -> tuple[int, int, float]:
    """A profile's samples, its lost samples, and the percentage of its stacks that reach their root."""
    line = re.search(
        r"(\d+) samples, (\d+) lost .*?, ([\d.]+)% of stacks", shell(f"{bench.ours} dump --summary {path}")
    )
    assert line
    return int(line[1]), int(line[2]), 100 - float(line[3])


def skipped(bench: Bench, path: Path) -> int:
    """The samples that the kernel did not take, although there was room for them."""
    note = re.search(r"the kernel skipped (\d+) samples", shell(f"{bench.ours} dump --summary {path}"))
    return int(note[1]) if note else 0


def own_cost(bench: Bench, recorder: str, command: str) -> Cost:
    """What a recorder takes for a command, apart from the command itself. The shell waits until it is attached."""
    with subprocess.Popen(["sh", "-c", f"sleep 1; {command}"]) as target:
        return bench.once(f"{recorder} -p {target.pid}")


def on_python(bench: Bench) -> Iterator[Figure]:
    perf, data, dat = bench.peers / "perf", bench.work / "recorder.data", bench.work / "recorder.dat"

    @functools.cache
    def ours() -> Cost:
        runs = [attached(bench, f"{bench.ours} perf -F 10000 -o {dat}") for _ in range(3)]
        return sorted(runs, key=lambda cost: cost.cpu)[1]

    def cpu_time() -> tuple[str, bool]:
        peer = attached(bench, f"{perf} {DWARF} -F 10000 -o {data}").cpu
        peer += bench.once(f"{perf} script --inline -i {data}").cpu
        data.unlink()
        return f"{ours().cpu:.3f} s; perf takes {peer:.2f} s, {peer / ours().cpu:.1f}x", peer >= 15 * ours().cpu

    def footprint() -> tuple[str, bool]:
        megabytes, (samples, lost, _) = ours().megabytes, summary(bench, dat)
        size = dat.stat().st_size / samples
        return (
            f"{size:.1f} bytes a sample, {megabytes:.0f} MB, {lost} lost, {skipped(bench, dat)} skipped",
            size <= 30 and megabytes <= 64 and not lost,
        )

    def at_20_khz() -> tuple[str, bool]:
        short = attached(bench, f"{bench.ours} perf -F 20000 -o {dat}", 3).megabytes
        long = attached(bench, f"{bench.ours} perf -F 20000 -o {dat}", 30).megabytes
        samples, lost, _ = summary(bench, dat)
        text = f"{short:.0f} MB and {long:.0f} MB; {samples} samples, {lost} lost, {skipped(bench, dat)} skipped"
        return text, not lost and long < 1.2 * short

    yield Figure("Python for 5 s at 10 kHz: CPU time to record and name", "15x", cpu_time)
    yield Figure("The same: file, memory and loss", "30 bytes, 64 MB, 0", footprint)
    yield Figure("Python for 3 s and 30 s at 20 kHz", "flat, 0 lost", at_20_khz)


def slowdown(bench: Bench) -> tuple[str, bool]:
    """How much longer a fixed piece of work takes at 20 kHz, by its own clock."""
    work = f"{sys.executable} -c 'import timeit; print(timeit.timeit(\"sorted(map(str, range(999)))\", number=9999))'"
    peer = f"{bench.peers}/perf {DWARF} -F 20000 -o {bench.scratch} --"
    recorders = ["", f"{bench.ours} perf -q -F 20000 -o {bench.scratch} --", peer]
    bench.clear()
    rounds = [[float(shell(f"{recorder} {work}")) for recorder in recorders] for _ in range(7)]
    alone, ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    return f"{ours / alone:.2f}x; under perf {theirs / alone:.2f}x", ours <= theirs


def on_cargo(bench: Bench) -> Iterator[Figure]:
    perf, data, dat = bench.peers / "perf", bench.work / "build.data", bench.work / "build.dat"
    program = f"[[bin]]\nname='app'\npath='{PROJECT}/testdata/workloads/collections.rs'"
    crate = bench.work / "app"
    crate.mkdir(exist_ok=True)
    (crate / "Cargo.toml").write_text(f"[package]\nname='app'\nedition='2024'\n{program}\n[workspace]\n")
    build = f"cd {crate}; rm -rf built; cargo build -q --offline --release --target-dir built"

    @functools.cache
    def ours() -> Cost:
        return own_cost(bench, f"{bench.ours} perf -o {dat}", build)

    def cpu_time() -> tuple[str, bool]:
        own_cost(bench, f"{perf} {DWARF} -F 999 -o {data}", build)
        peer = bench.once(f"sh -c 'timeout 40 {perf} script --inline -i {data} || [ $? = 124 ]'")
        stopped = " before it is stopped" if peer.wall >= 40 else ""
        text = f"{ours().cpu:.2f} s; perf takes {peer.cpu:.1f} s to name{stopped}, {peer.cpu / ours().cpu:.0f}x"
        return text, peer.cpu >= 20 * ours().cpu

    def footprint() -> tuple[str, bool]:
        megabytes, (samples, _, rooted) = ours().megabytes, summary(bench, dat)
        return (
            f"{rooted:.1f}% rooted, {dat.stat().st_size / samples:.0f} bytes a sample, {megabytes:.0f} MB",
            rooted >= 90,
        )

    yield Figure("`cargo build --release`: CPU time to record and name", "20x", cpu_time)
    yield Figure("The same: stacks, file and memory", "90% rooted", footprint)


def races(bench: Bench) -> Iterator[Race | Figure]:
    perf = bench.peers / "perf"
    os.environ["DEBUGINFOD_URLS"] = ""
    yield Race(
        "`perf -- true`",
        f"{bench.ours} perf -o {bench.scratch} -- true",
        f"{perf} {DWARF} -o {bench.scratch} true",
        "perf record",
    )
    yield Race("`stat -- true`", f"{bench.ours} stat -- true", f"{perf} stat true", "perf stat")
    yield from on_python(bench)
    yield Figure("Slowdown of the target at 20 kHz", "no more than perf's", functools.partial(slowdown, bench))
    yield from on_cargo(bench)
