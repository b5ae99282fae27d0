#!/usr/bin/env python3
"""Race trace-rs against the fastest peer at each job, and print Markdown tables.

Each file in races/ has `races(bench)`, which yields `Race`s and `Figure`s.
"""

import argparse
import importlib
import re
import sys
from pathlib import Path

from harness import PROJECT, Bench, Cost, Figure, Race

RACE_HEAD = """\
| Work | Peer | Peer s | Ours s | Ratio | CPU ratio | Peer MB | Our MB | Target |
|---|---|--:|--:|--:|--:|--:|--:|---|"""
FIGURE_HEAD = "| Figure | Measured | Target |\n|---|---|---|"


def verdict(target: str, met: bool) -> str:
    return target if met else f"{target}: **missed**"


def race_row(race: Race, ours: Cost, peer: Cost) -> str:
    ratio, cpu_ratio = peer.wall / ours.wall, peer.cpu / max(ours.cpu, 1e-4)
    targets = [verdict(f"{race.target:.3g}x", ratio >= race.target)]
    if race.cpu_target:
        targets.append(verdict(f"{race.cpu_target:g}x CPU", cpu_ratio >= race.cpu_target))
    if race.megabytes:
        targets.append(verdict(f"{race.megabytes:g} MB", ours.megabytes <= race.megabytes))
    figures = f"{peer.wall:.3g} | {ours.wall:.3g} | {ratio:.1f} | {cpu_ratio:.1f}"
    memory = f"{peer.megabytes:.0f} | {ours.megabytes:.0f}"
    return f"| {race.name} | {race.peer_name} | {figures} | {memory} | {', '.join(targets)} |"


def run_group(bench: Bench, group: str, pattern: str) -> None:
    print(f"\n### {group.capitalize()}")
    head = ""
    for entry in importlib.import_module(f"races.{group}").races(bench):
        if not re.search(pattern, entry.name):
            continue
        if head != (head := FIGURE_HEAD if isinstance(entry, Figure) else RACE_HEAD):
            print(f"\n{head}")
        if isinstance(entry, Figure):
            value, met = entry.measure()
            print(f"| {entry.name} | {value} | {verdict(entry.target, met)} |", flush=True)
        else:
            peer = bench.cost(entry.peer, entry.prepare)
            print(race_row(entry, bench.cost(entry.ours, entry.prepare), peer), flush=True)


def main() -> None:
    groups = sorted(path.stem for path in (PROJECT / "benches/races").glob("*.py"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(groups)} (default: all)")
    parser.add_argument("--only", default="", metavar="REGEX", help="run just the races whose names match")
    parser.add_argument("--binary", type=Path, help="the trace-rs to race (default: build it for release)")
    parser.add_argument("--work", type=Path, default=PROJECT / "target/bench", help="where the inputs are kept")
    parser.add_argument("--seconds", type=float, default=1.5, help="how long to repeat each command")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(groups):
        sys.exit(f"there is no group {', '.join(unknown)}; choose from {', '.join(groups)}")

    arguments.work.mkdir(parents=True, exist_ok=True)
    binary = arguments.binary or PROJECT / "target/release/trace-rs"
    bench = Bench(binary.resolve(), arguments.work.resolve(), arguments.seconds)
    if not arguments.binary:
        bench.built("cargo build --release")
    for group in arguments.groups or groups:
        run_group(bench, group, arguments.only)


if __name__ == "__main__":
    main()
