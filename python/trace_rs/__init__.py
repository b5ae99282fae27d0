"""Read trace.dat and perf.data, and sample, count and watch live processes."""

import sys

from ._native import Count, Event, EventType, Frame, Mapping, Sample, Symbol, Table, Trace, open
from .errors import (
    DamagedError,
    Error,
    LimitError,
    NotATraceError,
    NotFoundError,
    PermissionDeniedError,
    SystemCallError,
    UnsupportedError,
    UsageError,
)

__all__ = [
    "Count",
    "DamagedError",
    "Error",
    "Event",
    "EventType",
    "Frame",
    "LimitError",
    "Mapping",
    "NotATraceError",
    "NotFoundError",
    "PermissionDeniedError",
    "Sample",
    "Symbol",
    "SystemCallError",
    "Table",
    "Trace",
    "UnsupportedError",
    "UsageError",
    "open",
]

if sys.platform == "linux":
    from ._native import Counters, Notice, Reading, Sampler, Watcher

    __all__ += ["Counters", "Notice", "Reading", "Sampler", "Watcher"]
