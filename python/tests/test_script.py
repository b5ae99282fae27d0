import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import COMMAND, EXAMPLES, STORED, TRACES, need, output, run, tool

BOTH = Path(__file__).parent / "both.py"
SCHED = TRACES / "x86_64-6.12-sched-irq.v7-none.dat"


def script(tmp_path, text, path, *arguments):
    (tmp_path / "script.py").write_text(text)
    return run(COMMAND, "script", "-i", path, "-s", tmp_path / "script.py", *arguments)


def under_both(tmp_path, *recording, prefix=()):
    """What one script prints under perf, and under trace-rs from the perf.data and from its trace.dat."""
    data, dat = tmp_path / "perf.data", tmp_path / "trace.dat"
    options = {"cwd": tmp_path, "env": {**os.environ, "HOME": str(tmp_path)}}
    output(*prefix, tool("perf"), *recording[:-2], "-o", data, *recording[-2:], **options)
    theirs = output("perf", "script", "-i", data, "-s", BOTH, recording[-2].name, **options).splitlines()
    output(COMMAND, "convert", "-i", data, "-o", dat)
    ours = [output(COMMAND, "script", "-i", path, "-s", BOTH, recording[-2].name).splitlines() for path in (data, dat)]
    assert ours[0] == ours[1]
    # Before `trace_begin`, perf's own `Util` may advise on packages.
    return theirs[theirs.index(ours[0][0]) :], ours[0]


def test_samples_print_as_under_perf(workloads, tmp_path):
    flags = ["-e", "cpu-clock:u", "-g", "--user-callchains", "--sample-cpu"]
    theirs, ours = under_both(tmp_path, "record", *flags, workloads / "split", "0.2")
    assert ours == theirs and sum("'hot60'" in line for line in ours) > 100


def test_tracepoints_print_as_under_perf(workloads, tmp_path):
    # perf mounts tracefs where it is missing, so it gets a mount namespace of its own.
    private = [tool("unshare"), "-m"]
    need(run(*private, "true").returncode == 0, "root")
    events = "sched:sched_switch,sched:sched_process_exit,kmem:kmalloc,raw_syscalls:sys_enter,sched:sched_process_exec"
    theirs, ours = under_both(tmp_path, "record", "-e", events, "-g", workloads / "sleeper", "0.1", prefix=private)
    assert ours == theirs and sum("'off_cpu'" in line or "'main'" in line for line in ours) >= 5
    assert ours[-1] == "end ['raw_syscalls__sys_enter', 'sched__sched_process_exec']"


def test_intervals_print_as_under_perf(workloads, tmp_path):
    theirs, ours = under_both(
        tmp_path, "stat", "record", "-e", "cs,faults:u,task-clock", "-I", "100", workloads / "sleeper", "0.2"
    )
    assert ours[:-1] == theirs[:-1] and sum(line.startswith("interval") for line in ours) >= 3
    # perf looks for `stat__task-clock`, which no script can define.
    assert ours[-1] == "end ['task-clock']"


def test_an_ftrace_recording_gives_fields_and_stacks(tmp_path):
    path = TRACES / "x86_64-6.12-kstack.v7-zstd.dat"
    text = """
def sched__sched_waking(name, context, cpu, secs, nsecs, tid, thread, callchain, comm, pid, prio, target_cpu):
    print(f"{secs}.{nsecs:09} {comm} {pid}", *(frame["sym"]["name"] for frame in callchain))
"""
    report = output(tool("trace-cmd"), "report", "-t", "-F", "sched_waking", path)
    found = re.findall(r" (\S+): sched_waking: +comm=(.*) pid=(\d+).*\n.*kernel_stack.*\n((?:=> .*\n)+)", report)
    expected = [" ".join([time, comm, pid, *re.findall(r"=> (\S+)", stack)]) for time, comm, pid, stack in found]
    assert script(tmp_path, text, path).stdout.splitlines() == expected and len(expected) > 20


def test_flags_and_symbols_have_the_names_of_the_print_format(tmp_path):
    text = """
from Core import *
def irq__softirq_entry(name, context, cpu, secs, nsecs, pid, comm, callchain, vec):
    print(symbol_str(name, "vec", vec))
def trace_end():
    print(flag_str("sched__sched_switch", "prev_state", 3))
"""
    expected = re.findall(r"softirq_entry: .*\[action=(\w+)\]", output(tool("trace-cmd"), "report", SCHED))
    assert script(tmp_path, text, SCHED).stdout.splitlines() == [*expected, "S | D"] and expected


