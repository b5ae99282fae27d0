"""The names that scripts for perf import from `Core`."""

from collections import defaultdict
from typing import Any


def autodict() -> defaultdict[Any, Any]:
    """A dict in which a missing key holds another such dict."""
    return defaultdict(autodict)


# By event and then field: "values" maps numbers to names, and "delim" joins flags.
flag_fields = autodict()
symbolic_fields = autodict()

trace_flags = {0: "NONE", 1: "IRQS_OFF", 2: "IRQS_NOSUPPORT", 4: "NEED_RESCHED", 8: "HARDIRQ", 16: "SOFTIRQ"}


def define_flag_field(event_name: str, field_name: str, delim: str) -> None:
    flag_fields[event_name][field_name].update(delim=delim)


def define_flag_value(event_name: str, field_name: str, value: int, field_str: str) -> None:
    flag_fields[event_name][field_name]["values"].update({value: field_str})


def define_symbolic_field(event_name: str, field_name: str) -> None:
    symbolic_fields[event_name][field_name].setdefault("values", autodict())


def define_symbolic_value(event_name: str, field_name: str, value: int, field_str: str) -> None:
    symbolic_fields[event_name][field_name]["values"].update({value: field_str})


def _flag_names(value: int, names: dict[int, str]) -> list[str]:
    if value == 0:
        return [names[0]] if 0 in names else []
    found = []
    for bits in sorted(names.keys() - {0}):
        if value & bits == bits:
            found.append(names[bits])
            value ^= bits
    return found


def flag_str(event_name: str, field_name: str, value: int) -> str:
    """The names of the flags in `value`, by the event's print format."""
    table = flag_fields[event_name][field_name]
    return (f" {table['delim']} " if table.get("delim") else "").join(_flag_names(value, table.get("values", {})))


def symbol_str(event_name: str, field_name: str, value: int) -> str:
    """The name of `value` by the event's print format, or nothing."""
    return str(symbolic_fields[event_name][field_name].get("values", {}).get(value, ""))


def trace_flag_str(value: int) -> str:
    """The names of the bits in `common_flags`."""
    return " | ".join(_flag_names(value, trace_flags))


def taskState(state: int) -> str:
    """The name of a `prev_state`."""
    return {0: "R", 1: "S", 2: "D", 64: "DEAD"}.get(state, "Unknown")


class EventHeaders:
    """The common arguments of a handler, in one object."""

    def __init__(
        self,
        common_cpu: int,
        common_secs: int,
        common_nsecs: int,
        common_pid: int,
        common_comm: str,
        common_callchain: list[dict[str, Any]],
    ) -> None:
        self.cpu, self.secs, self.nsecs = common_cpu, common_secs, common_nsecs
        self.pid, self.comm, self.callchain = common_pid, common_comm, common_callchain

    def ts(self) -> int:
        """The time in nanoseconds."""
        return self.secs * 1_000_000_000 + self.nsecs

    def ts_format(self) -> str:
        """Seconds and microseconds, the latter not padded, as scripts for perf expect."""
        return f"{self.secs}.{self.nsecs // 1000}"
