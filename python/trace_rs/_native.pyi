from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias, final

from typing_extensions import Self

_Path: TypeAlias = str | PathLike[str]
_Value: TypeAlias = int | str | list[int]

def open(path: _Path, *, sysroot: _Path | None = None, debug_dirs: Sequence[_Path] = ...) -> Trace:
    """Open a trace.dat, or import a perf.data, whose binaries are also looked for in `sysroot` and `debug_dirs`."""

@final
class Trace:
    """An open trace. Times are in nanoseconds, and threads can share it."""

    @property
    def name(self) -> str: ...
    @property
    def cpus(self) -> int: ...
    @property
    def host(self) -> str | None: ...
    @property
    def damage(self) -> list[str]:
        """What has been found unreadable so far."""

    def event_types(self, *, recorded: bool = False) -> list[EventType]:
        """The types that the file describes or, with `recorded`, those that occur in it."""

    def events(
        self, name: str | None = None, *, cpu: int | None = None, start: int | None = None, end: int | None = None
    ) -> Iterator[Event]:
        """Events in time order. `name` is `sched_switch` or `sched:sched_switch`; `start` and `end` are included."""

    def samples(self, *, start: int | None = None, end: int | None = None) -> Iterator[Sample]:
        """perf's samples, ftrace's stacks, and the calls that function_graph timed."""

    def counts(self) -> Iterator[Count]:
        """The readings that `trace-rs stat -o` or `perf stat record` stored."""

    def lookup(self, pid: int, address: int, time: int | None = None) -> Symbol | None:
        """The symbol of an address in a process's stacks. If it was reused: at `time`, or else the last."""

    def mapping(self, pid: int, address: int) -> Mapping | None: ...
    def table(self, name: str) -> Table:
        """One type of event as an Arrow stream: `polars.DataFrame(trace.table("sched_switch"))`."""

@final
class Table:
    """An Arrow stream that can be read any number of times."""

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object: ...