def test_a_script_of_perf_runs_unchanged(workloads, tmp_path):
    collapse = Path("/usr/lib/perf-core/scripts/python/stackcollapse.py")
    need(collapse.exists(), "Debian's linux-perf")
    output(COMMAND, "perf", "-o", tmp_path / "trace.dat", "--", workloads / "split-nofp", "0.5")
    lines = output(COMMAND, "script", "-s", collapse, "--no-comm", cwd=tmp_path).splitlines()
    weight = lambda text: sum(int(line.split()[-1]) for line in lines if text in line)  # noqa: E731
    assert weight("main;outer;hot60") / weight("") == pytest.approx(0.6, abs=0.1)


def test_the_examples_give_what_was_stored():
    hottest = output(COMMAND, "script", "-i", STORED / "profile-v1.dat", "-s", EXAMPLES / "hottest_stacks.py", "2")
    assert hottest == " 60.0%  work <- main\n 30.0%  read <- main\n"
    cpi = output(COMMAND, "script", "-i", STORED / "counters-v1.dat", "-s", EXAMPLES / "cycles_per_instruction.py")
    assert cpi == "1.000 s: 0.50 cycles per instruction\n2.000 s: 4.00 cycles per instruction\n"


@pytest.mark.parametrize(
    ("path", "word", "count"),
    [
        (STORED / "profile-v1.dat", "cpu-clock", 10),
        (STORED / "counters-v1.dat", "interval", 2),
        (SCHED, "sched__sched_switch", None),
    ],
)
def test_a_starter_script_handles_every_event(tmp_path, path, word, count):
    output(COMMAND, "script", "-i", path, "-g", cwd=tmp_path)
    text = output(COMMAND, "script", "-i", path, "-s", "trace-script.py", cwd=tmp_path)
    assert text.count(word) == (count or output(tool("trace-cmd"), "report", path).count(" sched_switch: "))
    again = run(COMMAND, "script", "-i", path, "-g", cwd=tmp_path)
    assert again.returncode == 1 and "exists" in again.stderr


def test_an_exception_shows_the_traceback_of_the_script(tmp_path):
    done = script(tmp_path, "def process_event(d):\n    print('once')\n    1 / 0\n", STORED / "profile-v1.dat")
    assert (done.returncode, done.stdout) == (1, "once\n")
    assert 'script.py", line 3' in done.stderr and "ZeroDivisionError" in done.stderr and "trace_rs" not in done.stderr
    assert script(tmp_path, "def trace_begin():\n    raise SystemExit(7)\n", SCHED).returncode == 7


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-8"])
def test_a_script_from_windows_runs_on_standard_input(tmp_path, encoding):
    (tmp_path / "s.py").write_bytes("def process_event(d):\r\n    print('é')\r\n".encode(encoding))
    with open(STORED / "profile-v1.dat", "rb") as trace:
        assert output(COMMAND, "script", "-i", "-", "-s", tmp_path / "s.py", stdin=trace) == "é\n" * 10


def test_a_missing_package_says_how_to_install_it(tmp_path):
    output(sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare")
    done = run(COMMAND, "script", "-s", BOTH, env={"TRACE_RS_PYTHON": str(tmp_path / "bare/bin/python")})
    assert done.returncode == 1 and "pip install" in done.stderr
    assert "python" not in output("ldd", COMMAND)


def test_a_closed_pipe_is_a_quiet_success(tmp_path):
    (tmp_path / "s.py").write_text("def trace_unhandled(*all):\n    print('x' * 1000)\n")
    process = subprocess.Popen([COMMAND, "script", "-i", SCHED, "-s", tmp_path / "s.py"], stdout=-1, stderr=-1)
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_callbacks_leave_no_objects_behind(tmp_path):
    text = """
import sys, trace_rs
from trace_rs._native import run_script
def trace_begin():
    for path in sys.argv[1:]:
        trace, blocks = trace_rs.open(path), []
        for _ in range(60):
            run_script(trace, {"process_event": id, "trace_unhandled": lambda a, b, c, d: None, "stat__interval": id})
            sys._clear_type_cache()
            blocks.append(sys.getallocatedblocks())
        print(blocks[-1] - blocks[9])
"""
    done = script(tmp_path, text, SCHED, STORED / "profile-v1.dat", TRACES / "x86_64-6.12-kstack.v7-zstd.dat")
    assert [int(grown) < 100 for grown in done.stdout.split()] == [True, True], done
