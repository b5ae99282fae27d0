"""report and dump, against trace-cmd."""

from collections.abc import Iterator
from pathlib import Path

from harness import SHARED, Bench, Race
from inputs import RECORDINGS, fresh, many_cpus

RECORDED = SHARED / "corpus/recorded"
FILTER = "-F 'sched_switch: prev_pid > 100'"


def races(bench: Bench) -> Iterator[Race]:
    def race(name: str, command: str, path: Path, target: float = 2, cpu_target: float | None = None) -> Race:
        ours, peer = (f"{program} {command} -i {path}" for program in (bench.ours, bench.peers / "trace-cmd"))
        return Race(name, ours, peer, "trace-cmd", target, cpu_target, megabytes=100)

    for name in ["mixed", "funcgraph"]:
        for compression in ["zstd", "none"]:
            path = bench.large / f"x86_64-6.12-{name}.v7-{compression}.dat"
            yield race(f"`report`, large {name}, {compression}", "report", path, 20, 10)
            yield race(f"`report -F`, large {name}, {compression}", f"report {FILTER}", path, 8)
    for name in RECORDINGS:
        yield race(f"`report`, fresh {name}", "report", fresh(bench, name), 20, 10)
    events = fresh(bench, "events")
    yield race("`report`, 256 CPUs", "report", many_cpus(bench))
    yield race("`report`, fresh events, zlib", "report", fresh(bench, "events", "zlib"))
    for flags in ["-N", "-R", "-l", "-t", "-w", "--ts-diff", "--cpu 1", "--pid 1", "-I -S"]:
        yield race(f"`report {flags}`, fresh events", f"report {flags}", events)
    yield race("`report -O indent`, fresh function", "report -O parent -O indent", fresh(bench, "function"))
    for flag in ["-e", "-f", "--stat", "--events", "--check-events", "--first-event", "--last-event"]:
        yield race(f"`report {flag}`, fresh events", f"report {flag}", events)

    yield race("`report`, small with full kallsyms", "report", RECORDED / "x86_64-6.12-sched-irq.v7-zstd.dat", 3)
    for name in ["empty", "marker", "all", "fs-block", "net", "printk", "probes", "instances", "rt-latency-wakeup"]:
        yield race(f"`report`, small {name}", "report", RECORDED / f"x86_64-6.12-{name}.v7-zstd.dat")
    for flag in ["--summary", "--options", "--events", "--kallsyms", "--all"]:
        yield race(f"`dump {flag}`, fresh events", f"dump {flag}", events)
