"""A script that must print the same under perf and under trace-rs."""

import os
import sys

sys.path.append(os.environ["PERF_EXEC_PATH"] + "/scripts/python/Perf-Trace-Util/lib/Perf/Trace")

from Core import autodict, flag_str, symbol_str  # noqa: E402
from perf_trace_context import common_flags, common_pc  # noqa: E402
from Util import nsecs, nsecs_str  # noqa: E402

seen = autodict()


def frames(callchain):
    """Only those in the workload: for the others, perf and trace-rs may choose differently among aliases."""
    own = [frame for frame in callchain if frame.get("dso", "").endswith(sys.argv[1]) and "sym" in frame]
    return [[frame["ip"], frame["dso"], *map(frame["sym"].get, ["name", "start", "end", "binding"])] for frame in own]


def trace_begin():
    print("begin", sys.argv[1:])


def trace_end():
    print("end", sorted(seen))


def process_event(d):
    own = [d["dso"], d.get("symbol")] if d.get("dso", "").endswith(sys.argv[1]) else []
    sample = [d["sample"][key] for key in ["ip", "pid", "tid", "cpu", "time", "period", "addr", "phys_addr", "weight"]]
    print(
        d["ev_name"],
        d["comm"],
        sample,
        own,
        d["attr"][:48].hex(),
        [f["ip"] for f in d["callchain"]],
        frames(d["callchain"]),
    )


def sched__sched_switch(
    name,
    context,
    cpu,
    secs,
    ns,
    pid,
    comm,
    callchain,
    prev_comm,
    prev_pid,
    prev_prio,
    prev_state,
    next_comm,
    next_pid,
    next_prio,
    d,
):
    print(
        name,
        cpu,
        "".join(nsecs_str(nsecs(secs, ns))),  # perf's gives a tuple of one
        pid,
        comm,
        prev_comm,
        prev_pid,
        prev_prio,
        prev_state,
        next_comm,
        next_pid,
    )
    print(common_pc(context), common_flags(context), frames(callchain), d["raw_buf"][:64].hex(), d["sample"]["time"])


def kmem__kmalloc(
    name, context, cpu, secs, ns, pid, comm, callchain, call_site, ptr, bytes_req, bytes_alloc, gfp_flags, *rest
):
    # perf does not extend the sign of an `int`.
    print(name, call_site, ptr, bytes_req, gfp_flags, rest[0] & 0xFFFFFFFF, symbol_str(name, "gfp_flags", gfp_flags))


def sched__sched_process_exit(name, *arguments):
    print(name, arguments[1:6], flag_str(name, "none", 1))


def trace_unhandled(name, context, fields):
    seen[name] = True
    print(name, sorted((key, value) for key, value in fields.items() if key != "common_callchain"))


def stat__task_clock(cpu, thread, time, val, ena, run):
    seen["task-clock"] = True


def stat__cs(cpu, thread, time, val, ena, run):
    print("cs", cpu, thread, time, val, ena, run)


def stat__faults_u(cpu, thread, time, val, ena, run):
    print("faults:u", cpu, thread, time, val, ena, run)


def stat__interval(time):
    print("interval", time)
