"""Traces that are recorded afresh in a guest, so that the races run on inputs that nothing was tuned on."""

import shlex
from pathlib import Path

from harness import SHARED, Bench

STRESS = "stress-ng --temp-path /tmp --pipe 1 --sock 1 --dentry 1 --mmap 1 --fork 1 --timer 1 --futex 1 --sigq 1"
EVENTS = "-e sched -e irq -e timer -e syscalls -e kmem -e net -e tcp -e sock -e signal -e tlb -e filemap -e task"

# By name: the options of the guest, and what it runs.
RECORDINGS = {
    "events": ("--cpus 4", f"trace-cmd record -b 50000 {EVENTS} {STRESS} -t 6"),
    "function": ("--cpus 2", f"trace-cmd record -b 30000 -p function {STRESS} -t 1"),
    "graph": (
        "--cpus 2",
        "trace-cmd record -b 30000 -p function_graph -cF sh -c 'ls -lR /sys/devices | gzip | md5sum'",
    ),
    "stacks": ("--cpus 2", f"trace-cmd record -b 30000 -T -e sched -e kmem:kmalloc {STRESS} -t 12"),
    "big-endian": ("--arch s390x", f"trace-cmd record -b 50000 {EVENTS.replace(' -e tlb', '')} {STRESS} -t 6"),
}


def fresh(bench: Bench, name: str, compression: str = "zstd") -> Path:
    """One of `RECORDINGS`, as trace-cmd stores it with a compression."""
    options, job = RECORDINGS[name]
    guest = f"{SHARED}/tools/guest-record {options} --mem 2048 --packages stress-ng --out guest job.sh"
    recorded = bench.made(f"{name}.dat", f"echo {shlex.quote(job)} >job.sh; {guest}; mv guest/trace.dat {name}.dat")
    return recorded if compression == "zstd" else stored(bench, recorded, compression)


def stored(bench: Bench, path: Path, compression: str) -> Path:
    """A trace as trace-cmd converts it."""
    name = f"{path.stem}.{compression}.dat"
    return bench.made(
        name, f"{bench.peers}/trace-cmd convert -i {path} --compression {compression} -o part; mv part {name}"
    )


def many_cpus(bench: Bench, compression: str = "zstd") -> Path:
    """The recording `events`, dealt out over 256 CPUs."""
    spread = bench.made("256-cpus.dat", f"{bench.library} spread {fresh(bench, 'events')} 256-cpus.dat")
    return stored(bench, spread, compression)
