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
    "graph": ("--cpus 2", "trace-cmd record -b 30000 -p function_graph -cF sh -c 'ls -lR /sys/devices | gzip | md5sum'"),
    "stacks": ("--cpus 2", f"trace-cmd record -b 30000 -T -e sched -e kmem:kmalloc {STRESS} -t 12"),
    "big-endian": ("--arch s390x", f"trace-cmd record -b 50000 {EVENTS.replace(' -e tlb', '')} {STRESS} -t 6"),
    "64-cpus": ("--cpus 64", "trace-cmd record -b 1000 -e sched -e raw_syscalls stress-ng --switch 64 -t 6"),
}


def fresh(bench: Bench, name: str, compression: str = "zstd") -> Path:
    """One of `RECORDINGS`, as trace-cmd stores it with a compression."""
    options, job = RECORDINGS[name]
    guest = f"{SHARED}/tools/guest-record {options} --mem 2048 --packages stress-ng --out guest job.sh"
    recorded = bench.made(f"{name}.dat", f"echo {shlex.quote(job)} >job.sh; {guest}; mv guest/trace.dat {name}.dat")
    convert = f"{bench.peers}/trace-cmd convert -i {recorded} --compression {compression} -o part"
    return bench.made(f"{name}.{compression}.dat", f"{convert}; mv part {name}.{compression}.dat")
