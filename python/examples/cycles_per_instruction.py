"""Cycles per instruction in each interval of `trace-rs stat -e cycles,instructions -I 1000 -o trace.dat`."""

from collections import defaultdict

totals: defaultdict[str, float] = defaultdict(float)


def add(event: str, val: int, ena: int, run: int) -> None:
    """A counter that had to take turns with others is scaled up to the whole interval."""
    totals[event] += val * ena / run if run else 0


def stat__cycles(cpu: int, thread: int, time: int, val: int, ena: int, run: int) -> None:
    add("cycles", val, ena, run)


def stat__instructions(cpu: int, thread: int, time: int, val: int, ena: int, run: int) -> None:
    add("instructions", val, ena, run)


def stat__interval(time: int) -> None:
    if totals["instructions"]:
        print(f"{time / 1e9:.3f} s: {totals['cycles'] / totals['instructions']:.2f} cycles per instruction")
    totals.clear()
