"""What a script can ask of the `context` that comes with a tracepoint."""

from trace_rs._native import Context


def common_pc(context: Context) -> int:
    """The event's preemption count."""
    return context.preempt_count


def common_flags(context: Context) -> int:
    """The event's interrupt and scheduling flags."""
    return context.flags


def common_lock_depth(context: Context) -> int:
    """Always 0, as under perf: kernels stopped recording it in 2.6.39."""
    return 0


def perf_sample_srcline(context: Context) -> tuple[str | None, int]:
    """The source file and line of the innermost frame."""
    return context.source or (None, 0)
