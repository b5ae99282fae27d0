import asyncio
import itertools
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections import Counter

import pytest
import trace_rs
from conftest import COMMAND, output, run


def burn(seconds):
    start = time.thread_time()
    while time.thread_time() - start < seconds:
        sum(range(10_000))


@pytest.fixture
def running(workloads):
    with subprocess.Popen([workloads / "split-nofp", "60"]) as process:
        yield process
        process.kill()


def test_a_command_gives_its_known_profile(workloads, tmp_path):
    sampler = trace_rs.Sampler(argv=[workloads / "split-nofp", "1"], frequency=2000).run()
    samples = list(sampler.samples())
    stacks = [[frame.function for frame in sample.stack] for sample in samples]
    stacks = list(itertools.dropwhile(lambda stack: "main" not in stack, stacks))
    for name, share in [("hot60", 0.6), ("warm30", 0.3), ("cool10", 0.1)]:
        assert sum(name in stack for stack in stacks) / len(stacks) == pytest.approx(share, abs=0.06)
    assert sum("main" in stack for stack in stacks) > 0.97 * len(stacks)
    middle = samples[len(samples) // 2]
    assert (middle.comm, middle.tid, middle.ip) == ("split-nofp", middle.pid, middle.stack[0].address)
    assert middle.period > 0 and middle.cpu < os.cpu_count() and sampler.returncode == 0
    sampler.save(tmp_path / "saved.dat")
    folded = output(COMMAND, "convert", "-i", tmp_path / "saved.dat", "--to", "folded")
    assert sum(int(line.split()[-1]) for line in folded.splitlines()) == len(samples)


def test_a_process_is_sampled_in_a_block_or_for_a_time(running):
    with trace_rs.Sampler(pid=running.pid) as sampler:
        start = time.monotonic_ns()
        assert not sampler.wait(0.5)
    end = time.monotonic_ns()
    samples = list(sampler.samples())
    assert {sample.pid for sample in samples} == {running.pid} and start < samples[-1].time < end
    assert next(trace_rs.Sampler(pid=running.pid).run(0.3).samples()).pid == running.pid
    assert running.poll() is None


def test_other_threads_run_while_a_sampler_waits(workloads):
    sampler = trace_rs.Sampler(argv=[workloads / "split", "60"])
    sampler.start()
    threading.Timer(0.2, sampler.stop).start()
    assert sampler.wait(50) and sampler.returncode == -signal.SIGTERM


def test_a_sampler_refuses_what_makes_no_sense():
    for arguments in [{}, {"pid": 1, "argv": ["true"]}, {"argv": []}]:
        with pytest.raises(trace_rs.UsageError, match="exactly one"):
            trace_rs.Sampler(**arguments)
    with pytest.raises(FileNotFoundError, match="no-such-program"):
        trace_rs.Sampler(argv=["no-such-program"]).run()
    with pytest.raises(ValueError, match="no recording"):
        trace_rs.Sampler(argv=["true"]).samples()
    assert trace_rs.Sampler(argv=["sh", "-c", "exit 3"]).run().returncode == 3


def test_counters_are_read_by_real_cpu_and_thread():
    cpu, tid, spent = max(os.sched_getaffinity(0)), [], []
    ready, go = threading.Event(), threading.Event()

    def work():
        os.sched_setaffinity(0, {cpu})
        tid.append(threading.get_native_id())
        ready.set()
        go.wait()
        burn(0.3)
        spent.append(time.thread_time_ns())

    worker = threading.Thread(target=work)
    worker.start()
    ready.wait()
    threads = {tid[0], threading.get_native_id()}
    with trace_rs.Counters("task-clock,page-faults", cpus={cpu}, threads=threads) as counters:
        go.set()
        worker.join()
    assert (counters.cpus, counters.threads) == ([cpu], sorted(threads))
    values = {(c, t): counters.read("task-clock", c, t).value for c in counters.cpus for t in counters.threads}
    # The task clock also counts the time that a hypervisor takes away.
    assert 0.95 * spent[0] < values[cpu, tid[0]] < 1.5 * spent[0]
    assert counters.read("task-clock").value == sum(values.values())
    with pytest.raises(trace_rs.UsageError, match="thread"):
        counters.read("task-clock", cpu, 0)
    with pytest.raises(trace_rs.UsageError, match="CPU"):
        counters.read("task-clock", cpu + 1, tid[0])


def test_a_disabled_counter_stands_still():
    counters = trace_rs.Counters("task-clock")
    with pytest.raises(trace_rs.UsageError, match="not open"):
        counters.enable()
    counters.open()
    burn(0.02)
    assert counters.read("task-clock").value == 0
    counters.enable()
    burn(0.05)
    counters.disable()
    reading = counters.read("task-clock")
    burn(0.02)
    assert counters.read("task-clock").value == reading.value >= 45e6 and reading.enabled == reading.running


def check_forkexec(notices, pid):
    """The workload forks eleven children, and ten of them exec."""
    assert sum(n.kind == "fork" and n.parent_pid == pid for n in notices) == 11
    assert Counter(n.comm for n in notices if n.kind == "comm" and n.exec and n.pid != pid) == {"forkexec-child": 10}
    assert sum(n.kind == "exit" for n in notices) == 12


def test_a_watcher_is_iterated(workloads):
    with trace_rs.Watcher(argv=[workloads / "forkexec", "0.3"], events="cpu-clock") as watcher:
        notices = list(watcher)
    check_forkexec(notices, watcher.pid)
    samples = [notice for notice in notices if notice.kind == "sample"]
    assert len(samples) > 100 and all(sample.event == "cpu-clock" and sample.ip for sample in samples)


def test_a_watcher_is_waited_on_by_select_and_asyncio(workloads):
    watcher, notices = trace_rs.Watcher(argv=[workloads / "forkexec", "0.1"]), []
    while not watcher.ended:
        assert select.select([watcher], [], [], 50)[0]
        notices += watcher.read()
    check_forkexec(notices, watcher.pid)

    async def watch():
        watcher, notices, readable = trace_rs.Watcher(argv=[workloads / "forkexec", "0.1"]), [], asyncio.Event()
        asyncio.get_running_loop().add_reader(watcher, readable.set)
        while not watcher.ended:
            await readable.wait()
            readable.clear()
            notices += watcher.read()
        check_forkexec(notices, watcher.pid)

    asyncio.run(asyncio.wait_for(watch(), 50))


FORKS = """
import os, sys, time, trace_rs

def fork():
    if os.fork() == 0:
        sys.exit(0)
    assert os.wait()[1] == 0
    start = time.thread_time()
    while time.thread_time() - start < 0.2:
        sum(range(10_000))

with trace_rs.Sampler(pid=os.getpid()) as sampler:
    fork()
with trace_rs.Counters("task-clock") as counters:
    fork()
with trace_rs.Watcher(pid=os.getpid(), events="cpu-clock") as watcher:
    fork()
print(len(list(sampler.samples())), counters.read("task-clock").value // 1_000_000, len(watcher.read()))
"""


def test_a_forked_child_that_exits_leaves_the_parents_work_alone():
    done = run(sys.executable, "-W", "ignore", "-c", FORKS)
    assert done.stderr == "" and [int(count) > 100 for count in done.stdout.split()] == [True] * 3, done.stdout
