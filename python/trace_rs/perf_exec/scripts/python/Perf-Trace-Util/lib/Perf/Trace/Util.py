"""The names that scripts for perf import from `Util`."""

import errno
import os
from typing import Any

NSECS_PER_SEC = 1_000_000_000

FUTEX_WAIT, FUTEX_WAKE = 0, 1
FUTEX_PRIVATE_FLAG, FUTEX_CLOCK_REALTIME = 0x80, 0x100
FUTEX_CMD_MASK = ~0x180


def avg(total: float, n: float) -> float:
    return total / n


def nsecs(secs: int, nsecs: int) -> int:
    """One time of its two parts."""
    return NSECS_PER_SEC * secs + nsecs


def nsecs_secs(nsecs: int) -> float:
    return nsecs / NSECS_PER_SEC


def nsecs_nsecs(nsecs: int) -> int:
    return nsecs % NSECS_PER_SEC


def nsecs_str(nsecs: int) -> str:
    return "{:5}.{:09}".format(*divmod(nsecs, NSECS_PER_SEC))


def add_stats(dict: dict[Any, tuple[float, float, float, int]], key: object, value: float) -> None:
    """Keep the least, the most, a running middle and the count. As in perf, the middle is not the mean."""
    least, most, middle, count = dict.get(key, (value, value, value, 0))
    dict[key] = (min(least, value), max(most, value), (middle + value) / 2 if count else value, count + 1)


def clear_term() -> None:
    print("\x1b[H\x1b[2J")


def syscall_name(id: int) -> str:
    """The name of one of this machine's system calls if the `audit` module is installed, or else its number."""
    try:
        import audit  # type: ignore[import-not-found]
    except ImportError:
        return str(id)
    return str(audit.audit_syscall_to_name(id, audit.audit_name_to_machine(os.uname().machine)) or id)


def strerror(nr: int) -> str:
    """The name of an error number of either sign, such as ENOENT."""
    return errno.errorcode.get(abs(nr), f"Unknown {nr} errno")
