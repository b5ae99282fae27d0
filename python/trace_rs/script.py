"""What `trace-rs script` hands over to: running and generating scripts for `perf script -s`."""

import keyword
import os
import re
import signal
import sys
import traceback
import types
from collections.abc import Sequence
from pathlib import Path

from . import Error, Trace, _native

EXEC_PATH = Path(__file__).parent / "perf_exec"
HELPERS = EXEC_PATH / "scripts/python/Perf-Trace-Util/lib/Perf/Trace"

HANDLER_ARGUMENTS = [
    "event_name",
    "context",
    "common_cpu",
    "common_secs",
    "common_nsecs",
    "common_pid",
    "common_comm",
    "common_callchain",
]

STARTER_HEAD = """\
# Handlers for `trace-rs script -s`. Delete those that you do not need.


def trace_begin():
    pass


def trace_end():
    pass


def trace_unhandled(event_name, context, event_fields_dict):
    print(event_name, event_fields_dict)
"""

STARTER_SAMPLES = """

def process_event(d):
    print(d["comm"], d["sample"]["time"], d["ev_name"], d.get("symbol"), d.get("dso"))
    for frame in d["callchain"]:
        print("\\t%x %s" % (frame["ip"], frame.get("sym", {}).get("name", "[unknown]")))
"""

STARTER_TRACEPOINT = """

def {name}({arguments}):
    print("%s %d %d.%09d %d %s" % (event_name, common_cpu, common_secs, common_nsecs, common_pid, common_comm), end=" ")
    print({fields})
"""

STARTER_COUNTER = """

def stat__{name}(cpu, thread, time, val, ena, run):
    print("{name}", cpu, thread, time, val, ena, run)
"""

STARTER_INTERVAL = """

def stat__interval(time):
    print("interval", time)
"""


def run(trace: Trace, script: Path, arguments: Sequence[str] = ()) -> None:
    """Run a script as the main module, and call its handlers for each event of a trace."""
    os.environ["PERF_EXEC_PATH"] = str(EXEC_PATH)
    sys.path[:0] = [str(HELPERS), str(script.resolve().parent)]
    sys.argv = [str(script), *arguments]
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    module.__file__ = str(script)
    exec(compile(script.read_bytes(), script, "exec", dont_inherit=True), vars(module))
    if hasattr(module, "trace_begin"):
        module.trace_begin()
    _native.run_script(trace, vars(module))


def identifier(name: str) -> str:
    """A Python name for one from a trace, which is never pasted into a script as it is."""
    return re.sub(r"[^A-Za-z0-9]", "_", name)


def starter(trace: Trace) -> str:
    """The text of a script with a handler for each kind of event in a trace."""
    recorded = trace.event_types(recorded=True)
    text = STARTER_HEAD
    if any(kind.system == "perf" and "stack" in kind.fields for kind in recorded):
        text += STARTER_SAMPLES
    for kind in recorded:
        name = identifier(f"{kind.system}__{kind.name}")
        if kind.system == "perf" or not name.isidentifier():
            continue
        arguments = list(HANDLER_ARGUMENTS)
        for field in kind.fields:
            argument = re.sub(r"^(?=\d|$)", "_", identifier(field))
            while keyword.iskeyword(argument) or argument in [*arguments, "print", "__debug__"]:
                argument += "_"
            arguments.append(argument)
        fields = ", ".join(f'"{field}=%s" % ({field},)' for field in arguments[len(HANDLER_ARGUMENTS) :])
        text += STARTER_TRACEPOINT.format(name=name, arguments=", ".join(arguments), fields=fields)
    if any((kind.system, kind.name) == ("perf", "counter") for kind in recorded):
        counters = sorted({identifier(count.event) for count in trace.counts()})
        text += "".join(STARTER_COUNTER.format(name=name) for name in counters) + STARTER_INTERVAL
    return text


def main(action: str, trace_path: str, script: str, *arguments: str) -> int:
    """Carry out `run` or `generate`, and give the exit status."""
    signal.signal(signal.SIGPIPE, lambda *_: os._exit(0))
    try:
        trace = _native.open("/dev/stdin" if trace_path == "-" else trace_path)
        if action == "generate":
            text = starter(trace)
            with open(script, "x", encoding="ascii") as file:
                file.write(text)
            print(f"trace-rs: wrote {script}; run it with `trace-rs script -s {script}`", file=sys.stderr)
        else:
            run(trace, Path(script), arguments)
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        sys.stdout.flush()
        if frames is None and isinstance(error, Error | OSError):
            print(f"trace-rs: {error}", file=sys.stderr)
        else:
            traceback.print_exception(type(error), error, frames)
        return 1
    return 0
