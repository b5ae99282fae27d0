"""What a race is, and how a command is timed."""

import functools
import os
import shlex
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
SHARED = PROJECT.parent / "shared"


@dataclass(frozen=True)
class Cost:
    """What a command took. CPU time includes that of its children."""

    wall: float
    cpu: float
    megabytes: float


@dataclass(frozen=True)
class Race:
    """Two commands that do the same work. One that has a `|`, `&&` or `>` in it is run by the shell."""

    name: str
    ours: str
    peer: str
    peer_name: str
    # The least ratios of the peer's wall and CPU time to ours, and the most memory for us.
    target: float = 2
    cpu_target: float | None = None
    megabytes: float | None = None
    # Runs before each run of either, untimed.
    prepare: Callable[[], object] | None = None


@dataclass(frozen=True)
class Figure:
    """A measurement that is no race. `measure` gives its value, and whether that meets the target."""

    name: str
    target: str
    measure: Callable[[], tuple[str, bool]]


def shell(command: str, cwd: Path | None = None) -> str:
    """Run a command that is not timed, and give its output."""
    done = subprocess.run(["bash", "-eo", "pipefail", "-c", command], cwd=cwd, capture_output=True)
    if done.returncode != 0:
        raise RuntimeError(f"{command} failed: {done.stderr.decode(errors='replace')[-2000:]}")
    return done.stdout.decode(errors="replace").strip()


def _arguments(command: str) -> list[str]:
    words = shlex.split(command)
    return ["bash", "-eo", "pipefail", "-c", command] if {"|", "&&", ">"} & set(words) else words


def _run(arguments: list[str]) -> tuple[float, float]:
    silence = [(os.POSIX_SPAWN_OPEN, descriptor, os.devnull, os.O_RDWR, 0) for descriptor in range(3)]
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp(arguments[0], arguments, os.environ, file_actions=silence), 0)
    wall = time.perf_counter() - start
    if status != 0:
        raise RuntimeError(f"{shlex.join(arguments)} ended with status {os.waitstatus_to_exitcode(status)}")
    return wall, usage.ru_utime + usage.ru_stime


@dataclass
class Bench:
    """Where the programs and the inputs are."""

    ours: Path
    # Holds the inputs, which are made once, and scratch files.
    work: Path
    # How long to go on repeating each command.
    seconds: float = 1.0
    _made: set[str] = field(default_factory=set)

    @functools.cached_property
    def peers(self) -> Path:
        """The folder of the newest trace-cmd, perf and samply."""
        return Path(shell(str(SHARED / "tools/peers")))

    @functools.cached_property
    def large(self) -> Path:
        """The folder of the two large traces."""
        return Path(shell(str(SHARED / "tools/large-traces")))

    @functools.cached_property
    def library(self) -> Path:
        """The program `library.rs`, built as `ours` was."""
        self.built(f"cargo build --profile {self.ours.parent.name} --example library-bench")
        return self.ours.parent / "examples/library-bench"

    @property
    def scratch(self) -> Path:
        """A name for an output."""
        return self.work / "out" / "out"

    def clear(self) -> None:
        """Remove all outputs, so that no command pays for removing another's."""
        shutil.rmtree(self.scratch.parent, ignore_errors=True)
        self.scratch.parent.mkdir(parents=True)

    def made(self, name: str, command: str) -> Path:
        """An input in `work`, which `command` makes there if it is missing."""
        if not (self.work / name).exists():
            shell(command, cwd=self.work)
        return self.work / name

    def built(self, command: str) -> None:
        """Run a build in the project's folder, once in each run of the benchmarks."""
        if command not in self._made:
            shell(command, cwd=PROJECT)
            self._made.add(command)

    def once(self, command: str) -> Cost:
        """One run of a command, with its peak memory as GNU time gives it."""
        report = self.work / "memory.txt"
        wall, cpu = _run(["/usr/bin/time", "-f", "%M", "-o", str(report), *_arguments(command)])
        return Cost(wall, cpu, int(report.read_text()) * 1024 / 1e6)

    def cost(self, command: str, prepare: Callable[[], object] | None = None) -> Cost:
        """The medians of repeated runs, after one that fills the caches and gives the memory."""
        prepare = prepare or self.clear
        prepare()
        first = self.once(command)
        runs = [(first.wall, first.cpu)] if first.wall > 2 * self.seconds else []
        while sum(wall for wall, _ in runs) < self.seconds and len(runs) < 200:
            prepare()
            runs.append(_run(_arguments(command)))
        walls, cpus = zip(*runs, strict=True)
        return Cost(statistics.median(walls), statistics.median(cpus), first.megabytes)