@final
class EventType:
    """A type of event."""

    @property
    def system(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def fields(self) -> list[str]: ...

@final
class Event:
    """One event. `event["prev_pid"]` decodes one field."""

    @property
    def time(self) -> int: ...
    @property
    def cpu(self) -> int: ...
    @property
    def pid(self) -> int:
        """The thread that was running."""
    @property
    def comm(self) -> str: ...
    @property
    def system(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def instance(self) -> str:
        """Empty for the top buffer."""
    @property
    def lost(self) -> int:
        """The events lost just before this one"""
    @property
    def data(self) -> bytes: ...
    @property
    def text(self) -> str:
        """What `report` prints after the name."""
    @property
    def fields(self) -> dict[str, _Value]: ...
    def __getitem__(self, name: str, /) -> _Value: ...
    def __contains__(self, name: str, /) -> bool: ...

@final
class Sample:
    """One sample."""

    @property
    def event(self) -> str: ...
    @property
    def id(self) -> int: ...
    @property
    def ip(self) -> int: ...
    @property
    def pid(self) -> int: ...
    @property
    def tid(self) -> int: ...
    @property
    def comm(self) -> str:
        """The name that the thread had then."""
    @property
    def time(self) -> int: ...
    @property
    def cpu(self) -> int: ...
    @property
    def period(self) -> int: ...
    @property
    def stack(self) -> tuple[Frame, ...]:
        """From the leaf to the root, inline frames included."""

@final
class Frame:
    """One frame of a stack."""

    @property
    def function(self) -> str | None: ...
    @property
    def label(self) -> str:
        """The function or, without one, the file and offset."""
    @property
    def address(self) -> int: ...
    @property
    def module(self) -> str: ...
    @property
    def offset(self) -> int:
        """In the file of the module."""
    @property
    def file(self) -> str | None: ...
    @property
    def line(self) -> int | None: ...
    @property
    def inline(self) -> bool: ...

@final
class Count:
    """A stored reading of a counter: what it counted since the reading before."""

    @property
    def event(self) -> str: ...
    @property
    def time(self) -> int: ...
    @property
    def cpu(self) -> int | None:
        """None for the sum over CPUs."""
    @property
    def thread(self) -> int | None:
        """None for the sum over threads."""
    @property
    def value(self) -> int: ...
    @property
    def enabled(self) -> int: ...
    @property
    def running(self) -> int: ...
    @property
    def scaled(self) -> int: ...

@final
class Symbol:
    """A line of PID_SYMBOLS."""

    @property
    def file(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def vma_start(self) -> int: ...
    @property
    def vma_near(self) -> int: ...

@final
class Mapping:
    """A line of PROCMAPS."""

    @property
    def start(self) -> int: ...
    @property
    def end(self) -> int: ...
    @property
    def path(self) -> str: ...

@final
class Sampler:
    """Samples the call stacks of a process or a command. In `with`, it runs for the length of the block."""

    @property
    def lost(self) -> int: ...
    @property
    def returncode(self) -> int | None:
        """How the command ended, as in `subprocess`."""

    def __new__(
        cls,
        *,
        pid: int | None = None,
        argv: Sequence[_Path] | None = None,
        frequency: int = 999,
        events: str | None = None,
        off_cpu: bool = False,
        stack_size: int | None = None,
    ) -> Self:
        """Give exactly one of `pid` and `argv`. `events` is a list as for `-e`."""

    def start(self) -> None: ...
    def stop(self) -> None:
        """Stop sampling, and end the command if it still runs."""

    def wait(self, timeout: float | None = None) -> bool:
        """Wait for the target to end, and say whether it has."""

    def run(self, duration: float | None = None) -> Self:
        """Sample until the target ends, or for `duration` seconds."""

    def save(self, path: _Path) -> None: ...
    def trace(self) -> Trace: ...
    def samples(self) -> Iterator[Sample]: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...

@final
class Reading:
    """A counter so far. `scaled` makes up for the time in which it had to make way for others."""

    @property
    def value(self) -> int: ...
    @property
    def enabled(self) -> int: ...
    @property
    def running(self) -> int: ...
    @property
    def scaled(self) -> int: ...

@final
class Counters:
    """Each event, on each CPU, for each thread. `with` opens and enables them, and disables them at its end."""

    @property
    def events(self) -> list[str]: ...
    @property
    def cpus(self) -> list[int]: ...
    @property
    def threads(self) -> list[int]: ...
    def __new__(
        cls,
        events: str,
        *,
        cpus: Iterable[int] | None = None,
        threads: Iterable[int] | None = None,
        pid: int | None = None,
        inherit: bool = False,
    ) -> Self:
        """`pid` stands for the threads of a process. With no CPUs and no threads, the calling thread is counted."""

    def open(self) -> None: ...
    def close(self) -> None: ...
    def enable(self) -> None: ...
    def disable(self) -> None: ...
    def is_supported(self, event: str) -> bool: ...
    def read(self, event: str, cpu: int | None = None, thread: int | None = None) -> Reading:
        """Read by real CPU number and thread id, never by index. None gives the sum over all."""

    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...

@final
class Notice:
    """Something that a watcher saw. What its kind does not have is None."""

    @property
    def kind(self) -> Literal["fork", "exit", "comm", "sample", "lost"]: ...
    @property
    def time(self) -> int: ...
    @property
    def cpu(self) -> int: ...
    @property
    def pid(self) -> int: ...
    @property
    def tid(self) -> int: ...
    @property
    def parent_pid(self) -> int | None: ...
    @property
    def parent_tid(self) -> int | None: ...
    @property
    def comm(self) -> str | None: ...
    @property
    def exec(self) -> bool: ...
    @property
    def event(self) -> str | None: ...
    @property
    def id(self) -> int | None: ...
    @property
    def ip(self) -> int | None: ...
    @property
    def period(self) -> int | None: ...
    @property
    def lost(self) -> int | None: ...

@final
class Watcher:
    """Reports forks, exits, new names and samples as they happen. Iterating over it blocks until the target ends."""

    @property
    def pid(self) -> int | None: ...
    @property
    def ended(self) -> bool:
        """Whether the target has ended and all notices have been read."""

    def __new__(
        cls,
        *,
        pid: int | None = None,
        argv: Sequence[_Path] | None = None,
        events: str | None = None,
        frequency: int = 999,
    ) -> Self:
        """Start watching. Without `events` there are no samples."""

    def fileno(self) -> int:
        """A descriptor that is readable while notices wait, and for good once the target has ended."""

    def read(self) -> list[Notice]:
        """Take the notices that wait. Never blocks."""

    def wait(self, timeout: float | None = None) -> bool: ...
    def stop(self) -> None: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> Notice: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...

@final
class Context:
    """The `context` that a script gets with a tracepoint."""

    @property
    def flags(self) -> int: ...
    @property
    def preempt_count(self) -> int: ...
    @property
    def source(self) -> tuple[str, int] | None: ...

def run_script(trace: Trace, script: dict[str, Any]) -> None: ...
